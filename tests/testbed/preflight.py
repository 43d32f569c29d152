"""Says what this machine lacks to host the cluster. Needs only the standard library."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.testbed import cgroups, paths
from tests.testbed.steps import ClusterError, fingerprint, is_current, say, write

_GIB = 1 << 30
_CPUS = 2
_MEMORY = 12 * _GIB
_DISK_FOR_CACHES = 6 * _GIB
_DISK_FOR_RUNNING = 2 * _GIB
_CAPABILITIES = {
    "CAP_CHOWN": 0,
    "CAP_DAC_OVERRIDE": 1,
    "CAP_KILL": 5,
    "CAP_SETGID": 6,
    "CAP_SETUID": 7,
    "CAP_NET_ADMIN": 12,
    "CAP_SYS_CHROOT": 18,
    "CAP_SYS_PTRACE": 19,
    "CAP_SYS_ADMIN": 21,
    "CAP_MKNOD": 27,
}
_PROGRAMS = {
    "apt-get": "The testbed runs on Debian 12 or 13.",
    "micromamba": "Install it as the Mamba manual's page 'Micromamba Installation' says.",
    "nsenter": "Run `apt-get install util-linux`.",
    "unshare": "Run `apt-get install util-linux`.",
}


def check() -> None:
    # Each stage presumes that the ones before it found nothing.
    for stage in (_platform, _resources, _cgroups, _kernel_features):
        if problems := list(stage()):
            raise ClusterError("\n  - ".join(["This machine cannot host the local cluster:", *problems]))


def _platform() -> Iterator[str]:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        yield "It is not Linux on x86-64. Use a Debian virtual machine."
        return
    if os.geteuid() != 0:
        yield "You are not root. Run this as root, in a virtual machine if you prefer."
        return
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    if missing := [name for name, bit in _CAPABILITIES.items() if not int(status["CapEff"], 16) >> bit & 1]:
        yield f"Root lacks {', '.join(missing)}. Use a virtual machine or a privileged container."
    for program, remedy in _PROGRAMS.items():
        if not shutil.which(program):
            yield f"`{program}` is not on PATH. {remedy}"


def _resources() -> Iterator[str]:
    if (cpus := len(os.sched_getaffinity(0))) < _CPUS:
        yield f"It has {cpus} CPU. Give it at least {_CPUS}."
    if (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")) < _MEMORY:
        yield f"It has {memory / _GIB:.1f} GiB of memory. Give it more than {_MEMORY // _GIB} GiB."
    needed = _DISK_FOR_RUNNING + (0 if paths.IMAGES.exists() else _DISK_FOR_CACHES)
    if (free := shutil.disk_usage(paths.CHECKOUT).free) < needed:
        yield f"The checkout's disk has {free / _GIB:.1f} GiB free. Free at least {needed // _GIB} GiB."


def _cgroups() -> Iterator[str]:
    if cgroups.is_v2():
        directories = [cgroups.MOUNT]
        control = cgroups.MOUNT / "cgroup.subtree_control"
        enabled = control.read_text().split()
        if missing := [f"+{name}" for name in cgroups.V2_CONTROLLERS if name not in enabled]:
            yield f"Some cgroup controllers are off. Run `echo {' '.join(missing)} > {control}`."
    else:
        hierarchies = cgroups.callers_v1_cgroups()
        directories = list(hierarchies.values())
        mounted = ",".join(hierarchies).split(",")
        for name in cgroups.V1_CONTROLLERS:
            if name not in mounted:
                yield f"The cgroup controller `{name}` is missing. Mount it at {cgroups.MOUNT / name}."
    if not all(os.access(directory, os.W_OK) for directory in directories):
        yield f"{cgroups.MOUNT} is read-only. Use a virtual machine or a privileged container."


def _kernel_features() -> Iterator[str]:
    """Try each feature in throwaway namespaces, once for each boot of the machine."""
    stamp = paths.STAMPS / "kernel-features"
    boot = fingerprint(Path("/proc/sys/kernel/random/boot_id"))
    if is_current(stamp, boot):
        return
    paths.TESTBED.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=paths.TESTBED) as scratch:
        probe = subprocess.run(
            [sys.executable, "-m", "tests.testbed.kernel_probe", scratch],
            cwd=paths.CHECKOUT,
            capture_output=True,
            text=True,
        )
    if problems := (probe.stdout + probe.stderr).splitlines():
        yield from problems
    else:
        write(stamp, boot)


if __name__ == "__main__":
    try:
        check()
    except ClusterError as error:
        say(str(error))
        sys.exit(1)
