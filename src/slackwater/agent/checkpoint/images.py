"""Checkpoint images on the node's disk. They hold a job's secrets, so only root can read them."""

import asyncio
import contextlib
import logging
import os
import secrets
import shutil
import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from slackwater.agent.checkpoint import sealing
from slackwater.agent.checkpoint.contents import MANIFEST, NewerFormatError, drop_cache, write_private
from slackwater.agent.checkpoint.manifest import Manifest, decode, describe
from slackwater.api.config import ImageSettings
from slackwater.api.images import ImageReport, Saved
from slackwater.api.names import Resource
from slackwater.api.quantities import parse_amount

__all__ = ["Images", "Manifest"]

log = logging.getLogger(__name__)

# An image's name has no dot, so a suffix tells what else a directory is.
_DRAFT, _DAMAGED = ".draft", ".damaged"
# Notes within a directory.
_PROBLEM, _STORED_IN = ".problem", ".stored-in"

_LOG_KEEP_SECONDS = 7 * 86400
_NEW_LOG_SECONDS = 60


@dataclass
class _Copy:
    size: int
    saved: Saved | None = None
    durable: bool = True
    stored_in: str = ""
    problem: str = ""


class Images:
    """An image exists only once it is whole. The disk is listed once, and then known from memory."""

    def __init__(self, state_dir: Path) -> None:
        self._images, self._logs = state_dir / "images", state_dir / "logs"
        self._whole: dict[str, _Copy] = {}
        self._damaged: dict[str, _Copy] = {}
        self._drafts: set[str] = set()
        self._arriving: dict[Path, int] = {}
        self._litter: set[Path] = set()
        self._cached: set[str] = set()
        self._sealing: dict[str, asyncio.Future[None]] = {}
        # Not the loop's own threads, for which a checkpoint with a deadline may be waiting.
        self._sealers = ThreadPoolExecutor(8, "seal")
        for directory in (self._images, self._logs):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            directory.chmod(0o700)
        for path in sorted(self._images.iterdir()):
            self._take_stock(path)

    def path(self, name: str) -> Path:
        return self._images / name

    def exists(self, name: str) -> bool:
        return name in self._whole

    def manifest(self, name: str) -> Manifest:
        """Of an image, or of a complete draft."""
        with contextlib.suppress(FileNotFoundError):
            if not self.exists(name):
                return decode((self.path(name + _DRAFT) / MANIFEST).read_bytes())
        return decode((self.path(name) / MANIFEST).read_bytes())

    def saved(self, name: str) -> Saved | None:
        copy = self._whole.get(name)
        return copy.saved if copy else None

    def reports(self) -> dict[str, ImageReport]:
        return {
            name: ImageReport(held=not copy.problem, stored_in=copy.stored_in, problem=copy.problem)
            for name, copy in (self._damaged | self._whole).items()
            if copy.durable
        }

    def used(self) -> int:
        return sum(copy.size for copy in (*self._whole.values(), *self._damaged.values()))

    def room(self, settings: ImageSettings) -> tuple[int, str]:
        """The bytes that one more image may take, and the limit that says so."""
        promised = sum(self._arriving.values())
        drafted = sum(_size_of(self.path(name + _DRAFT)) for name in tuple(self._drafts))
        quota = parse_amount(Resource.MEMORY, settings.node_quota) - self.used() - drafted - promised
        disk = os.statvfs(self._images)
        available, taken = disk.f_bavail * disk.f_frsize, (disk.f_blocks - disk.f_bfree) * disk.f_frsize
        to_come = max(0, promised - sum(map(_size_of, tuple(self._arriving))))
        free = available - to_come - (taken + available) * settings.keep_free_percent // 100
        if quota <= free:
            return max(0, quota), f"the node's quota for images (nodeQuota: {settings.node_quota})"
        return max(
            0, free
        ), f"the free space on the node's disk (keepFreePercent: {settings.keep_free_percent})"

    def new_draft(self, name: str) -> Path:
        self.discard_draft(name)
        self._drafts.add(name)
        draft = self.path(name + _DRAFT)
        draft.mkdir(mode=0o700)
        return draft

    def discard_draft(self, name: str) -> None:
        if name in self._drafts and name not in self._sealing:
            self._drafts.discard(name)
            shutil.rmtree(self._set_aside(self.path(name + _DRAFT)), ignore_errors=True)

    def complete(self, name: str, manifest: Manifest) -> None:
        """Says that the draft's files are written. From here on the process can be killed."""
        draft = self.path(name + _DRAFT)
        sealing.write_manifest(draft, manifest)
        sealing.mark_unsynced(draft)

    def is_complete(self, name: str) -> bool:
        """Whether `seal` has something to work on. An image that is being sealed, or is sealed, counts."""
        return (
            name in self._sealing or self.exists(name) or sealing.is_from_this_boot(self.path(name + _DRAFT))
        )

    async def seal(self, name: str) -> Saved:
        """Publishes a complete draft, or makes a fetched image durable. Cancelling does not stop it."""
        copy = self._whole.get(name)
        if name not in self._sealing and not (copy and copy.durable):
            work = asyncio.get_running_loop().run_in_executor(self._sealers, self._seal, name, copy)
            work.add_done_callback(lambda _: self._sealing.pop(name))
            self._sealing[name] = work
        if name in self._sealing:
            await asyncio.shield(self._sealing[name])
        if saved := self.saved(name):
            return saved
        raise OSError(f"image {name} has no checksums, or is damaged")

    def unsynced(self) -> list[str]:
        return [name for name, copy in tuple(self._whole.items()) if not copy.durable]

    def keep_cache(self, name: str) -> None:
        """A restore is about to read it. This holds until `forget_cache`."""
        self._cached.add(name)

    def forget_cache(self, name: str) -> None:
        self._cached.discard(name)
        self.trim_cache(name)

    def trim_cache(self, name: str) -> None:
        if name not in self._cached:
            drop_cache(self.path(name))

    @contextlib.contextmanager
    def arrival(self, name: str, size: int) -> Iterator[Path]:
        """A new directory for a copy, with room set aside. It is litter unless it is adopted."""
        directory = self.path(f"{name}.{secrets.token_hex(4)}")
        directory.mkdir(mode=0o700)
        self._arriving[directory] = size
        try:
            yield directory
        finally:
            del self._arriving[directory]
            self._litter.add(directory)

    def adopt(self, name: str, arrived: Path) -> None:
        """A verified copy can be restored at once. It is reported only after `seal`."""
        sealing.mark_unsynced(arrived)
        copy = _read_copy(name, arrived)
        arrived.rename(self.path(name))
        self._whole[name] = copy

    def stored_in(self, name: str) -> str:
        return self._whole[name].stored_in

    def note_stored(self, name: str, store: str) -> None:
        if copy := self._whole.get(name):
            copy.stored_in = store
            _write_note(self.path(name) / _STORED_IN, store)

    def damage(self, name: str) -> str:
        """What was wrong with this node's copy, if it was set aside."""
        return self._damaged[name].problem if name in self._damaged else ""

    def mark_damaged(self, name: str, problem: str) -> None:
        """Keeps the copy for study, out of the way of a good one."""
        if (copy := self._whole.pop(name, None)) is None:
            return
        log.warning("image %s is damaged: %s", name, problem)
        self._damaged[name] = _Copy(copy.size, stored_in=copy.stored_in, problem=problem)
        self._litter.add(self._set_aside(self.path(name + _DAMAGED)))
        with contextlib.suppress(OSError):  # All of it may be gone.
            _write_note(self.path(name).rename(self.path(name + _DAMAGED)) / _PROBLEM, problem)

    def give_up_all_but(self, needed: Collection[str]) -> bool:
        """Quick. Says whether `remove_litter` has work."""
        for name in {*self._whole, *self._damaged, *self._drafts}:
            if name not in needed and name not in self._sealing:
                self._whole.pop(name, None)
                self._damaged.pop(name, None)
                self._drafts.discard(name)
                self._litter.update(self._set_aside(self.path(name + end)) for end in ("", _DRAFT, _DAMAGED))
        self._cached.intersection_update(needed)
        return bool(self._litter)

    def remove_litter(self) -> None:
        while self._litter:
            shutil.rmtree(self._litter.pop(), ignore_errors=True)

    def logs(self, pod_uid: str) -> Path:
        directory = self._logs / pod_uid
        directory.mkdir(mode=0o700, exist_ok=True)
        return directory

    def discard_logs(self, pod_uid: str) -> None:
        for path in (self._logs / pod_uid).glob("*.log"):
            path.unlink()

    def remove_old_logs(self, needed: Collection[str]) -> None:
        """A log outlasts its step only if that failed, and then stays for a week."""
        for directory in self._logs.iterdir():
            with contextlib.suppress(OSError):
                keep = _LOG_KEEP_SECONDS if any(directory.glob("*.log")) else _NEW_LOG_SECONDS
                if directory.name not in needed and directory.stat().st_mtime < time.time() - keep:
                    shutil.rmtree(directory)

    def _take_stock(self, path: Path) -> None:
        if path.suffix == _DRAFT:
            self._drafts.add(path.stem)
        elif path.suffix == _DAMAGED:
            problem = _read_note(path / _PROBLEM) or "it was found damaged"
            self._damaged[path.stem] = _Copy(_size_of(path), problem=problem)
        elif path.suffix or (sealing.is_unsynced(path) and not sealing.is_from_this_boot(path)):
            self._litter.add(self._set_aside(path))
        else:
            try:
                self._whole[path.name] = _read_copy(path.name, path)
            except (OSError, ValueError) as error:
                self._whole[path.name] = _Copy(_size_of(path), problem=str(error))
                if not isinstance(error, NewerFormatError):  # That one waits for a newer agent.
                    self.mark_damaged(path.name, f"its manifest cannot be read: {error}")

    def _seal(self, name: str, copy: _Copy | None) -> None:
        if copy:
            sealing.make_durable(self.path(name), self.path(name))
            copy.durable = True
        else:
            draft = self.path(name + _DRAFT)
            if not sealing.is_from_this_boot(draft):
                raise OSError(f"image {name} was not completed since the node started")
            sealing.add_checksums(draft, self.manifest(name))
            sealing.make_durable(draft, self.path(name))
            self._whole[name] = _read_copy(name, self.path(name))
            self._drafts.discard(name)
        self.trim_cache(name)

    def _set_aside(self, path: Path) -> Path:
        """Frees the name at once, since removing gigabytes takes a while."""
        aside = self.path(f"litter.{secrets.token_hex(4)}")
        try:
            return path.rename(aside)
        except FileNotFoundError:
            return aside
        except OSError:  # A full disk may have no room for another name.
            return path


def _read_copy(name: str, directory: Path) -> _Copy:
    saved = describe(name, (directory / MANIFEST).read_bytes())
    return _Copy(
        saved.size if saved else _size_of(directory),
        saved,
        durable=not sealing.is_unsynced(directory),
        stored_in=_read_note(directory / _STORED_IN),
    )


def _size_of(directory: Path) -> int:
    size = 0
    with contextlib.suppress(OSError):  # It was renamed or removed meanwhile.
        for path in directory.iterdir():
            size += path.lstat().st_size
    return size


def _read_note(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _write_note(path: Path, text: str) -> None:
    with contextlib.suppress(OSError):  # On a full disk it is remembered until the agent restarts.
        write_private(path, [text.encode()])
