"""What a series of decisions reserved, and how often and how far use went past it.

Use and requests are both capped at the owner's own request, so what the owner would have lacked anyway counts
against no strategy. Tallies add up, so a trace is scored one workload at a time.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import add

import numpy as np

from slackwater.api.names import Resource
from slackwater.api.quantities import GIB, MIB
from slackwater.simulate.trace import CardUse, Floats, Workload

DAY = 86400
# Every strategy gets this long to learn before its decisions count.
UNSCORED_SECONDS = 7 * DAY
# The least that a strategy may ask for, unless the owner asked for less.
FLOORS = {Resource.CPU: 0.01, Resource.MEMORY: 32.0 * MIB}

# To rank workloads by size: about what a general-purpose node has for each core.
BYTES_PER_CORE = 4 * GIB

Decisions = Mapping[Resource, Floats]


@dataclass(frozen=True)
class Tally:
    """Sums over the scored samples of one resource. `sum(tallies, Tally())` adds them up."""

    samples: int = 0
    owner_request: float = 0.0
    request: float = 0.0
    usage: float = 0.0
    short_samples: int = 0
    shortfall: float = 0.0
    changes: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Score:
    """A figure is None when there is nothing to divide by."""

    # As a share of the owners' requests.
    reserved: float | None
    # The share of samples whose use was above the request, and the share of all use that was.
    shortfall_rate: float | None
    shortfall_volume: float | None
    # For each workload.
    changes_per_day: float | None


def capped_usage(workload: Workload, resource: Resource) -> Floats:
    return np.minimum(workload.usage[resource], workload.request[resource])


def held(workload: Workload, decided: Decisions, late: int = 0) -> dict[Resource, Floats]:
    """The request in force at each sample, given what was decided on seeing each sample.

    A decision holds from the next sample on, or `late` samples after that. Infinity means no change
    from what the owner asked for.
    """
    return {r: _within_limits(workload, r, _delayed(decided[r], 1 + late)) for r in Resource}


def tally(
    workload: Workload, decided: Decisions, start: float, end: float = math.inf, late: int = 0
) -> dict[Resource, Tally]:
    """Counts the samples after `start`, up to and including `end`."""
    scored = slice(*np.searchsorted(workload.time, [start, end], side="right"))
    requests = held(workload, decided, late)
    # The earlier decision under today's cap, so that a move of the owner's own request is not a change.
    earlier = held(workload, decided, late + 1)
    tallies = {}
    for resource in Resource:
        own, request = workload.request[resource][scored], requests[resource][scored]
        usage = capped_usage(workload, resource)[scored]
        tallies[resource] = Tally(
            samples=len(own),
            owner_request=float(own.sum()),
            request=float(request.sum()),
            usage=float(usage.sum()),
            short_samples=int(np.count_nonzero(usage > request)),
            shortfall=float((usage - request).clip(min=0).sum()),
            changes=int(np.count_nonzero(request != earlier[resource][scored])),
        )
    return tallies


def score(total: Tally, step: float | None) -> Score:
    """`step` is the time that a sample stands for, from `typical_step`."""
    if not total.samples:
        return Score(None, None, None, None)
    return Score(
        reserved=ratio(total.request, total.owner_request),
        shortfall_rate=total.short_samples / total.samples,
        shortfall_volume=ratio(total.shortfall, total.usage) or 0.0,
        changes_per_day=ratio(total.changes * DAY, total.samples * (step or 0)),
    )


def typical_step(workloads: Iterable[Workload | CardUse]) -> float | None:
    """The median time between two samples of a workload, or None if none has two."""
    steps = np.concatenate([np.empty(0), *(np.diff(workload.time) for workload in workloads)])
    return float(np.median(steps, overwrite_input=True)) if steps.size else None


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def _delayed(values: Floats, samples: int) -> Floats:
    return np.concatenate([np.full(samples, np.inf), values])[: len(values)]


def _within_limits(workload: Workload, resource: Resource, asked: Floats) -> Floats:
    return np.minimum(np.maximum(asked, FLOORS[resource]), workload.request[resource])
