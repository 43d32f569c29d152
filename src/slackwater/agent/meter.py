"""Measures owners' CPU and memory."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from slackwater.agent.cgroups import Cgroup, Cgroups
from slackwater.agent.histories import Histories
from slackwater.api.ledger import Owner, Usage
from slackwater.api.names import Resource
from slackwater.decide.cluster import Container, Pod
from slackwater.decide.forecast import SHORTEST_WINDOW_SECONDS
from slackwater.decide.takeback import room_lent

SAMPLE_SECONDS = 1
# A CPU peak is the mean of this many samples, so that one probe or `kubectl exec` does not set it.
_CPU_PEAK_SAMPLES = 5
# CPU at the very start of a warm-up is likely a start-up spike, and says nothing of later need.
_START_UP_SECONDS = 120
# A container that restarts keeps its last use for this long, or each restart would throw borrowers out.
_RESTART_SECONDS = 15


@dataclass
class _Tap:
    cgroup: Cgroup
    # Times, and the CPU seconds used by then.
    counters: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=_CPU_PEAK_SAMPLES + 1))

    def millicores_since(self, index: int) -> float:
        (then, before), (now, after) = self.counters[index], self.counters[-1]
        return max(0, 1000 * (after - before) / (now - then))


@dataclass(frozen=True)
class Measurement:
    usage: dict[str, dict[str, Usage]]
    # What owners leave to borrowers at this moment.
    room: dict[Resource, int]


class Meter:
    def __init__(self, cgroups: Cgroups, histories: Histories) -> None:
        self._cgroups = cgroups
        self._histories = histories
        self._taps: dict[str, _Tap] = {}
        # When each container was last measured, and its use then; by pod UID and name.
        self._uses: dict[tuple[str, str], tuple[float, dict[Resource, int]]] = {}

    def sample(self, owners: Iterable[tuple[Pod, Owner]], now: float) -> Measurement:
        measurement = Measurement({}, dict.fromkeys(Resource, 0))
        taps, self._taps = self._taps, {}
        uses, self._uses = self._uses, {}
        for pod, owner in owners:
            for container in pod.long_running:
                tap = taps.get(container.id) or self._new_tap(pod, container)
                if tap and (use := self._read(tap, pod, owner, container, now)):
                    usage = self._usage(pod, owner, container)
                    measurement.usage.setdefault(pod.uid, {})[container.name] = usage
                    uses[pod.uid, container.name] = (now, use)
                measured_at, use = uses.get((pod.uid, container.name), (0, None))
                if use and now - measured_at <= _RESTART_SECONDS:
                    self._uses[pod.uid, container.name] = (measured_at, use)
                    if self._is_warm(pod, owner, container):
                        for resource in Resource:
                            measurement.room[resource] += room_lent(
                                pod, owner, container, resource, use[resource]
                            )
        return measurement

    def _new_tap(self, pod: Pod, container: Container) -> _Tap | None:
        of_pod = self._cgroups.pod(pod.uid, pod.qos) if container.running else None
        cgroup = of_pod.container(container.id) if of_pod else None
        return _Tap(cgroup) if cgroup else None

    def _read(
        self, tap: _Tap, pod: Pod, owner: Owner, container: Container, now: float
    ) -> dict[Resource, int] | None:
        """Adds a sample to the history, and gives the use right now."""
        try:
            tap.counters.append((now, tap.cgroup.cpu_seconds()))
            memory = tap.cgroup.working_set()
        except (OSError, ValueError):
            return None
        self._taps[container.id] = tap
        if len(tap.counters) < 2:
            return None
        elapsed = now - tap.counters[-2][0]
        use = {Resource.CPU: round(tap.millicores_since(-2)), Resource.MEMORY: memory}
        observed = self._histories.get(pod.uid, container.name, Resource.CPU).observed_seconds + elapsed
        starting = observed <= min(owner.warmup_seconds / 2, _START_UP_SECONDS)
        for resource, amount in (
            (Resource.CPU, 0 if starting else tap.millicores_since(0)),
            (Resource.MEMORY, memory),
        ):
            self._histories.add(
                pod.uid, container.name, resource, resource=resource, amount=amount, elapsed=elapsed
            )
        while starting and len(tap.counters) > 1:
            tap.counters.popleft()
        return use

    def _usage(self, pod: Pod, owner: Owner, container: Container) -> Usage:
        window = max(owner.warmup_seconds, SHORTEST_WINDOW_SECONDS)
        return Usage(
            peak={r: self._histories.get(pod.uid, container.name, r).peak(window) for r in Resource},
            history_seconds=owner.warmup_seconds if self._is_warm(pod, owner, container) else 0,
        )

    def _is_warm(self, pod: Pod, owner: Owner, container: Container) -> bool:
        histories = (self._histories.get(pod.uid, container.name, resource) for resource in Resource)
        return all(history.observed_seconds >= owner.warmup_seconds for history in histories)
