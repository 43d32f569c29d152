"""A container's mount table, and what a checkpoint does with each entry."""

import re
from dataclasses import dataclass

# Where a runtime keeps the VOLUMEs that an image declares. They end with the container.
_IMAGE_VOLUME = re.compile(r"/volumes/[0-9a-f]{64}$")


@dataclass(frozen=True)
class Mount:
    point: str
    root: str
    filesystem: str
    options: str


def parse_mounts(mountinfo: str) -> list[Mount]:
    mounts = []
    for line in filter(None, mountinfo.split("\n")):
        fields = line.split(" ")
        filesystem, _, options = fields[fields.index("-", 6) + 1 :][:3]
        mounts.append(Mount(_unescaped(fields[4]), _unescaped(fields[3]), filesystem, options))
    return mounts


def external_points(mounts: list[Mount]) -> list[str]:
    """The mounts that the new pod provides: all but /proc, which has to show the new PID namespace."""
    return list(dict.fromkeys(m.point for m in mounts if m.point != "/" and m.filesystem != "proc"))


def scratch_points(mounts: list[Mount]) -> list[str]:
    """Mounts whose content ends with the pod, beside those that its spec names."""
    return [m.point for m in mounts if m.point == "/dev/shm" or _IMAGE_VOLUME.search(m.root)]


def upper_directory(mounts: list[Mount]) -> str:
    """The node's path of the container's writable layer."""
    root = next(mount for mount in mounts if mount.point == "/")
    found = re.search(r"(?:^|,)upperdir=([^,]+)", root.options)
    if root.filesystem != "overlay" or not found:
        raise RuntimeError(f"the container's root is on {root.filesystem}, and only overlayfs can be saved")
    return _unescaped(found[1])


def _unescaped(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), text)
