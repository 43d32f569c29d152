"""Cuts one container's log files into pieces, and knows how far they are stored."""

from dataclasses import dataclass

from slackwater.agent.logs.files import LogFile, LogFiles
from slackwater.api.base import Model
from slackwater.api.joblog import BLOCK_BYTES


class Progress(Model):
    """The piece that is being filled. The fields mean what they do in a FlashJobLog."""

    file: int = 0
    offset: int = 0
    length: int = 0
    follows: int | None = 0
    last: bool = False


@dataclass(frozen=True)
class Cut:
    source: LogFile | None
    reaches: Progress

    def read(self) -> bytes:
        return self.source.read(self.reaches.offset, self.reaches.length) if self.source else b""


class Tail:
    def __init__(self, files: LogFiles, progress: Progress) -> None:
        self.files = files
        self.progress = progress

    def cut(self, *, ended: bool, silent: bool, eager: bool) -> Cut | None:
        """What to store now. A piece that can still grow waits until `eager`. `silent` says that a container
        without a file is known to have printed nothing."""
        if self.progress.last:
            return None
        if not self.files.held:
            nothing = ended and not self.progress.file and (silent or self.files.has_empty)
            return Cut(None, Progress(last=True)) if nothing else None
        self._move_on()
        stored, file, closed = self.progress, self.files.held[0], len(self.files.held) > 1
        rest = max(0, file.size - stored.offset)
        length = min(rest, BLOCK_BYTES)
        last = ended and not closed and rest == length and self.files.has_newest
        # A reader can go on in the kubelet's current file only from a line that is stored as well.
        leads_on = closed or self.files.has_empty or stored.offset + stored.length == 0
        if last or (length > stored.length and (eager or ended or leads_on or length == BLOCK_BYTES)):
            return Cut(file, stored.model_copy(update={"length": length, "last": last}))
        return None

    def skip_to_last(self, most: int) -> None:
        """Gives up output that is more than `most` bytes behind."""
        if not self.files.held or self.progress.last:
            return
        self._move_on()
        held, stored = self.files.held, self.progress
        target = sum(file.size for file in held) - most
        if target < stored.offset + BLOCK_BYTES:
            return
        while len(held) > 1 and target >= (size := held[0].size):
            target -= size
            self.files.release_oldest()
        self.progress = Progress(file=held[0].born, offset=target - target % BLOCK_BYTES, follows=None)

    def _move_on(self) -> None:
        stored, held = self.progress, self.files.held
        end = stored.file + stored.offset + stored.length
        # A piece that was never stored cannot vouch for what came before it.
        follows = end if stored.length else stored.follows
        if held[0].born != stored.file:
            from_the_start = not (stored.file or held[0].predecessor)
            self.progress = Progress(file=held[0].born, follows=0 if from_the_start else None)
        elif len(held) > 1 and stored.offset + stored.length >= held[0].size:
            self.files.release_oldest()
            is_next = held[0].predecessor == stored.file
            self.progress = Progress(file=held[0].born, follows=follows if is_next else None)
        elif stored.length == BLOCK_BYTES:
            self.progress = Progress(file=stored.file, offset=stored.offset + BLOCK_BYTES, follows=follows)
