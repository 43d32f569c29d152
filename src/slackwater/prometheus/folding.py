"""Folds pods into their workloads, one window of time after another."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from slackwater.api.names import Resource
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import WorkloadId
from slackwater.prometheus.client import Floats, Series
from slackwater.prometheus.pods import Life, Pods
from slackwater.prometheus.scope import STEP_SECONDS

# A workload, and a container's name.
Key = tuple[WorkloadId, str]


@dataclass(frozen=True)
class ContainerUsage:
    """The containers of one name in one workload, at each step in which one ran. In cores and bytes."""

    # The end of each step: increasing multiples of 300.
    time: Floats
    # The highest among the pods: of CPU's mean over the step, and of memory's peak in it.
    # CPU is NaN where every pod was starting up or had too few samples. Memory is always known.
    usage: Mapping[Resource, Floats]
    # The highest among the pods, and zero where none is known.
    request: Mapping[Resource, Floats]
    # Sums over the pods, start-up included. A Job's pod counts for the part of the step in which it ran.
    total_usage: Mapping[Resource, Floats]
    total_request: Mapping[Resource, Floats]
    pods: Floats
    # For a Job: when the newest of its running pods started.
    run_started: Floats | None
    # Why a request would not be resized. Empty unless asked for.
    holds: Mapping[Resource, Reason] = field(default_factory=dict)


# The rows of a table with a column for each step. Those before _SUMS are folded by taking the highest.
_TIME, _STARTED, _USAGE, _REQUEST, _TOTAL_USAGE, _TOTAL_REQUEST, _PODS = 0, 1, 2, 4, 6, 8, 10
_SUMS = _TOTAL_USAGE


class Folder:
    def __init__(self, pods: Pods) -> None:
        self._pods = pods
        self._tables: dict[Key, list[Floats]] = defaultdict(list)
        self._first_seen: dict[tuple[str, Life], float] = {}
        # The containers that ran in each pod.
        self.containers: dict[str, set[str]] = defaultdict(set)

    def add(self, memory: Sequence[Series], cpu: Sequence[Series], starting: Sequence[Series]) -> None:
        cpu_of, starting_of = _by_container(cpu), _by_container(starting)
        tables: dict[Key, list[Floats]] = defaultdict(list)
        for (pod, container), series in sorted(_by_container(memory).items()):
            if (pod, container) in self._pods.init_containers:
                continue
            self.containers[pod].add(container)
            cores = _at(series.time, cpu_of.get((pod, container)))
            starts = ~np.isnan(_at(series.time, starting_of.get((pod, container))))
            samples = np.array([series.time, cores, series.values, starts])
            for life in self._pods.lives_of(pod):
                own = samples[:, (life.since <= series.time) & (series.time < life.until)]
                if own.size and (table := self._table(pod, container, life, own)).size:
                    tables[life.workload, container].append(table)
        for key, of_pods in tables.items():
            self._tables[key].append(_folded(np.concatenate(of_pods, axis=1)))

    def finish(self) -> dict[Key, ContainerUsage]:
        return {key: _usage(np.concatenate(self._tables.pop(key), axis=1)) for key in sorted(self._tables)}

    def _table(self, pod: str, container: str, life: Life, samples: Floats) -> Floats:
        time, cores, memory, starts = samples
        if life.is_job:
            first_seen = self._first_seen.setdefault((pod, life), time[0] - STEP_SECONDS)
            known_start, finished = self._pods.run(pod, life)
            started = np.full(len(time), first_seen if known_start is None else known_start)
            share = (np.minimum(time, finished) - np.maximum(time - STEP_SECONDS, started)) / STEP_SECONDS
            steady = cores
        else:
            started, share = np.full(len(time), np.nan), np.ones(len(time))
            steady = np.where(starts, np.nan, cores)
        requests = [self._pods.request(pod, container, resource, life, time) for resource in Resource]
        sums = np.array([np.nan_to_num(cores), memory, *requests, np.ones(len(time))]) * share
        table: Floats = np.array([time, started, steady, memory, *requests, *sums])[:, share > 0]
        return table


def _by_container(reply: Sequence[Series]) -> dict[tuple[str, str], Series]:
    return {(each.labels.get("pod", ""), each.labels.get("container", "")): each for each in reply}


def _at(time: Floats, series: Series | None) -> Floats:
    if series is None:
        return np.full(len(time), np.nan)
    index = np.minimum(np.searchsorted(series.time, time), len(series.time) - 1)
    return np.where(series.time[index] == time, series.values[index], np.nan)


def _folded(table: Floats) -> Floats:
    table = table[:, np.argsort(table[_TIME], kind="stable")]
    steps = np.unique(table[_TIME], return_index=True)[1]
    highest, sums = np.fmax.reduceat(table[:_SUMS], steps, 1), np.add.reduceat(table[_SUMS:], steps, 1)
    return np.concatenate([highest, sums])


def _usage(table: Floats) -> ContainerUsage:
    def by_resource(row: int) -> dict[Resource, Floats]:
        return {resource: table[row + offset] for offset, resource in enumerate(Resource)}

    return ContainerUsage(
        time=table[_TIME],
        usage=by_resource(_USAGE),
        request=by_resource(_REQUEST),
        total_usage=by_resource(_TOTAL_USAGE),
        total_request=by_resource(_TOTAL_REQUEST),
        pods=table[_PODS],
        # A controller that runs both Jobs and other pods is not a Job.
        run_started=None if np.isnan(table[_STARTED]).any() else table[_STARTED],
    )
