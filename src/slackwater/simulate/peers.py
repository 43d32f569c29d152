"""Models of what VPA and KRR decide with their default settings. Like Slackwater, neither sees the future.

Both return what was decided on seeing each sample, and infinity until there is a decision.
"""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from slackwater.api.names import Resource
from slackwater.simulate.scores import DAY, FLOORS, Decisions, capped_usage
from slackwater.simulate.trace import Floats, Workload

# VPA's histogram: the upper edges of buckets that each grow by 5%. The last takes all that is larger.
_BUCKET_GROWTH = (1.05 ** np.arange(1, 177) - 1) / 0.05
_EDGES = {Resource.CPU: 0.01 * _BUCKET_GROWTH, Resource.MEMORY: 1e7 * _BUCKET_GROWTH}
# Its lower bound, its target and its upper bound.
_PERCENTILES = np.array([0.5, 0.9, 0.95])
_VPA_MARGIN = 1.15
# Its updater also acts on a pod of this age, in days, when the request is this far from the target.
_SETTLED_AGE, _TOLERATED_DRIFT = 0.5, 0.1
# Histograms are built a block at a time, which bounds both the memory and the range of the weights.
_BLOCK_SAMPLES, _BLOCK_DAYS = 512, 256

_KRR_WINDOW_DAYS = 14
_KRR_LEAST_SAMPLES = 100
_KRR_CPU_PERCENTILE = 0.95
_KRR_MEMORY_MARGIN = 1.15


def vpa(workload: Workload) -> Decisions:
    """The recommender's bounds and target, and an updater that resizes in place at once."""
    days = (workload.time - workload.time[0]) / DAY
    age = np.maximum(days, 1 / DAY)
    levels = {
        Resource.CPU: _cpu_percentiles(days, _buckets(workload, Resource.CPU)),
        Resource.MEMORY: _memory_percentiles(days, _buckets(workload, Resource.MEMORY)),
    }
    bands = {}
    for resource, buckets in levels.items():
        band = _EDGES[resource][buckets]
        # The bounds start wide, and close in as history grows.
        band[0] /= (1 + 0.001 / age) ** 2
        band[2] *= 1 + 1 / age
        bands[resource] = np.minimum((band * _VPA_MARGIN).clip(FLOORS[resource]), workload.request[resource])
    last_update = _last_updates(workload, bands, age)
    return {r: np.where(last_update < 0, np.inf, band[1][last_update]) for r, band in bands.items()}


def krr(workload: Workload, trace_start: float) -> Decisions:
    """Its recommendation is applied once a day, counted from `trace_start`."""
    cpu, memory = (capped_usage(workload, resource) for resource in Resource)
    # Only the runs that have a sample in their window, however long the gaps are.
    days_with_samples = np.unique((workload.time - trace_start) // DAY)
    days = np.unique(days_with_samples[:, None] + np.arange(_KRR_WINDOW_DAYS + 1))
    runs = trace_start + DAY * days[days > 0]
    runs = runs[runs < workload.time[-1]]
    firsts, ends = np.searchsorted(workload.time, [runs - _KRR_WINDOW_DAYS * DAY, runs], side="right")
    enough = ends - firsts >= _KRR_LEAST_SAMPLES
    windows = list(map(slice, firsts[enough], ends[enough]))
    advice = {
        Resource.CPU: [np.quantile(cpu[window], _KRR_CPU_PERCENTILE) for window in windows],
        Resource.MEMORY: [memory[window].max() * _KRR_MEMORY_MARGIN for window in windows],
    }
    runs_so_far = np.searchsorted(ends[enough] - 1, np.arange(len(cpu)), side="right")
    return {resource: np.array([np.inf, *values])[runs_so_far] for resource, values in advice.items()}


def _buckets(workload: Workload, resource: Resource) -> NDArray[np.intp]:
    return np.searchsorted(_EDGES[resource][:-1], capped_usage(workload, resource), side="right")


def _cpu_percentiles(days: Floats, buckets: NDArray[np.intp]) -> NDArray[np.intp]:
    """Every sample enters the histogram."""
    return _percentiles(days, buckets, final=np.ones(len(days), dtype=bool))


def _memory_percentiles(days: Floats, buckets: NDArray[np.intp]) -> NDArray[np.intp]:
    """One peak a day enters the histogram, and the current day counts with its peak so far."""
    day = np.floor(days)
    new_day = np.diff(day, prepend=-1) > 0
    # Lifting each day above all earlier ones makes one running maximum start afresh each day.
    lift = np.cumsum(new_day) * len(_BUCKET_GROWTH)
    peaks = np.maximum.accumulate(buckets + lift) - lift
    news = new_day | (np.diff(peaks, prepend=-1) != 0)
    final = np.append(new_day[news][1:], True)
    return _percentiles(day[news], peaks[news], final)[:, np.cumsum(news) - 1]


def _percentiles(days: Floats, buckets: NDArray[np.intp], final: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The bucket of each percentile after each entry, as [percentile, entry]. Weights halve in a day.

    An entry that is not final counts only until the next one, which replaces it.
    """
    found = np.empty((len(_PERCENTILES), len(days)), dtype=np.intp)
    used, columns = np.unique(buckets, return_inverse=True)
    cuts = np.union1d(
        np.arange(0, len(days), _BLOCK_SAMPLES), np.flatnonzero(np.diff(days // _BLOCK_DAYS)) + 1
    )
    # The weight at or below each bucket, on a scale where an entry made on the day `origin` weighs 1.
    history, origin = np.zeros(len(used)), 0
    for block in (slice(*cut) for cut in pairwise([*cuts, len(days)])):
        history *= 2.0 ** (origin - math.floor(days[block.start]))
        origin = math.floor(days[block.start])
        entries = np.exp2(days[block] - origin) * (np.arange(len(used))[:, None] >= columns[block])
        kept = entries * final[block]
        below = np.cumsum(kept, axis=1) + history[:, None]
        history = below[:, -1].copy()
        below += entries - kept
        found[:, block] = used[(below < _PERCENTILES[:, None, None] * below[-1]).sum(axis=1)]
    return found


def _last_updates(workload: Workload, bands: Decisions, age: Floats) -> NDArray[np.intp]:
    """For each sample, the latest one at which the updater acted, or -1. It moves both requests together."""
    updates = np.full(len(age), -1)
    # Each step depends on the last, so this is a plain loop. A memoryview yields floats without a copy.
    columns = [age, *(row for r in Resource for row in (workload.request[r], *bands[r]))]
    cpu_set = memory_set = math.inf
    for index, row in enumerate(zip(*(np.ascontiguousarray(c).data for c in columns), strict=True)):
        days, cpu_own, cpu_low, cpu_target, cpu_high, memory_own, memory_low, memory_target, memory_high = row
        cpu = cpu_set if cpu_set < cpu_own else cpu_own
        memory = memory_set if memory_set < memory_own else memory_own
        if cpu == cpu_target and memory == memory_target:
            continue
        outside = not (cpu_low <= cpu <= cpu_high and memory_low <= memory <= memory_high)
        drift = abs(cpu_target - cpu) / max(cpu, 1e-3) + abs(memory_target - memory) / max(memory, 1e-3)
        if outside or (days >= _SETTLED_AGE and drift >= _TOLERATED_DRIFT):
            cpu_set, memory_set = cpu_target, memory_target
            updates[index] = index
    return np.maximum.accumulate(updates)
