"""What /proc says about a container's processes."""

import contextlib
from collections.abc import Collection, Iterable
from pathlib import Path


def status_of(pid: int | str) -> dict[str, list[str]]:
    lines = Path(f"/proc/{pid}/status").read_bytes().decode(errors="replace").split("\n")
    return {key: value.split() for key, _, value in (line.partition(":") for line in lines)}


def has_capability(status: dict[str, list[str]], number: int) -> bool:
    return bool(int(status["CapBnd"][0], 16) >> number & 1)


def container_init(pids: Iterable[int]) -> int | None:
    """The container's PID 1: the job itself, or in a restore pod its placeholder."""
    inits = _namespace_inits(pids)
    return min(inits, key=lambda pid: len(inits[pid]["NSpid"]), default=None)


def restored_process(pids: Iterable[int]) -> int | None:
    """The placeholder's child that is PID 1 of a nested namespace. It is that only once CRIU has left."""
    inits = _namespace_inits(pids)
    placeholder = container_init(inits)
    return next((pid for pid, status in inits.items() if int(status["PPid"][0]) == placeholder), None)


def started_from_outside(pids: Collection[int]) -> list[int]:
    """A container's main process, whether or not it has a PID namespace to itself."""
    return [pid for pid, status in _statuses(pids).items() if int(status["PPid"][0]) not in pids]


def is_restoring(pids: Collection[int]) -> bool:
    """The helpers of a killed CRIU have its name too, but they have become the placeholder's children."""
    return any(status["Name"] == ["criu"] for status in _statuses(started_from_outside(pids)).values())


def _namespace_inits(pids: Iterable[int]) -> dict[int, dict[str, list[str]]]:
    return {pid: status for pid, status in _statuses(pids).items() if status["NSpid"][1:][-1:] == ["1"]}


def _statuses(pids: Iterable[int]) -> dict[int, dict[str, list[str]]]:
    statuses = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            statuses[pid] = status_of(pid)
    return statuses
