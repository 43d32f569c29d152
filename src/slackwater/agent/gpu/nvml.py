"""Reads cards through NVML."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import pynvml

from slackwater.api.images import GpuKind


class NvmlError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Reading:
    """In bytes. `usable` leaves out the driver's reserve."""

    usable: int
    free: int
    by_pid: dict[int, int]
    shareable: bool
    kind: GpuKind | None = None

    def used_by(self, pids: Collection[int]) -> int:
        return sum(used for pid, used in self.by_pid.items() if pid in pids)


def start() -> int:
    """Gives the number of cards."""
    try:
        pynvml.nvmlInit()
        return int(pynvml.nvmlDeviceGetCount())
    except pynvml.NVMLError as error:
        raise NvmlError(str(error)) from error


def read(uuid: str) -> Reading:
    try:
        card = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        memory = pynvml.nvmlDeviceGetMemoryInfo(card, version=pynvml.nvmlMemory_v2)
        running = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
        shareable = (
            pynvml.nvmlDeviceGetComputeMode(card) == pynvml.NVML_COMPUTEMODE_DEFAULT
            and not _if_supported(lambda: pynvml.nvmlDeviceGetMigMode(card)[0])
            and not _if_supported(lambda: pynvml.nvmlDeviceGetMPSComputeRunningProcesses(card))
        )
    except pynvml.NVMLError as error:
        raise NvmlError(str(error)) from error
    by_pid = {process.pid: process.usedGpuMemory or 0 for process in running}
    return Reading(memory.total - memory.reserved, memory.free, by_pid, shareable, _kind(card))


def _kind(card: Any) -> GpuKind | None:
    """A card that does not tell is still lent. It only takes no other card's state."""
    try:
        model, driver = pynvml.nvmlDeviceGetName(card), pynvml.nvmlSystemGetDriverVersion()
    except (pynvml.NVMLError, UnicodeDecodeError):
        return None
    return GpuKind(model=model, driver=driver) if model and driver else None


def _if_supported(query: Callable[[], Any]) -> Any:
    try:
        return query()
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND):
            return None
        raise
