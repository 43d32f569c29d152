"""Brings an image back to life in a container that only waits."""

import json
import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from slackwater.agent.checkpoint import addresses, files, linux, mounts, open_files, rights
from slackwater.agent.checkpoint.criu_process import POD_NAMESPACES, Criu
from slackwater.agent.checkpoint.dump import CONTAINER_FILE, LAYER_FILE, TERMINATION_LOG_FILE, volume_file
from slackwater.agent.checkpoint.records import ImageFile

_STAGE = Path("/run/restore")
_OUTPUTS = (stat.S_IFIFO, stat.S_IFREG)


def revive(placeholder: int, cgroups: Sequence[str], image: Path, logs: Path, done_file: str) -> None:
    """CRIU runs inside the placeholder's PID namespace and cgroups, so the job is born in both."""
    container = json.loads((image / CONTAINER_FILE).read_text())
    opened, deleted = ImageFile(image / "files.img"), ImageFile(image / "remap-fpath.img")
    tables = [ImageFile(path) for path in image.glob("mountpoints-*.img")]
    held = rights.hold_to_pod(placeholder, rights.Rights(**container["rights"]), image)
    addresses.fit_sockets(opened.records, addresses.own_addresses(placeholder))

    provided = {mount.point: mount for mount in mounts.mounts_seen_by(placeholder)}
    external = {
        key: point
        for key, point in enumerate(container["external"])
        if not mounts.is_only_the_old_nodes(point, provided)
    }
    _bring_back_files(placeholder, cgroups, image, container["volumes"], provided.values())
    with linux.mounts_of(placeholder):
        open_files.fit_files(opened.records, deleted.records, provided, ["/", *container["volumes"]])
        root, *clones = (linux.clone_mount(point) for point in ("/", *external.values()))
    # CRIU opens the job's files as root, and the tenant may have put symlinks in their places by now.
    # Only a privileged job has several mount namespaces, and that has nothing to gain.
    guarded = len(tables) == 1 and linux.forbid_symlinks(root)
    for table in tables:
        mounts.fit_table(table.records, provided, forbid_symlinks=guarded)

    staged_root, *staged = _staged([root, *clones])
    _show_edits([*held, *tables, opened])
    options = [f"--root={staged_root}", "--restore-detached"]
    options += [f"--external=mnt[{key}]:{path}" for key, path in zip(external, staged, strict=True)]
    for pipe, stream in container["pipes"].items():
        descriptor = linux.open_only(_OUTPUTS, f"/proc/{placeholder}/fd/{stream}", os.O_WRONLY, follow=True)
        os.set_inheritable(descriptor, True)
        options.append(f"--inherit-fd=fd[{descriptor}]:{pipe}")

    criu = Criu("restore", image, logs)
    for_hook = {"SLACKWATER_DONE": done_file} | ({"SLACKWATER_NO_SYMLINKS": "1"} if guarded else {})
    namespaces = [linux.open_namespace(placeholder, kind) for kind in (*POD_NAMESPACES, "cgroup")]

    def become_criu() -> None:
        linux.join_cgroups(cgroups)
        rights.leave_the_agents_behind(placeholder)
        linux.mount_fresh("proc", Path("/proc"))
        criu.become(options, namespaces, for_hook)

    linux.enter(linux.open_namespace(placeholder, "pid"))
    criu.check(linux.in_child(become_criu))


def _bring_back_files(
    placeholder: int,
    cgroups: Sequence[str],
    image: Path,
    volumes: Sequence[str],
    table: Iterable[mounts.Mount],
) -> None:
    termination_log = mounts.termination_log(table)
    with linux.mounts_of(placeholder):
        trees = [linux.clone_for_copying(point, writable=True) for point in ("/", *volumes)]
        message = linux.clone_for_copying(termination_log, writable=True) if termination_log else None
    # In the job's cgroups, because what goes into a tmpfs is memory, and has to count against its limit.
    for tree, archive in zip(trees, [LAYER_FILE, *map(volume_file, range(len(volumes)))], strict=True):
        files.unpack(tree, image / archive, first=lambda: linux.join_cgroups(cgroups))
    if message is not None and (image / TERMINATION_LOG_FILE).exists():
        files.copy_content(image / TERMINATION_LOG_FILE, linux.path_of(message))


def _staged(clones: Sequence[int]) -> list[Path]:
    """CRIU binds mounts by path in its own namespace. Each gets a path that the tenant has no say in."""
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


def _show_edits(image_files: Iterable[ImageFile]) -> None:
    """Only this mount namespace sees them. The image itself stays as its checksums have it."""
    for file in image_files:
        if (content := file.edited()) is not None:
            (_STAGE / file.path.name).write_bytes(content)
            linux.bind(_STAGE / file.path.name, file.path)
