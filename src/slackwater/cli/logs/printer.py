"""Writes a job's output unchanged, and says between its lines what is missing."""

from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from typing import BinaryIO

from slackwater.cli.logs.joining import Text


class Printer:
    def __init__(
        self, out: BinaryIO, notice: Callable[[str], None], *, timestamps: bool, tail: int | None
    ) -> None:
        self._out, self._notice, self._timestamps = out, notice, timestamps
        self._mid_line = False
        # Until the log's present end is known, its last lines are held back, each with the notices after it.
        self._tail = tail
        self._held: deque[tuple[bytearray, list[str]]] = deque()
        self._leading: list[str] = []

    def write(self, text: Text) -> None:
        if self._tail is not None and not self._mid_line:
            self._held.append((bytearray(), []))
            if len(self._held) > self._tail:
                self._held.popleft()
        stamp = _spelled(text.stamp) if self._timestamps and not self._mid_line else b""
        self._put(stamp + text.data)

    def missing(self, what: str) -> None:
        """What comes after a gap is not the rest of a line that began before it."""
        if self._mid_line:
            self._put(b"\n")
        if self._tail is None:
            self.remark(what)
        else:
            (self._held[-1][1] if self._held else self._leading).append(what)

    def remark(self, what: str) -> None:
        self.flush()
        self._notice(what)

    def flush(self) -> None:
        self._out.flush()

    def caught_up(self) -> None:
        if self._tail is not None:
            for line, notices in [(bytearray(), self._leading if self._lacks_lines() else []), *self._held]:
                self._out.write(line)
                for what in notices:
                    self.remark(what)
            self._tail = None
            self._held.clear()
        self.flush()

    def _lacks_lines(self) -> bool:
        return len(self._held) < (self._tail or 0)

    def _put(self, data: bytes) -> None:
        self._mid_line = not data.endswith(b"\n")
        if self._tail is None:
            self._out.write(data)
        elif self._held:
            self._held[-1][0].extend(data)


def _spelled(stamp: int) -> bytes:
    seconds, nanoseconds = divmod(stamp, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{nanoseconds:09}Z ".encode()
