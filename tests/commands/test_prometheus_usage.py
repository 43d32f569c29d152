"""What is read from a real Prometheus. Each namespace is one case."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from slackwater.api.names import Resource
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import WorkloadId
from slackwater.prometheus import client
from slackwater.prometheus.client import Endpoint, PrometheusError, connect
from slackwater.prometheus.promql import Matcher
from slackwater.prometheus.usage import container_usage
from tests.commands.cluster_series import MIB, Container, History
from tests.commands.prometheus_server import build_blocks, serving

CPU, MEMORY = Resource
START = 1_700_006_400
MIDDLE, END = START + 3600, START + 7200
# What is there from the start has long been running.
BEFORE = START - 1800
EVERY_STEP = list(range(START + 300, END + 1, 300))
HOSTILE = 'a"} or vector(1) # \\ .* \n<b>é😀'


def at(minute):
    return START + 60 * minute


def spiking(start, then):
    return lambda time: 3 if time < start + 90 else then


def add_scrapes(history):
    history.deployment("plain", "web", BEFORE, END, Container(cpu=0.2), replicas=2)
    bursts = Container(
        cpu=lambda t: 1.0 if at(31) < t < at(32) else 0.5,
        memory=lambda t: (900 if at(42) < t < at(43) else 200) * MIB,
    )
    history.deployment("plain", "web", BEFORE + 1, END, bursts)
    for name in ("", "POD"):
        history.usage("plain", f"web-{BEFORE:x}-0", BEFORE, END, Container(name, cpu=9, memory=9e9))

    for copy in ({"job": "kubelet"}, {"job": "cadvisor"}, {"job": "kubelet", "replica": "b"}):
        history.labels = {"cluster": "main", **copy}
        history.gaps = [(at(20), at(70))] if copy["job"] == "cadvisor" else []
        history.deployment("duplicates", "web", BEFORE, END, Container(cpu=0.25), replicas=2)
    history.labels = {"cluster": "main"}

    history.gaps = [(at(32), at(58))]
    history.deployment("gaps", "web", BEFORE, END, Container(cpu=0.4))
    history.pod_state("blind", "db-0", BEFORE, END, Container(), owner=("StatefulSet", "db"))
    history.gaps = []
    history.usage("blind", "db-0", BEFORE, END, Container())

    for history.interval in (240, 600):
        history.deployment("slow", f"every-{history.interval}", BEFORE, END, Container(cpu=0.3))
    history.interval = 60

    history.pod("nan", "odd", BEFORE, END, Container(memory=lambda t: math.nan if t > at(57) else MIB))
    history.deployment(HOSTILE, HOSTILE, BEFORE, END, Container(HOSTILE, cpu=0.7))


def add_lives(history):
    history.pod_state("restart", "db-0", BEFORE, END, Container(), owner=("StatefulSet", "db"))
    # The dead container's series goes on for a while beside the new one's.
    dying = Container(cpu=lambda t: 0.5 * (t < at(61)), memory=lambda t: (800 if t < at(61) else 0) * MIB)
    history.usage("restart", "db-0", BEFORE, at(72), dying)
    history.usage("restart", "db-0", at(61), END, Container(cpu=spiking(at(61), 0.2)))

    history.pod_state("reset", "bare", BEFORE, END, Container())
    same = {"namespace": "reset", "pod": "bare", "container": "main"}
    history.series("container_memory_working_set_bytes", BEFORE, END, MIB, **same)
    counter = lambda t: 0.5 * (t - (BEFORE if t < at(62) else at(62)))  # noqa: E731
    history.series("container_cpu_usage_seconds_total", BEFORE, END, counter, **same)

    history.deployment("rollout", "web", BEFORE, at(68), Container(cpu=0.3), replicas=2)
    halved = Container(cpu=spiking(at(64), 0.2), requests={"cpu": 0.5, "memory": 512 * MIB})
    history.deployment("rollout", "web", at(64), END, halved, replicas=2)

    history.pod("reused", "db-0", BEFORE, at(62), Container(cpu=0.3))
    without_cpu = Container(cpu=0.6, requests={"memory": 64 * MIB})
    history.pod("reused", "db-0", at(63), END, without_cpu, owner=("StatefulSet", "db"))

    for minute in (11, 71):
        history.cron_run("cron", "report", at(minute), at(minute + 12), Container(cpu=0.8))
    history.pod_state("cron", "pending", BEFORE, END, Container())
    history.pod("cron", "once-x", at(31), at(44), owner=("Job", "once"))

    sidecar = Container("proxy", role="sidecar", requests={"cpu": 0.25})
    history.pod("roles", "app", BEFORE, END, Container(), sidecar, Container("setup", role="init"))

    history.pod("orphans", "web-1-a", BEFORE, END, owner=("ReplicaSet", "web-1"))
    history.usage("orphans", "unknown", BEFORE, END, Container())
    history.deployment("no-requests", "web", BEFORE, END, Container(requests={}))


def add_holds(history):
    def state(metric, value=1, namespace="holds", **labels):
        history.series(metric, BEFORE, END, value, namespace=namespace, **labels)

    exact = Container(limits=Container().requests)
    history.pod("holds", "by-class", BEFORE, END)
    state("kube_pod_status_qos_class", pod="by-class", qos_class="Guaranteed")
    history.pod("holds", "by-limits", BEFORE, END, exact)
    history.pod("holds", "burstable", BEFORE, END, exact, Container("helper", requests={}))
    history.pod("holds", "gpu", BEFORE, END, Container(limits={"nvidia_com_gpu": 1}))
    for name, target in (("scaled", "utilization"), ("by-value", "average")):
        history.deployment("holds", name, BEFORE, END)
        hpa = {"horizontalpodautoscaler": f"{name}-hpa"}
        state(
            "kube_horizontalpodautoscaler_info",
            scaletargetref_kind="Deployment",
            scaletargetref_name=name,
            **hpa,
        )
        state(
            "kube_horizontalpodautoscaler_spec_target_metric",
            metric_name="cpu",
            metric_target_type=target,
            **hpa,
        )
    history.pod("quota", "app", BEFORE, END)
    for resource, used in (("requests.memory", 9), ("requests.cpu", 7)):
        state("kube_resourcequota", 10, "quota", resourcequota="q", resource=resource, type="hard")
        state("kube_resourcequota", used, "quota", resourcequota="q", resource=resource, type="used")


def add_other_clusters(history):
    history.labels = {"cluster": "no-state"}
    history.usage("plain", "web", BEFORE, END, Container(cpu=5))
    history.labels = {"cluster": "no-cadvisor"}
    history.pod_state("plain", "web", BEFORE, END, Container())
    for born, site in enumerate(("east", "west")):
        history.labels = {"cluster": "sites", "site": site}
        history.pod("plain", "web", BEFORE, END)
        history.series("kube_namespace_created", BEFORE, END, born, namespace="kube-system")
    history.labels = {"cluster": "crowded"}
    history.deployment("big", "web", at(100), END, replicas=100)
    history.deployment("small", "web", at(100), END)


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    history = History(cluster="main")
    for add in (add_scrapes, add_lives, add_holds, add_other_clusters):
        add(history)
    return build_blocks(history.text(), tmp_path_factory.mktemp("history"))


@pytest.fixture(scope="module")
def server(blocks, tmp_path_factory):
    with serving(blocks, tmp_path_factory.mktemp("server")) as address:
        yield address


@pytest.fixture(scope="module")
def strict_server(blocks, tmp_path_factory):
    with serving(blocks, tmp_path_factory.mktemp("strict"), flags=["--query.max-samples=90"]) as address:
        yield address


@pytest.fixture(scope="module")
def found(server):
    return read(server)


def run(coroutine):
    # Playwright keeps an event loop running in the main thread.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


def read(address, cluster="main", start=START, **options):
    async def collect():
        matchers = [Matcher("cluster", "=", cluster)] if cluster else []
        async with connect(Endpoint(f"http://{address}")) as prometheus:
            each = container_usage(prometheus, start, END, matchers=matchers, with_holds=True, **options)
            return {usage.namespace: usage async for usage in each}

    return run(collect())


def only(namespace):
    (usage,) = namespace.containers.values()
    return usage


def by_name(namespace):
    return {workload.name: usage for (workload, _), usage in namespace.containers.items()}


def by_minute(usage, values):
    return {int(time - START) // 60: round(value, 6) for time, value in zip(usage.time, values, strict=True)}


def startups(usage):
    return [minute for minute, cores in by_minute(usage, usage.usage[CPU]).items() if math.isnan(cores)]


def assert_same(left, right):
    assert list(left) == list(right)
    for name, namespace in left.items():
        assert (namespace.error, namespace.untraced) == (right[name].error, right[name].untraced)
        np.testing.assert_equal(
            {key: vars(usage) for key, usage in namespace.containers.items()},
            {key: vars(usage) for key, usage in right[name].containers.items()},
        )


def test_a_workload_has_the_highest_use_among_its_pods_and_their_totals(found):
    assert list(found["plain"].containers) == [(WorkloadId("plain", "Deployment", "web"), "main")]
    web = only(found["plain"])
    assert web.time.tolist() == EVERY_STEP
    # The burst doubles one of the four minutes between a step's samples.
    steady = dict.fromkeys(range(5, 121, 5), 1)
    assert by_minute(web, web.usage[CPU] / 0.5) == steady | {35: 1.25}
    assert by_minute(web, web.usage[MEMORY] / (200 * MIB)) == steady | {45: 4.5}
    assert (web.request[CPU][0], web.request[MEMORY][0], web.pods[0]) == (1, 1024 * MIB, 3)
    assert (web.total_usage[CPU][0], web.total_usage[MEMORY][0]) == pytest.approx((0.9, 400 * MIB))
    assert (web.total_request[CPU][0], web.total_request[MEMORY][0]) == (3, 3072 * MIB)
    assert (web.run_started, web.holds, found["plain"].untraced) == (None, {}, {})


def test_duplicate_series_count_once_even_when_one_has_a_gap(found):
    web = only(found["duplicates"])
    assert web.usage[CPU] == pytest.approx([0.25] * 24)
    assert web.total_usage[CPU] == pytest.approx([0.5] * 24)
    assert set(web.total_request[CPU]) == set(web.pods) == {2}


def test_a_gap_has_no_steps_and_its_edges_are_not_taken_for_idle(found):
    web = only(found["gaps"])
    assert set(EVERY_STEP) - set(web.time) == {at(minute) for minute in (40, 45, 50, 55)}
    assert web.total_usage[CPU] == pytest.approx([0.4] * 20)


def test_owners_and_requests_hold_while_kube_state_metrics_is_away(found):
    db = only(found["blind"])
    assert db.time.tolist() == EVERY_STEP
    assert set(db.request[CPU]) == {1}


@pytest.mark.parametrize(("interval", "steps"), [(240, 24), (600, 12)])
def test_slow_scrapes_give_the_same_mean(found, interval, steps):
    assert by_name(found["slow"])[f"every-{interval}"].usage[CPU] == pytest.approx([0.3] * steps)


def test_samples_that_are_not_numbers_are_left_out(found):
    assert only(found["nan"]).usage[MEMORY].tolist() == [MIB] * 12


def test_names_stay_text(found):
    assert list(found[HOSTILE].containers) == [(WorkloadId(HOSTILE, "Deployment", HOSTILE), HOSTILE)]
    assert only(found[HOSTILE]).usage[CPU] == pytest.approx([0.7] * 24)


def test_a_restart_loses_its_first_cpu_step_but_not_the_memory_peak_before_it(found):
    db = only(found["restart"])
    cores, memory = by_minute(db, db.usage[CPU]), by_minute(db, db.usage[MEMORY] / MIB)
    assert startups(db) == [65]
    assert (cores[60], cores[70], cores[75]) == (0.5, 0.2, 0.2)
    assert (memory[65], memory[70]) == (800, 100)
    assert set(db.pods) == {1}


def test_a_counter_that_falls_is_a_restart(found):
    bare = only(found["reset"])
    assert startups(bare) == [65]
    assert set(np.delete(bare.usage[CPU], 12).round(6)) == {0.5}


def test_a_rollout_is_one_history_without_the_new_pods_spike(found):
    web = only(found["rollout"])
    assert web.usage[CPU] == pytest.approx([0.3] * 14 + [0.2] * 10)
    assert web.request[CPU].tolist() == [1] * 14 + [0.5] * 10
    assert web.pods.tolist() == [2] * 12 + [4] * 2 + [2] * 10


def test_a_reused_pod_name_takes_neither_the_owner_nor_the_requests_of_the_pod_before(found):
    before, after = by_name(found["reused"])["db-0"], by_name(found["reused"])["db"]
    assert (before.time[-1], after.time[0]) == (at(60), at(65))
    assert (set(before.request[CPU]), set(before.request[MEMORY])) == ({1}, {1024 * MIB})
    assert (set(after.request[CPU]), set(after.request[MEMORY])) == ({0}, {64 * MIB})


def test_a_cron_jobs_runs_are_one_history_that_counts_only_while_they_run(found):
    assert [(w.kind, w.name) for w, _ in found["cron"].containers] == [("CronJob", "report"), ("Job", "once")]
    report = by_name(found["cron"])["report"]
    assert by_minute(report, report.pods) == {15: 0.8, 20: 1, 25: 0.6, 75: 0.8, 80: 1, 85: 0.6}
    assert report.usage[CPU] == pytest.approx([0.8] * 6)
    assert report.run_started.tolist() == [at(11)] * 3 + [at(71)] * 3


def test_a_run_without_a_start_time_began_with_its_first_step(found):
    assert by_name(found["cron"])["once"].run_started.tolist() == [at(30)] * 3


def test_sidecars_count_and_init_containers_do_not(found):
    requests = {name: usage.request[CPU][0] for (_, name), usage in found["roles"].containers.items()}
    assert requests == {"main": 1, "proxy": 0.25}


def test_missing_owners_are_counted_and_not_guessed(found):
    orphans = found["orphans"]
    assert [(w.kind, w.name) for w, _ in orphans.containers] == [("Pod", "unknown"), ("ReplicaSet", "web-1")]
    assert orphans.untraced == {"kube_pod_owner": 1, "kube_replicaset_owner": 1}


def test_use_is_read_without_requests(found):
    web = only(found["no-requests"])
    assert web.usage[CPU] == pytest.approx([0.1] * 24)
    assert not web.request[CPU].any()


def test_what_would_not_be_resized_has_its_reason(found):
    assert {name: usage.holds for name, usage in by_name(found["holds"]).items()} == {
        "by-class": dict.fromkeys(Resource, Reason.GUARANTEED_POD),
        "by-limits": dict.fromkeys(Resource, Reason.GUARANTEED_POD),
        "burstable": {},
        "gpu": dict.fromkeys(Resource, Reason.HOLDS_GPU),
        "scaled": {CPU: Reason.UTILIZATION_HPA},
        "by-value": {},
    }
    assert only(found["quota"]).holds == {MEMORY: Reason.NEAR_QUOTA}


def test_only_the_named_namespaces_are_read(server):
    chosen = read(server, namespaces=["plain", "pla.*"])
    assert {name: len(each.containers) for name, each in chosen.items()} == {"plain": 1, "pla.*": 0}


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ("", "several clusters .*'main'.* such as cluster=\"crowded\""),
        ("sites", "several clusters. Choose one with a label matcher"),
        ("no-state", "kube-state-metrics' kube_pod_owner"),
        ("no-cadvisor", "cAdvisor's container_cpu_usage_seconds_total"),
    ],
)
def test_a_server_that_cannot_be_used_says_why(server, cluster, message):
    with pytest.raises(PrometheusError, match=message):
        read(server, cluster)


def test_a_low_sample_limit_changes_nothing(strict_server, found):
    async def unsplit():
        async with connect(Endpoint(f"http://{strict_server}")) as prometheus:
            await prometheus.query_range('kube_pod_owner{namespace="plain"}', START, END, 300)

    with pytest.raises(client.TooLargeError, match="too many samples"):
        run(unsplit())
    assert_same(read(strict_server), found)


def test_a_low_limit_on_replies_changes_nothing(server, found, monkeypatch):
    monkeypatch.setattr(client, "_REPLY_BYTES", 1000)
    names = ["cron", "restart", "reused"]
    assert_same(read(server, namespaces=names), {name: found[name] for name in names})


def test_more_steps_than_prometheus_gives_at_once_are_read(server):
    web = only(read(server, start=END - 200 * 86400, namespaces=["plain"])["plain"])
    assert web.time.tolist() == list(range(BEFORE + 300, END + 1, 300))


def test_a_namespace_that_never_fits_is_reported_and_the_others_are_read(strict_server):
    crowded = read(strict_server, "crowded")
    assert "too many samples" in crowded["big"].error
    assert (crowded["small"].error, len(only(crowded["small"]).time)) == (None, 4)
