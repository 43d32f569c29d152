"""Containers' configurations, as containerd writes them for the kubelet."""

from dataclasses import dataclass

POD_NAMESPACES = {"network": "net", "ipc": "ipc", "uts": "uts"}
_DEFAULT_CAPABILITIES = (
    "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP "
    "SETUID SYS_CHROOT"
)
_MASKED = (
    "/proc/acpi /proc/asound /proc/kcore /proc/keys /proc/latency_stats /proc/timer_list /proc/scsi "
    "/sys/firmware /sys/devices/virtual/powercap"
)
_READ_ONLY = "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger"
_KERNEL_MOUNTS = [
    ("proc", "/proc", "nosuid noexec nodev"),
    ("tmpfs", "/dev", "nosuid strictatime mode=755 size=65536k"),
    ("devpts", "/dev/pts", "nosuid noexec newinstance ptmxmode=0666 mode=0620 gid=5"),
    ("mqueue", "/dev/mqueue", "nosuid noexec nodev"),
    ("sysfs", "/sys", "nosuid noexec nodev ro"),
    ("cgroup", "/sys/fs/cgroup", "nosuid noexec nodev relatime ro"),
]
# It refuses a call that needs no capability, so that a job can tell whether the filter is there.
_SECCOMP = {
    "defaultAction": "SCMP_ACT_ALLOW",
    "syscalls": [{"names": ["getpriority"], "action": "SCMP_ACT_ERRNO"}],
}


@dataclass(frozen=True)
class Security:
    uid: int = 0
    # No capabilities, no new privileges, a seccomp filter and a read-only root.
    restricted: bool = False
    open_files: int = 4096


ROOT = Security()
RESTRICTED = Security(uid=1000, restricted=True)


def config(argv, security, cgroup, binds, sandbox_pid):
    """`binds` has (source, destination, "ro" or "rw"). Without a sandbox, the container is one."""
    capabilities = [] if security.restricted else [f"CAP_{name}" for name in _DEFAULT_CAPABILITIES.split()]
    shared = [
        {"type": kind} | ({"path": f"/proc/{sandbox_pid}/ns/{name}"} if sandbox_pid else {})
        for kind, name in POD_NAMESPACES.items()
    ]
    mounts = [
        {"type": kind, "source": kind, "destination": point, "options": options.split()}
        for kind, point, options in _KERNEL_MOUNTS
    ] + [
        {"type": "bind", "source": str(source), "destination": point, "options": ["rbind", "rprivate", mode]}
        for source, point, mode in binds
    ]
    return {
        "ociVersion": "1.1.0",
        "root": {"path": "rootfs", "readonly": security.restricted},
        "mounts": mounts,
        "process": {
            "args": argv,
            "cwd": "/",
            "env": ["PATH=/usr/bin", "PYTHONUNBUFFERED=1"],
            "user": {"uid": security.uid, "gid": security.uid, "additionalGids": [security.uid, 2000]},
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
            "noNewPrivileges": security.restricted,
            "oomScoreAdj": 1000,
            "rlimits": [{"type": "RLIMIT_NOFILE", "soft": security.open_files, "hard": security.open_files}],
        },
        "linux": {
            "cgroupsPath": f"/{cgroup}",
            "resources": {
                "devices": [{"allow": False, "access": "rwm"}],
                "unified": {"memory.oom.group": "1"},
            },
            "namespaces": [{"type": "pid"}, {"type": "mount"}, {"type": "cgroup"}, *shared],
            "maskedPaths": _MASKED.split(),
            "readonlyPaths": _READ_ONLY.split(),
            **({"seccomp": _SECCOMP} if security.restricted else {}),
        },
    }
