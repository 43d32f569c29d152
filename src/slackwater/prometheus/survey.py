"""Whether a server has what is needed, of one cluster, and for which namespaces."""

from dataclasses import replace

from slackwater.prometheus.client import PrometheusError
from slackwater.prometheus.pods import OWNERS, REQUESTS
from slackwater.prometheus.promql import Matcher
from slackwater.prometheus.scope import Scope

CPU = "container_cpu_usage_seconds_total"
MEMORY = "container_memory_working_set_bytes"

_CLUSTER_LABELS = ("cluster", "cluster_name", "cluster_id", "k8s_cluster", "k8s_cluster_name")


async def survey(scope: Scope) -> set[str]:
    """The namespaces in which containers ran."""
    among = f" that match {', '.join(map(str, scope.matchers))}" if scope.matchers else ""
    lacks = f"{scope.prometheus.address} has no series{among} in that time of"
    for metric in (CPU, MEMORY):
        if not (namespaces := await scope.label_values("namespace", scope.cadvisor(metric))):
            raise PrometheusError(
                f"{lacks} cAdvisor's {metric}. It must scrape each kubelet's /metrics/cadvisor, and keep"
                " the labels namespace, pod and container. Older data needs another end or look-back"
            )
    for metric in (OWNERS, REQUESTS):
        if await scope.label_values("namespace", scope.state(metric)):
            break
    else:
        raise PrometheusError(
            f"{lacks} kube-state-metrics' {OWNERS}. It must scrape kube-state-metrics, with"
            " honor_labels: true"
        )
    await _require_one_cluster(scope)
    return namespaces


async def _require_one_cluster(scope: Scope) -> None:
    """Pods of one name in two clusters would pass for duplicates of each other."""
    several = f"{scope.prometheus.address} holds several clusters"
    for label in _CLUSTER_LABELS:
        names = sorted(await scope.label_values(label, scope.cadvisor(MEMORY)))
        if len(names) > 1:
            shown = ", ".join(ascii(name[:60]) for name in names[:10])
            raise PrometheusError(
                f"{several} ({shown}). Choose one with a label matcher, such as"
                f" {Matcher(label, '=', names[0]) if names[0].isprintable() else label + '=NAME'}"
            )
    # Whatever label tells them apart, each made its kube-system at another moment.
    births = scope.state("kube_namespace_created", 'namespace="kube-system"')
    async for (reply,) in replace(scope, first=scope.last).windows([f'count_values("born", {births})']):
        if len(reply) > 1:
            raise PrometheusError(f"{several}. Choose one with a label matcher, such as LABEL=VALUE")
