"""Writing a verified copy of an image into a directory."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from slackwater.agent.checkpoint.contents import MANIFEST, Source, UnreachableImage, checked, entries
from slackwater.agent.stores.watchdog import watched

# One fsync of a whole large file would look like a stall.
_SYNC_EVERY_BYTES = 64 << 20


def verified_files(source: Source, digest: str) -> Iterator[tuple[str, int, Iterator[bytes]]]:
    """Each file's name, size and content. The manifest comes last, so only a whole copy has one."""
    manifest = source.manifest()
    for entry in entries(manifest, digest):
        yield entry.name, entry.size, watched(checked(source.chunks(entry), entry))
    yield MANIFEST, len(manifest), iter([manifest])


def copy(source: Source, digest: str, into: Path, what: str, *, durably: bool) -> None:
    """`what` is the destination, for people."""
    for name, _, chunks in verified_files(source, digest):
        try:
            _write(into / name, _blaming_the_source(chunks), durably=durably)
        except OSError as error:
            raise UnreachableImage(f"{what} cannot be written: {error.strerror}") from error


def _blaming_the_source(chunks: Iterable[bytes]) -> Iterator[bytes]:
    try:
        yield from chunks
    except OSError as error:
        raise UnreachableImage(f"reading it failed: {error.strerror or error}") from error


def _write(path: Path, chunks: Iterable[bytes], *, durably: bool) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        synced = 0
        for chunk in chunks:
            file.write(chunk)
            if durably and file.tell() - synced >= _SYNC_EVERY_BYTES:
                os.fsync(file)
                synced = file.tell()
        if durably:
            file.flush()
            os.fsync(file)
