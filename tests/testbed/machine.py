"""A machine of the cluster: a sandbox whose daemons runit keeps running."""

import json
import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from tests.testbed import cgroups, paths, sandbox
from tests.testbed.steps import ClusterError, run, wait_until, write

_SERVICES = "/etc/testbed/services"


@dataclass(frozen=True)
class Machine:
    name: str
    address: str

    @property
    def directory(self) -> Path:
        return paths.CLUSTER / self.name

    @property
    def logs(self) -> Path:
        return paths.LOGS / self.name

    @property
    def pid(self) -> int:
        """The host's number for the machine's PID 1."""
        return int((self.directory / "pid").read_text())

    def is_running(self) -> bool:
        try:
            return self.pid in cgroups.processes(f"{self.name}/{sandbox.DAEMONS_CGROUP}")
        except (FileNotFoundError, ValueError):
            return False

    def add_file(self, path: str, text: str, mode: int = 0o644) -> None:
        """Before `boot` only."""
        write(self.directory / "changes" / path.lstrip("/"), text, mode)

    def add_service(self, name: str, argv: list[str]) -> None:
        """Before `boot` only. The service waits for `start`."""
        script = f"#!/bin/sh\nexec {shlex.join(argv)} >>/var/log/{name}.log 2>&1\n"
        self.add_file(f"{_SERVICES}/{name}/run", script, 0o755)
        self.add_file(f"{_SERVICES}/{name}/down", "")

    def boot(self, read_only: Mapping[str, Path], shared: Mapping[str, Path] | None = None) -> None:
        shutil.rmtree(self.logs, ignore_errors=True)
        # containerd's overlays cannot have their upper layers on the root, which is an overlay itself.
        writable = {"/var/lib": self.directory / "var-lib", "/var/log": self.logs, **(shared or {})}
        for directory in writable.values():
            directory.mkdir(parents=True, exist_ok=True)
        self.add_file("/etc/hosts", f"127.0.0.1 localhost\n{self.address} {self.name}\n")
        self.add_file("/etc/resolv.conf", "")
        read_only = {"/usr/local/bin": paths.TOOLS / "bin", "/etc/testbed/pki": paths.PKI, **read_only}
        machine = sandbox.Sandbox(
            directory=str(self.directory),
            argv=["/usr/bin/catatonit", "--", "runsvdir", _SERVICES],
            writable={target: str(source) for target, source in writable.items()},
            read_only={target: str(source) for target, source in read_only.items()},
            machine=self.name,
        )
        write(self._definition, json.dumps(asdict(machine)))
        self.power_on()

    def power_on(self) -> None:
        """With the disk as it was left. The services wait for `start`."""
        machine = sandbox.Sandbox(**json.loads(self._definition.read_text()))
        cgroups.create(self.name)
        boot_log = self.logs / "boot.log"
        detach(machine.command(), boot_log).wait()
        try:
            wait_until(lambda: self._init_name() == "catatonit", f"{self.name} has booted", timeout=30)
        except ClusterError as error:
            raise ClusterError(f"{error}\n{boot_log.read_text()}") from None

    def power_off(self) -> None:
        """The kernel kills a PID namespace with its first process, so nothing gets to react."""
        if self.is_running():
            os.kill(self.pid, signal.SIGKILL)
        cgroups.destroy(self.name)

    def command(self, *argv: str) -> list[str]:
        """The host command that runs `argv` in the machine's namespaces and cgroup."""
        return [
            *cgroups.joining(f"{self.name}/{sandbox.DAEMONS_CGROUP}"),
            *["nsenter", f"--target={self.pid}", "--all", "--"],
            *["/usr/bin/env", "--ignore-environment", f"PATH={sandbox.PATH}", "HOME=/root", *argv],
        ]

    def run(self, *argv: str, stdin: str | None = None, check: bool = True, timeout: float = 120) -> str:
        return run(*self.command(*argv), stdin=stdin, check=check, timeout=timeout)

    def start(self, *services: str) -> None:
        directories = [f"{_SERVICES}/{service}" for service in services]
        wait_until(lambda: self.run("sv", "-v", "up", *directories), f"{self.name} has started {services}")

    def restart(self, service: str) -> None:
        self.run("sv", "-w", "30", "force-restart", f"{_SERVICES}/{service}")

    def kill_service(self, service: str) -> None:
        """It stays down until `start`."""
        directory = f"{_SERVICES}/{service}"
        # "Once" keeps runit from starting it again. "Down" would send SIGTERM first.
        self.run(
            "sh", "-ec", 'if [ -s "$0/supervise/pid" ]; then printf ok >"$0/supervise/control"; fi', directory
        )
        wait_until(lambda: self.run("sv", "status", directory).startswith("down"), f"{service} is down")

    @property
    def _definition(self) -> Path:
        return self.directory / "sandbox.json"

    def _init_name(self) -> str:
        return Path(f"/proc/{self.pid}/comm").read_text().strip() if self.is_running() else ""


def detach(argv: list[str], log: Path, pass_fds: tuple[int, ...] = ()) -> subprocess.Popen[bytes]:
    """Start a process that shares neither a session nor a pipe with the caller."""
    with log.open("w") as output:
        return subprocess.Popen(
            argv,
            cwd=paths.CHECKOUT,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=pass_fds,
            start_new_session=True,
        )
