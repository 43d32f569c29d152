"""Throttling, pressure and OOM kills overrule the forecast."""

import pytest

from tests.unit import builders as a
from tests.unit.builders import DAY, NODE, NOW, timestamp
from tests.unit.fake_cluster import FakeCluster, condition, gist
from tests.unit.pasts import BOTH, HOUR, OWN, replica, requests, sized, use

EVICTS = a.resizing(resize=BOTH | {"whenBlocked": "Evict"})


def out_of_memory(cluster) -> tuple[bool, str]:
    return gist(cluster.policy(), "OutOfMemory")


def killed(cluster, pod="web", times=1) -> FakeCluster:
    for _ in range(times):
        cluster.wait(20).oom_kill(pod).settle()
    return cluster


class TestStrain:
    @pytest.mark.parametrize(
        ("resource", "reason"), [("cpu", "Throttled"), ("cpu", "UnderPressure"), ("memory", "UnderPressure")]
    )
    def test_the_strained_request_alone_comes_back_at_once_and_for_as_long_as_it_lasts(
        self, resource, reason
    ):
        cluster = sized()
        cpu, mib = requests(cluster)
        use(cluster, strain={resource: reason}).reconcile()
        assert requests(cluster) == ((1000, mib) if resource == "cpu" else (cpu, 1024))
        assert cluster.wait(600).settle().decision(resource=resource).resize_reason == reason
        assert requests(use(cluster, strain=None).settle()) == (cpu, mib)

    def test_a_strained_pod_lends_nothing_and_its_twin_goes_on(self):
        cluster = use(sized(replica("twin"), policy=a.lending()), "twin").settle()
        both = cluster.published()
        assert use(cluster, strain={"cpu": "Throttled"}).settle().published() == both / 2 > 0

    def test_memory_comes_back_on_a_node_under_pressure_and_on_no_other(self):
        cluster = use(sized(a.node("node-2"), replica("far", node="node-2")), "far").settle()
        before = requests(cluster)
        conditions = [{"type": kind, "status": "True"} for kind in ("Ready", "MemoryPressure")]
        cluster.edit(f"nodes/{NODE}", status={"conditions": conditions}).reconcile()
        assert (requests(cluster), requests(cluster, "far")) == ((before[0], 1024), before)


class TestOomKills:
    def test_every_replica_gets_its_memory_back(self):
        cluster = use(sized(replica("twin")), "twin").settle()
        assert out_of_memory(cluster) == (False, "NoOOMKill")
        cpu, _ = requests(cluster)
        assert requests(killed(cluster)) == requests(cluster, "twin") == (cpu, 1024)
        assert out_of_memory(cluster) == (True, "OOMKilled")
        assert "shop/web (main)" in condition(cluster.policy(), "OutOfMemory").message

    def test_the_kill_of_a_child_process_counts(self):
        assert requests(use(sized(), oomKilled=timestamp(NOW)).settle())[1] == 1024

    @pytest.mark.parametrize(("resource", "counts"), [("memory", True), ("ephemeral-storage", False)])
    def test_so_does_the_kubelets_eviction_for_memory(self, resource, counts):
        disrupted = {"type": "DisruptionTarget", "status": "True", "lastTransitionTime": timestamp(NOW)}
        message = f"The node was low on resource: {resource}. Threshold quantity: 100Mi."
        cluster = sized(replica("twin"))
        cluster.end_pod("twin", 137, reason="Evicted", message=message, conditions=[disrupted]).settle()
        assert (requests(cluster)[1] == 1024) == counts

    def test_the_next_operator_remembers_the_kill_of_a_pod_that_is_gone(self):
        cluster = killed(sized()).delete("pods/web").add(replica("next"))
        cluster.restart_operator()
        assert requests(use(cluster.settle(), "next").settle(), "next")[1] == 1024

    def test_it_does_not_need_the_agent(self):
        cluster = sized().wait(60, agent_reports=False).oom_kill().settle()
        assert requests(cluster)[1] == 1024

    def test_an_accepted_resize_is_no_recovery_and_nor_is_a_wait_between_crashes(self):
        cluster = sized().oom_kill(comes_back=False).settle()
        assert requests(cluster)[1] == 1024
        assert out_of_memory(cluster.wait(2 * DAY).settle()) == (True, "OOMKilled")

    def test_running_for_a_day_is(self):
        cluster = killed(sized())
        assert out_of_memory(cluster.wait(DAY - 60).settle())[0]
        assert not out_of_memory(cluster.wait(60).settle())[0]
        assert requests(cluster)[1] < 1024

    def test_a_policy_that_leaves_memory_alone_does_not_deny_a_kill(self):
        assert out_of_memory(killed(sized(policy=a.resizing()))) != (False, "NoOOMKill")

    def test_a_kill_on_a_node_whose_clock_is_ahead_is_saved_once(self):
        cluster = use(sized(), oomKilled=timestamp(NOW + 600)).wait(5).settle()
        assert cluster.wait(5).reconcile() == []


class TestOomLoops:
    def test_kills_that_go_on_with_the_own_request_are_reported_and_by_default_evict_nothing(self):
        cluster = killed(sized(), times=3)
        assert (out_of_memory(cluster), cluster.evicted()) == ((True, "OOMLoop"), [])

    def test_under_evict_the_pod_is_evicted_once_and_its_successor_never(self):
        cluster = killed(sized(policy=EVICTS))
        assert cluster.evicted() == []
        killed(cluster).restart_operator()
        assert killed(cluster).evicted() == ["web"]
        assert ("web", "OOMLoop") in cluster.events
        use(cluster.delete("pods/web").add(replica("next")).settle(), "next").settle()
        killed(killed(cluster, "next", times=3).wait(2 * HOUR), "next", times=2)
        assert (out_of_memory(cluster), cluster.evicted()) == ((True, "OOMLoop"), ["web"])

    def test_it_is_no_loop_while_the_kubelet_has_not_given_the_memory_back(self):
        cluster = sized(policy=EVICTS)
        cluster.admits_resizes = False
        assert (out_of_memory(killed(cluster, times=3)), cluster.evicted()) == ((True, "OOMKilled"), [])

    def test_nor_do_kills_from_before_it_was_given_back_make_one(self):
        cluster = sized(policy=EVICTS).wait(20).oom_kill().wait(20).oom_kill().settle()
        assert (requests(cluster)[1], cluster.evicted()) == (1024, [])

    def test_nor_does_a_kill_after_a_long_run_whatever_restarts_came_before(self):
        cluster = killed(sized(policy=EVICTS)).wait(7 * HOUR).settle()
        assert (out_of_memory(killed(cluster)), cluster.evicted()) == ((True, "OOMKilled"), [])

    def test_a_short_warm_up_does_not_let_the_successor_be_shrunk_into_the_same_loop(self):
        cluster = killed(sized(policy=a.merged(EVICTS, {"spec": {"warmup": "1m"}})), times=3)
        use(cluster.delete("pods/web").add(replica("next")).settle(), "next").settle()
        assert requests(cluster.wait(23 * HOUR).settle(), "next")[1] == 1024
        assert requests(cluster.wait(2 * HOUR).settle(), "next")[1] < 1024

    def test_nor_does_a_single_kill(self):
        cluster = use(sized(policy=EVICTS), mib=1000).settle()
        assert requests(cluster)[1] == 1024
        assert (out_of_memory(killed(cluster)), cluster.evicted()) == ((True, "OOMKilled"), [])

    def test_a_pod_whose_memory_was_never_resized_is_not_evicted(self):
        cluster = sized(
            policy=a.merged(EVICTS, {"spec": {"containers": [{"name": "main", "min": {"memory": "1Gi"}}]}})
        )
        assert requests(cluster) != OWN
        assert (out_of_memory(killed(cluster, times=3)), cluster.evicted()) == ((True, "OOMLoop"), [])

    def test_nor_is_one_that_nothing_would_replace(self):
        cluster = FakeCluster(a.pod(), EVICTS).measure().settle()
        assert (out_of_memory(killed(cluster, times=3)), cluster.evicted()) == ((True, "OOMLoop"), [])

    def test_an_eviction_that_waits_for_the_cap_says_so(self):
        cluster = killed(sized(a.config(rateCaps={"evictionsPerHour": 0}), policy=EVICTS), times=2)
        assert "RateCapped" in condition(cluster.policy(), "OutOfMemory").message
        assert cluster.evicted() == []

    def test_a_pod_that_has_since_run_for_hours_is_not_evicted(self):
        cluster = killed(sized(a.config(rateCaps={"evictionsPerHour": 0}), policy=EVICTS), times=2)
        assert cluster.wait(6 * HOUR).add(a.config()).settle().evicted() == []
