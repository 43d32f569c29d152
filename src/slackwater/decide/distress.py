"""Signs that a container is short of something right now. They overrule any forecast."""

import math

from slackwater.api.ledger import Usage
from slackwater.api.names import Resource
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import Container, Node
from slackwater.decide.forecast.history import History
from slackwater.decide.peaks import window_of

# Of the scheduling periods in which a container ran, and of the time, during a few seconds.
_THROTTLED_SHARE = 0.25
_LEAST_THROTTLED_PERIODS = 15
_STALLED_SHARE = {Resource.CPU: 0.2, Resource.MEMORY: 0.1}
_STRAIN_SECONDS = 3600
_OOM_SECONDS = 86400
_LOOP_RESTARTS = 2
# Twice the kubelet's longest wait between two starts.
_LOOP_SECONDS = 600


def strain_of(
    resource: Resource, stalled_share: float, periods: int = 0, throttled: int = 0
) -> Reason | None:
    """The kernel counts throttled time as a stall too, so throttling is told apart first."""
    if throttled >= max(_LEAST_THROTTLED_PERIODS, periods * _THROTTLED_SHARE):
        return Reason.THROTTLED
    return Reason.UNDER_PRESSURE if stalled_share >= _STALLED_SHARE[resource] else None


def strain_lasts(warmup: float) -> float:
    return min(window_of(warmup), _STRAIN_SECONDS)


def last_oom_kill(container: Container, usage: Usage | None) -> float | None:
    """The agent sees a child process being killed, which the pod's status does not show."""
    seen = usage.oom_killed.timestamp() if usage and usage.oom_killed else None
    return max(filter(None, (container.oom_killed, seen)), default=None)


def distress(
    resource: Resource,
    container: Container,
    usage: Usage | None,
    history: History | None,
    node: Node | None,
    warmup: float,
    now: float,
) -> Reason | None:
    if resource == Resource.MEMORY:
        killed = max(last_oom_kill(container, usage) or 0, (history and history.oom_killed) or 0)
        if _still_dying(container, warmup, now) or (killed and now - killed < _quiet_seconds(warmup)):
            return Reason.OOM_KILLED
        if history and history.oom_looped and now - history.oom_looped < _OOM_SECONDS:
            return Reason.OOM_KILLED
        # The kubelet is about to evict, beginning with the pods that use more than they request.
        if node and node.memory_pressure:
            return Reason.UNDER_PRESSURE
    return usage.strain.get(resource) if usage else None


def is_oom_loop(container: Container, original: int, resized_at: float, warmup: float, now: float) -> bool:
    """It has had its own request since before its latest kill, and goes on dying."""
    return (
        _still_dying(container, min(warmup, _LOOP_SECONDS), now)
        and dies_repeatedly(container)
        and min(container.requests.get(Resource.MEMORY, 0), container.admitted(Resource.MEMORY)) >= original
        and (container.oom_killed or 0) > resized_at
    )


def dies_repeatedly(container: Container) -> bool:
    """It was killed soon after a restart that was not its first."""
    lived = (container.oom_killed or math.inf) - (container.oom_run_started or 0)
    return container.restarts >= _LOOP_RESTARTS and lived < _LOOP_SECONDS


def _still_dying(container: Container, warmup: float, now: float) -> bool:
    """Only running counts as recovery: neither an accepted resize nor a wait between two crashes does."""
    recovered = container.running and now - (container.started or now) >= _quiet_seconds(warmup)
    return container.oom_killed is not None and not recovered


def _quiet_seconds(warmup: float) -> float:
    return min(window_of(warmup), _OOM_SECONDS)
