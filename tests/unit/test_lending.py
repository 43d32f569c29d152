"""What a node offers to borrowers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slackwater.api.quantities import GIB
from tests.unit import builders as a
from tests.unit.builders import NODE, uid_of
from tests.unit.fake_cluster import FakeCluster

SHRINKS_AND_LENDS = a.resizing(lend={"resources": ["cpu"]})


@pytest.fixture
def lent() -> FakeCluster:
    cluster = FakeCluster(a.pod(), a.lending()).measure().settle()
    assert cluster.published() == 900
    return cluster.add(a.borrower(cpu=600)).settle()


@pytest.mark.parametrize(
    ("strategy", "share"), [("Conservative", 0.5), ("Balanced", 0.5), ("Aggressive", 0.75)]
)
@pytest.mark.parametrize("owner", [a.pod(), a.guaranteed()], ids=["Burstable", "Guaranteed"])
def test_an_idle_pod_lends_most_of_its_request_and_keeps_the_request(owner, strategy, share):
    cluster = FakeCluster(owner, a.lending(strategy=strategy)).measure().settle()
    assert share * 1000 <= cluster.published("cpu") < 1000
    assert share * GIB <= cluster.published("memory") < GIB
    assert not cluster.written_to("/resize")


def test_only_the_named_resources_are_lent():
    cluster = FakeCluster(a.pod(), a.lending(resources=("memory",))).measure().settle()
    assert cluster.published("cpu") == 0 < cluster.published("memory")
    assert list(cluster.grants().owners[uid_of("web")].containers["main"].lends) == ["memory"]


def test_each_node_offers_the_slack_of_its_own_owners():
    cluster = FakeCluster(a.node("node-2"), a.pod(), a.pod("db"), a.pod("far", node="node-2"), a.lending())
    cluster.measure().measure("db", cpu="400m").measure("far", cpu="2").settle()
    assert (cluster.published(), cluster.published(node="node-2")) == (900 + 480, 0)
    assert cluster.decision("far").lend_reason == "NoSlack"


def test_exceptions_hold_for_lending_too():
    exception = {"name": "main", "resources": ["cpu"], "min": {"cpu": "700m"}}
    cluster = FakeCluster(a.pod(), a.lending(containers=[exception])).measure().settle()
    assert (cluster.published("cpu"), cluster.published("memory")) == (300, 0)
    assert cluster.grants().owners[uid_of("web")].containers["main"].lends["cpu"].floor == 700


def test_an_absurd_floor_in_one_policy_does_not_stop_the_nodes_ledger():
    absurd = a.lending(containers=[{"name": "odd", "min": {"memory": "1e30"}}])
    cluster = FakeCluster(a.pod(), a.pod("odd", a.container("odd")), absurd).measure().settle()
    assert cluster.grants().owners.keys() == {uid_of("web"), uid_of("odd")}


def test_a_request_that_the_kubelet_has_not_admitted_is_not_lent():
    cluster = FakeCluster(a.pod(), a.lending()).measure()
    cluster.admits_resizes = False
    assert cluster.edit_resources("web", requests={"cpu": "4"}).settle().published() < 1000


@pytest.mark.parametrize(
    "end_of_offer",
    [
        pytest.param(lambda c: c.measure(cpu="1"), id="owner grows"),
        pytest.param(lambda c: c.delete("pods/web"), id="owner gone"),
        pytest.param(lambda c: c.add(a.terminating(a.pod())), id="owner terminating"),
        pytest.param(lambda c: c.delete("reclamationpolicies/policy"), id="opted out"),
        pytest.param(lambda c: c.wait(60, agent_reports=False), id="stale"),
        pytest.param(lambda c: c.add(a.config(mode="Paused")), id="Paused"),
    ],
)
def test_a_node_that_offers_nothing_still_publishes_what_borrowers_hold(lent, end_of_offer):
    assert end_of_offer(lent).settle().published() == 600
    assert lent.delete("pods/batch").settle().published() == 0


def test_paused_leaves_standing_loans_in_force_and_release_ends_them(lent):
    assert lent.add(a.config(mode="Paused")).settle().grants().owners[uid_of("web")].containers["main"].lends
    assert lent.add(a.config(mode="Release")).settle().grants().owners == {}


def test_a_borrower_that_has_to_leave_is_evicted_once_and_its_room_is_not_offered_again(lent):
    lent.measure(cpu="1").report(evictions={uid_of("batch"): "OwnerNeedsCPU"})
    written = lent.reconcile()
    assert written.index(f"nodes/{NODE}/status") < written.index("pods/batch/eviction")
    assert (lent.settle().published(), len(lent.written_to("/eviction"))) == (0, 1)


def test_an_agent_cannot_have_an_ordinary_pod_or_another_nodes_borrower_evicted(lent):
    lent.add(a.node("node-2"), a.borrower("far", cpu=100, node="node-2"))
    lent.report(evictions=dict.fromkeys((uid_of("web"), uid_of("far")), "OwnerNeedsCPU")).settle()
    assert not lent.written_to("/eviction")


class TestNothingIsSoldTwice:
    def test_shrunk_slack_is_not_offered(self):
        cluster = FakeCluster(a.pod(), SHRINKS_AND_LENDS).measure()
        cluster.reconcile()
        assert (cluster.request(), cluster.published()) == (100, 0)

    def test_only_the_slack_that_no_borrower_holds_is_shrunk(self, lent):
        lent.add(SHRINKS_AND_LENDS).settle().wait(600).settle()
        assert (lent.request(), lent.published(), lent.decision().resize_reason) == (700, 600, "SlackOnLoan")
        assert lent.delete("pods/batch").settle().request() == 100

    def test_a_terminating_owners_slack_backs_no_loan(self):
        owners = a.pod(), a.terminating(a.pod("leaving"))
        cluster = FakeCluster(*owners, a.borrower(cpu=900), SHRINKS_AND_LENDS).measure().measure("leaving")
        assert cluster.settle().request() == 1000

    @given(peaks=st.lists(st.integers(1, 1200), min_size=1, max_size=3), held=st.integers(1, 2500))
    def test_use_and_loans_fit_in_the_requests_that_are_left(self, peaks, held):
        names = [f"web-{index}" for index in range(len(peaks))]
        cluster = FakeCluster(*map(a.pod, names), a.borrower(cpu=held), SHRINKS_AND_LENDS)
        for name, peak in zip(names, peaks, strict=True):
            cluster.measure(name, cpu=f"{peak}m")
        cluster.reconcile()
        requests = [cluster.request(name) for name in names]
        unused = sum(max(0, request - peak) for request, peak in zip(requests, peaks, strict=True))
        assert cluster.published() >= held
        assert cluster.published() <= unused or (set(requests) == {1000} and cluster.published() == held)
