"""Runs a command as PID 1 of new namespaces, on a private copy-on-write view of the Debian root.

All mounts are made inside the new mount namespace, so they vanish with its last process.
"""

import ctypes
import json
import os
import signal
import socket
import stat
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tests.testbed import cgroups, paths

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
# A child of a machine's cgroup, because cgroup v2 allows processes only in leaves.
DAEMONS_CGROUP = "daemons"

_DEVICES = {
    "null": (1, 3),
    "zero": (1, 5),
    "full": (1, 7),
    "random": (1, 8),
    "urandom": (1, 9),
    "tty": (5, 0),
    "net/tun": (10, 200),
    "kmsg": (1, 3),  # The kubelet must open it. A second /dev/null keeps the host's log from the nodes.
}
# The kubelet sets these machine-wide values unless it finds them already set. It gets private copies.
_KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_PRIVATE, _MS_SHARED = (
    1,
    32,
    1 << 12,
    1 << 14,
    1 << 18,
    1 << 20,
)
_MNT_DETACH = 2
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Sandbox:
    directory: str
    """Holds `changes/`, the files that differ from the Debian root."""
    argv: list[str]
    writable: dict[str, str] = field(default_factory=dict)
    """Host paths, by the place where they appear inside."""
    read_only: dict[str, str] = field(default_factory=dict)
    machine: str | None = None
    """A machine has its own name, network and cgroups, and runs on after the command has returned."""

    def command(self) -> list[str]:
        """To be run in the checkout's top directory."""
        return [sys.executable, "-m", "tests.testbed.sandbox", json.dumps(asdict(self))]


def mount(source: str | Path, target: str | Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    if _libc.mount(os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode()) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"mounting {source} on {target}: {os.strerror(number)}")


def unshare_mounts() -> None:
    os.unshare(os.CLONE_NEWNS)
    mount("none", "/", flags=_MS_REC | _MS_PRIVATE)


def _bind(source: str | Path, target: Path, read_only: bool = False) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if not target.exists():
        target.mkdir() if Path(source).is_dir() else target.touch()
    mount(source, target, flags=_MS_BIND)
    if read_only:
        mount("none", target, flags=_MS_BIND | _MS_REMOUNT | _MS_RDONLY)


def _mount_devices(dev: Path) -> None:
    mount("tmpfs", dev, "tmpfs", options="mode=755")
    for directory in ("net", "pts", "shm"):
        (dev / directory).mkdir()
    for name, numbers in _DEVICES.items():
        os.mknod(dev / name, stat.S_IFCHR, os.makedev(*numbers))
        (dev / name).chmod(0o666)
    mount("devpts", dev / "pts", "devpts", options="newinstance,ptmxmode=666")
    mount("tmpfs", dev / "shm", "tmpfs")
    (dev / "ptmx").symlink_to("pts/ptmx")
    (dev / "fd").symlink_to("/proc/self/fd")
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        (dev / name).symlink_to(f"/proc/self/fd/{number}")


def _mount_cgroups(machine: str, mount_point: Path) -> None:
    if not cgroups.is_v2():
        mount("tmpfs", mount_point, "tmpfs", options="mode=755")
    for hierarchy, directory in cgroups.directories(machine).items():
        _bind(directory, mount_point / hierarchy)
        if "," in hierarchy:
            for controller in hierarchy.split(","):
                (mount_point / controller).symlink_to(hierarchy)


def _mask_sysctls(root: Path) -> None:
    for name, value in _KUBELET_SYSCTLS.items():
        if (root / "proc/sys" / name).exists():
            private = root / "run" / f"sysctl.{name.replace('/', '.')}"
            private.write_text(f"{value}\n")
            _bind(private, root / "proc/sys" / name)


def _enter_root(sandbox: Sandbox) -> None:
    # Relative paths keep the overlay's options short and free of separators, wherever the checkout is.
    os.chdir(sandbox.directory)
    for name in ("changes", "work", "root"):
        Path(name).mkdir(exist_ok=True)
    root = Path("root")
    layers = f"lowerdir={os.path.relpath(paths.MACHINE_ROOT)},upperdir=changes,workdir=work"
    mount("overlay", root, "overlay", options=layers)
    mount("proc", root / "proc", "proc")
    mount("tmpfs", root / "run", "tmpfs", options="mode=755")
    mount("sysfs", root / "sys", "sysfs", _MS_RDONLY if sandbox.machine else 0)
    _mount_devices(root / "dev")
    if sandbox.machine:
        _mount_cgroups(sandbox.machine, root / "sys/fs/cgroup")
        _mask_sysctls(root)
    for target, source in sandbox.writable.items():
        _bind(source, root / target.lstrip("/"))
    for target, source in sandbox.read_only.items():
        _bind(source, root / target.lstrip("/"), read_only=True)

    os.chdir(root)
    if _libc.pivot_root(b".", b".") != 0 or _libc.umount2(b".", _MNT_DETACH) != 0:
        raise OSError(ctypes.get_errno(), "changing the root")
    os.chdir("/")
    mount("none", "/", flags=_MS_REC | _MS_SHARED)


def _become_init(sandbox: Sandbox) -> None:
    if sandbox.machine:
        cgroups.become_root_of(sandbox.machine, leaf=DAEMONS_CGROUP)
        os.unshare(os.CLONE_NEWNET | os.CLONE_NEWUTS | os.CLONE_NEWIPC)
        socket.sethostname(sandbox.machine)
        environment = {}
    else:
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        environment = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    unshare_mounts()
    _enter_root(sandbox)
    # Python ignores some signals and the caller may ignore more. Every pod would inherit that.
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    os.execve(sandbox.argv[0], sandbox.argv, {**environment, "PATH": PATH, "HOME": "/root"})


def main(sandbox: Sandbox) -> int:
    os.umask(0o022)
    os.unshare(os.CLONE_NEWPID)
    init = os.fork()
    if init == 0:
        _become_init(sandbox)
    if sandbox.machine:
        Path(sandbox.directory, "pid").write_text(str(init))
        return 0
    return os.waitstatus_to_exitcode(os.waitpid(init, 0)[1])


if __name__ == "__main__":
    sys.exit(main(Sandbox(**json.loads(sys.argv[1]))))
