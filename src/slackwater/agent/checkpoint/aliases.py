"""Keeps files open across pods in ConfigMap, Secret and projected volumes.

The kubelet puts such files in a directory that is named after the time, so each pod has them under another
real path. CRIU reopens a file by its real path, so the new volume gets the old name as a symlink.
"""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

_CURRENT = "..data"
_DATED = re.compile(r"\.\.\d{4}_[\d_.]+")


def dated_directories(points: Iterable[str]) -> dict[str, str]:
    """To be called inside the container's mount namespace."""
    found = {}
    for point in points:
        with contextlib.suppress(OSError):
            found[point] = str(Path(point, _CURRENT).readlink())
    return {point: name for point, name in found.items() if _DATED.fullmatch(name)}


def add_alias(volume: int, name: str) -> None:
    with contextlib.suppress(FileExistsError):
        os.symlink(_CURRENT, name, dir_fd=volume)
