"""System calls for namespaces and mounts that Python 3.11 lacks."""

import ctypes
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_libc = ctypes.CDLL(None, use_errno=True)

# These have one number on every architecture.
_SYS_OPEN_TREE, _SYS_MOVE_MOUNT, _SYS_MOUNT_SETATTR = 428, 429, 442
_AT_FDCWD, _AT_EMPTY_PATH = -100, 0x1000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH, _MOUNT_ATTR_RDONLY = 1, 4, 1
_CLONE_NEWNS, _MS_REC, _MS_PRIVATE = 0x20000, 0x4000, 0x40000


def _checked(result: int, what: str) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")
    return result


def open_namespace(pid: int | str, kind: str) -> int:
    return os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)


def enter(namespace: int) -> None:
    _checked(_libc.setns(namespace, 0), "setns")


def join_cgroups(entrances: Iterable[str]) -> None:
    # Some runtimes give the agent a cgroup namespace, and cgroup v2 lets no process out of one.
    enter(open_namespace(1, "cgroup"))
    for entrance in entrances:
        Path(entrance).write_text("0")


@contextmanager
def mounts_of(pid: int) -> Iterator[None]:
    """Paths resolve inside the container here, so its symlinks cannot lead out. Import nothing meanwhile."""
    ours = open_namespace("self", "mnt")
    enter(open_namespace(pid, "mnt"))
    try:
        yield
    finally:
        enter(ours)


def clone_mount(path: str, *, writable: bool = False) -> int:
    """A detached copy of the one mount at `path`, without those on top of it."""
    flags = _OPEN_TREE_CLONE | os.O_CLOEXEC
    clone = _checked(_libc.syscall(_SYS_OPEN_TREE, _AT_FDCWD, os.fsencode(path), flags), path)
    if writable and os.fstatvfs(clone).f_flag & os.ST_RDONLY:
        attributes = (ctypes.c_uint64 * 4)(0, _MOUNT_ATTR_RDONLY, 0, 0)
        size = ctypes.c_size_t(ctypes.sizeof(attributes))
        _checked(_libc.syscall(_SYS_MOUNT_SETATTR, clone, b"", _AT_EMPTY_PATH, attributes, size), path)
    return clone


def attach(clone: int, target: Path) -> None:
    _checked(
        _libc.syscall(_SYS_MOVE_MOUNT, clone, b"", _AT_FDCWD, bytes(target), _MOVE_MOUNT_F_EMPTY_PATH),
        "move_mount",
    )


def mount_fresh(filesystem: str, target: Path) -> None:
    name = filesystem.encode()
    _checked(_libc.mount(name, bytes(target), name, ctypes.c_ulong(0), None), f"mount {filesystem}")


def unshare_mounts() -> None:
    _checked(_libc.unshare(_CLONE_NEWNS), "unshare")
    make_mounts_private()


def make_mounts_private() -> None:
    _checked(_libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_PRIVATE), None), "make private")


def in_child(work: Callable[[], object]) -> int:
    """Runs `work` in a forked process, for changes that cannot be undone. Gives its exit code."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        work()
    except BaseException as error:
        os.write(2, f"{error}\n".encode(errors="replace"))
        os._exit(1)
    os._exit(0)
