"""Checkpoint images on the node's disk. They hold a job's secrets, so only root can read them."""

import contextlib
import os
import shutil
import time
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from slackwater.api.base import Model

_MANIFEST = "manifest.json"
_DRAFT = ".draft"
_LOG_KEEP_SECONDS = 7 * 86400


class Manifest(Model):
    format_version: Literal[1] = 1
    job: str
    container_image: str
    gpu_parked: int | None = None


class Images:
    """An image is named after the pod that it was taken of, and exists only once it is whole."""

    def __init__(self, state_dir: Path) -> None:
        self._images = state_dir / "images"
        self._logs = state_dir / "logs"
        for directory in (self._images, self._logs):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)

    def path(self, name: str) -> Path:
        return self._images / name

    def exists(self, name: str) -> bool:
        return self.path(name).exists()

    def manifest(self, name: str) -> Manifest:
        return Manifest.model_validate_json((self.path(name) / _MANIFEST).read_bytes())

    def logs(self, pod_uid: str) -> Path:
        directory = self._logs / pod_uid
        directory.mkdir(exist_ok=True)
        return directory

    def new_draft(self, name: str) -> Path:
        draft = self.path(name + _DRAFT)
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        return draft

    def publish(self, name: str, manifest: Manifest) -> None:
        draft = self.path(name + _DRAFT)
        (draft / _MANIFEST).write_text(manifest.model_dump_json(by_alias=True))
        for path in (*draft.iterdir(), draft):
            _sync(path)
        draft.rename(self.path(name))
        _sync(self._images)

    def discard_logs(self, pod_uid: str) -> None:
        for log in (self._logs / pod_uid).glob("*.log"):
            log.unlink()

    def unneeded(self, needed: Collection[str]) -> list[Path]:
        """Images that no job refers to, and old logs. A log outlasts its step only if that failed."""
        found = []
        with contextlib.suppress(OSError):  # Something was removed meanwhile; the next look will do.
            found += [path for path in self._images.iterdir() if path.stem not in needed]
            too_old = time.time() - _LOG_KEEP_SECONDS
            over = (path for path in self._logs.iterdir() if path.name not in needed)
            found += [path for path in over if path.stat().st_mtime < too_old or not any(path.glob("*.log"))]
        return found


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        # The point of a checkpoint is to free memory, and its page cache is memory too.
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(descriptor)
