"""Workloads with days behind them, and clusters that find those in a WorkloadHistory."""

from collections.abc import Callable

from slackwater.api.base import Json
from slackwater.api.history import HistorySpec
from slackwater.api.quantities import MIB
from slackwater.decide.cluster import WorkloadId
from slackwater.decide.forecast.history import History
from slackwater.decide.forecast.stored import pack
from tests.unit import builders as a
from tests.unit.builders import DAY, NAMESPACE, NOW
from tests.unit.fake_cluster import FakeCluster

STEP, HOUR = 300, 3600
WEB = WorkloadId(NAMESPACE, "Deployment", "web")
BOTH = {"resources": ["cpu", "memory"]}
# A number, or a function of epoch seconds.
Use = float | Callable[[float], float]


def past(cpu: Use = 200, memory: Use = 300 * MIB, days: float = 1.1, until: float = NOW) -> History:
    history = History()
    for steps_ago in range(int(days * DAY / STEP), -1, -1):
        time = until - steps_ago * STEP
        history.add(time, STEP, *(use(time) if callable(use) else use for use in (cpu, memory)))
    return history


def stored(history: History | None = None, workload: WorkloadId = WEB) -> Json:
    containers = {"main": pack(history) if history else _STEADY}
    spec = HistorySpec(kind=workload.kind, name=workload.name, containers=containers)
    return a.api_object("WorkloadHistory", workload.object_name, spec=spec.to_json())


_STEADY = pack(past())


def path_of(workload: WorkloadId = WEB) -> str:
    return f"workloadhistories/{workload.object_name}"


def revision(name: str = "web-1") -> Json:
    return a.api_object("ReplicaSet", name, controller="Deployment/web")


def replica(name: str = "web", of: str = "web-1", *containers: Json, **fields: object) -> Json:
    return a.pod(name, *containers, controller=f"ReplicaSet/{of}", **fields)


def use(
    cluster: FakeCluster, pod: str = "web", cpu: int = 200, mib: int = 300, **fields: object
) -> FakeCluster:
    """The report on a pod that is too young to be sized by its own measurements."""
    return cluster.measure(pod, f"{cpu}m", f"{mib}Mi", **{"history": 0, **fields})


def deployed(*objects: Json, history: Json | None = None, policy: Json | None = None) -> FakeCluster:
    """The Deployment web and one pod, not yet measured. By default it has used 200m and 300Mi for a day."""
    policy = policy or a.resizing(resize=BOTH)
    return FakeCluster(revision(), replica(), history or stored(), policy, *objects).settle()


def sized(*objects: Json, history: Json | None = None, policy: Json | None = None) -> FakeCluster:
    return use(deployed(*objects, history=history, policy=policy)).settle()


def requests(cluster: FakeCluster, pod: str = "web") -> tuple[int, float]:
    """In millicores and MiB."""
    return cluster.request(pod), cluster.request(pod, "memory") / MIB


OWN = (1000, 1024)
