"""Adds up what happened in a scenario. The figures are named as in the JSON."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slackwater.simulate.cluster.engine import Cluster, Outcome
from slackwater.simulate.cluster.owners import Owner
from slackwater.simulate.cluster.steps import Steps, edges, total
from slackwater.simulate.scores import ratio
from slackwater.simulate.trace import Floats

_PLOT_POINTS = 400
# Sums of use carry rounding errors, which must not make a full node overfull.
_FULL = 1 + 1e-9


@dataclass(frozen=True)
class ResourceFigures:
    # Shares of the nodes' capacity. Useful leaves out lost work and checkpoint overhead.
    utilisation: float
    useful_utilisation: float
    # The share of the owners' use that was above what they held, and within their own requests.
    owner_shortfall: float
    # The share of node time in which owners and jobs together would have used more than the node has.
    overfull: float


@dataclass(frozen=True)
class Figures:
    cpu: ResourceFigures
    memory: ResourceFigures
    evictions: int
    missed_deadlines: int
    finished_jobs: int
    never_started_jobs: int
    finished_core_hours: float
    useful_core_hours: float
    lost_core_hours: float
    overhead_core_hours: float
    mean_wait_seconds: float
    mean_wait_after_eviction_seconds: float | None
    blocked_growths: int
    blocked_seconds: float
    longest_blocked_seconds: float

    @property
    def wasted_core_hours(self) -> float:
        return self.lost_core_hours + self.overhead_core_hours


class Meter:
    """Holds what does not depend on the scenario. Its arrays end in an axis of CPU and memory."""

    def __init__(self, cluster: Cluster, owners: Sequence[Owner]) -> None:
        self._cluster, self._owners = cluster, owners
        self._owners_use = [total([owners[owner].use for owner in node.owners]) for node in cluster.nodes]
        self._cuts = np.linspace(*cluster.period, _PLOT_POINTS + 1)
        self.capacity: Floats = np.sum([node.size for node in cluster.nodes], axis=0)
        self.plot_time = (self._cuts[:-1] + self._cuts[1:]) / 2

    def owners_requested(self) -> Floats:
        requested = total([owner.own_request for owner in self._owners])
        time = edges(self._cluster.period, requested)
        return self._share(np.diff(time) @ requested.at(time[:-1]))

    def owners_alone(self) -> Floats:
        """Utilisation over time, with no jobs."""
        return self._load([Steps.of([])] * len(self._cluster.nodes))[0]

    def measure(self, outcome: Outcome) -> tuple[Figures, Floats]:
        """With the utilisation over time."""
        tally, backlog = outcome.tally, self._cluster.backlog
        over_time, overfull = self._load(outcome.jobs_held)
        used = over_time.mean(axis=0)
        useful = used - self._share((tally.lost + tally.overhead) * np.array(backlog.size))
        cpu, memory = np.column_stack([used, useful, self._shortfall(outcome), overfull]).tolist()
        core_hours = backlog.size.cpu / 1000 / 3600
        figures = Figures(
            cpu=ResourceFigures(*cpu),
            memory=ResourceFigures(*memory),
            evictions=tally.evictions,
            missed_deadlines=tally.missed_deadlines,
            finished_jobs=tally.finished_jobs,
            never_started_jobs=tally.never_started_jobs,
            finished_core_hours=tally.finished * core_hours,
            useful_core_hours=tally.useful * core_hours,
            lost_core_hours=tally.lost * core_hours,
            overhead_core_hours=tally.overhead * core_hours,
            mean_wait_seconds=tally.waiting / len(backlog.lengths),
            mean_wait_after_eviction_seconds=ratio(tally.waiting_after_eviction, tally.evictions),
            blocked_growths=len(outcome.growth_waits),
            blocked_seconds=float(sum(outcome.growth_waits)),
            longest_blocked_seconds=max(outcome.growth_waits, default=0.0),
        )
        return figures, over_time

    def _share(self, amount_seconds: Floats) -> Floats:
        return amount_seconds / self.capacity / self._cluster.period.seconds

    def _load(self, jobs_held: Sequence[Steps]) -> tuple[Floats, Floats]:
        """Utilisation over time, in which no node gives more than it has, and the share of overfull time."""
        period, nodes = self._cluster.period, self._cluster.nodes
        used, overfull = np.zeros((_PLOT_POINTS, 2)), np.zeros(2)
        for node, owners, jobs in zip(nodes, self._owners_use, jobs_held, strict=True):
            time = np.union1d(edges(period, owners, jobs), self._cuts)
            seconds, demand = np.diff(time), owners.at(time[:-1]) + jobs.at(time[:-1])
            served = demand.clip(0, node.size) * seconds[:, None]
            np.add.at(used, np.searchsorted(self._cuts, time[:-1], side="right") - 1, served)
            overfull += seconds @ (demand > _FULL * np.array(node.size))
        return self._share(used) * _PLOT_POINTS, overfull / len(nodes) / period.seconds

    def _shortfall(self, outcome: Outcome) -> Floats:
        short, used = np.zeros(2), np.zeros(2)
        for owner, held in zip(self._owners, outcome.owners_held, strict=True):
            time = edges(self._cluster.period, owner.use, held)
            seconds, use = np.diff(time), np.minimum(owner.use.at(time[:-1]), owner.own_request.at(time[:-1]))
            short += seconds @ (use - held.at(time[:-1])).clip(min=0)
            used += seconds @ use
        return short / np.where(used > 0, used, 1)
