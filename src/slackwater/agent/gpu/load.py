"""Reads how busy a card is, on a thread that no take-back waits for."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pynvml

from slackwater.decide.yielding import Load

# NVML's own sampling period is up to this long.
_PERIOD_SECONDS = 1
_HUNG_SECONDS = 5


class LoadReader:
    def __init__(self, uuid: str) -> None:
        self._uuid, self._thread = uuid, ThreadPoolExecutor(1)
        self._reading: Future[Load | None] | None = None
        self._asked_at = -float("inf")

    def new_samples(self, now: float) -> list[Load | None]:
        """One in each period. None stands for a card that cannot be read."""
        if self._reading is None:
            if now - self._asked_at >= _PERIOD_SECONDS:
                self._reading, self._asked_at = self._thread.submit(read, self._uuid), now
            return []
        if self._reading.done():
            finished, self._reading = self._reading, None
            return [finished.result()]
        if now - self._asked_at >= _HUNG_SECONDS:
            self._asked_at = now
            return [None]
        return []


def read(uuid: str) -> Load | None:
    try:
        card = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        whole = int(pynvml.nvmlDeviceGetUtilizationRates(card).gpu)
    except pynvml.NVMLError:
        return None
    by_pid = _by_pid(card)
    return Load(whole, by_pid if by_pid or not whole else None)


def _by_pid(card: Any) -> dict[int, int]:
    """An idle card gives NOT_FOUND, and so do some that never tell."""
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(card, int((time.time() - _PERIOD_SECONDS) * 1e6))
    except pynvml.NVMLError:
        return {}
    # Some drivers pad the list with entries that were never filled in.
    return {each.pid: each.smUtil for each in samples if each.pid and each.smUtil <= 100}
