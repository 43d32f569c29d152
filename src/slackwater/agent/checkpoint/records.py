"""Reads and edits the records in CRIU's image files, which are protocol buffers.

A restore changes a dozen fields, and must start fast. So it goes by the fields' numbers, which CRIU never
changes, and needs neither the schemas nor their library. Every other field passes through as it is.
"""

import struct
from pathlib import Path

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_MAGIC_SIZE = 8
_RECORD_SIZE = struct.Struct("=I")
_64_BITS = (1 << 64) - 1


class Record:
    def __init__(self, data: bytes = b"") -> None:
        self._fields: list[tuple[int, int, int | bytes | Record]] = []
        at = 0
        while at < len(data):
            key, at = _read_varint(data, at)
            field, kind = key >> 3, key & 7
            if kind == _VARINT:
                number, at = _read_varint(data, at)
                self._fields.append((field, kind, number))
                continue
            size, at = _read_varint(data, at) if kind == _LENGTH_DELIMITED else (_FIXED_SIZES.get(kind), at)
            if size is None or at + size > len(data):
                raise _damaged()
            self._fields.append((field, kind, data[at : at + size]))
            at += size

    def has(self, field: int) -> bool:
        return any(each == field for each, _, _ in self._fields)

    def numbers(self, field: int) -> list[int]:
        return [value for each, _, value in self._fields if each == field and isinstance(value, int)]

    def number(self, field: int) -> int:
        return next(iter(self.numbers(field)), 0)

    def signed(self, field: int) -> int:
        number = self.number(field) & _64_BITS
        return number - (number >> 63 << 64)

    def text(self, field: int) -> bytes:
        return next((v for each, _, v in self._fields if each == field and isinstance(v, bytes)), b"")

    def parts(self, field: int) -> list["Record"]:
        """A change to a part is a change to this record."""
        for index, (each, kind, value) in enumerate(self._fields):
            if each == field and isinstance(value, bytes):
                self._fields[index] = (each, kind, Record(value))
        return [value for each, _, value in self._fields if each == field and isinstance(value, Record)]

    def part(self, field: int) -> "Record":
        """Empty, and no part of this record, if the field is not set."""
        return next(iter(self.parts(field)), Record())

    def put(self, field: int, *values: "int | bytes | Record") -> None:
        """Without values, removes the field."""
        place = next((n for n, (each, _, _) in enumerate(self._fields) if each >= field), len(self._fields))
        self._fields[place:] = [
            *((field, _VARINT if isinstance(value, int) else _LENGTH_DELIMITED, value) for value in values),
            *(later for later in self._fields[place:] if later[0] != field),
        ]

    def __bytes__(self) -> bytes:
        data = bytearray()
        for field, kind, value in self._fields:
            data += _varint(field << 3 | kind)
            if isinstance(value, int):
                data += _varint(value & _64_BITS)
            else:
                content = bytes(value)
                data += (_varint(len(content)) if kind == _LENGTH_DELIMITED else b"") + content
        return bytes(data)


class ImageFile:
    """CRIU leaves out a file that would have no records."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._data = data = path.read_bytes() if path.exists() else b""
        self.records: list[Record] = []
        at = _MAGIC_SIZE
        while at < len(data):
            start = at + _RECORD_SIZE.size
            if start > len(data) or (at := start + _RECORD_SIZE.unpack_from(data, at)[0]) > len(data):
                raise _damaged()
            self.records.append(Record(data[start:at]))

    def edited(self) -> bytes | None:
        """The file's new content, if any record has changed."""
        records = b"".join(_RECORD_SIZE.pack(len(each)) + each for each in map(bytes, self.records))
        return None if records == self._data[_MAGIC_SIZE:] else self._data[:_MAGIC_SIZE] + records


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, at + index + 1
    raise _damaged()


def _varint(number: int) -> bytes:
    data = bytearray()
    while number >= 0x80:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*data, number])


def _damaged() -> RuntimeError:
    return RuntimeError("the image has a record that CRIU did not write")
