"""GPU loans, and the node that a saved job has to go back to."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slackwater.api.quantities import GIB
from tests.unit import builders as a
from tests.unit.builders import CARD, NODE, uid_of
from tests.unit.fake_cluster import FakeCluster, condition, gist
from tests.unit.test_injection import admitted as with_guard

ML_ONLY = {"matchLabels": {"team": "ml"}}


def gpu_job(name="sweep", gib=8, **fields):
    return a.flash_job(name, gpu={"memory": f"{gib}Gi"}, **fields)


def saved(job, card=None):
    image = {
        "id": "earlier",
        "nodeName": NODE,
        "containerImage": "sha256:abc",
        "workSeconds": 5,
        "card": card,
    }
    return job | {"status": {"phase": "Suspended", "image": image}}


def lender(*objects, gib=40, **terms) -> FakeCluster:
    return FakeCluster(a.gpu_owner(), a.lending_gpu(**terms), *objects).measure_card("model", gib * GIB)


def loans(cluster):
    runs = {name: cluster.job(name).run for name in cluster.names("flashjobs")}
    return {name: run.loan for name, run in runs.items() if run}


def test_a_loan_is_bound_to_one_card_and_one_owner_container():
    cluster = lender(gpu_job()).settle()
    loan = cluster.grants().runs[uid_of("sweep-1")].loan
    assert (loan.card, loan.owner_container_id, loan.memory) == (CARD, a.container_id("model"), 8 * GIB)
    assert (gist(cluster.policy(), "LendingGPU"), cluster.policy().offered.gpu_memory) == (
        (True, "Lending"),
        "40Gi",
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda c: c.add(a.lending_gpu(guard="Required")), "GuardUnavailable"),
        (lambda c: c.add(a.lending("other", ("gpuMemory",))), "GuardUnavailable"),
        (lambda c: c.add(a.policy("other")), "Overruled"),
        (lambda c: c.add(a.config(mode="Paused")), "Paused"),
        (lambda c: c.add(a.config(mode="Release")), "Released"),
        (lambda c: c.wait(60, agent_reports=False), "StaleData"),
        (lambda c: c.report(usage=None), "NoData"),
        (lambda c: c.report(cards=None), "NoGPU"),
        (lambda c: c.report(cards={CARD: {"ownerContainerId": "restarted-since"}}), "NoGPU"),
        (lambda c: c.measure_card("model", 0, reason="CardNotShareable"), "CardNotShareable"),
        (lambda c: c.measure_card("model", 0, reason="WarmingUp"), "WarmingUp"),
        (
            lambda c: c.edit(
                "reclamationpolicies/policy", spec={"containers": [{"name": "main", "resources": []}]}
            ),
            "Excluded",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_card_that_is_not_lent_says_why(change, reason):
    cluster = change(lender(gpu_job())).settle()
    assert gist(cluster.policy(), "LendingGPU") == (False, reason)
    assert (gist(cluster.job(), "Running"), loans(cluster)) == ((False, "WaitingForGPUMemory"), {})


@pytest.mark.parametrize(
    ("gib", "reason", "borrowers"),
    [(40, "Lending", ["sweep"]), (0, "Unguarded", []), (0, "DriverUntested", [])],
)
def test_under_the_required_guard_an_injected_owner_lends_what_its_agent_allows(gib, reason, borrowers):
    policy = a.lending_gpu(guard="Required")
    owner, _ = with_guard(a.gpu_owner(), policy)
    cluster = FakeCluster(owner, policy, gpu_job()).measure_card("model", gib * GIB, reason=reason).settle()
    assert cluster.grants().owners[uid_of("model")].containers["main"].gpu.guard_required
    assert (gist(cluster.policy(), "LendingGPU")[1], list(loans(cluster))) == (reason, borrowers)


@pytest.mark.parametrize("guard", ["Required", "BestEffort"])
def test_an_agent_from_before_the_guard_gets_no_new_loan_and_keeps_those_that_stand(guard):
    policy = a.lending_gpu(guard=guard)
    owner, _ = with_guard(a.gpu_owner(), policy)
    cluster = FakeCluster(owner, policy, gpu_job()).measure_card("model", 40 * GIB)
    assert loans(cluster.report(gpuTrial=None).settle()) == {}
    assert gist(cluster.policy(), "LendingGPU") == (False, "DriverUntested")
    standing = loans(cluster.report(gpuTrial={"state": "Passed"}).settle())
    assert list(standing) == ["sweep"]
    assert loans(cluster.report(gpuTrial=None).settle()) == standing
    assert not any(order.stop_reason for order in cluster.grants().runs.values())


def test_a_pod_without_the_guard_is_told_to_restart_and_its_loans_end_once_the_guard_is_required():
    cluster = lender(gpu_job()).settle().start_pod("sweep-1").settle()
    cluster.add(a.lending_gpu(guard="Required")).settle()
    assert "Restart it" in condition(cluster.policy(), "LendingGPU").message
    assert cluster.grants().runs[uid_of("sweep-1")].stop_reason == "LoanEnded"


def test_the_agent_is_given_the_most_cautious_terms():
    def terms(*policies):
        cluster = lender(*policies).settle()
        return cluster.grants().owners[uid_of("model")].containers["main"].gpu

    assert terms(a.merged(a.lending_gpu(), {"spec": {"strategy": "Aggressive"}})).relend_after_seconds <= 600
    both = terms(a.lending_gpu(maxStall="5s", relendAfter="10s"), a.lending_gpu("other", relendAfter="20s"))
    assert (both.max_stall_seconds, both.relend_after_seconds) == (5, 20)


@pytest.mark.parametrize(
    ("selector", "admitted"), [(None, {"own"}), (ML_ONLY, {"ml"}), ({}, {"own", "ml", "other"})]
)
def test_only_the_chosen_namespaces_share_a_card(selector, admitted):
    namespaces = [
        a.api_object("Namespace", name, namespace=None, labels={"team": name})
        for name in ("shop", "ml", "other")
    ]
    jobs = [gpu_job("own"), gpu_job("ml", namespace="ml"), gpu_job("other", namespace="other")]
    assert loans(lender(*namespaces, *jobs, borrowerNamespaceSelector=selector).settle()).keys() == admitted


def test_the_oldest_job_is_served_first_and_the_next_is_told_what_is_left():
    cluster = lender(gpu_job("a", 30, age=1), gpu_job("b", 30, age=2)).settle()
    assert loans(cluster).keys() == {"b"}
    assert "needs 30Gi" in condition(cluster.job("a"), "Running").message
    assert "is 10Gi" in condition(cluster.job("a"), "Running").message


@given(st.lists(st.lists(st.integers(1, 45), min_size=1, max_size=3), min_size=1, max_size=2))
def test_jobs_that_come_at_once_or_across_a_restart_never_overfill_a_card(waves):
    cluster = lender().measure_card("model", 20 * GIB, card="GPU-1")
    for number, wave in enumerate(waves):
        cluster.add(*(gpu_job(f"job-{number}-{index}", gib, age=-number) for index, gib in enumerate(wave)))
        cluster.restart_operator()
        cluster.reconcile()
    for card, gib in ((CARD, 40), ("GPU-1", 20)):
        assert sum(loan.memory for loan in loans(cluster).values() if loan.card == card) <= gib * GIB
    assert loans(cluster) or min(map(min, waves)) > 40


def test_the_loan_of_a_job_that_cannot_be_read_is_not_given_out_again():
    cluster = lender(gpu_job(gib=30)).settle().start_pod("sweep-1").settle()
    cluster.edit("flashjobs/sweep", status={"phase": "Unheard"}).add(gpu_job("next", 30)).settle()
    assert cluster.job("next").run is None


@pytest.mark.parametrize(
    ("change", "stop_reason"),
    [
        pytest.param(lambda c: c.delete("pods/model"), "LoanEnded", id="owner gone"),
        pytest.param(lambda c: c.end_pod("model", 1, phase="Running"), "LoanEnded", id="container crashed"),
        pytest.param(lambda c: c.delete("reclamationpolicies/policy"), "LoanEnded", id="opted out"),
        pytest.param(
            lambda c: c.add(a.lending_gpu(borrowerNamespaceSelector=ML_ONLY)), "LoanEnded", id="barred"
        ),
        pytest.param(lambda c: c.add(a.config(mode="Release")), "LoanEnded", id="Release"),
        pytest.param(lambda c: c.add(a.config(mode="Paused")), None, id="Paused"),
        pytest.param(lambda c: c.wait(60, agent_reports=False), None, id="stale"),
    ],
)
def test_a_loan_ends_with_its_owner_or_its_terms(change, stop_reason):
    cluster = change(lender(gpu_job()).settle().start_pod("sweep-1").settle()).settle()
    assert cluster.grants().runs[uid_of("sweep-1")].stop_reason == stop_reason


@pytest.mark.parametrize(
    ("change", "job", "reason"),
    [
        pytest.param(
            lambda c: c.measure("model", memory="72Gi"), gpu_job(), "WaitingForCapacity", id="host memory"
        ),
        pytest.param(
            lambda c: c.edit(f"nodes/{NODE}", spec={"unschedulable": True}),
            gpu_job(),
            "WaitingForCapacity",
            id="cordoned",
        ),
        pytest.param(
            lambda c: c,
            gpu_job(template=a.template(nodeSelector={"disk": "ssd"})),
            "WaitingForGPUMemory",
            id="selector",
        ),
        pytest.param(
            lambda c: c, saved(gpu_job(), card="GPU-7"), "NoCompatibleNode", id="saved on an unknown card"
        ),
    ],
)
def test_no_loan_is_held_for_a_pod_that_could_not_use_it(change, job, reason):
    cluster = change(lender(job)).settle()
    assert (gist(cluster.job(), "Running"), loans(cluster)) == ((False, reason), {})


def test_a_saved_job_gets_no_pod_until_its_own_node_lends_enough():
    objects = a.node("node-2"), a.pod(), a.pod("far", node="node-2"), a.lending(), saved(a.flash_job())
    cluster = FakeCluster(*objects).measure(cpu="500m").measure("far").settle()
    assert (cluster.job().phase, gist(cluster.job(), "Running")[1]) == ("Suspended", "WaitingForCapacity")
    job = cluster.measure().settle().job()
    assert (job.pod_name, job.node_name) == ("sweep-1", NODE)


def test_one_pass_does_not_promise_the_same_room_twice():
    cluster = FakeCluster(a.pod(), a.lending(), saved(a.flash_job("a")), saved(a.flash_job("b"))).measure()
    assert [each.create_pod for each in cluster.plan().jobs] == [True, False]


def test_a_deleted_jobs_pod_keeps_its_loan_until_it_has_ended():
    cluster = lender(gpu_job("first", gib=30)).settle().start_pod("first-1").settle()
    cluster.delete("flashjobs/first").add(gpu_job("second", gib=30)).settle()
    assert (list(cluster.grants().runs), loans(cluster)) == ([uid_of("first-1")], {})

    cluster.end_pod("first-1", 143).settle()
    assert (list(cluster.grants().runs), list(loans(cluster))) == ([uid_of("second-1")], ["second"])


def test_borrowers_leave_as_soon_as_the_owner_begins_to():
    cluster = lender(gpu_job()).settle().start_pod("sweep-1").settle()
    cluster.add(a.terminating(cluster.get("pods/model"))).settle()
    assert cluster.grants().runs[uid_of("sweep-1")].stop_reason == "LoanEnded"


@pytest.mark.parametrize(("key", "borrowers"), [("nvidia.com/gpu", ["sweep"]), ("dedicated", [])])
def test_a_loan_is_given_only_where_the_pod_may_run(key, borrowers):
    cluster = lender(gpu_job()).edit(f"nodes/{NODE}", spec={"taints": [{"key": key, "effect": "NoSchedule"}]})
    assert list(loans(cluster.settle())) == borrowers


def test_a_loan_whose_pod_gets_no_node_goes_to_the_next_job():
    cluster = lender(gpu_job("stuck", gib=30, age=99), gpu_job("next", gib=30)).settle()
    assert list(loans(cluster)) == ["stuck"]
    assert list(loans(cluster.wait(61).settle())) == ["next"]
