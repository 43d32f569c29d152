"""Adds containers up, a namespace at a time, and turns their sums into means."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from slackwater.api.names import Resource
from slackwater.api.policy import Strategy, WorkloadKind
from slackwater.prometheus.pods import REQUESTS
from slackwater.prometheus.usage import STEP_SECONDS, ContainerUsage, NamespaceUsage
from slackwater.simulate.assess.containers import Assessed, Course, Gain, Gap, assess_container
from slackwater.simulate.scores import BYTES_PER_CORE, score
from slackwater.simulate.trace import Floats, InputError, Workload


@dataclass(frozen=True)
class Outlook:
    """One strategy and one resource. The risks are None where nothing would be resized."""

    freed: float
    lendable: float
    shortfall_rate: float | None
    shortfall_volume: float | None
    changes_per_day: float | None


@dataclass(frozen=True)
class Figures:
    """Means over time, in cores and bytes, of any set of containers."""

    gap: Mapping[Resource, Gap]
    # None if none of them has outlived its warm-up.
    strategies: Mapping[Strategy, Mapping[Resource, Outlook]] | None


def idleness(gap: Mapping[Resource, Gap]) -> float:
    return gap[Resource.CPU].idle + gap[Resource.MEMORY].idle / BYTES_PER_CORE


class Assessment:
    """Add every namespace before asking for figures."""

    def __init__(self, start: float, end: float, warmup: float) -> None:
        self.warmup = warmup
        self.time = np.arange(start // STEP_SECONDS + 1, end // STEP_SECONDS + 1) * float(STEP_SECONDS)
        self.namespaces: dict[str, list[Assessed]] = {}
        # By namespace: why it could not be read, and what the server warned of.
        self.failed: dict[str, str] = {}
        self.warnings: dict[str, tuple[str, ...]] = {}
        self.empty: list[str] = []
        self.untraced: Counter[str] = Counter()
        self.without_cpu = 0
        # The whole cluster at each step.
        self.requested, self.used = self._zeros(), self._zeros()
        self.freed = {strategy: self._zeros() for strategy in Strategy}
        # Of each kind, the one with the widest gap.
        self.examples: dict[WorkloadKind, tuple[Assessed, Course]] = {}
        self._seen = np.zeros(len(self.time), dtype=np.bool_)
        self._longest_service = 0

    def add(self, found: NamespaceUsage, progress: Callable[[int, int], None]) -> list[Workload]:
        """Gives the histories that were replayed, or would have been if they were longer."""
        if found.warnings:
            self.warnings[found.namespace] = found.warnings
        if found.error:
            self.failed[found.namespace] = found.error
        elif not found.containers:
            self.empty.append(found.namespace)
        self.untraced.update(found.untraced)
        histories = []
        for done, ((workload, container), usage) in enumerate(found.containers.items()):
            progress(done, len(found.containers))
            assessed, course = assess_container(workload, container, usage, self.warmup)
            self.namespaces.setdefault(found.namespace, []).append(assessed)
            self._add_to_cluster(usage, course)
            if course.history:
                histories.append(course.history)
            else:
                self.without_cpu += 1
            if assessed.gains and assessed.kind and len(assessed.holds) < len(Resource):
                rival = self.examples.get(assessed.kind)
                if rival is None or idleness(assessed.gap) > idleness(rival[0].gap):
                    self.examples[assessed.kind] = (assessed, course)
        return histories

    def require_figures(self) -> None:
        if self.failed and not self.namespaces:
            namespace, error = next(iter(self.failed.items()))
            raise InputError(f"no namespace could be read. For {namespace}: {error}")
        if not self.namespaces:
            raise InputError(
                "no container ran in those namespaces in that time: check their names, and the time"
            )
        if not any(line.any() for line in self.requested.values()):
            raise InputError(
                f"no container has a request to compare its use with: kube-state-metrics' {REQUESTS} is"
                " missing, or every pod is BestEffort"
            )

    @cached_property
    def containers(self) -> list[Assessed]:
        return [each for containers in self.namespaces.values() for each in containers]

    @cached_property
    def covered(self) -> NDArray[np.bool_]:
        """The steps that means are taken over.

        If something ran for most of the time from the first sample to the last, a step without any sample is
        the server's gap, and else rest.
        """
        first, last = np.flatnonzero(self._seen)[[0, -1]]
        return self._seen if 2 * self._longest_service > last - first else np.maximum.accumulate(self._seen)

    @cached_property
    def doubtful_steps(self) -> int:
        """Those that count as rest, though Jobs alone do not explain why they have no sample."""
        return self.steps - int(self._seen.sum()) if self._longest_service else 0

    @cached_property
    def scored(self) -> NDArray[np.bool_]:
        first: float = self.time[self.covered][0]
        return self.covered & (self.time > first + self.warmup)

    @cached_property
    def steps(self) -> int:
        return int(self.covered.sum())

    @cached_property
    def scored_steps(self) -> int:
        return int(self.scored.sum())

    @cached_property
    def total(self) -> Figures:
        return self.figures(self.containers)

    def figures(self, containers: Iterable[Assessed]) -> Figures:
        containers = list(containers)
        gaps = {r: sum((each.gap[r] for each in containers), Gap()) for r in Resource}
        means = {r: Gap(*(value / self.steps for value in vars(gap).values())) for r, gap in gaps.items()}
        gains = [each.gains for each in containers if each.gains]
        if not gains:
            return Figures(means, None)
        outlooks = {
            strategy: {r: self._outlook(sum((each[strategy][r] for each in gains), Gain())) for r in Resource}
            for strategy in Strategy
        }
        return Figures(means, outlooks)

    def _outlook(self, gain: Gain) -> Outlook:
        risk = score(gain.risk, STEP_SECONDS)
        freed, lendable = gain.freed / self.scored_steps, gain.lendable / self.scored_steps
        return Outlook(freed, lendable, risk.shortfall_rate, risk.shortfall_volume, risk.changes_per_day)

    def _add_to_cluster(self, usage: ContainerUsage, course: Course) -> None:
        steps = np.searchsorted(self.time, usage.time)
        self._seen[steps] = True
        if usage.run_started is None:
            self._longest_service = max(self._longest_service, len(steps))
        for resource in Resource:
            self.requested[resource][steps] += usage.total_request[resource]
            self.used[resource][steps] += usage.total_usage[resource]
            for strategy, freed in course.freed.items():
                self.freed[strategy][resource][steps[-len(freed[resource]) :]] += freed[resource]

    def _zeros(self) -> dict[Resource, Floats]:
        return {resource: np.zeros(len(self.time)) for resource in Resource}
