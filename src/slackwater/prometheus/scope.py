"""Reading a stretch of time in replies that the server, and our memory, can take."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import numpy as np

from slackwater.prometheus.client import Prometheus, PrometheusError, Series, TooLargeError
from slackwater.prometheus.promql import Matcher, selector

STEP_SECONDS = 300
HOUR_SECONDS = 3600

_FIRST_WINDOW_SECONDS = 86400
# Prometheus refuses more than 11,000 points in a series.
_MOST_STEPS = 10_000
# A window with fewer points than this is followed by a longer one.
_FEW_POINTS = 50_000
_GROWTH = 4


@dataclass(slots=True)
class Stretch:
    """The first and last step of a time in which a series had one value, gaps aside."""

    first: float
    last: float
    value: float


Stretches = dict[tuple[str, ...], list[Stretch]]


@dataclass(frozen=True)
class Scope:
    """Which series, and when. The step at a time covers the STEP_SECONDS that end then."""

    prometheus: Prometheus
    first: int
    last: int
    matchers: tuple[Matcher, ...]

    def cadvisor(self, metric: str) -> str:
        # A pod's own cgroup has no container name, and its pause container has none or POD.
        return selector(metric, self.matchers, 'container!=""', 'container!="POD"', 'pod!=""')

    def state(self, metric: str, *fixed: str) -> str:
        # Scraped without honor_labels, a series has kube-state-metrics' own namespace and pod.
        return selector(metric, self.matchers, 'exported_namespace=""', *fixed)

    async def windows(
        self, queries: Sequence[str], step: int = STEP_SECONDS
    ) -> AsyncIterator[list[list[Series]]]:
        """Every query's reply for one window of time after another, oldest first."""
        first, last = (-(-time // step) * step for time in (self.first, self.last))
        steps, longest = _FIRST_WINDOW_SECONDS // step, _MOST_STEPS
        while first <= last:
            steps = min(steps, longest, (last - first) // step + 1)
            until = first + (steps - 1) * step
            try:
                replies = [await self.prometheus.query_range(query, first, until, step) for query in queries]
            except TooLargeError as error:
                if steps == 1:
                    raise PrometheusError(f"even {step // 60} minutes are too much: {error}") from None
                # A server that hangs would otherwise be waited for at every size.
                await self.prometheus.check()
                longest = steps // 2
                continue
            yield replies
            first = until + step
            if sum(len(series.time) for reply in replies for series in reply) < _FEW_POINTS:
                steps *= _GROWTH

    async def stretches(self, selectors: Sequence[str], labels: str, step: int = HOUR_SECONDS) -> Stretches:
        """For what seldom changes: the values of each set of `labels`, with duplicate series merged."""
        query = " or ".join(f"max by ({labels}) (max_over_time({each}[{step}s]))" for each in selectors)
        names = labels.split(", ")
        found: Stretches = defaultdict(list)
        async for (reply,) in self.windows([query], step):
            for series in reply:
                _extend(found[tuple(series.labels.get(name, "") for name in names)], series)
        return dict(sorted(found.items()))

    async def label_values(self, label: str, series: str) -> set[str]:
        found: set[str] = set()
        first, seconds = self.first - STEP_SECONDS, self.last - self.first + STEP_SECONDS
        while first < self.last:
            until = min(first + seconds, self.last)
            try:
                found |= await self.prometheus.label_values(label, series, first, until)
                first = until
            except TooLargeError:
                if seconds <= HOUR_SECONDS:
                    raise
                await self.prometheus.check()
                seconds //= 2
        return found


def _extend(stretches: list[Stretch], series: Series) -> None:
    changes = (np.flatnonzero(np.diff(series.values)) + 1).tolist()
    for begin, end in zip([0, *changes], [*changes, len(series.time)], strict=True):
        value, last = float(series.values[begin]), float(series.time[end - 1])
        if stretches and stretches[-1].value == value:
            stretches[-1].last = last
        else:
            stretches.append(Stretch(float(series.time[begin]), last, value))
