"""Making room for a pod that cannot grow back: neighbours, then flash jobs, then the last resort."""

import pytest

from tests.unit import builders as a
from tests.unit.fake_cluster import FakeCluster, condition, gist

OPTED_IN = {"app": "web"}


def shrunk(when_blocked="Wait", *owners, cpu="2") -> FakeCluster:
    owners = owners or (a.pod(labels=OPTED_IN, controller="ReplicaSet/web-1"),)
    policy = a.resizing(resize={"whenBlocked": when_blocked}, selector={"matchLabels": OPTED_IN})
    cluster = FakeCluster(a.node(cpu=cpu), *owners, policy)
    for owner in owners:
        cluster.measure(owner["metadata"]["name"])
    return cluster.settle()


def add_filler(cluster, cpu):
    cluster.add(a.pod("filler", a.container(cpu=cpu)))


def add_job(cluster, name, cpu, **spec):
    template = a.template(a.container(cpu=cpu))
    cluster.add(a.flash_job(name, **{"capacity": "Regular", "template": template, **spec})).settle()
    cluster.start_pod(f"{name}-1").settle().wait(1)


def block(cluster, name="web", reason="Deferred") -> FakeCluster:
    """The pod needs its whole CPU back, and the kubelet has no room for that."""
    cluster.admits_resizes = False
    return cluster.measure(name, cpu="1").settle().hold_resize(name, reason).settle()


def test_by_default_a_blocked_pod_waits_and_is_reported_until_it_has_grown():
    cluster = shrunk()
    add_filler(cluster, "1900m")
    block(cluster).wait(3600).settle()
    assert "shop/web" in condition(cluster.policy(), "GrowthBlocked").message
    assert (cluster.evicted(), cluster.events.count(("web", "GrowthBlocked"))) == ([], 1)
    cluster.delete("pods/filler").admit_resize("web").settle()
    assert gist(cluster.policy(), "GrowthBlocked") == (False, "NotBlocked")


@pytest.mark.parametrize(("pending", "expected"), [("Deferred", 100), ("Infeasible", 650)])
def test_a_neighbour_is_shrunk_within_its_interval_only_if_room_would_help(pending, expected):
    cluster = shrunk("Wait", a.pod(labels=OPTED_IN), a.pod("neighbour", labels=OPTED_IN))
    cluster.measure("neighbour", cpu="500m").settle().measure("neighbour").settle()
    assert block(cluster, reason=pending).request("neighbour") == expected


def test_flash_jobs_stay_when_a_neighbours_slack_is_enough():
    cluster = shrunk("Evict", a.pod(labels=OPTED_IN), a.pod("neighbour", labels=OPTED_IN))
    cluster.measure("neighbour", cpu="500m").settle().measure("neighbour").settle()
    add_job(cluster, "sweep", "800m")
    assert (block(cluster).job().phase, cluster.evicted()) == ("Running", [])


def test_as_few_flash_jobs_as_needed_make_room_newest_first_and_nothing_is_evicted():
    cluster = shrunk("Evict")
    add_job(cluster, "old", "900m")
    add_job(cluster, "new", "900m")
    block(cluster).wait(3600).settle()
    assert (cluster.job("old").phase, cluster.job("new").phase) == ("Running", "Suspending")
    assert (gist(cluster.job("new"), "Running"), cluster.evicted()) == ((False, "OwnerNeedsRoom"), [])


def test_a_job_that_is_leaving_anyway_spares_the_others():
    cluster = shrunk()
    add_job(cluster, "old", "900m")
    add_job(cluster, "new", "900m")
    cluster.edit("flashjobs/old", spec={"suspend": True}).settle()
    assert block(cluster).job("new").phase == "Running"


def test_a_job_on_reclaimed_capacity_frees_no_ordinary_room_and_stays():
    cluster = shrunk()
    add_filler(cluster, "1900m")
    add_job(cluster, "sweep", "900m", capacity="Reclaimed")
    assert block(cluster).job().phase == "Running"


def test_room_is_made_for_a_pod_that_has_opted_out():
    cluster = shrunk()
    add_job(cluster, "sweep", "1900m")
    cluster.admits_resizes = False
    cluster.delete("reclamationpolicies/policy").settle().hold_resize("web").settle()
    assert cluster.job().phase == "Suspending"
    assert ("web", "GrowthBlocked") in cluster.events


def test_evict_is_the_last_resort_after_a_wait():
    cluster = shrunk("Evict")
    add_filler(cluster, "1900m")
    assert block(cluster).evicted() == []
    assert cluster.wait(60).settle().evicted() == ["web"]


def test_a_pod_that_nothing_would_replace_is_not_evicted():
    cluster = shrunk("Evict", a.pod(labels=OPTED_IN))
    add_filler(cluster, "1900m")
    assert block(cluster).wait(60).settle().evicted() == []


def test_blocked_pods_are_evicted_one_at_a_time():
    owners = [a.pod(name, labels=OPTED_IN, controller="ReplicaSet/web-1") for name in ("web", "twin")]
    cluster = shrunk("Evict", *owners)
    add_filler(cluster, "1800m")
    assert len(block(block(cluster), "twin").wait(60).settle().evicted()) == 1


def test_a_disruption_budget_protects_an_owner():
    cluster = shrunk("Evict")
    add_filler(cluster, "1900m")
    cluster.failing = {"pods/web/eviction": 429}
    block(cluster).wait(60).settle()
    assert cluster.evicted()
    assert "deletionTimestamp" not in cluster.get("pods/web")["metadata"]
