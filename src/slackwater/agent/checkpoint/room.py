"""Keeps an image within the bytes that it may take."""

import contextlib
import os
import resource
from collections.abc import Iterator
from pathlib import Path

_NEARLY_NOTHING = 1 << 20


class Room:
    def __init__(self, image: Path, size: int) -> None:
        self._image, self._size = image, size

    def left(self) -> int:
        used = 0
        for entry in os.scandir(self._image):
            with contextlib.suppress(FileNotFoundError):
                used += entry.stat().st_size
        return self._size - used

    def limit_next_file(self) -> None:
        """A write fails once it is past the room, in this process and in its next children."""
        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        if hard == resource.RLIM_INFINITY:
            # Logs are files too.
            limit = min(max(self.left(), 0) + _NEARLY_NOTHING, 1 << 62)
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, hard))

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Whatever else a failure says, lack of room is its cause. There may have been none for a log."""
        try:
            yield
        except (OSError, RuntimeError):
            self._check()
            disk = os.statvfs(self._image)
            if disk.f_bavail * disk.f_frsize < _NEARLY_NOTHING:
                raise RuntimeError("the image does not fit: the node's disk is full") from None
            raise
        self._check()

    def _check(self) -> None:
        if self.left() < 0:
            raise RuntimeError(f"the image does not fit into the {self._size >> 20} MiB that it may take")
