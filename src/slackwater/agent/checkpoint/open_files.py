"""Fits the job's open files to the mounts that the new pod provides afresh.

CRIU reopens each file by its real path, and insists on the size and the mode that it had. But the kubelet
writes each pod's own files anew, and a persistent volume is not turned back with the job.
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from slackwater.agent.checkpoint.mounts import Mount, containing_point
from slackwater.agent.checkpoint.records import Record

# Fields of CRIU's file_entry, reg_file_entry, unix_sk_entry and remap_file_path_entry.
_REGULAR, _UNIX_SOCKET = 3, 16
_ID, _PATH, _SIZE, _MODE = 1, 6, 8, 10
_SOCKET_NAME, _SOCKET_DIRECTORY = 11, 14
_REMAPPED_ID = 1

# The kubelet keeps the files of a ConfigMap, Secret or projected volume in a directory named after the time.
_DATED = re.compile(r"\.\.\d{4}_[\d_.]+")
_CURRENT = "..data"
_LONGEST_SOCKET_NAME = 107


def fit_files(
    files: Iterable[Record], deleted: Iterable[Record], mounts: Mapping[str, Mount], saved: Collection[str]
) -> None:
    """To be called inside the new container's mount namespace. The image has the content of `saved`."""
    in_image = {record.number(_REMAPPED_ID) for record in deleted}
    for entry in files:
        file = entry.part(_REGULAR)
        path = os.fsdecode(file.text(_PATH))
        point = containing_point(path, mounts)
        if point and point not in saved and file.number(_ID) not in in_image:
            _fit(file, path, mounts[point])
        _resolve_name(entry.part(_UNIX_SOCKET))


def _fit(file: Record, path: str, mount: Mount) -> None:
    first, slash, rest = path[len(mount.point) + 1 :].partition("/")
    current = Path(mount.point, _CURRENT)
    if dated := bool(_DATED.fullmatch(first)) and current.is_symlink():
        path = f"{mount.point}/{current.readlink()}{slash}{rest}"
        file.put(_PATH, os.fsencode(path))
    try:
        found = Path(path).stat()
    except FileNotFoundError:
        raise RuntimeError(f"the job had {path} open, which is gone") from None
    if file.has(_SIZE):
        # What a volume has gained is work that will be done again. What it has lost would be missed silently.
        renewed = dated or mount.is_pods_own_file() or _DATED.search(mount.root)
        if found.st_size < file.number(_SIZE) and not renewed:
            shrunk = f"has shrunk from {file.number(_SIZE)} to {found.st_size} bytes"
            raise RuntimeError(f"the job had {path} open, which {shrunk}")
        file.put(_SIZE, found.st_size)
    if file.has(_MODE):
        file.put(_MODE, file.number(_MODE) & ~0o7777 | found.st_mode & 0o7777)


def _resolve_name(socket: Record) -> None:
    """A socket's name is as the job gave it, such as /var/run/name, and CRIU may follow no symlink."""
    name = os.fsdecode(socket.text(_SOCKET_NAME).rstrip(b"\0"))
    if not name or "\0" in name:  # It has none, or an abstract one.
        return
    given = Path(os.fsdecode(socket.text(_SOCKET_DIRECTORY)) or "/", name)
    real = bytes(Path(os.path.realpath(given.parent), given.name))
    if real != bytes(given) and len(real) <= _LONGEST_SOCKET_NAME:
        socket.put(_SOCKET_NAME, real + b"\0")
        socket.put(_SOCKET_DIRECTORY)
