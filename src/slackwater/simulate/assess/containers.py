"""The gap in one container of one workload, and what each strategy would have made of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from slackwater.api.names import Resource
from slackwater.api.policy import Strategy, WorkloadKind
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import WorkloadId
from slackwater.prometheus.usage import ContainerUsage
from slackwater.simulate.replay import Replay, replay
from slackwater.simulate.scores import Tally, held, tally
from slackwater.simulate.trace import Floats, Workload

# The operator has no reason for these, since it never counts them as owners.
STATIC_POD = "StaticPod"
_CANNOT_LEND = (STATIC_POD, Reason.NO_REQUEST)
# A microcore. Further digits are the noise of a division, and would double the size of a trace.
_CPU_DECIMALS = 6


@dataclass(frozen=True)
class Gap:
    """Sums over steps and pods. What is used above a request does not make up for what is idle."""

    requested: float = 0.0
    used: float = 0.0
    idle: float = 0.0

    def __add__(self, other: "Gap") -> "Gap":
        return Gap(self.requested + other.requested, self.used + other.used, self.idle + other.idle)


@dataclass(frozen=True)
class Gain:
    """Sums over scored steps and pods. The risk is that of the busiest pod, and of resizing only."""

    freed: float = 0.0
    lendable: float = 0.0
    risk: Tally = field(default_factory=Tally)

    def __add__(self, other: "Gain") -> "Gain":
        return Gain(self.freed + other.freed, self.lendable + other.lendable, self.risk + other.risk)


@dataclass(frozen=True)
class Assessed:
    workload: WorkloadId
    container: str
    last_seen: float
    # Summed over steps.
    pods: float
    gap: Mapping[Resource, Gap]
    # Why a request would not be resized.
    holds: Mapping[Resource, str]
    # Too little history leaves these unknown.
    kind: WorkloadKind | None
    gains: Mapping[Strategy, Mapping[Resource, Gain]] | None


@dataclass(frozen=True)
class Course:
    """What is too large to keep for every container."""

    # What the forecaster was fed, unless CPU was never measured.
    history: Workload | None
    # At each of its samples: the request that each pod had, and what all pods together had freed.
    requests: Mapping[Strategy, Mapping[Resource, Floats]]
    freed: Mapping[Strategy, Mapping[Resource, Floats]]


def assess_container(
    workload: WorkloadId, container: str, usage: ContainerUsage, warmup: float
) -> tuple[Assessed, Course]:
    holds = _holds(workload, usage)
    history = _history(f"{workload.namespace}/{workload.kind}/{workload.name}/{container}", usage)
    kind = None if usage.run_started is None else WorkloadKind.JOB
    gains, requests, freed = {}, {}, {}
    if history and history.time[-1] > history.time[0] + warmup:
        for strategy, decided in replay(history, list(Strategy), warmup, lending=bool(holds)).items():
            kind = kind or decided.kind
            requests[strategy], freed[strategy], gains[strategy] = _gain(
                history, usage, decided, holds, warmup
            )
    gap = {resource: _gap(usage, resource) for resource in Resource}
    last_seen, pods = float(usage.time[-1]), float(usage.pods.sum())
    assessed = Assessed(workload, container, last_seen, pods, gap, holds, kind, gains or None)
    return assessed, Course(history, requests, freed)


def _holds(workload: WorkloadId, usage: ContainerUsage) -> dict[Resource, str]:
    if workload.kind == "Node":
        return dict.fromkeys(Resource, STATIC_POD)
    return {**usage.holds, **{r: Reason.NO_REQUEST for r in Resource if not usage.request[r].any()}}


def _gap(usage: ContainerUsage, resource: Resource) -> Gap:
    requested, used = usage.total_request[resource], usage.total_usage[resource]
    return Gap(float(requested.sum()), float(used.sum()), float((requested - used).clip(min=0).sum()))


def _history(name: str, usage: ContainerUsage) -> Workload | None:
    """From the first measured CPU on. A later start-up has the CPU before it, so that its memory counts."""
    cpu = usage.usage[Resource.CPU]
    latest_known = np.maximum.accumulate(np.where(np.isnan(cpu), -1, np.arange(len(cpu))))
    kept = latest_known >= 0
    if not kept.any():
        return None
    used = {
        Resource.CPU: cpu[latest_known[kept]].round(_CPU_DECIMALS),
        Resource.MEMORY: usage.usage[Resource.MEMORY][kept],
    }
    request = {resource: usage.request[resource][kept] for resource in Resource}
    started = None if usage.run_started is None else usage.run_started[kept]
    return Workload(name, usage.time[kept], request, used, started)


def _gain(
    history: Workload, usage: ContainerUsage, decided: Replay, holds: Mapping[Resource, str], warmup: float
) -> tuple[dict[Resource, Floats], dict[Resource, Floats], dict[Resource, Gain]]:
    warm_after = history.time[0] + warmup
    scored = history.time > warm_after
    resized, kept = held(history, decided.request), held(history, decided.kept) if holds else {}
    risks = tally(history, decided.request, warm_after)
    requests, freed, gains = {}, {}, {}
    for resource in Resource:
        hold = holds.get(resource)
        requests[resource] = history.request[resource] if hold else resized[resource]
        freed[resource] = _above(usage, resource, requests[resource], scored)
        if hold is None:
            gains[resource] = Gain(freed=float(freed[resource].sum()), risk=risks[resource])
        elif hold in _CANNOT_LEND:
            gains[resource] = Gain()
        else:
            gains[resource] = Gain(lendable=float(_above(usage, resource, kept[resource], scored).sum()))
    return requests, freed, gains


def _above(usage: ContainerUsage, resource: Resource, each: Floats, scored: NDArray[np.bool_]) -> Floats:
    """What all pods request beyond `each`. It errs low while pods differ in their requests."""
    since = slice(len(usage.time) - len(each), None)
    spare = usage.total_request[resource][since] - each * usage.pods[since]
    return np.where(scored & (each < usage.request[resource][since]), spare.clip(min=0), 0.0)
