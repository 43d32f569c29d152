"""An image's files, and checking them against its digest. Workers import this, so it stays light."""

import contextlib
import errno
import hashlib
import json
import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from blake3 import blake3

from slackwater.agent.checkpoint.linux import STORED, WrongKindError, open_only

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
# CRIU writes a file for each thread. This is enough for a hundred thousand.
MANIFEST_LIMIT = 16 << 20
CHUNK = 1 << 20

# Names with a leading dot are left for the agent's own notes.
_FILE_NAME = re.compile(r"\w[-\w.]{0,199}", re.ASCII)


class DamagedImage(Exception):  # noqa: N818 - a state of the image, not a fault of the caller
    """Trying again will not help."""


class UnreachableImage(Exception):  # noqa: N818
    """The image may well be whole, and can be tried again."""


class NewerFormatError(ValueError):
    def __init__(self, version: int) -> None:
        super().__init__(f"the image has format {version}, and this agent reads only up to {FORMAT_VERSION}")


class Entry(NamedTuple):
    name: str
    size: int
    # Several times quicker than SHA-256, so that an image is verified by the time that its pod has started.
    blake3: str


class Source(Protocol):
    """One copy of one image. Its manifest is read first, and then its files in the order of `entries`."""

    def manifest(self) -> bytes: ...

    def chunks(self, entry: Entry) -> Iterator[bytes]: ...


class Directory:
    """A copy in a file system."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def manifest(self) -> bytes:
        return b"".join(self.read(MANIFEST, MANIFEST_LIMIT))

    def chunks(self, entry: Entry) -> Iterator[bytes]:
        return self.read(entry.name, entry.size + 1)

    def read(self, name: str, limit: int) -> Iterator[bytes]:
        try:
            # No link, pipe or device that was left in a shared volume may lead the agent astray.
            descriptor = open_only([stat.S_IFREG], self._path / name, os.O_RDONLY | os.O_NONBLOCK)
        except WrongKindError:
            raise DamagedImage(f"{name} is not a regular file") from None
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise DamagedImage(f"{name} is missing") from None
            raise
        try:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_SEQUENTIAL)
            while chunk := os.read(descriptor, min(limit, CHUNK)):
                limit -= len(chunk)
                yield chunk
        finally:
            os.close(descriptor)


def is_file_name(name: str) -> bool:
    return name != MANIFEST and _FILE_NAME.fullmatch(name) is not None


def entries(manifest: bytes, digest: str) -> list[Entry]:
    """The files of an image, smallest first. Nothing is parsed before it matches the digest."""
    if hashlib.sha256(manifest).hexdigest() != digest:
        raise DamagedImage("its manifest does not match the recorded digest")
    try:
        stated = json.loads(manifest)
        if stated["formatVersion"] > FORMAT_VERSION:
            raise UnreachableImage(str(NewerFormatError(stated["formatVersion"])))
        found = [Entry(name, file["size"], file["blake3"]) for name, file in stated["files"].items()]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DamagedImage("its manifest cannot be read") from None
    for entry in found:
        if not is_file_name(entry.name) or type(entry.size) is not int or entry.size < 0:
            raise DamagedImage(f"its manifest has a bad entry {entry.name[:64]!r}")
    return sorted(found, key=lambda entry: (entry.size, entry.name))


def checked(chunks: Iterable[bytes], entry: Entry) -> Iterator[bytes]:
    """Passes a file on. Its last chunk comes only if all of it is right, so no bad copy is ever whole."""
    checksum, size, last = blake3(), 0, b""
    for chunk in chunks:
        size += len(chunk)
        if size > entry.size:
            raise DamagedImage(f"{entry.name} is longer than {entry.size} bytes")
        checksum.update(chunk)
        if last:
            yield last
        last = chunk
    if size < entry.size:
        raise DamagedImage(f"{entry.name} has {size} of {entry.size} bytes")
    if checksum.hexdigest() != entry.blake3:
        raise DamagedImage(f"{entry.name} does not match its checksum")
    yield last


def write_private(path: Path, chunks: Iterable[bytes]) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o600)) as file:
        file.writelines(chunks)


def sync(*paths: Path) -> None:
    for path in paths:
        descriptor = open_only(STORED, path, os.O_RDONLY, follow=True)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def drop_cache(directory: Path) -> None:
    """The point of a checkpoint is to free memory, and its page cache is memory too."""
    with contextlib.suppress(OSError):  # It was removed, and its cache with it.
        for path in directory.iterdir():
            descriptor = open_only(STORED, path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            finally:
                os.close(descriptor)
