"""Saves and brings back a container's writable layer and its scratch volumes.

The files are a tenant's and the agent is root. So each tree is handled by a child process that is chrooted
into that tree alone, where no symlink leads out, and that can no longer load any code.
"""

import errno
import json
import os
import shutil
import stat
import sys
import tarfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from slackwater.agent.checkpoint.linux import in_child

# Marks a member that stands for a path which has to be removed first. Its value lists the mount points
# below that path. They stay, since removing one would detach it in the new container.
_REMOVED = "SLACKWATER.removed"
# Either means that nothing of the image's own directory shows through under that name.
_REPLACES_DIRECTORY = {
    f"{space}.overlay.{mark}" for space in ("trusted", "user") for mark in ("opaque", "redirect")
}
_BUFFER = 1 << 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def save_volume(tree: int, archive: Path) -> None:
    _write(tree, archive, lambda tar: tar.add("/", ".", filter=_without_devices))


def save_layer(tree: int, upper: int, mount_points: Collection[str], archive: Path) -> None:
    """The upper directory says what changed. The content comes from `tree`, which is always whole."""

    def add_changes(tar: tarfile.TarFile) -> None:
        for path, removed, present in _changes(upper, mount_points):
            if removed:
                marker = tarfile.TarInfo(f".{path}")
                below = [point for point in mount_points if point.startswith(f"{path}/")]
                marker.pax_headers = {_REMOVED: json.dumps(below)}
                tar.addfile(marker)
            if present:
                tar.add(path, f".{path}", recursive=removed, filter=_without_devices)

    _write(tree, archive, add_changes)


def unpack(tree: int, archive: Path, first: Callable[[], None] | None = None) -> None:
    """`first` runs in the unpacking process, before it is shut in."""

    def extract(stream: BinaryIO) -> None:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=_BUFFER, errorlevel=2) as tar:
            tar.extractall("/", numeric_owner=True, filter=_make_way)

    with archive.open("rb") as stream:
        _inside(tree, lambda: extract(stream), first)


def copy_content(source: Path, destination: Path) -> None:
    """For a file that is a mount of its own, and so has no path that a tenant could change."""
    shutil.copyfile(source, destination)


def _write(tree: int, archive: Path, fill: Callable[[tarfile.TarFile], None]) -> None:
    def pack(stream: BinaryIO) -> None:
        with tarfile.open(fileobj=stream, mode="w|", bufsize=_BUFFER) as tar:
            fill(tar)
        stream.flush()

    with archive.open("wb") as stream:
        _inside(tree, lambda: pack(stream))


def _inside(tree: int, work: Callable[[], None], first: Callable[[], None] | None = None) -> None:
    def confined() -> None:
        if first:
            first()
        # Looking up a user's name would load the tenant's libnss, and an import the tenant's Python.
        vars(tarfile).update(pwd=None, grp=None)
        sys.meta_path.clear()
        os.fchdir(tree)
        os.chroot(".")
        try:
            work()
        except OSError as error:
            if error.errno in _NO_ROOM:
                os._exit(error.errno)
            raise

    code = in_child(confined)
    if code in _NO_ROOM:
        raise RuntimeError(f"the container's files do not fit: {os.strerror(code)}")
    if code != 0:
        raise RuntimeError("the container's files could not be copied")


def _changes(upper: int, mount_points: Collection[str]) -> Iterator[tuple[str, bool, bool]]:
    """Each changed path, whether the image's version of it is gone, and whether it exists now."""
    for directory, subdirectories, files, directory_fd in os.fwalk(dir_fd=upper):
        for name in (*subdirectories, *files):
            path = f"{directory[1:]}/{name}"
            found = os.stat(name, dir_fd=directory_fd, follow_symlinks=False)
            replaced = stat.S_ISDIR(found.st_mode) and _replaces_directory(name, directory_fd)
            if name in subdirectories and (replaced or path in mount_points):
                subdirectories.remove(name)
            if path not in mount_points:
                whiteout = stat.S_ISCHR(found.st_mode) and found.st_rdev == 0
                yield path, whiteout or replaced, not whiteout


def _replaces_directory(name: str, directory_fd: int) -> bool:
    opened = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory_fd)
    try:
        return not _REPLACES_DIRECTORY.isdisjoint(os.listxattr(opened))
    finally:
        os.close(opened)


def _without_devices(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if member.ischr() or member.isblk() else member


def _make_way(member: tarfile.TarInfo, root: str) -> tarfile.TarInfo | None:
    path = Path(root, member.name)
    if _REMOVED in member.pax_headers:
        _remove(path, [Path(point) for point in json.loads(member.pax_headers[_REMOVED])])
        return None
    # A file is overwritten in place, because it too may be a mount point.
    same_kind = (member.isdir() and path.is_dir()) or (member.isreg() and path.is_file())
    if path.is_symlink() or not same_kind:
        _remove(path)
    return _without_devices(member)


def _remove(path: Path, kept: Collection[Path] = ()) -> None:
    if path in kept:
        return
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    elif any(path in point.parents for point in kept):
        for child in list(path.iterdir()):
            _remove(child, kept)
    else:
        shutil.rmtree(path)
