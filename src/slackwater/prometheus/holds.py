"""Which requests the operator would leave as they are, as far as kube-state-metrics shows it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from slackwater.api.names import Resource
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import WorkloadId
from slackwater.decide.holds import NEAR_QUOTA_SHARE
from slackwater.prometheus.pods import Pods
from slackwater.prometheus.scope import HOUR_SECONDS, Scope, Stretches

_HPA = "horizontalpodautoscaler"


@dataclass(frozen=True)
class Holds:
    """What held for any of a workload's pods at any time counts, so that nothing is promised in vain."""

    guaranteed: frozenset[WorkloadId]
    gpu_holders: frozenset[WorkloadId]
    # A kind, a name, a resource, and a container or "" for all of them.
    autoscaled: frozenset[tuple[str, ...]]
    near_quota: frozenset[str]

    def on(self, workload: WorkloadId, container: str) -> dict[Resource, Reason]:
        found = {}
        for resource in Resource:
            if workload in self.guaranteed:
                found[resource] = Reason.GUARANTEED_POD
            elif workload in self.gpu_holders:
                found[resource] = Reason.HOLDS_GPU
            elif self.autoscaled & {(workload.kind, workload.name, resource, c) for c in ("", container)}:
                found[resource] = Reason.UTILIZATION_HPA
            elif resource in self.near_quota:
                found[resource] = Reason.NEAR_QUOTA
        return found


async def read_holds(scope: Scope, pods: Pods, containers: Mapping[str, set[str]]) -> Holds:
    """`containers` has the names of those that ran in each pod."""
    limited = [scope.state(f"kube_pod_{role}container_resource_limits") for role in ("", "init_")]
    limits = await scope.stretches(limited, "pod, container, resource")
    classes = await scope.stretches(
        [scope.state("kube_pod_status_qos_class", 'qos_class="Guaranteed"')], "pod"
    )

    def is_guaranteed(pod: str) -> bool:
        if (pod,) in classes:
            return any(stretch.value for stretch in classes[pod,])
        # Older versions have no series for the class.
        keys = [(pod, container, resource) for container in containers[pod] for resource in Resource]
        return all(_latest(limits, key) == _latest(pods.requests, key) > 0 for key in keys)

    with_gpu = {pod for pod, _, name in limits if name.startswith(("nvidia_com_gpu", "nvidia_com_mig"))}
    return Holds(
        frozenset(life.workload for pod in filter(is_guaranteed, containers) for life in pods.lives_of(pod)),
        frozenset(life.workload for pod in with_gpu for life in pods.lives_of(pod)),
        await _autoscaled(scope),
        await _near_quota(scope),
    )


async def _autoscaled(scope: Scope) -> frozenset[tuple[str, ...]]:
    utilisation = [
        scope.state(f"kube_{_HPA}_spec_target_{metric}", 'metric_target_type="utilization"')
        for metric in ("metric", "container_metric")
    ]
    # On the first of these, a container label is that of the scraped kube-state-metrics.
    whole = await scope.stretches(utilisation[:1], f"{_HPA}, metric_name")
    single = await scope.stretches(utilisation[1:], f"{_HPA}, metric_name, container")
    divides_by = defaultdict(list)
    for scaler, resource, container in [*((*key, "") for key in whole), *single]:
        divides_by[scaler].append((resource, container))
    if not divides_by:
        return frozenset()
    targets = await scope.stretches(
        [scope.state(f"kube_{_HPA}_info")], f"{_HPA}, scaletargetref_kind, scaletargetref_name"
    )
    return frozenset((kind, name, *each) for scaler, kind, name in targets for each in divides_by[scaler])


async def _near_quota(scope: Scope) -> frozenset[str]:
    """As of the last hour, since what a quota has left changes all the time."""
    lately = Scope(scope.prometheus, max(scope.first, scope.last - HOUR_SECONDS), scope.last, scope.matchers)
    series = scope.state("kube_resourcequota", 'resource=~"(requests.)?(cpu|memory)"')
    quotas = await lately.stretches([series], "resourcequota, resource, type")
    return frozenset(
        resource.rpartition(".")[2]
        for (name, resource, figure), stretches in quotas.items()
        if figure == "hard"
        and _latest(quotas, (name, resource, "used")) > NEAR_QUOTA_SHARE * stretches[-1].value
    )


def _latest(found: Stretches, key: tuple[str, ...]) -> float:
    return found[key][-1].value if key in found else 0
