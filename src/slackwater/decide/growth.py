"""Making room for a pod that cannot grow back. The kubelet defers such a resize, and preempts nothing.

Neighbours with slack come first, and are shrunk by the sizing itself. Flash jobs and eviction follow here.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic

from slackwater.api.ledger import Owner
from slackwater.api.names import Resource
from slackwater.api.policy import WhenBlocked
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import Key, Node, Pod
from slackwater.decide.sizing import Sizing, memory_resized_at

# Time for the gentler steps to work, and for a passing crowd to pass.
EVICT_AFTER_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Room:
    suspend: tuple[Pod, ...] = ()
    # Any one of these.
    evict: tuple[Pod, ...] = ()


@dataclass(frozen=True, slots=True)
class Occupant(Generic[Key]):
    """A flash job that holds ordinary requests."""

    key: Key
    priority: int
    created: float
    holds: Mapping[Resource, float]


def in_the_way(occupants: Iterable[Occupant[Key]], short: Mapping[Resource, float]) -> list[Key]:
    """Who leaves a node that is short of these amounts: the least important, then the newest."""
    leave = []
    for occupant in sorted(occupants, key=lambda each: (each.priority, -each.created)):
        if any(short[r] > 0 and occupant.holds[r] > 0 for r in Resource):
            leave.append(occupant.key)
            short = {r: short[r] - occupant.holds[r] for r in Resource}
    return leave


def make_room(
    node: Node,
    pods: Sequence[Pod],
    sizings: Sequence[Sizing],
    flash_pods: Collection[str],
    leaving: Collection[str],
    now: float,
) -> Room:
    deferred = [s for s in sizings if s.blocked.startswith("Deferred") and not s.pod.meta.deleting]
    if not deferred:
        return Room()
    staying = [pod for pod in pods if pod.uid not in leaving and not pod.meta.deleting]
    short = {r: sum(pod.request(r) for pod in staying) - node.allocatable.get(r, 0) for r in Resource}
    for sizing in sizings:
        for change in () if sizing.refusal else sizing.changes:
            short[change.resource] += change.target - change.current

    jobs = {pod.uid: pod for pod in staying if pod.uid in flash_pods}
    occupants = [
        Occupant(uid, pod.priority, pod.meta.created, {r: pod.request(r) for r in Resource})
        for uid, pod in jobs.items()
    ]
    suspend = tuple(jobs[uid] for uid in in_the_way(occupants, short))
    if suspend or all(amount <= 0 for amount in short.values()):
        return Room(suspend=suspend)
    if any(sizing.pod.meta.deleting for sizing in sizings):  # One eviction at a time.
        return Room()
    waited = (s for s in deferred if now - s.pod.resize_pending_since >= EVICT_AFTER_SECONDS)
    return Room(evict=tuple(sizing.pod for sizing in waited if _may_evict(sizing)))


def stuck_in_oom_loop(sizings: Sequence[Sizing], owners: Mapping[str, Owner]) -> list[Pod]:
    """A resize can leave a pod's own cgroup too small for good, and only a new pod is rid of that.

    Its successors keep their memory requests for a day, and so are not evicted in turn.
    """
    if any(sizing.pod.meta.deleting for sizing in sizings):
        return []
    return [
        sizing.pod
        for sizing in filter(_may_evict, sizings)
        if any(
            request.reason == Reason.OOM_LOOP
            and memory_resized_at(owners.get(sizing.pod.uid), request.container.name)
            for request in sizing.requests
        )
    ]


def _may_evict(sizing: Sizing) -> bool:
    """Nothing would replace a pod without a controller."""
    return (
        sizing.terms is not None
        and sizing.terms.when_blocked == WhenBlocked.EVICT
        and sizing.pod.meta.controller is not None
    )
