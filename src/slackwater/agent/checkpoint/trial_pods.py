"""The worker that carries a tiny job from one container to another, as if they were pods.

It all happens on a tmpfs, in a PID and a mount namespace that stand in for the node's. Both end with their
first process, however that ends, and so nothing is ever left behind but CRIU's log of a failure.
"""

import os
import select
import shutil
import socket
from collections.abc import Callable
from pathlib import Path

from slackwater.agent.checkpoint import criu, linux
from slackwater.agent.checkpoint.criu_process import NATIVE_PROGRAMS
from slackwater.agent.worker_main import worker_main

_NODE = Path("/run/trial")
_SCRATCH, _DIARY = "/scratch", "/scratch/diary"
# Loopback, in the container's own network namespace.
_ADDRESS = ("127.0.0.1", 7000)
_ROOM = 16 << 20
_PATIENCE_SECONDS = 20


class _Container:
    def __init__(self, name: str, *command: str) -> None:
        self.directory = _NODE / name
        for each in ("upper", "work", "root", "scratch"):
            (self.directory / each).mkdir(parents=True)
        (self.directory / "hosts").write_text(f"127.0.0.1 {name}\n")
        self._output, log = os.pipe()
        # Exec closes the child's end, which tells that the container has started.
        started, starting = os.pipe()
        own = linux.open_namespace("self", "pid")
        linux.unshare("pid")
        self.pid = linux.start_child(lambda: self._become(command, log))
        linux.enter(own)
        os.close(log)
        os.close(starting)
        os.read(started, 1)

    def _become(self, command: tuple[str, ...], log: int) -> None:
        root = self.directory / "root"
        os.setsid()
        linux.unshare_mounts()
        linux.unshare("net", "ipc", "uts", "cgroup")
        linux.bring_up_loopback()
        layers = f"lowerdir={_NODE}/layer,upperdir={self.directory}/upper,workdir={self.directory}/work"
        linux.mount_fresh("overlay", root, layers)
        linux.mount_fresh("proc", root / "proc")
        linux.bind(self.directory / "scratch", root / "scratch")
        linux.bind(self.directory / "hosts", root / "hosts")
        linux.pivot_root(root)
        os.close(0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.execv(command[0], command)

    def expect_log(self, expected: str) -> None:
        ready, _, _ = select.select([self._output], [], [], _PATIENCE_SECONDS)
        _expect("log", os.read(self._output, 1024).decode(errors="replace") if ready else "", expected)

    def expect_count(self, count: int) -> None:
        own = linux.open_namespace("self", "net")
        linux.enter(linux.open_namespace(self.pid, "net"))
        with socket.socket() as connection:
            linux.enter(own)
            connection.settimeout(_PATIENCE_SECONDS)
            connection.connect(_ADDRESS)
            _expect("answer", connection.recv(16).decode(errors="replace"), f"{count}\n")
        self.expect_log(f"{count}\n")
        so_far = "".join(f"{each + 1}\n" for each in range(count))
        _expect("file", (self.directory / _DIARY.lstrip("/")).read_text(), so_far)


def trial(state_dir: str) -> None:
    logs = Path(state_dir, "trial")
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir(mode=0o700, parents=True)
    with linux.mounts_of(1):  # A real checkpoint has to get there.
        pass
    linux.unshare("pid")
    _apart(lambda: _as_node(logs))
    shutil.rmtree(logs)


def _as_node(logs: Path) -> None:
    linux.die_with_parent()
    linux.unshare_mounts()
    linux.mount_fresh("proc", Path("/proc"))
    _NODE.mkdir(exist_ok=True)
    linux.mount_fresh("tmpfs", _NODE)
    image, layer = _NODE / "image", _NODE / "layer"
    for directory in (image, layer / "proc", layer / "scratch"):
        directory.mkdir(parents=True)
    (layer / "hosts").touch()
    for program in ("trial-job", "placeholder"):
        shutil.copy(NATIVE_PROGRAMS / program, layer)

    old = _Container("old", "/trial-job", str(_ADDRESS[1]), _DIARY)
    new = _Container("new", "/placeholder", "wait")
    old.expect_log("ready\n")
    old.expect_count(1)
    _apart(lambda: criu.checkpoint(old.pid, [old.pid], [_SCRATCH], str(image), str(logs), _ROOM))
    _apart(lambda: criu.restore(new.pid, [], str(image), str(logs), str(_NODE / "done")))
    new.expect_count(2)


def _apart(work: Callable[[], None]) -> None:
    """The child has said why it failed."""
    if code := linux.in_child(work):
        if code < 0:
            raise RuntimeError(f"the trial was ended by signal {-code}")
        os._exit(code)


def _expect(what: str, found: str, expected: str) -> None:
    if found != expected:
        raise RuntimeError(f"the trial job's {what} was {found!r}, and not {expected!r}")


if __name__ == "__main__":
    worker_main(trial)
