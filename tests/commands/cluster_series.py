"""Builds the series that cAdvisor and kube-state-metrics would have given, as OpenMetrics text."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

MIB = 1 << 20
# A number, or a function of epoch seconds.
Value = float | Callable[[float], float]


@dataclass(frozen=True)
class Container:
    name: str = "main"
    # What it uses, in cores and bytes.
    cpu: Value = 0.1
    memory: Value = 100 * MIB
    requests: Mapping[str, Value] = field(default_factory=lambda: {"cpu": 1, "memory": 1024 * MIB})
    limits: Mapping[str, Value] = field(default_factory=dict)
    # "app", "init" or "sidecar".
    role: str = "app"


class History:
    """Scrapes come every `interval` seconds, a little after the round times. Ends are exclusive."""

    def __init__(self, interval: int = 60, **labels: str) -> None:
        self.interval = interval
        # On every series that is added from now on, as a scrape job's or a cluster's are.
        self.labels = labels
        # Times in which nothing is scraped.
        self.gaps: list[tuple[float, float]] = []
        self._lines: dict[str, list[str]] = defaultdict(list)

    def text(self) -> str:
        return "".join(line for lines in self._lines.values() for line in lines) + "# EOF\n"

    def series(self, metric: str, start: float, end: float, value: Value = 1, /, **labels: str) -> None:
        self._add(metric, labels, ((time, _at(value, time)) for time in self._scrapes(start, end)))

    def pod(
        self,
        namespace: str,
        name: str,
        start: float,
        end: float,
        *containers: Container,
        owner: tuple[str, str] | None = None,
    ) -> None:
        """A pod that runs all that time, as both sources see it."""
        containers = containers or (Container(),)
        self.pod_state(namespace, name, start, end, *containers, owner=owner)
        for container in containers:
            self.usage(namespace, name, start, end, container)

    def deployment(
        self, namespace: str, name: str, start: float, end: float, *containers: Container, replicas: int = 1
    ) -> None:
        """One revision. Call it again with later times for a rollout."""
        revision = f"{name}-{int(start):x}"
        labels = {"namespace": namespace, "replicaset": revision, **_owned_by(("Deployment", name))}
        self.series("kube_replicaset_owner", start, end, **labels)
        for replica in range(replicas):
            self.pod(
                namespace, f"{revision}-{replica}", start, end, *containers, owner=("ReplicaSet", revision)
            )

    def cron_run(self, namespace: str, name: str, start: float, end: float, *containers: Container) -> None:
        """One run of a CronJob. Its finished pod stays for half an hour, requests and all."""
        job, gone = f"{name}-{int(start) // 60}", end + 1800
        containers = containers or (Container(),)
        self.series(
            "kube_job_owner", start, gone, namespace=namespace, job_name=job, **_owned_by(("CronJob", name))
        )
        pod = self.pod_state(namespace, f"{job}-x", start, gone, *containers, owner=("Job", job))
        self.series("kube_pod_start_time", start, gone, start, **pod)
        self.series("kube_pod_completion_time", end, gone, end, **pod)
        self.series("kube_pod_status_phase", start, gone, lambda t: t >= end, phase="Succeeded", **pod)
        for container in containers:
            self.usage(namespace, f"{job}-x", start, end, container)

    def pod_state(
        self,
        namespace: str,
        name: str,
        start: float,
        end: float,
        *containers: Container,
        owner: tuple[str, str] | None = None,
    ) -> dict[str, str]:
        """kube-state-metrics alone. Gives the labels that name the pod."""
        pod = {"namespace": namespace, "pod": name, "uid": f"uid-{int(start)}"}
        self.series("kube_pod_owner", start, end, **pod, **_owned_by(owner))
        for container in containers:
            labels = {**pod, "container": container.name}
            prefix = "kube_pod_container" if container.role == "app" else "kube_pod_init_container"
            if container.role != "app":
                policy = "Always" if container.role == "sidecar" else ""
                self.series(f"{prefix}_info", start, end, restart_policy=policy, **labels)
            for kind, amounts in (("requests", container.requests), ("limits", container.limits)):
                for resource, amount in amounts.items():
                    self.series(f"{prefix}_resource_{kind}", start, end, amount, resource=resource, **labels)
        return pod

    def usage(self, namespace: str, pod: str, start: float, end: float, container: Container) -> None:
        """cAdvisor alone, for one run of a container."""
        labels = {"namespace": namespace, "pod": pod, "container": container.name}
        labels["id"] = f"/kubepods/{pod}/{container.name}-{int(start)}"
        self.series("container_memory_working_set_bytes", start, end, container.memory, **labels)
        counted, total, before = [], 0.0, start
        for time in self._scrapes(start, end):
            total += (time - before) * _at(container.cpu, (before + time) / 2)
            counted.append((time, total))
            before = time
        self._add("container_cpu_usage_seconds_total", labels, counted)

    def _scrapes(self, start: float, end: float) -> list[int]:
        times = range(int(start) // self.interval * self.interval + 1, int(end), self.interval)
        return [time for time in times if time >= start and not any(a <= time < b for a, b in self.gaps)]

    def _add(self, metric: str, labels: Mapping[str, str], points: Iterable[tuple[int, float]]) -> None:
        pairs = ",".join(
            f'{name}="{_escaped(text)}"' for name, text in (self.labels | labels).items() if text
        )
        self._lines[metric] += (f"{metric}{{{pairs}}} {float(value)} {time}\n" for time, value in points)


def _at(value: Value, time: float) -> float:
    return value(time) if callable(value) else value


def _owned_by(owner: tuple[str, str] | None) -> dict[str, str]:
    kind, name = owner or ("<none>", "<none>")
    return {"owner_kind": kind, "owner_name": name, "owner_is_controller": "true" if owner else "<none>"}


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
