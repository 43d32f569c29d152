"""A container's mount table, and what a checkpoint does with each entry."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from slackwater.agent.checkpoint.records import Record

# Where a runtime keeps the VOLUMEs that an image declares. They end with the container.
_IMAGE_VOLUME = re.compile(r"/volumes/[0-9a-f]{64}$")
# Where the kubelet keeps a container's termination log.
_TERMINATION_LOG = re.compile(r"/containers/[^/]+/[0-9a-f]{8}$")
# NVIDIA's runtime leaves this behind in every container, under a new name each time.
_NVIDIA_LEFTOVER = re.compile(r"(/var)?/run/nvidia-ctk-hook[0-9a-f-]*")
_NVIDIA_LEGACY_MOUNTS = "/proc/driver/nvidia/gpus/"
_NAME_FILES = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf")
_NOT_ON_DISK = {"cgroup", "cgroup2", "devpts", "devtmpfs", "mqueue", "proc", "sysfs", "tmpfs"}
_RESTRICTIONS = {"ro": 1, "nosuid": 2, "nodev": 4, "noexec": 8}
_MS_NOSYMFOLLOW, _MS_SLAVE, _MS_SHARED = 1 << 8, 1 << 19, 1 << 20
# Fields of CRIU's mnt_entry.
_FLAGS, _POINT, _PEER_GROUP, _MASTER = 5, 7, 10, 11


class Mount(NamedTuple):
    point: str
    root: str
    filesystem: str
    options: str
    flags: str = ""

    def is_pods_own_file(self) -> bool:
        return self.point in _NAME_FILES or bool(_TERMINATION_LOG.search(self.root))


def mounts_seen_by(pid: int) -> list[Mount]:
    return parse_mounts(os.fsdecode(Path(f"/proc/{pid}/mountinfo").read_bytes()))


def parse_mounts(mountinfo: str) -> list[Mount]:
    mounts = []
    for line in filter(None, mountinfo.split("\n")):
        fields = line.split(" ")
        filesystem, _, options = fields[fields.index("-", 6) + 1 :][:3]
        mounts.append(Mount(_unescaped(fields[4]), _unescaped(fields[3]), filesystem, options, fields[5]))
    return mounts


def external_points(mounts: list[Mount]) -> list[str]:
    """The mounts that the new pod provides: all but /proc, which has to show the new PID namespace."""
    return list(dict.fromkeys(m.point for m in mounts if m.point != "/" and m.filesystem != "proc"))


def scratch_points(mounts: list[Mount]) -> list[str]:
    """Mounts whose content ends with the pod, beside those that its spec names."""
    return [m.point for m in mounts if m.point == "/dev/shm" or _IMAGE_VOLUME.search(m.root)]


def leftover_points(mounts: list[Mount]) -> list[str]:
    """Mounts that nothing uses, and that no other pod would have."""
    if any(m.point.startswith(_NVIDIA_LEGACY_MOUNTS) for m in mounts):
        raise RuntimeError(
            "NVIDIA's container runtime is in legacy mode, whose mounts cannot be saved; "
            "use CDI mode (toolkit 1.18 or later)"
        )
    return [m.point for m in mounts if m.filesystem == "tmpfs" and _NVIDIA_LEFTOVER.fullmatch(m.point)]


def lasting_points(mounts: list[Mount], scratch: Collection[str]) -> list[str]:
    """The volumes that the job can write to, and that are not in its image."""
    on_disk = (m for m in mounts if m.filesystem not in _NOT_ON_DISK and not m.is_pods_own_file())
    return [m.point for m in on_disk if m.point not in ("/", *scratch) and "rw" in m.flags.split(",")]


def termination_log(mounts: Iterable[Mount]) -> str | None:
    return next((m.point for m in mounts if _TERMINATION_LOG.search(m.root)), None)


def containing_point(path: str, points: Collection[str]) -> str:
    """Empty for the root's own files, and for /proc's, whose process numbers are the job's."""
    while path and path not in points:
        path = path.rpartition("/")[0]
    return "" if path in ("/", "/proc") else path


def is_only_the_old_nodes(point: str, provided: Collection[str]) -> bool:
    """Nodes differ in their cgroup controllers, and in the kernel's files that they mask."""
    return point.startswith(("/proc/", "/sys/")) and point not in provided


def fit_table(saved: list[Record], provided: Mapping[str, Mount], *, forbid_symlinks: bool) -> None:
    """CRIU gives each mount the flags that it had, which must not lift those of the new pod's."""
    saved[:] = [each for each in saved if not is_only_the_old_nodes(os.fsdecode(each.text(_POINT)), provided)]
    for entry in saved:
        # CRIU often fails to tie a mount to its master on the node again.
        entry.put(_PEER_GROUP, 0)
        entry.put(_MASTER, 0)
        flags = entry.number(_FLAGS) & ~(_MS_SLAVE | _MS_SHARED)
        if mount := provided.get(os.fsdecode(entry.text(_POINT))):
            flags |= sum(_RESTRICTIONS.get(flag, 0) for flag in mount.flags.split(","))
        # CRIU needs the links in /proc, which a tenant cannot change.
        if forbid_symlinks and not (mount and mount.filesystem == "proc"):
            flags |= _MS_NOSYMFOLLOW
        entry.put(_FLAGS, flags)


def upper_directory(mounts: list[Mount]) -> str:
    """The node's path of the container's writable layer."""
    root = next(mount for mount in mounts if mount.point == "/")
    found = re.search(r"(?:^|,)upperdir=([^,]+)", root.options)
    if root.filesystem != "overlay" or not found:
        raise RuntimeError(f"the container's root is on {root.filesystem}, and only overlayfs can be saved")
    return _unescaped(found[1])


def _unescaped(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), text)
