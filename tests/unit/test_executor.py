"""The order of the operator's writes, and what it does when one fails."""

import pytest

from slackwater.operator.writes import Writes
from tests.unit import builders as a
from tests.unit.builders import NODE, RECLAIMED_CPU, uid_of
from tests.unit.fake_cluster import FakeCluster

LEDGER, PUBLISH = f"nodeledgers/{NODE}", f"nodes/{NODE}/status"


def two_nodes() -> FakeCluster:
    pods = a.pod(), a.pod("db"), a.pod("far", node="node-2")
    cluster = FakeCluster(a.node("node-2"), *pods, a.resizing(), a.flash_job())
    return cluster.measure().measure("db").measure("far")


def requests(cluster) -> list[int]:
    return [cluster.request(name) for name in ("web", "db", "far")]


def test_the_original_is_recorded_and_the_offer_lowered_before_a_pod_shrinks():
    cluster = (
        FakeCluster(a.pod(), a.lending()).measure().settle().add(a.resizing(lend={"resources": ["cpu"]}))
    )
    assert cluster.reconcile()[:3] == [LEDGER, PUBLISH, "pods/web/resize"]
    assert cluster.grants().owners[uid_of("web")].containers["main"].resized["cpu"].original == 1000


@pytest.mark.parametrize("status", [0, 409, 422, 500])
def test_no_pod_is_resized_on_a_node_whose_ledger_could_not_be_written(status):
    cluster = two_nodes()
    cluster.failing = {LEDGER: status}
    cluster.reconcile()
    assert requests(cluster) == [1000, 1000, 100]


@pytest.mark.parametrize(
    ("failing", "expected"),
    [
        ("pods/web", [1000, 100, 100]),
        ("flashjobs", [100, 100, 100]),
        ("reclamationpolicies", [100, 100, 100]),
    ],
)
def test_one_object_that_cannot_be_written_does_not_stop_the_others(failing, expected):
    cluster = two_nodes()
    cluster.failing = {failing: 500}
    cluster.reconcile()
    assert requests(cluster) == expected


def test_nor_does_a_step_that_raises(monkeypatch, caplog):
    async def broken(*_):
        raise RuntimeError("a bug")

    monkeypatch.setattr(Writes, "create_pod", broken)
    cluster = two_nodes()
    cluster.reconcile()
    assert (requests(cluster), cluster.policy().pods) == ([100, 100, 100], 3)
    assert "a bug" in caplog.text
    caplog.clear()


@pytest.mark.parametrize("value", ["0", None, "5k"], ids=["zeroed", "missing", "stale"])
@pytest.mark.parametrize("part", ["capacity", "allocatable"])
def test_what_the_live_node_shows_is_corrected_in_one_pass(part, value):
    cluster = FakeCluster(a.pod(), a.lending()).measure().settle()
    assert cluster.edit(f"nodes/{NODE}", status={part: {RECLAIMED_CPU: value}}).reconcile() == [PUBLISH]
    assert cluster.get(f"nodes/{NODE}")["status"][part][RECLAIMED_CPU] == "900"


def test_the_api_servers_own_spelling_of_an_amount_is_no_change():
    cluster = FakeCluster(a.pod(), a.lending()).measure().settle()
    respelt = {RECLAIMED_CPU: "0.9k"}
    assert (
        cluster.edit(f"nodes/{NODE}", status={"capacity": respelt, "allocatable": respelt}).reconcile() == []
    )


@pytest.mark.parametrize("leftover", ["0", "900"])
def test_a_predecessors_offer_is_removed_and_not_left_at_zero(leftover):
    amounts = {RECLAIMED_CPU: leftover}
    cluster = FakeCluster().edit(f"nodes/{NODE}", status={"capacity": amounts, "allocatable": amounts})
    assert cluster.settle().get(f"nodes/{NODE}")["status"] == a.node()["status"]


def test_pods_and_nodes_gain_no_finalizer_and_no_annotation():
    cluster = FakeCluster(a.pod(), a.resizing(lend={"resources": ["memory"]})).measure().settle()
    assert cluster.written_to("/resize")[0].body["metadata"].keys() == {"resourceVersion"}
    assert cluster.written_to(PUBLISH)[0].body.keys() == {"status"}


def test_a_ledger_outlives_its_node_until_its_pods_are_gone():
    cluster = FakeCluster(a.pod(), a.resizing()).measure().settle().delete(f"nodes/{NODE}").settle()
    assert cluster.names("nodeledgers") == [NODE]
    assert cluster.delete("pods/web").wait(62).settle().names("nodeledgers") == []


@pytest.mark.parametrize(("own_grace", "given"), [(3600, 10), (3, 3), (0, 1)])
def test_a_disruption_budget_or_a_long_grace_cannot_keep_a_loan_from_its_owner(own_grace, given):
    cluster = FakeCluster(a.borrower(cpu=100, spec={"terminationGracePeriodSeconds": own_grace}))
    cluster.failing = {"pods/batch/eviction": 429}
    cluster.report(evictions={uid_of("batch"): "OwnerNeedsCPU"}).settle()
    (deletion,) = cluster.written_to("pods/batch")
    assert deletion.body == {"preconditions": {"uid": uid_of("batch")}, "gracePeriodSeconds": given}


def test_each_resize_is_one_event_on_its_pod():
    cluster = FakeCluster(a.pod(), a.resizing()).measure().settle().measure(cpu="200m").settle()
    cluster.delete("reclamationpolicies/policy").settle()
    assert [reason for name, reason in cluster.events if name == "web"] == ["Shrunk", "Grown", "Restored"]


def test_no_pod_shrinks_while_the_node_still_offers_its_slack():
    cluster = FakeCluster(a.pod(), a.lending()).measure().settle()
    cluster.failing = {f"nodes/{NODE}/status": 500}
    cluster.add(a.resizing(lend={"resources": ["cpu"]})).reconcile()
    assert (cluster.request(), cluster.published()) == (1000, 900)
