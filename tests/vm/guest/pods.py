"""Pods made with runc. Their cgroups' paths are spelled out here, and owe nothing to the agent's code."""

import json
import os
import secrets
import subprocess
import uuid
from pathlib import Path

from slackwater.agent.checkpoint.criu_process import NATIVE_PROGRAMS
from slackwater.decide.cluster import Qos
from slackwater.decide.flash_pod import PLACEHOLDER_DIRECTORY
from tests.testbed.steps import run, wait_until
from tests.vm.guest import oci

CGROUP_ROOT = Path("/sys/fs/cgroup")
SCRATCH = "/scratch"
PODS = Path("/var/lib/pods")
_POD_CGROUPS = {
    ("systemd", Qos.GUARANTEED): "kubepods.slice/kubepods-pod{}.slice",
    ("systemd", Qos.BURSTABLE): "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{}.slice",
    ("systemd", Qos.BEST_EFFORT): "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{}.slice",
    ("cgroupfs", Qos.GUARANTEED): "kubepods/pod{}",
    ("cgroupfs", Qos.BURSTABLE): "kubepods/burstable/pod{}",
    ("cgroupfs", Qos.BEST_EFFORT): "kubepods/besteffort/pod{}",
}


class Sandbox:
    def __init__(self, layout="systemd", qos=Qos.BEST_EFFORT):
        self.uid, self.layout, self.qos = str(uuid.uuid4()), layout, qos
        spelled = self.uid.replace("-", "_") if layout == "systemd" else self.uid
        self.cgroup = CGROUP_ROOT / _POD_CGROUPS[layout, qos].format(spelled)
        self.directory = PODS / self.uid
        self.pause = Container(self, ["catatonit", "-P"], oci.Security(uid=65535), [], None)

    def start(self, *argv, security=oci.ROOT, scratch_at=SCRATCH):
        scratch, shm, hosts = (self.directory / name for name in ("scratch", "shm", "hosts"))
        if not scratch.exists():
            scratch.mkdir()
            scratch.chmod(0o777)
            hosts.write_text(f"127.0.0.1 {self.uid}\n")
            run("mount", "--mkdir", "-t", "tmpfs", "-o", "nosuid,nodev,noexec,size=64m", "shm", shm)
        binds = [
            (scratch, scratch_at, "rw"),
            (NATIVE_PROGRAMS, PLACEHOLDER_DIRECTORY, "ro"),
            (shm, "/dev/shm", "rw"),
            (hosts, "/etc/hosts", "ro" if security.restricted else "rw"),
        ]
        return Container(self, list(argv), security, binds, self.pause.pid)

    def kill(self):
        (self.cgroup / "cgroup.kill").write_text("1")


class Container:
    def __init__(self, pod, argv, security, binds, sandbox_pid):
        self.id = secrets.token_hex(32)
        self.cgroup = pod.cgroup / (f"cri-containerd-{self.id}.scope" if pod.layout == "systemd" else self.id)
        bundle = pod.directory / self.id
        for name in ("upper", "work", "rootfs"):
            (bundle / name).mkdir(parents=True)
        layers = f"index=off,lowerdir=/image,upperdir={bundle}/upper,workdir={bundle}/work"
        run("mount", "-t", "overlay", "-o", layers, "overlay", bundle / "rootfs")
        config = oci.config(argv, security, self.cgroup.relative_to(CGROUP_ROOT), binds, sandbox_pid)
        (bundle / "config.json").write_text(json.dumps(config))

        runc = subprocess.Popen(
            ["runc", "run", "--detach", "--pid-file=pid", self.id],
            cwd=bundle,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self.stdout, self.stderr = Stream(runc.stdout), Stream(runc.stderr)
        assert runc.wait() == 0, self.stderr.lines()
        self.pid = int((bundle / "pid").read_text())

    def exit_code(self):
        """Waits for the container's end. A signal gives its negative number."""
        ended = os.WEXITED | os.WNOHANG | os.WNOWAIT
        wait_until(lambda: os.waitid(os.P_PID, self.pid, ended), "the container ends")
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def await_line(self, number=1):
        def arrived():
            ended = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            found = len(self.stdout.lines()) >= number
            assert found or not ended, f"the container ended: {self.stderr.lines()}"
            return found

        wait_until(arrived, f"the container prints line {number}")
        return self.stdout.lines()[number - 1]


class Stream:
    def __init__(self, pipe):
        os.set_blocking(pipe.fileno(), False)
        self._pipe, self._received = pipe, b""

    def lines(self):
        """The whole lines so far."""
        self._received += self._pipe.read() or b""
        return self._received.decode().split("\n")[:-1]
