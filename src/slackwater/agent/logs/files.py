"""A container's log files, held so that they can be read after the kubelet has rotated or removed them."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from slackwater.api.joblog import nanoseconds

# The container's restart count, then the time of the rotation. The kubelet compresses all but the last two.
_LOG_NAME = re.compile(r"\d+\.log(\.\d{8}-\d{6})?")
_STAMP_BYTES = 40
_MOST_SYMLINKS = 40


def on_node(root: Path, path: PurePosixPath) -> Path:
    """Follows symbolic links as the node would. The kernel would take absolute ones into our own root."""
    resolved, rest, followed = root, list(path.parts), 0
    while rest:
        part = rest.pop(0)
        if part.startswith("/"):
            resolved = root
        elif part == "..":
            resolved = resolved if resolved == root else resolved.parent
        elif (resolved / part).is_symlink() and followed < _MOST_SYMLINKS:
            rest, followed = [*(resolved / part).readlink().parts, *rest], followed + 1
        else:
            resolved /= part
    return resolved


def names_in(directory: Path) -> list[str]:
    try:
        return [path.name for path in directory.iterdir()]
    except FileNotFoundError:
        return []


@dataclass(frozen=True)
class LogFile:
    # Its first timestamp: all that stays the same when it is renamed, and that no later file can have.
    born: int
    descriptor: int

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def read(self, offset: int, length: int) -> bytes:
        return os.pread(self.descriptor, length, offset)


class LogFiles:
    """An open descriptor holds a file while this agent lives. A hard link holds it for the next one, where
    the two directories are on one file system."""

    def __init__(self, directory: Path, links: Path, since: int) -> None:
        self._directory, self._links = directory, links
        self._since = since
        self.held: list[LogFile] = []
        # The kubelet has started a file in which there is nothing yet.
        self.has_empty = False
        # It has compressed files, which are older than those that can be held.
        self.has_compressed = False
        self._hold([links / name for name in names_in(links)])

    def look(self) -> None:
        names = names_in(self._directory)
        self.has_empty = False
        self.has_compressed = any(name.endswith(".gz") for name in names)
        self._hold([self._directory / name for name in names if _LOG_NAME.fullmatch(name)])

    def release_oldest(self) -> None:
        oldest = self.held.pop(0)
        os.close(oldest.descriptor)
        with contextlib.suppress(OSError):
            (self._links / str(oldest.born)).unlink()

    def close(self) -> None:
        """The links stay."""
        while self.held:
            os.close(self.held.pop().descriptor)

    def _hold(self, paths: list[Path]) -> None:
        opened = [(file, path) for path in paths if (file := self._open(path))]
        for file, path in sorted(opened, key=lambda each: each[0].born):
            if file.born < self._since:
                os.close(file.descriptor)
                continue
            self.held.append(file)
            self._since = file.born + 1
            with contextlib.suppress(OSError):
                self._links.mkdir(mode=0o700, parents=True, exist_ok=True)
                (self._links / str(file.born)).hardlink_to(path)

    def _open(self, path: Path) -> LogFile | None:
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except FileNotFoundError:
            return None
        with contextlib.ExitStack() as unless_held:
            unless_held.callback(os.close, descriptor)
            head = os.pread(descriptor, _STAMP_BYTES, 0)
            if born := nanoseconds(head.partition(b" ")[0]):
                unless_held.pop_all()
                return LogFile(born, descriptor)
        self.has_empty |= not head
        return None
