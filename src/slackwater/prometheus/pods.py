"""What kube-state-metrics says of one namespace's pods: whose they are, and what they ask for."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from slackwater.api.names import Resource
from slackwater.decide.cluster import WorkloadId
from slackwater.prometheus.client import Floats
from slackwater.prometheus.scope import STEP_SECONDS, Scope, Stretch, Stretches

OWNERS = "kube_pod_owner"
REQUESTS = "kube_pod_container_resource_requests"

_OWNER_LABELS = "owner_is_controller, owner_kind, owner_name"
# The controllers that are gone up from, with the series of their own owners and the label of their name.
_INTERMEDIATE = {"ReplicaSet": ("kube_replicaset_owner", "replicaset"), "Job": ("kube_job_owner", "job_name")}

# A kind and a name.
_Controller = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Life:
    """One pod's time under a name, which a StatefulSet gives to one pod after another."""

    workload: WorkloadId
    is_job: bool
    # From this step, and before that one.
    since: float = -math.inf
    until: float = math.inf
    # The series that would have led further up, if it is missing.
    lacks: str = ""


@dataclass(frozen=True)
class Pods:
    namespace: str
    lives: Mapping[str, Sequence[Life]]
    # By pod, container and resource.
    requests: Stretches
    # By pod and container: those that end before the others start, so not sidecars.
    init_containers: frozenset[tuple[str, ...]]
    # By pod, and read only where there are Jobs.
    started: Stretches
    finished: Stretches

    def lives_of(self, pod: str) -> Sequence[Life]:
        return self.lives.get(pod) or [Life(WorkloadId(self.namespace, "Pod", pod), False, lacks=OWNERS)]

    def request(self, pod: str, container: str, resource: Resource, life: Life, time: Floats) -> Floats:
        """Zero without a request. The last known one holds while kube-state-metrics is away."""
        own = [
            stretch
            for stretch in self.requests.get((pod, container, resource), ())
            if stretch.first < life.until and (stretch.last > life.since or stretch.first >= life.since)
        ]
        if not own:
            return np.zeros(len(time))
        index = np.searchsorted([stretch.first for stretch in own], time, side="right") - 1
        return np.array([stretch.value for stretch in own])[np.maximum(index, 0)]

    def run(self, pod: str, life: Life) -> tuple[float | None, float]:
        """When a Job's pod started, if that is known, and when it finished."""
        starts = (stretch.value for stretch in self.started.get((pod,), ()))
        started = max((start for start in starts if start <= life.until - STEP_SECONDS), default=None)
        ends = (stretch.value for stretch in self.finished.get((pod,), ()))
        return started, max((end for end in ends if (started or 0) < end <= life.until), default=math.inf)


async def read_pods(scope: Scope, namespace: str) -> Pods:
    owners = await scope.stretches([scope.state(OWNERS)], f"pod, uid, {_OWNER_LABELS}", STEP_SECONDS)
    kinds = {kind for *_, kind, _ in owners}
    parents: dict[_Controller, _Controller] = {}
    for kind, (metric, label) in _INTERMEDIATE.items():
        if kind in kinds:
            found = await scope.stretches([scope.state(metric)], f"{label}, {_OWNER_LABELS}")
            for name, controls, owner_kind, owner_name in found:
                if controls == "true":
                    parents[kind, name] = (owner_kind, owner_name)
                parents.setdefault((kind, name), (kind, name))

    asked = [
        scope.state(metric, 'resource=~"cpu|memory"')
        for metric in (REQUESTS, "kube_pod_init_container_resource_requests")
    ]
    requests = await scope.stretches(asked, "pod, container, resource", STEP_SECONDS)
    inits = await scope.stretches(
        [scope.state("kube_pod_init_container_info")], "pod, container, restart_policy"
    )
    sidecars = {key[:2] for key in inits if key[2] == "Always"}
    started, finished = await _read_runs(scope) if "Job" in kinds else ({}, {})
    lives = _lives(namespace, owners, parents)
    return Pods(namespace, lives, requests, frozenset(key[:2] for key in inits) - sidecars, started, finished)


async def _read_runs(scope: Scope) -> tuple[Stretches, Stretches]:
    started = await scope.stretches([scope.state("kube_pod_start_time")], "pod", STEP_SECONDS)
    completed = await scope.stretches([scope.state("kube_pod_completion_time")], "pod")
    # A pod has a completion time as soon as one of its containers has ended.
    phases = await scope.stretches([scope.state("kube_pod_status_phase", 'phase=~"Succeeded|Failed"')], "pod")
    ended = {pod for pod, stretches in phases.items() if any(stretch.value for stretch in stretches)}
    return started, {pod: stretches for pod, stretches in completed.items() if pod in ended}


def _lives(
    namespace: str, owners: Stretches, parents: Mapping[_Controller, _Controller]
) -> dict[str, list[Life]]:
    # By name and uid: when the pod was first seen, and its controller. It may have other owners too.
    seen: dict[str, dict[str, tuple[Stretch, _Controller | None]]] = defaultdict(dict)
    for (pod, uid, controls, kind, name), stretches in owners.items():
        if controls == "true" or uid not in seen[pod]:
            seen[pod][uid] = (stretches[0], (kind, name) if controls == "true" else None)

    lives: dict[str, list[Life]] = defaultdict(list)
    for pod, by_uid in seen.items():
        in_order = sorted(by_uid.values(), key=lambda each: (each[0].first, each[0].last))
        bounds = [-math.inf, *(stretch.first for stretch, _ in in_order[1:]), math.inf]
        for (_, controller), since, until in zip(in_order, bounds, bounds[1:], strict=False):
            direct = controller or ("Pod", pod)
            lacks = (
                _INTERMEDIATE[direct[0]][0] if direct[0] in _INTERMEDIATE and direct not in parents else ""
            )
            workload = WorkloadId(namespace, *parents.get(direct, direct))
            lives[pod].append(Life(workload, direct[0] == "Job", since, until, lacks))
    return dict(lives)
