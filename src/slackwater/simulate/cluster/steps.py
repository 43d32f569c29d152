"""Amounts of CPU and memory that change at instants and hold in between."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slackwater.simulate.trace import Floats


class Size(NamedTuple):
    cpu: float
    memory: float


class Period(NamedTuple):
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass(frozen=True)
class Steps:
    """Row i of `amounts`, CPU and memory, holds from `time[i]` on. Before the first, both are zero."""

    # In order. Of several rows with one time, the last holds.
    time: Floats
    amounts: Floats

    @staticmethod
    def of(rows: Sequence[tuple[float, float, float]]) -> "Steps":
        table = np.array(rows, dtype=np.float64).reshape(-1, 3)
        return Steps(table[:, 0], table[:, 1:])

    def at(self, times: Floats) -> Floats:
        padded = np.vstack([np.zeros(2), self.amounts])
        return padded.take(np.searchsorted(self.time, times, side="right"), axis=0)

    def without_repeats(self) -> "Steps":
        changes = np.diff(self.amounts, axis=0, prepend=0).any(axis=1)
        return Steps(self.time[changes], self.amounts[changes])


def total(parts: Sequence[Steps]) -> Steps:
    time = np.concatenate([part.time for part in parts])
    rises = np.concatenate([np.diff(part.amounts, axis=0, prepend=0) for part in parts])
    order = np.argsort(time, kind="stable")
    last_of_its_time = np.diff(time[order], append=np.inf) > 0
    return Steps(time[order][last_of_its_time], rises[order].cumsum(axis=0)[last_of_its_time])


def edges(period: Period, *parts: Steps) -> Floats:
    """Cuts the period into pieces in which none of the parts changes."""
    return np.unique(np.concatenate([period, *(part.time for part in parts)]).clip(*period))
