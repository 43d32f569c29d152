"""Each workload's use and requests, from the series of cAdvisor and kube-state-metrics."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from slackwater.prometheus.client import Prometheus, PrometheusError
from slackwater.prometheus.folding import ContainerUsage, Folder, Key
from slackwater.prometheus.holds import read_holds
from slackwater.prometheus.pods import read_pods
from slackwater.prometheus.promql import Matcher
from slackwater.prometheus.scope import STEP_SECONDS, Scope
from slackwater.prometheus.survey import CPU, MEMORY, survey

__all__ = ["STEP_SECONDS", "ContainerUsage", "NamespaceUsage", "container_usage"]

# A step that begins within this time of a container's start is start-up.
_STARTUP_SECONDS = 120
# Samples further apart than this are not of one unbroken run.
_SLOWEST_SCRAPE_SECONDS = 900


@dataclass(frozen=True)
class NamespaceUsage:
    namespace: str
    # By workload and container name, in order.
    containers: Mapping[Key, ContainerUsage] = field(default_factory=dict)
    # The server's own, which mean that data may be missing.
    warnings: tuple[str, ...] = ()
    # For each series of owners that was missing, how many pods could not be traced further up.
    untraced: Mapping[str, int] = field(default_factory=dict)
    # Why nothing could be read.
    error: str | None = None


async def container_usage(
    prometheus: Prometheus,
    start: float,
    end: float,
    *,
    namespaces: Iterable[str] = (),
    matchers: Iterable[Matcher] = (),
    with_holds: bool = False,
    progress: Callable[[str, int, int], None] | None = None,
) -> AsyncIterator[NamespaceUsage]:
    """The steps that end after `start` and by `end`, for the given namespaces or else for all.

    Raises PrometheusError if the server is gone, lacks cAdvisor or kube-state-metrics, or mixes clusters.
    """
    first, last = (int(time // STEP_SECONDS) * STEP_SECONDS for time in (start + STEP_SECONDS, end))
    if first > last:
        return
    everywhere = Scope(prometheus, first, last, tuple(matchers))
    known = await survey(everywhere)
    chosen = sorted(set(namespaces) or known)
    for number, namespace in enumerate(chosen):

        def tell(share: float, done: int = number) -> None:
            if progress:
                progress("reading Prometheus", int(100 * (done + share)), 100 * len(chosen))

        scope = replace(everywhere, matchers=(*everywhere.matchers, Matcher("namespace", "=", namespace)))
        tell(0)
        try:
            found = await _read(scope, namespace, with_holds, tell) if namespace in known else None
        except PrometheusError as error:
            await prometheus.check()
            found = NamespaceUsage(namespace, error=str(error))
        yield replace(found or NamespaceUsage(namespace), warnings=prometheus.take_warnings())


async def _read(
    scope: Scope, namespace: str, with_holds: bool, tell: Callable[[float], None]
) -> NamespaceUsage:
    pods = await read_pods(scope, namespace)
    folder = Folder(pods)
    async for memory, cpu, starting in scope.windows(_queries(scope)):
        folder.add(memory, cpu, starting)
        if memory:
            tell((memory[0].time[-1] - scope.first) / (scope.last - scope.first + STEP_SECONDS))
    containers = folder.finish()
    if with_holds and containers:
        holds = await read_holds(scope, pods, folder.containers)
        containers = {key: replace(usage, holds=holds.on(*key)) for key, usage in containers.items()}
    lacking = Counter(life.lacks for pod in folder.containers for life in pods.lives_of(pod) if life.lacks)
    return NamespaceUsage(namespace, containers, untraced=dict(lacking))


def _queries(scope: Scope) -> list[str]:
    """Memory, CPU, and whether it is start-up. Taking the highest merges duplicate and overlapping series."""
    cpu, step = scope.cadvisor(CPU), f"{STEP_SECONDS}s"
    highest = "max by (pod, container)"
    memory = f"{highest} (max_over_time({scope.cadvisor(MEMORY)}[{step}]))"

    # rate() counts the part of a step that has no samples as idle. So it serves only for a step with about as
    # many as the two before it, and the slope for any other. timestamp() would be exact, but in
    # Prometheus 2.42 it costs fifty times as much.
    samples = f"count_over_time({cpu}[{step}])"
    whole = " and ".join(
        f"abs(ln({samples} / count_over_time({cpu}[{step}] offset {back * STEP_SECONDS}s))) < 0.15"
        for back in (1, 2)
    )
    within_step = f"(rate({cpu}[{step}]) and {whole}) >= 0 or deriv({cpu}[{step}]) >= 0"
    last_two_samples = f"irate({cpu}[{STEP_SECONDS + _SLOWEST_SCRAPE_SECONDS}s])"
    mean = f"{highest} ({within_step}) or {highest} ({last_two_samples})"

    # A restarted container has a new id and name, or, where those labels are dropped, a counter that falls.
    young = f"{STEP_SECONDS + _STARTUP_SECONDS}s"
    earlier = f"count_over_time({cpu}[{_SLOWEST_SCRAPE_SECONDS}s] offset {young})"
    new = f"{samples} unless on (pod, container, id, name) {earlier}"
    return [memory, mean, f"{highest} (({new}) or resets({cpu}[{young}]) > 0)"]
