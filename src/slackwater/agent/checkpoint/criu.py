"""The worker that runs CRIU. It comes with the agent, so a node needs neither CRIU nor a certain runtime.

CRIU always runs in the pod's network, IPC and UTS namespaces. It then saves none of them, and the restored
process simply inherits the new pod's. Of the mounts it saves only the table: each is taken from the new pod.
"""

import json
import os
import re
import shlex
import stat
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

from slackwater.agent.checkpoint import aliases, files, linux, mounts
from slackwater.agent.checkpoint.rights import Rights, can_dump_other_users, could_trace_criu
from slackwater.agent.checkpoint.streams import log_pipes
from slackwater.agent.processes import status_of
from slackwater.agent.worker_main import worker_main

_SHARED_OPTIONS = (
    "--no-default-config",
    "--manage-cgroups=ignore",
    "--file-locks",
    "--link-remap",
    # The new pod has another address, so connections come back closed. Listening sockets go on listening.
    "--tcp-close",
    "--network-lock=skip",
    "--skip-in-flight",
)
_POD_NAMESPACES = ("net", "ipc", "uts")
# Deleted files that are still open are saved up to this size each.
_GHOST_LIMIT = "1G"
_STAGE = Path("/run/restore")
_CONTAINER_FILE = "container.json"


def checkpoint(
    pid: int,
    pids: list[int],
    scratch_mounts: list[str],
    image: str,
    logs: str,
    room: int = sys.maxsize,
    leave_running: bool = False,
) -> None:
    """Leaves the job stopped and not dead, so that its files can be saved as the process left them."""
    status, directory = status_of(pid), Path(image)
    if {status["Uid"][0], status["Gid"][0]} != {"0"} and not can_dump_other_users():
        raise RuntimeError(
            "CRIU needs CAP_SYS_RESOURCE to save a process that is not root's, and this node lacks it"
        )
    if not Path(f"/proc/{pid}/ns/user").samefile("/proc/self/ns/user"):
        # There it could have mounted anything, and its mount table would be the tenant's word.
        raise RuntimeError("a process in a user namespace of its own cannot be saved")
    table = mounts.parse_mounts(os.fsdecode(Path(f"/proc/{pid}/mountinfo").read_bytes()))
    external = mounts.external_points(table)
    volumes = list(dict.fromkeys([*scratch_mounts, *mounts.scratch_points(table)]))
    upper_path = mounts.upper_directory(table)
    with linux.mounts_of(1):  # The node's own symlinks resolve only there.
        upper = os.open(upper_path, os.O_RDONLY | os.O_DIRECTORY)
    container = {
        "external": external,
        "volumes": volumes,
        "pipes": log_pipes(pid, pids),
        "rights": asdict(Rights.of(pid)),
    }
    with linux.mounts_of(pid):
        # CRIU often fails to tie a mount to its master on the node again, and the job ends here anyway.
        linux.make_mounts_private()
        root, *volume_trees = (linux.clone_mount(point) for point in ("/", *volumes))
        container["aliases"] = aliases.dated_directories(external)

    options = [f"--tree={pid}", "--leave-stopped", f"--ghost-limit={_GHOST_LIMIT}"]
    options += [f"--external=mnt[{point}]:{index}" for index, point in enumerate(external)]
    _criu(
        "dump", options, directory, Path(logs), [linux.open_namespace(pid, kind) for kind in _POD_NAMESPACES]
    )

    files.save_layer(root, upper, external, directory / "layer.tar")
    for index, tree in enumerate(volume_trees):
        files.save_volume(tree, directory / f"volume-{index}.tar")
    (directory / _CONTAINER_FILE).write_text(json.dumps(container))


def restore(placeholder: int, cgroups: list[str], image: str, logs: str, done_file: str) -> None:
    """CRIU runs inside the placeholder's PID namespace and cgroups, so the job is born in both."""
    directory = Path(image)
    container = json.loads((directory / _CONTAINER_FILE).read_text())
    if excess := Rights(**container["rights"]).beyond(Rights.of(placeholder)):
        raise RuntimeError(f"the saved process has more rights than the new pod: {', '.join(excess)}")
    if could_trace_criu(placeholder):
        raise RuntimeError("a container with SYS_PTRACE could take over its own restore")

    with linux.mounts_of(placeholder):
        trees = [linux.clone_mount(point, writable=True) for point in ("/", *container["volumes"])]
        for point, name in container["aliases"].items():
            aliases.add_alias(linux.clone_mount(point, writable=True), name)
    # In the job's cgroups, because what goes into a tmpfs is memory, and has to count against its limit.
    for tree, archive in zip(trees, ["layer", *(f"volume-{n}" for n in range(len(trees) - 1))], strict=True):
        files.unpack(tree, directory / f"{archive}.tar", first=lambda: linux.join_cgroups(cgroups))

    root, *external = _staged(placeholder, ["/", *container["external"]])
    options = [f"--root={root}", "--restore-detached", f"--action-script={_marks_done(done_file)}"]
    options += [f"--external=mnt[{index}]:{path}" for index, path in enumerate(external)]
    for pipe, stream in container["pipes"].items():
        descriptor = os.open(f"/proc/{placeholder}/fd/{stream}", os.O_WRONLY)
        os.set_inheritable(descriptor, True)
        options.append(f"--inherit-fd=fd[{descriptor}]:{pipe}")

    namespaces = [linux.open_namespace(placeholder, kind) for kind in (*_POD_NAMESPACES, "cgroup")]
    linux.enter(linux.open_namespace(placeholder, "pid"))
    _criu("restore", options, directory, Path(logs), namespaces, cgroups)


def _staged(pid: int, points: Sequence[str]) -> list[Path]:
    """CRIU binds mounts by path in its own namespace. Each gets a path that the tenant has no say in."""
    with linux.mounts_of(pid):
        clones = [linux.clone_mount(point) for point in points]
    linux.unshare_mounts()
    _STAGE.mkdir(exist_ok=True)
    linux.mount_fresh("tmpfs", _STAGE)
    paths = [_STAGE / str(index) for index in range(len(clones))]
    for clone, path in zip(clones, paths, strict=True):
        if stat.S_ISDIR(os.fstat(clone).st_mode):
            path.mkdir()
        else:
            path.touch()
        linux.attach(clone, path)
    return paths


def _marks_done(done_file: str) -> Path:
    """A killed CRIU leaves a half-made process, which looks like the job to the next agent."""
    script = _STAGE / "mark-done"
    script.write_text(
        f'#!/bin/sh\n[ "$CRTOOLS_SCRIPT_ACTION" != post-resume ] || : >{shlex.quote(done_file)}\n'
    )
    script.chmod(0o700)
    return script


def _criu(
    action: str,
    options: list[str],
    image: Path,
    logs: Path,
    namespaces: Iterable[int],
    cgroups: Sequence[str] = (),
) -> None:
    log = logs / f"{action}.log"
    command = [
        "criu",
        action,
        *_SHARED_OPTIONS,
        f"--images-dir={image}",
        f"--work-dir={logs}",
        f"--log-file={log}",
        *options,
    ]

    def become_criu() -> None:
        if action == "restore":
            linux.join_cgroups(cgroups)
            linux.mount_fresh("proc", Path("/proc"))
        for namespace in namespaces:
            linux.enter(namespace)
        # If CRIU is killed its children live on, and must not keep the agent waiting on our pipe.
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), 2)
        os.execvpe(
            "criu", command, {**os.environ, "LD_PRELOAD": "/usr/local/libexec/slackwater/socket-options.so"}
        )

    if code := linux.in_child(become_criu):
        cause = _cause(log.read_text(errors="replace") if log.exists() else "")
        raise RuntimeError(f"criu {action} ended with {code}: {cause} (the node keeps {log})")


def _cause(log: str) -> str:
    if "Can't get 1:16 opt" in log:
        return "the job has a network socket, which CRIU 4.1 cannot save on Linux 6.16 or later"
    # CRIU tries to raise its own file limit, and goes on if it may not.
    errors = [error for error in re.findall(r"Error \(\S+\): (.*)", log) if "NOFILE for self" not in error]
    return "; ".join(errors[:3])


if __name__ == "__main__":
    worker_main(checkpoint, restore)
