"""Turns a file or a pipe, packed or not, into blocks of lines, and stops one that is too large."""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO

from slackwater.api.quantities import GIB, MIB
from slackwater.simulate.files import limits
from slackwater.simulate.files.text import FileError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# Far more than the 32 KiB that gzip looks back, so whatever packs well repeats within one block.
BLOCK_CHARACTERS = 256 * 1024

_GZIP = b"\x1f\x8b"
_FOREIGN = {
    b"PK\x03\x04": "an xlsx workbook or a zip archive; save the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an xls workbook; save the sheet as CSV",
    b"PAR1": "a Parquet file; export it as CSV",
    b"\x28\xb5\x2f\xfd": "packed with zstd; unpack it",
    b"\xfd7zXZ": "packed with xz; unpack it",
    b"BZh": "packed with bzip2; unpack it",
    _GZIP: "gzipped twice; unpack it once",
}
# UTF-32's little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True)
class Block:
    first_line: int
    # With their line ends, which may be part of a quoted cell.
    lines: list[str]


class Intake:
    """Counts what all the files of one trace unpack to."""

    def __init__(self, on_progress: Callable[[int], None]) -> None:
        self._on_progress = on_progress
        self._stored = self._unpacked = 0
        self._lines = self._filler_lines = 0
        self._characters = self._filler_characters = 0

    def count_stored(self, size: int) -> None:
        self._stored += size
        self._on_progress(self._stored)

    def count_unpacked(self, size: int) -> None:
        self._unpacked += size
        if self._unpacked > limits.MOST_BYTES:
            raise FileError(
                f"the trace is over the limit of {limits.MOST_BYTES / GIB:g} GiB unpacked; split it"
            )
        if self._unpacked > max(limits.HARMLESS_BYTES, limits.MOST_PACKING * self._stored):
            raise FileError(
                f"it unpacks to over {limits.MOST_PACKING} times its size, which is the limit beyond "
                f"{limits.HARMLESS_BYTES / MIB:g} MiB; if it is a real trace, unpack it first"
            )

    def count_lines(self, block: Block, characters: int) -> None:
        distinct = set(block.lines)
        self._lines += len(block.lines)
        self._characters += characters
        self._filler_lines += len(block.lines) - len(distinct)
        self._filler_characters += characters - sum(map(len, distinct))
        for filler, whole, harmless in (
            (self._filler_lines, self._lines, limits.HARMLESS_LINES),
            (self._filler_characters, self._characters, limits.HARMLESS_BYTES),
        ):
            if filler > max(harmless, limits.MOST_FILLER_SHARE * whole):
                raise FileError(
                    f"{self._filler_lines:,} of {self._lines:,} lines so far are blank or repeated, "
                    "which is over the limit; remove them",
                    block.first_line,
                )


class _Tap(io.RawIOBase):
    """Shows a stream's first bytes and counts them all, though a pipe can neither seek nor tell."""

    def __init__(self, stream: BinaryIO | gzip.GzipFile, count: Callable[[int], None]) -> None:
        self._stream, self._count = stream, count
        self.head = self._unread = stream.read(512)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._unread[: len(view)] or self._stream.read(len(view))
        self._unread = self._unread[len(data) :]
        view[: len(data)] = data
        self._count(len(data))
        return len(data)


def read_blocks(file: BinaryIO, intake: Intake) -> Iterator[Block]:
    line = 1
    try:
        stream = _decode(file, intake)
        while text := stream.read(BLOCK_CHARACTERS) + stream.readline(limits.LONGEST_LINE + 1):
            block = Block(line, io.StringIO(text, newline="").readlines())
            _check_line_lengths(block)
            intake.count_lines(block, len(text))
            yield block
            line += len(block.lines)
    except EOFError:
        raise FileError("the gzip data is cut off; copy or download the file again") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise FileError(f"the gzip data is damaged ({error}); copy or download the file again") from None
    except UnicodeError:
        raise FileError(
            "it starts as UTF-16 or UTF-32, but is damaged or cut off; save it as UTF-8"
        ) from None


def _decode(file: BinaryIO, intake: Intake) -> io.TextIOWrapper:
    stored = _Tap(file, intake.count_stored)
    stream = io.BufferedReader(stored)
    unpacked = _Tap(
        gzip.GzipFile(fileobj=stream) if stored.head.startswith(_GZIP) else stream, intake.count_unpacked
    )
    for magic, advice in _FOREIGN.items():
        if unpacked.head.startswith(magic):
            raise FileError(f"this is {advice}")
    if unpacked.head.startswith((b"ustar\0", b"ustar  \0"), 257):
        raise FileError("this is a tar archive; unpack it, and name the directory")
    encoding = _guess_encoding(unpacked.head)
    errors = "surrogateescape" if encoding == "utf-8" else "strict"
    return io.TextIOWrapper(io.BufferedReader(unpacked), encoding, errors, newline="")


def _guess_encoding(head: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero half of each ASCII character.
    for encoding, zeros, letters in (
        ("utf-16-le", head[1::2], head[::2]),
        ("utf-16-be", head[::2], head[1::2]),
    ):
        if zeros.count(0) > len(zeros) / 2 > letters.count(0):
            return encoding
    return "utf-8"


def _check_line_lengths(block: Block) -> None:
    longest = max(block.lines, key=len)
    if len(longest) > limits.LONGEST_LINE:
        raise FileError(
            f"the line {longest[:20]!r}... is over the limit of {limits.LONGEST_LINE:,} characters; "
            "a trace is CSV with one row on each line",
            block.first_line + block.lines.index(longest),
        )
