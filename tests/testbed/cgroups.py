"""The testbed's cgroup tree. Every process of the cluster is in it, which is how `down` finds them all."""

import contextlib
import json
import os
import signal
from pathlib import Path

from tests.testbed import paths
from tests.testbed.steps import fingerprint, wait_until, write

MOUNT = Path("/sys/fs/cgroup")
NAME = f"slackwater-testbed-{fingerprint(str(paths.CHECKOUT))[:12]}"
V1_CONTROLLERS = ["cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids"]
V2_CONTROLLERS = ["cpu", "cpuset", "memory", "pids"]
CLONE_NEWCGROUP = 0x02000000  # conda-forge builds Python against kernel headers that lack it.

# `down` may be called from another cgroup than `up` was.
_RECORD = paths.CLUSTER / "cgroups.json"


def is_v2() -> bool:
    return (MOUNT / "cgroup.controllers").exists()


def callers_v1_cgroups() -> dict[str, Path]:
    """This process's cgroup in each hierarchy, by the hierarchy's directory name under /sys/fs/cgroup."""
    mounts = [line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, cgroup = line.split(":", 2)
        for fields in mounts:
            root, mount_point, kind, options = fields[3], Path(fields[4]), fields[-3], fields[-1]
            is_hierarchy = kind == "cgroup" and set(controllers.split(",")) <= set(options.split(","))
            if is_hierarchy and mount_point.parent == MOUNT and Path(cgroup).is_relative_to(root):
                found[mount_point.name] = mount_point / Path(cgroup).relative_to(root)
    return found


def create_tree() -> None:
    tops = _tops_for_caller()
    write(_RECORD, json.dumps({hierarchy: str(top) for hierarchy, top in tops.items()}))
    for top in tops.values():
        _make(top)


def create(name: str) -> None:
    for directory in directories(name).values():
        _make(directory)


def directories(name: str) -> dict[str, Path]:
    """A cgroup of the tree, in each hierarchy. The one hierarchy of cgroup v2 has the empty name."""
    return {hierarchy: top / name for hierarchy, top in _recorded_tops().items()}


def joining(name: str) -> list[str]:
    """A prefix that runs a command in a cgroup of the tree."""
    script = 'while [ "$1" != -- ]; do echo $$ > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'
    return ["sh", "-c", script, "sh", *map(str, directories(name).values()), "--"]


def become_root_of(name: str, leaf: str) -> None:
    """Move this process to a new child of the cgroup, in a cgroup namespace whose root is that cgroup."""
    for directory in directories(name).values():
        (directory / "cgroup.procs").write_text("0")
    os.unshare(CLONE_NEWCGROUP)
    for directory in directories(name).values():
        (directory / leaf).mkdir()
        _inherit_cpuset(directory / leaf)
        (directory / leaf / "cgroup.procs").write_text("0")
        if is_v2():
            _delegate_controllers(directory)


def processes(name: str) -> set[int]:
    return {pid for directory in directories(name).values() for pid in _processes(directory)}


def memory_directory(name: str) -> Path:
    return directories(name)["" if is_v2() else "memory"]


def processes_below(directory: Path) -> list[int]:
    return [pid for entry in os.walk(directory) for pid in _processes(Path(entry[0]))]


def destroy_tree() -> None:
    _destroy({*_recorded_tops().values(), *_tops_for_caller().values()})


def destroy(name: str) -> None:
    _destroy(set(directories(name).values()))


def _destroy(tops: set[Path]) -> None:
    def kill_and_remove() -> bool:
        deepest_first = [Path(entry[0]) for top in tops for entry in os.walk(top, topdown=False)]
        for directory in deepest_first:
            # Under cgroup v1 a frozen process does not die until it is thawed.
            with contextlib.suppress(OSError):
                if (directory / "freezer.state").exists():
                    (directory / "freezer.state").write_text("THAWED")
            for pid in _processes(directory):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            with contextlib.suppress(OSError):
                directory.rmdir()
        return not any(top.exists() for top in tops)

    wait_until(kill_and_remove, f"the cgroups named {NAME} are empty")


def _tops_for_caller() -> dict[str, Path]:
    if is_v2():
        # A v2 cgroup with processes in it, as the caller's is, cannot give controllers to children.
        return {"": MOUNT / NAME}
    return {hierarchy: cgroup / NAME for hierarchy, cgroup in callers_v1_cgroups().items()}


def _recorded_tops() -> dict[str, Path]:
    try:
        recorded = json.loads(_RECORD.read_text())
    except (FileNotFoundError, json.JSONDecodeError):
        return {}
    # A copy of a checkout carries the record of the original's cluster.
    return {hierarchy: Path(top) for hierarchy, top in recorded.items() if Path(top).name == NAME}


def _make(directory: Path) -> None:
    if is_v2() and directory.parent != MOUNT:
        _delegate_controllers(directory.parent)
    directory.mkdir()
    _inherit_cpuset(directory)


def _delegate_controllers(directory: Path) -> None:
    available = (directory / "cgroup.controllers").read_text().split()
    (directory / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in available))


def _inherit_cpuset(directory: Path) -> None:
    """A v1 cpuset starts empty, and nothing can enter an empty one."""
    for setting in ("cpuset.cpus", "cpuset.mems"):
        if not is_v2() and (directory / setting).exists():
            (directory / setting).write_text((directory.parent / setting).read_text())


def _processes(directory: Path) -> list[int]:
    try:
        listed = (directory / "cgroup.procs").read_text().split()
    except OSError:
        return []
    return [int(pid) for pid in listed if pid != "0"]  # 0 stands for a process in another PID namespace.
