"""Gives workloads with little history their past from Prometheus, if the ReclamationConfig names one."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from slackwater.api.config import PrometheusSettings
from slackwater.api.names import Resource
from slackwater.decide.cluster import WorkloadId, grouped
from slackwater.decide.forecast.history import History
from slackwater.decide.forecast.series import KEPT_HOURS, SLOT_SECONDS
from slackwater.operator.histories import Histories
from slackwater.prometheus.endpoint import Endpoint, PrometheusError
from slackwater.prometheus.promql import Matcher

if TYPE_CHECKING:
    from slackwater.prometheus.usage import ContainerUsage

log = logging.getLogger(__name__)

# The Deployment's mount of the optional Secret.
CREDENTIALS = Path("/etc/slackwater/prometheus")
_LOOK_SECONDS = 2
# Reading a namespace is heavy work for Prometheus, so workloads that turn up later wait for company.
_NAMESPACE_SECONDS = 900
# The wait after a failure doubles up to that.
_RETRY_SECONDS = 60


class Backfill:
    def __init__(self, histories: Histories, credentials: Path = CREDENTIALS) -> None:
        self._histories, self._credentials = histories, credentials
        self._settings: PrometheusSettings | None = None
        self._due: dict[str, float] = {}
        self._problems: dict[str, str] = {}
        self._retry_seconds = _RETRY_SECONDS

    @property
    def problem(self) -> str:
        return min(self._problems.values(), default="")

    async def keep_filling(self, settings: Callable[[], PrometheusSettings | None]) -> None:
        while True:
            await self.fill(settings(), time.time())
            await asyncio.sleep(_LOOK_SECONDS)

    async def fill(self, settings: PrometheusSettings | None, now: float) -> None:
        if settings != self._settings:
            self._settings, self._due, self._problems = settings, {}, {}
        waiting = grouped(self._histories.without_past(), lambda workload: workload.namespace)
        self._due = {namespace: due for namespace, due in self._due.items() if due > now}
        self._problems = {
            namespace: text for namespace, text in self._problems.items() if namespace in waiting
        }
        if not self._problems:
            self._retry_seconds = _RETRY_SECONDS
        namespaces = sorted(waiting.keys() - self._due.keys())
        if settings is None or not namespaces:
            return
        self._due |= dict.fromkeys(namespaces, now + self._retry_seconds)
        self._retry_seconds = min(2 * self._retry_seconds, _NAMESPACE_SECONDS)
        try:
            await self._read(settings, {namespace: waiting[namespace] for namespace in namespaces}, now)
        except (PrometheusError, OSError) as error:
            self._fail(namespaces, str(error))
        except Exception:  # Whatever a server answers, sizing goes on.
            log.exception("the backfill failed")
            self._fail(namespaces, "the operator's log has the cause")

    async def _read(
        self, settings: PrometheusSettings, wanted: dict[str, list[WorkloadId]], now: float
    ) -> None:
        # They load numpy, which an operator with no Prometheus does without.
        from slackwater.prometheus.client import connect
        from slackwater.prometheus.usage import container_usage

        if bad := [
            label for label in settings.match_labels if not (label.isascii() and label.isidentifier())
        ]:
            raise PrometheusError(f"matchLabels: {bad[0][:60]!r} is not the name of a Prometheus label")
        matchers = [Matcher(label, "=", value) for label, value in settings.match_labels.items()]
        async with connect(self._endpoint(settings.url)) as prometheus:
            start = now - KEPT_HOURS * 3600
            async for found in container_usage(prometheus, start, now, namespaces=wanted, matchers=matchers):
                # Partial data would hide peaks.
                if problem := found.error or "; ".join(found.warnings):
                    self._fail([found.namespace], f"{found.namespace}: {problem}")
                    continue
                of_workload = grouped(found.containers.items(), lambda item: item[0][0])
                if found.untraced and not any(of_workload[each] for each in wanted[found.namespace]):
                    self._fail([found.namespace], f"{found.namespace}: {min(found.untraced)} is missing")
                    continue
                for workload in wanted[found.namespace]:
                    usages = {name: usage for (_, name), usage in of_workload[workload]}
                    self._histories.add_past(workload, await asyncio.to_thread(_learned, usages))
                self._problems.pop(found.namespace, None)
                self._due[found.namespace] = now + _NAMESPACE_SECONDS

    def _fail(self, namespaces: Sequence[str], problem: str) -> None:
        log.warning("cannot backfill: %s", problem)
        self._problems |= dict.fromkeys(namespaces, problem)

    def _endpoint(self, url: str) -> Endpoint:
        """Read each time, since the kubelet updates a Secret's files."""

        def secret(key: str) -> str:
            file = self._credentials / key
            return file.read_text(errors="replace").rstrip("\r\n") if file.exists() else ""

        headers = (line.partition(":") for line in secret("headers").splitlines() if line.strip())
        return Endpoint(
            url,
            token=secret("token").strip(),
            basic_auth=(secret("username"), secret("password")),
            headers={name.strip(): value.strip() for name, _, value in headers},
            ca_file=str(self._credentials / "ca.crt") if secret("ca.crt") else None,
        )


def _learned(usages: dict[str, "ContainerUsage"]) -> dict[str, History]:
    histories = {name: History() for name in usages}
    for name, usage in usages.items():
        times, history = usage.time.tolist(), histories[name]
        starts = [None] * len(times) if usage.run_started is None else usage.run_started.tolist()
        cores, sizes = (usage.usage[resource].tolist() for resource in Resource)
        for end, started, cpu, memory in zip(times, starts, cores, sizes, strict=True):
            # A step is dated by its end, which is the first instant of the next slot.
            history.add(end - 1, SLOT_SECONDS, None if math.isnan(cpu) else 1000 * cpu, memory)
            if started is not None and not math.isnan(cpu):
                history.add_run(started, end - 1, 1000 * cpu, memory)
    return histories
