"""Use and requests over time, summed over workloads whose samples do not line up."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from slackwater.api.names import Resource
from slackwater.simulate.scores import Decisions, held, typical_step
from slackwater.simulate.trace import Floats, Workload

USED, REQUESTED = "Used", "Owner's request"

_MOST_INTERVALS = 500
# A longer silence, in a workload's own steps, means that it was not running.
_GAP_STEPS = 3

_Name = TypeVar("_Name", bound=str)


def lines(workload: Workload, decisions: Mapping[_Name, Decisions]) -> dict[Resource, dict[str, Floats]]:
    """What a plot of one workload shows, at each of its samples."""
    requests = {str(name): held(workload, decided) for name, decided in decisions.items()}
    return {
        r: {name: request[r] for name, request in requests.items()}
        | {USED: workload.usage[r], REQUESTED: workload.request[r]}
        for r in Resource
    }


def silences(workload: Workload, step: float) -> NDArray[np.bool_]:
    """Whether the workload stopped after each sample."""
    return np.diff(workload.time, append=np.inf) > _GAP_STEPS * step


class Timeline:
    """The mean of each line over equal intervals, in memory that does not grow with the trace."""

    def __init__(self, start: float, end: float, step: float | None) -> None:
        self._step = step or 1.0
        # The last samples' own step is left out, since by then some workloads' samples have run out.
        length = max(end - start, self._step)
        self._edges = np.linspace(start, start + length, min(int(length / self._step), _MOST_INTERVALS) + 1)
        self.time = self._edges[:-1]
        self.interval = length / len(self.time)
        self.totals: dict[Resource, dict[str, Floats]] = {resource: {} for resource in Resource}

    def add(self, workload: Workload, decisions: Mapping[_Name, Decisions]) -> None:
        step = typical_step([workload]) or self._step
        lasts = np.where(silences(workload, step), step, np.diff(workload.time, append=np.inf))
        # Each edge lies after some whole samples, and part of the way through the next.
        current = (np.searchsorted(workload.time, self._edges, side="right") - 1).clip(min=0)
        part = (self._edges - workload.time[current]).clip(0, lasts[current])
        for resource, named in lines(workload, decisions).items():
            totals = self.totals[resource]
            for name, values in named.items():
                before = np.concatenate([[0], np.cumsum(values * lasts)])
                means = np.diff(before[current] + values[current] * part).clip(min=0) / self.interval
                totals[name] = totals.get(name, 0) + means
