"""The cluster-wide caps on resizes and evictions."""

import contextlib

import pytest

from tests.unit import builders as a
from tests.unit.fake_cluster import FakeCluster, condition
from tests.unit.pasts import HOUR

PODS = [f"web{n}" for n in range(5)]


def spread(**caps) -> FakeCluster:
    """Idle pods, each on a node of its own name, before the first pass."""
    pods = (a.pod(name, node=name, controller=f"Job/{name}") for name in PODS)
    nodes = (a.node(name, cpu="2") for name in PODS)
    cluster = FakeCluster(*nodes, *pods, a.config(rateCaps=caps), a.resizing(resize={"whenBlocked": "Evict"}))
    for name in PODS:
        cluster.measure(name)
    return cluster


def blocked(**caps) -> FakeCluster:
    """Every pod is due to be evicted in the next pass."""
    cluster = spread(**caps).settle()
    cluster.admits_resizes = False
    for name in PODS:
        cluster.add(a.pod(f"filler-{name}", a.container(cpu="1900m"), node=name, namespace="other"))
        cluster.measure(name, cpu="1")
    cluster.reconcile()
    for name in PODS:
        cluster.hold_resize(name)
    return cluster.wait(60)


def shrunk(cluster) -> list[str]:
    return [name for name in PODS if name in cluster.names("pods") and cluster.request(name) < 1000]


def gone(cluster) -> list[str]:
    return [name for name in PODS if "deletionTimestamp" in cluster.get(f"pods/{name}")["metadata"]]


class _Died(BaseException):
    pass


def die_after(cluster, writes: int) -> FakeCluster:
    """The operator dies in a pass, once that many writes have arrived. Another takes its place."""
    last, send = len(cluster.writes) + writes, cluster.send

    async def mortal(*arguments, **options):
        if len(cluster.writes) >= last:
            raise _Died
        return await send(*arguments, **options)

    cluster.send = mortal
    with contextlib.suppress(_Died):
        cluster.reconcile()
    del cluster.send
    cluster.restart_operator()
    return cluster


class TestResizes:
    def test_shrinks_on_all_nodes_share_one_cap_and_each_gets_its_turn(self):
        cluster = spread(resizesPerMinute=2).settle()
        assert (len(shrunk(cluster)), cluster.decision(PODS[-1]).resize_reason) == (2, "RateCapped")
        assert [len(shrunk(cluster.wait(seconds).settle())) for seconds in (59, 3, 62)] == [2, 4, 5]

    @pytest.mark.parametrize("writes", range(9))
    def test_it_holds_wherever_the_operator_dies(self, writes):
        assert len(shrunk(die_after(spread(resizesPerMinute=2), writes).settle())) == 2

    def test_shrinks_that_failed_for_minutes_do_not_all_happen_at_once(self):
        cluster = spread(resizesPerMinute=2)
        cluster.failing = {"pods/": 500}
        for _ in range(3):
            cluster.wait(62).reconcile()
        cluster.failing = {}
        cluster.restart_operator()
        assert len(shrunk(cluster.settle())) <= 2

    def test_it_holds_when_a_node_is_deleted(self):
        cluster = spread(resizesPerMinute=2).settle()
        cluster.delete(f"pods/{PODS[0]}").delete(f"nodes/{PODS[0]}").settle()
        assert len(cluster.written_to("/resize")) == 2

    def test_growth_and_opting_out_never_wait(self):
        cluster = spread().settle().add(a.config(rateCaps={"resizesPerMinute": 0}))
        cluster.measure(PODS[0], cpu="400m").reconcile()
        assert cluster.request(PODS[0]) >= 520
        cluster.delete("reclamationpolicies/policy").reconcile()
        assert shrunk(cluster) == []

    def test_growth_uses_the_cap_up(self):
        cluster = spread(resizesPerMinute=1).settle().wait(62).measure(PODS[0], cpu="400m").settle()
        assert shrunk(cluster) == PODS[:1]

    def test_a_capped_shrink_leaves_no_record(self):
        cluster = spread(resizesPerMinute=0).settle()
        (owner,) = cluster.grants(PODS[0]).owners.values()
        assert (owner.resized_at, owner.containers["main"].resized) == (None, {})

    def test_neither_time_nor_a_restart_causes_a_write(self):
        cluster = spread().settle()
        assert cluster.wait(600).reconcile() == []
        cluster.restart_operator()
        assert cluster.reconcile() == []


class TestEvictions:
    def test_all_nodes_share_one_cap_for_an_hour(self):
        cluster = blocked(evictionsPerHour=2).settle()
        assert len(gone(cluster)) == 2
        assert "RateCapped" in condition(cluster.policy(), "GrowthBlocked").message
        assert [len(gone(cluster.wait(seconds).settle())) for seconds in (HOUR, 120)] == [2, 4]

    @pytest.mark.parametrize("writes", range(5))
    def test_it_holds_wherever_the_operator_dies(self, writes):
        assert len(gone(die_after(blocked(evictionsPerHour=2), writes).settle())) == 2

    def test_it_holds_when_the_evicted_pods_node_is_deleted(self):
        cluster = blocked(evictionsPerHour=1).settle()
        (name,) = gone(cluster)
        cluster.delete(f"pods/{name}").delete(f"pods/filler-{name}").delete(f"nodes/{name}").settle()
        cluster.restart_operator()
        assert cluster.wait(HOUR / 2).settle().evicted() == [name]
        assert name not in cluster.wait(HOUR).settle().names("nodeledgers")

    def test_nothing_is_evicted_that_is_not_on_record(self):
        cluster = blocked()
        cluster.failing = {"nodeledgers": 500}
        cluster.reconcile()
        assert cluster.evicted() == []

    def test_a_pod_that_a_disruption_budget_protects_does_not_hold_up_the_others(self):
        cluster = blocked(evictionsPerHour=1)
        cluster.failing = {f"pods/{PODS[0]}/eviction": 429}
        for _ in range(10):
            cluster.wait(30).reconcile()
        assert gone(cluster)

    def test_nor_one_on_its_own_node(self):
        cluster = (
            spread().settle().add(a.pod("twin", node=PODS[0], controller="Job/twin")).measure("twin").settle()
        )
        cluster.admits_resizes, cluster.failing = False, {f"pods/{PODS[0]}/eviction": 429}
        cluster.add(a.pod("filler", a.container(cpu="1800m"), node=PODS[0], namespace="other"))
        cluster.measure(PODS[0], cpu="1").measure("twin", cpu="1").reconcile()
        cluster.hold_resize(PODS[0]).hold_resize("twin")
        for _ in range(4):
            cluster.wait(31).reconcile()
        assert "deletionTimestamp" in cluster.get("pods/twin")["metadata"]

    def test_a_full_resize_cap_does_not_put_an_eviction_before_a_neighbours_slack(self):
        cluster = spread().settle().add(a.config(rateCaps={"resizesPerMinute": 0}))
        cluster.add(a.pod("idle", a.container(cpu="1500m"), node=PODS[0])).measure("idle").settle()
        cluster.admits_resizes = False
        cluster.measure(PODS[0], cpu="1").reconcile()
        cluster.hold_resize(PODS[0]).wait(31).reconcile()
        assert (cluster.request("idle"), cluster.evicted()) == (150, [])

    def test_borrowers_neither_wait_nor_count(self):
        cluster = FakeCluster(a.borrower(cpu=100), a.config(rateCaps={"evictionsPerHour": 0}))
        cluster.report(evictions={a.uid_of("batch"): "OwnerNeedsCPU"}).settle()
        assert (cluster.evicted(), cluster.grants().evictions) == (["batch"], {})
