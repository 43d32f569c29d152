"""Makes one output of a container's stored pieces and of the kubelet's log, which overlap.

The kubelet gives no offsets, so a place in both is a line's timestamp and the bytes shown under it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from slackwater.api.joblog import LogSpec, nanoseconds

_LONGEST_STAMP = 40
# Standard output and standard error are stamped apart, so their lines may be a little out of order.
_DISORDER_NANOSECONDS = 10**9


class Text(NamedTuple):
    """A line or a part of one, with the time at which the line began."""

    stamp: int
    data: bytes


class Cause(Enum):
    PRUNED = auto()
    NOT_STORED = auto()
    DAMAGED = auto()
    ROTATED = auto()


@dataclass(frozen=True)
class Gap:
    cause: Cause


class Mark(NamedTuple):
    """A runtime may give several lines one timestamp, and a line may be read before it is whole."""

    stamp: int = 0
    bytes_shown: int = 0

    def after(self, text: Text) -> "Mark":
        return Mark(text.stamp, len(text.data) + (self.bytes_shown if text.stamp == self.stamp else 0))

    def rest_of(self, text: Text, reached: "Mark") -> Text | None:
        """What follows this mark in a text that ends at `reached`. None if the mark is not in it."""
        if reached.stamp != self.stamp or reached.bytes_shown < self.bytes_shown:
            return None
        return Text(text.stamp, text.data[len(text.data) - (reached.bytes_shown - self.bytes_shown) :])


class Joiner:
    def __init__(self) -> None:
        self.shown = Mark()
        self.lines_shown = 0
        # The stored pieces have been read up to this position.
        self.position = 0
        self.complete = False
        self._stored = Mark()
        self._records = _Records()
        # A gap in the pieces that the kubelet's log may have covered, and whether pieces have come since.
        self._gap: Gap | None = None
        self._past_gap = False

    def add(self, piece: LogSpec) -> Iterator[Text | Gap]:
        """Pieces come in order, and again when they have grown."""
        self.complete |= piece.last
        if piece.end <= self.position:
            return
        if piece.start > self.position and piece.follows != self.position:
            yield from self._miss(Cause.NOT_STORED if piece.follows is None else Cause.PRUNED)
        try:
            block = piece.block()
        except ValueError:
            block = b""
            yield from self._miss(Cause.DAMAGED)
        if block and piece.offset == 0 and piece.start >= self.position:
            self._records = _Records()
        block, self.position = block[max(0, self.position - piece.start) :], piece.end
        for text in self._records.parse(block):
            yield from self._from_store(text)
        if piece.last and self._gap:
            yield self._gap

    def show(self, text: Text) -> Iterator[Text]:
        if text.data:
            self.shown = self.shown.after(text)
            self.lines_shown += text.data.endswith(b"\n")
            yield text

    def _miss(self, cause: Cause) -> Iterator[Gap]:
        self._records = _Records(torn=True)
        if self._stored == self.shown:
            yield Gap(cause)
        else:
            self._gap, self._past_gap = Gap(cause), False

    def _from_store(self, text: Text) -> Iterator[Text | Gap]:
        level, self._stored = self._stored == self.shown, self._stored.after(text)
        if level:
            yield from self.show(text)
        elif rest := self.shown.rest_of(text, self._stored):
            self._gap = None
            yield from self.show(rest)
        elif self._gap and text.stamp > self.shown.stamp + self._past_gap * _DISORDER_NANOSECONDS:
            yield self._gap
            self._gap = None
            yield from self.show(text)
            self._stored = self.shown
        self._past_gap = True


class _Records:
    """Reads the CRI log format as the kubelet does: TIME STREAM TAGS CONTENT, where the tag P says that the
    line goes on."""

    def __init__(self, *, torn: bool = False) -> None:
        self._torn = torn
        self._unfinished = b""
        self._line_stamp: int | None = None

    def parse(self, block: bytes) -> Iterator[Text]:
        *records, self._unfinished = (self._unfinished + block).split(b"\n")
        if self._torn and records:
            self._torn, records = False, records[1:]
        for record in records:
            fields = record.split(b" ", 3)
            if len(fields) < 4 or (own_stamp := nanoseconds(fields[0])) is None:
                continue
            stamp, partial = self._line_stamp or own_stamp, fields[2].partition(b":")[0] == b"P"
            self._line_stamp = stamp if partial and fields[3] else None
            if data := fields[3] if partial else fields[3] + b"\n":
                yield Text(stamp, data)


class LivePass:
    """One answer of the kubelet, with timestamps. It counts only from the place that was last shown: the
    kubelet has just the current file, and says nothing of those before."""

    def __init__(self, joiner: Joiner, *, whole_file: bool, despite_gap: bool = False) -> None:
        self._joiner = joiner
        self._despite_gap = despite_gap
        # An answer that begins in the middle may lack some of what has the first line's timestamp.
        self._counts = whole_file
        self._reached = Mark()
        self._head = b""
        self._stamp: int | None = None
        self.garbled = False
        self.joined = False

    @property
    def empty(self) -> bool:
        return self._reached == Mark()

    def add(self, chunk: bytes) -> Iterator[Text | Gap]:
        for text in self._parse(chunk):
            self._counts |= not self.empty and text.stamp != self._reached.stamp
            self._reached, shown = self._reached.after(text), self._joiner.shown
            if self.joined:
                yield from self._joiner.show(text)
            elif self._counts and (rest := shown.rest_of(text, self._reached)):
                self.joined = True
                yield from self._joiner.show(rest)
            elif self._despite_gap and text.stamp > shown.stamp:
                self.joined = True
                yield Gap(Cause.ROTATED)
                yield from self._joiner.show(text)

    def _parse(self, chunk: bytes) -> Iterator[Text]:
        rest, at, self._head = self._head + chunk, 0, b""
        while at < len(rest) and not self.garbled:
            if self._stamp is None:
                space = rest.find(b" ", at, at + _LONGEST_STAMP)
                if space < 0 and len(rest) - at < _LONGEST_STAMP:
                    self._head = rest[at:]
                    return
                self._stamp, at = nanoseconds(rest[at : max(at, space)]), space + 1
                # The kubelet writes its own errors into an answer that it has begun.
                self.garbled = self._stamp is None
                continue
            end = rest.find(b"\n", at) + 1
            yield Text(self._stamp, rest[at : end or None])
            self._stamp, at = (None, end) if end else (self._stamp, len(rest))
