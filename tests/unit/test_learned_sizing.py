"""Sizing and lending from what a workload's earlier pods used."""

import pytest

from slackwater.api.names import WORKLOAD_LABEL
from slackwater.api.quantities import MIB
from slackwater.decide.cluster import WorkloadId
from slackwater.decide.forecast.history import History
from tests.unit import builders as a
from tests.unit.builders import DAY, NAMESPACE, NODE, NOW, uid_of
from tests.unit.fake_cluster import FakeCluster
from tests.unit.pasts import (
    BOTH,
    HOUR,
    OWN,
    STEP,
    deployed,
    past,
    replica,
    requests,
    revision,
    sized,
    stored,
    use,
)

LENDS_TOO = a.resizing(resize=BOTH, lend=BOTH)


class TestLearned:
    def test_a_steady_workload_is_sized_closer_than_its_peak_plus_the_margin(self):
        cluster = sized()
        cpu, mib = requests(cluster)
        assert 200 < cpu < 260
        assert 300 < mib < 390
        assert cluster.decision().kind == "NonCyclic"
        assert cluster.decision().confidence_percent > 95

    def test_a_bolder_strategy_asks_for_less(self):
        policies = (a.resizing(resize=BOTH, strategy=s) for s in ("Aggressive", "Balanced", "Conservative"))
        for bold, middle, cautious in zip(*(requests(sized(policy=p)) for p in policies), strict=True):
            assert bold < middle < cautious

    def test_a_stated_floor_holds(self):
        policy = a.resizing(containers=[{"name": "main", "min": {"cpu": "500m"}}])
        assert sized(policy=policy).request() == 500

    def test_a_history_shorter_than_the_warm_up_is_not_used(self):
        cluster = sized(policy=a.resizing(warmup="48h"))
        assert (cluster.request(), cluster.decision().resize_reason) == (1000, "WarmingUp")

    def test_a_history_alone_shrinks_no_pod_that_is_not_measured(self):
        cluster = deployed(policy=LENDS_TOO)
        assert (requests(cluster), cluster.published()) == (OWN, 0)

    def test_a_workload_that_was_away_for_days_warms_up_again(self):
        cluster = sized(history=stored(past(until=NOW - 5 * DAY)))
        assert (requests(cluster), cluster.decision().resize_reason) == (OWN, "WarmingUp")

    def test_a_rise_is_followed_within_the_interval(self):
        cpu, mib = requests(use(sized().wait(15), cpu=350, mib=450).settle())
        assert (cpu > 350, mib > 450) == (True, True)

    def test_cpu_follows_the_mean_and_not_a_burst(self):
        cluster = sized()
        before = cluster.request()
        assert use(cluster.wait(15), cpu=900, meanCpu=200).settle().request() == before


class TestRollouts:
    def rolled_out(self, policy) -> FakeCluster:
        cluster = sized(policy=policy).delete("pods/web").wait(10)
        return cluster.add(revision("web-2"), replica("next", "web-2", age=-10)).settle()

    def test_a_new_pod_lends_memory_at_once_and_cpu_after_its_start_up(self):
        cluster = use(self.rolled_out(a.lending()), "next", cpu=1, starting=True).settle()
        assert cluster.grants().owners[uid_of("next")].containers["main"].inherits
        assert (cluster.published(), cluster.published("memory") > 500 * MIB) == (0, True)
        assert 500 < use(cluster, "next", starting=None).settle().published() < 800

    def test_it_is_shrunk_as_soon_as_it_has_started_up(self):
        cluster = use(self.rolled_out(a.resizing(resize=BOTH)), "next", cpu=1, starting=True).settle()
        assert (requests(cluster, "next"), cluster.decision("next").resize_reason) == (OWN, "StartingUp")
        assert requests(use(cluster, "next", starting=None).settle(), "next") == requests(sized())
        assert len(cluster.names("workloadhistories")) == 1

    def test_a_start_up_does_not_pass_for_idleness(self):
        cluster = self.rolled_out(a.lending())
        offers = {
            use(cluster.wait(STEP), "next", cpu=1, starting=True).settle().published() for _ in range(13)
        }
        assert len(offers) == 1

    def test_with_less_than_a_day_it_inherits_the_peak(self):
        cluster = sized(history=stored(past(cpu=400, days=0.1)), policy=a.resizing(warmup="1h"))
        assert cluster.request() == 520

    def test_another_deployment_inherits_nothing(self):
        other = a.api_object("ReplicaSet", "api-1", controller="Deployment/api"), replica("api", "api-1")
        cluster = use(sized(*other), "api").settle()
        assert (requests(cluster, "api"), cluster.decision("api").resize_reason) == (OWN, "WarmingUp")


class TestReplicas:
    def test_each_is_sized_for_the_busiest_on_any_node(self):
        cluster = use(
            sized(a.node("node-2"), replica("far", node="node-2")), "far", cpu=380, mib=500
        ).settle()
        assert (cluster.request() > 380, cluster.request("far") > 380) == (True, True)
        assert cluster.request(resource="memory") > 500 * MIB

    def test_many_warm_up_no_sooner_than_one(self):
        cluster = FakeCluster(revision(), replica(), replica("twin"), a.resizing(warmup="60s"))
        use(use(cluster.settle()), "twin").settle()
        assert cluster.wait(40).settle().request() == 1000
        assert cluster.wait(20).settle().request() == 260

    def test_an_agents_word_on_another_nodes_pod_is_not_taken(self):
        cluster = sized(a.node("node-2"))
        before, claim = requests(cluster), {"peak": {"cpu": 900, "memory": 900 * MIB}, "historySeconds": 0}
        assert requests(cluster.report("node-2", usage={uid_of("web"): {"main": claim}}).settle()) == before


class TestBarePods:
    WORKERS, SOLO = WorkloadId(NAMESPACE, "Pods", "workers"), WorkloadId(NAMESPACE, "Pod", "web")

    def measured(self, *objects) -> FakeCluster:
        return use(FakeCluster(a.resizing(), *objects).settle()).settle()

    @pytest.mark.parametrize(
        ("labels", "inherits"),
        [({WORKLOAD_LABEL: "workers"}, True), ({WORKLOAD_LABEL: "x"}, False), ({}, False)],
    )
    def test_those_with_one_value_of_the_label_share_a_history(self, labels, inherits):
        cluster = self.measured(a.pod(labels=labels), stored(workload=self.WORKERS))
        assert (cluster.request() < 1000) == inherits

    def test_the_administrator_can_name_another_label(self):
        config = a.config(history={"workloadLabel": "app"})
        cluster = self.measured(a.pod(labels={"app": "workers"}), stored(workload=self.WORKERS), config)
        assert cluster.request() < 1000

    def test_the_label_does_not_count_for_a_pod_with_a_controller(self):
        pod = a.pod(labels={WORKLOAD_LABEL: "workers"}, controller="StatefulSet/db")
        assert self.measured(pod, stored(workload=self.WORKERS)).request() == 1000

    @pytest.mark.parametrize(
        "pause",
        [10, 0],
    )
    def test_a_pod_that_takes_anothers_name_does_not_take_its_history(self, pause):
        cluster = self.measured(a.pod(age=2 * DAY), stored(workload=self.SOLO))
        assert cluster.request() < 1000
        cluster.delete("pods/web").wait(pause).add(a.pod(age=-pause, metadata={"uid": "second"})).settle()
        usage = {"peak": {"cpu": 200, "memory": MIB}, "historySeconds": 0}
        assert cluster.report(usage={"second": {"main": usage}}).settle().request() == 1000


class TestCronJobs:
    """Each run idles for half an hour, and then works for ten minutes."""

    def running(self, earlier_runs: int) -> FakeCluster:
        history = History()
        for started in range(NOW - earlier_runs * DAY, NOW, DAY):
            for age in range(60, 2401, 60):
                cpu = 100 if age <= 1800 else 600
                history.add(started + age, 60, cpu, 200 * MIB)
                history.add_run(started, started + age, cpu, 200 * MIB)
        cluster = FakeCluster(
            stored(history, WorkloadId(NAMESPACE, "CronJob", "report")),
            a.api_object("Job", "report-9", controller="CronJob/report"),
            a.pod(controller="Job/report-9", age=0),
            a.resizing(resize=BOTH),
        )
        return use(cluster.start_pod("web").settle().wait(150), cpu=100, mib=200).settle()

    def test_a_run_is_sized_for_its_age_and_grows_before_its_work_begins(self):
        cluster = self.running(3)
        assert (requests(cluster), cluster.decision().kind) == ((130, 260), "Job")
        assert cluster.wait(1500).settle().request() == 780

    def test_two_earlier_runs_are_too_few(self):
        cluster = self.running(2)
        assert (requests(cluster), cluster.decision().resize_reason) == (OWN, "WarmingUp")

    def test_a_run_unlike_the_others_has_its_own_request_to_its_end(self):
        cluster = use(self.running(3).wait(15), cpu=400, mib=200).settle()
        use(cluster.wait(600), cpu=100, mib=200).settle().restart_operator()
        assert (cluster.settle().request(), cluster.decision().resize_reason) == (1000, "Drifting")

    def test_so_has_one_that_outlives_them(self):
        cluster = self.running(3).wait(2 * HOUR).settle()
        assert (requests(cluster), cluster.decision().resize_reason) == (OWN, "Drifting")


class TestAhead:
    @staticmethod
    def busy_at_nine(time: float) -> int:
        return 700 if HOUR <= (time - NOW) % DAY < 3 * HOUR else 200

    def test_a_request_rises_before_a_daily_peak_with_no_new_report(self):
        cluster = sized(history=stored(past(cpu=self.busy_at_nine, days=4)))
        for seconds in (*[STEP] * 8, STEP - 10):
            cluster.wait(seconds).reconcile()
        assert (cluster.request() < 300, cluster.decision().kind) == (True, "Cyclic")
        assert cluster.wait(20, agent_reports=False).settle().request() > 700

    def test_a_loan_ends_earlier_still(self):
        cluster = sized(history=stored(past(cpu=self.busy_at_nine, days=4)), policy=a.lending())
        assert cluster.published() < 300 < sized(policy=a.lending()).published()


def test_after_drift_the_owner_has_its_request_until_the_forecast_is_right_again():
    cluster, seen = sized(policy=LENDS_TOO), []
    for _ in range(36):
        use(cluster.wait(STEP), cpu=400).reconcile()
        seen.append((cluster.decision().resize_reason, cluster.request(), cluster.published()))
    drifting = [each for each in seen if each[0] == "Drifting"]
    assert seen.index(drifting[0]) <= 4
    assert (set(drifting), len(drifting) >= 12) == ({("Drifting", 1000, 0)}, True)
    assert 400 < cluster.request() < 520


class TestNothingIsSoldTwice:
    @pytest.mark.parametrize("held", [1, 200, 500, 740])
    def test_a_shrink_leaves_borrowers_their_loan_above_what_a_lender_keeps(self, held):
        cluster = sized(policy=a.lending())
        kept = 1000 - cluster.published()
        cluster.add(a.borrower(cpu=held), LENDS_TOO).settle()
        assert held <= cluster.published() <= cluster.request() - kept
        assert (cluster.request() < 1000) == (held <= 500)

    def test_once_the_borrowers_are_gone_all_is_shrunk_and_nothing_is_offered(self):
        cluster = sized(a.borrower(cpu=500, memory=500 * MIB), policy=LENDS_TOO)
        cluster.delete("pods/batch").wait(STEP).settle()
        assert (requests(cluster), cluster.published(), cluster.published("memory")) == (
            requests(sized()),
            0,
            0,
        )

    def test_the_offer_is_withdrawn_before_the_pod_that_made_it_shrinks(self):
        cluster = use(deployed(policy=LENDS_TOO), starting=True).settle()
        written = use(cluster, starting=None).reconcile()
        assert written.index(f"nodes/{NODE}/status") < written.index("pods/web/resize")
        assert cluster.published() == 0

    def test_two_replicas_do_not_each_leave_the_loan_to_the_other(self):
        cluster = use(sized(replica("twin"), policy=a.lending()), "twin").settle()
        kept = 2000 - cluster.published()
        cluster.add(a.borrower(cpu=600), LENDS_TOO).settle()
        assert kept + 600 <= cluster.request() + cluster.request("twin") < 1500


class TestCalm:
    """Reports come every 15 seconds, and their figures move all the time."""

    def test_a_rising_mean_causes_one_resize_in_a_slot_but_a_jump_does_not_wait(self):
        cluster = sized()
        before = len(cluster.written_to("/resize"))
        for mean in range(205, 296, 5):
            use(cluster.wait(15), cpu=mean).reconcile()
        assert len(cluster.written_to("/resize")) == before
        use(cluster.wait(15), cpu=300).reconcile()
        assert 300 < cluster.request() < 400
        use(cluster.wait(15), cpu=700).reconcile()
        assert cluster.request() > 700

    def test_bursts_do_not_make_an_offer_flicker(self):
        cluster, offers = sized(policy=a.lending()), []
        for burst in [500, 200, 200, 200, 200, 200] * 6:
            use(cluster.wait(15), minutePeak={"cpu": burst}, meanCpu=200).reconcile()
            offers.append(cluster.published())
        assert set(offers) == {350}


@pytest.mark.parametrize(
    ("strategy", "share"), [("Conservative", 0.5), ("Balanced", 0.5), ("Aggressive", 0.75)]
)
def test_a_small_idle_pod_lends_as_much_as_is_promised(strategy, share):
    cluster = FakeCluster(
        revision(),
        replica("web", "web-1", a.container(memory="64Mi")),
        stored(past(cpu=1, memory=4 * MIB)),
        a.lending(strategy=strategy),
    )
    assert use(cluster.settle(), cpu=1, mib=4).settle().published("memory") >= share * 64 * MIB


def test_a_standby_is_sized_by_its_own_peak_until_it_takes_over():
    cluster = deployed(replica("standby"), history=stored(past(cpu=800)))
    use(use(cluster, cpu=800, history=DAY), "standby", cpu=5, history=DAY).settle()
    assert (cluster.request(), cluster.request("standby")) == (1000, 100)
    assert use(cluster, "standby", cpu=800, history=DAY).settle().request("standby") > 800
