"""What a policy and the configuration tell their readers."""

import pytest

from tests.unit import builders as a
from tests.unit.builders import NODE, NOW
from tests.unit.fake_cluster import FakeCluster, condition, gist


def test_a_policy_shows_what_was_freed_and_why():
    cluster = FakeCluster(a.pod(), a.pod("db"), a.guaranteed("fixed"), a.resizing())
    status = cluster.measure().measure("db", cpu="400m").measure("fixed").settle().policy()
    assert (status.pods, status.freed.cpu, status.freed.memory) == (3, "1380m", "0")
    assert gist(status, "Ready") == (True, "Accepted")
    assert gist(status, "Resizing") == (True, "Shrunk")
    assert gist(status, "Lending") == gist(status, "LendingGPU") == (False, "Disabled")
    assert "GuaranteedPod (1)" in condition(status, "Resizing").message
    row = cluster.decision("db")
    assert (row.original, row.current, row.peak, row.recommended) == ("1", "520m", "400m", "520m")


def test_a_recommendation_is_reclaimable_and_not_reclaimed():
    status = FakeCluster(a.pod(), a.lending()).measure().settle().policy()
    assert (status.freed.cpu, status.freeable.cpu, status.offered.cpu) == ("0", "900m", "900m")


def test_a_shrink_counts_as_freed_only_once_the_kubelet_has_admitted_it():
    cluster = FakeCluster(a.pod(), a.resizing()).measure()
    cluster.admits_resizes = False
    assert cluster.settle().policy().freed.cpu == "0"
    assert cluster.admit_resize("web").settle().policy().freed.cpu == "900m"


def test_room_that_an_init_container_still_claims_is_not_counted_as_freed():
    cluster = FakeCluster(a.pod(init=(a.container("setup", cpu="800m"),)), a.resizing()).measure().settle()
    assert (cluster.request(), cluster.policy().freed.cpu) == (100, "200m")


def test_a_policy_without_pods_says_so():
    status = FakeCluster(a.lending_gpu()).settle().policy()
    assert {gist(status, each) for each in ("Resizing", "Lending", "LendingGPU")} == {(False, "NoPods")}


def test_a_policy_whose_pods_are_on_a_node_with_an_unreadable_ledger_has_no_data():
    cluster = FakeCluster(a.gpu_owner(), a.lending_gpu()).report()
    status = cluster.edit(f"nodeledgers/{NODE}", spec={"formatVersion": 2}).settle().policy()
    assert {gist(status, each) for each in ("Resizing", "Lending", "LendingGPU")} == {(False, "NoData")}


def test_a_terminating_pod_does_not_make_the_only_policy_look_overruled():
    status = FakeCluster(a.terminating(a.pod()), a.lending()).measure().settle().policy()
    assert gist(status, "Lending") == (False, "NoPods")


@pytest.mark.parametrize(
    ("spec", "reason", "field"),
    [
        ({"containers": [{"name": "main"}, {"name": "typo"}]}, "UnknownContainer", "spec.containers[1].name"),
        ({"selector": {"matchLabels": {"not a key": "x"}}}, "InvalidSpec", "spec.selector.matchLabels"),
        ({"warmup": "soon"}, "InvalidSpec", "spec.warmup"),
    ],
)
def test_a_mistake_becomes_a_condition_that_names_the_field(spec, reason, field):
    status = FakeCluster(a.pod(), a.policy(**spec)).settle().policy()
    assert gist(status, "Ready") == (False, reason)
    assert field in condition(status, "Ready").message


def test_a_transition_time_moves_only_with_the_status():
    cluster = FakeCluster(a.pod(), a.policy()).settle()
    status = cluster.wait(60).edit("reclamationpolicies/policy", spec={"resize": {"mode": "InPlace"}})
    status = status.measure().settle().policy()
    assert condition(status, "Ready").last_transition_time.timestamp() == NOW
    assert condition(status, "Resizing").last_transition_time.timestamp() == NOW + 60
    assert status.observed_generation == condition(status, "Ready").observed_generation == 2


def test_the_rows_are_bounded_and_a_blocked_pod_is_among_them():
    crowd = [a.pod(f"app-{index}") for index in range(101)]
    cluster = FakeCluster(a.pod(), a.resizing()).measure().settle()
    cluster.admits_resizes = False
    cluster.measure(cpu="1").settle().hold_resize("web").add(*crowd).reconcile()
    status = cluster.policy()
    assert (status.pods, len(status.decisions), status.decisions[0].pod) == (102, 100, "web")


def test_the_configuration_counts_what_is_taken_until_release_has_put_it_back():
    cluster = FakeCluster(a.pod(), a.borrower(cpu=100), a.resizing(), a.config()).measure().settle()
    status = cluster.get("reclamationconfigs/default")["status"]
    assert (status["resizedPods"], status["borrowers"]) == (1, 1)
    status = cluster.add(a.config(mode="Release")).settle().get("reclamationconfigs/default")["status"]
    assert (status["resizedPods"], status["conditions"][0]["reason"]) == (0, "Released")
