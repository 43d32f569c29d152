"""From a trace to the simulated cluster's report. The decisions are given, so no forecaster takes part."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slackwater.api.names import Resource
from slackwater.api.quantities import GIB, MIB
from slackwater.simulate.cluster import study
from slackwater.simulate.cluster.owners import owner_of
from slackwater.simulate.cluster.packing import default_node, pack
from slackwater.simulate.cluster.report import report
from slackwater.simulate.cluster.steps import Period, Size, total
from slackwater.simulate.trace import InputError, Workload

HOUR = 3600
SETTINGS = study.Settings(
    node_cpu=None,
    node_memory=None,
    job_cpu=None,
    job_memory=None,
    job_length=2 * HOUR,
    bandwidth=256 * MIB,
    delay=30,
    warmup=0,
    seed=0,
)


def amounts(cores, samples):
    """A GiB goes with each core."""
    cores = np.broadcast_to(np.array(cores, dtype=float), samples)
    return {Resource.CPU: cores, Resource.MEMORY: cores * GIB}


def workload(time=(0, 100, 200), request=4, usage=1, run_started=None, name="web") -> Workload:
    started = None if run_started is None else np.array(run_started, dtype=float)
    return Workload(
        name, np.array(time, dtype=float), amounts(request, len(time)), amounts(usage, len(time)), started
    )


def cores(steps):
    return list(zip(steps.time.tolist(), (steps.amounts[:, 0] / 1000).tolist(), strict=True))


def reported(*workloads, **changes):
    """Every strategy decides on exactly the use that it has just seen."""
    chosen = replace(SETTINGS, **changes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            study,
            "replay_each",
            lambda some, strategies, _: (
                dict.fromkeys(strategies, SimpleNamespace(request=each.usage)) for each in some
            ),
        )
        return report(study.study(workloads, chosen, lambda *_: None), chosen, [])


def scenario(result, requests, checkpointing):
    rows = {(row["requests"], row["checkpointing"]): row for row in result.data["scenarios"]}
    return rows[requests, checkpointing]


def test_a_sample_tells_of_the_time_before_it_and_its_decision_comes_after_the_delay():
    owner = owner_of(workload([0, 103, 198, 300], usage=[1, 2, 3, 1]), step=100)
    assert cores(owner.use) == [(-100, 1), (0, 2), (103, 3), (198, 1), (300, 0)]
    wanted = owner.wanted(amounts([1.1, 1.1, 9, 2], 4), delay=30)
    assert cores(wanted) == [(-100, 4), (30, 1.1), (228, 4), (300, 0)]


def test_an_owner_s_own_change_needs_no_decision():
    owner = owner_of(workload([0, 100, 200, 300], request=[4, 6, 6, 2]), step=100)
    assert cores(owner.wanted(amounts([4, 3, 3, 2], 4), 30)) == [
        (-100, 4),
        (0, 6),
        (130, 3),
        (200, 2),
        (300, 0),
    ]


def test_a_short_gap_is_bridged_and_after_a_long_one_the_owner_is_back_with_its_own_request():
    owner = owner_of(workload([0, 3000, 20000, 20100]), step=100)
    wanted = owner.wanted(amounts(1, 4), delay=30)
    assert cores(wanted) == [(-100, 4), (30, 1), (3000, 0), (19900, 4), (20030, 1), (20100, 0)]


def test_a_job_is_away_between_its_runs_and_a_late_decision_does_not_reach_the_next():
    owner = owner_of(workload([0, 100, 600, 700], run_started=[0, 0, 550, 550]), step=100)
    assert cores(owner.wanted(amounts(1, 4), delay=520)) == [(-100, 4), (100, 0), (500, 4), (700, 0)]


def packed(*workloads, size=4):
    owners = [owner_of(each, 100) for each in workloads]
    nodes = pack(owners, Size(size * 1000, size * GIB), Period(0, 2000))
    return [(node.size.cpu / 1000, sorted(node.owners)) for node in nodes]


def test_owners_are_packed_largest_first_and_one_that_is_too_large_gets_a_larger_node():
    assert packed(*(workload(request=each) for each in (1, 2, 3, 6, 2))) == [
        (6, [3]),
        (4, [0, 2]),
        (4, [1, 4]),
    ]


def test_owners_that_never_meet_share_their_room():
    assert packed(workload([0, 100]), workload([1000, 1100])) == [(4, [0, 1])]


def test_owners_without_requests_do_not_all_land_on_one_node():
    assert [len(owners) for _, owners in packed(*[workload(request=0)] * 111)] == [110, 1]


@pytest.mark.parametrize(
    ("count", "request_", "usage", "expected"),
    [(20, 3, 1, 32), (20, 0.2, 0, 2), (2, 1, 1, 2), (8, 0, 0.5, 4)],
)
def test_the_default_node_follows_the_trace(count, request_, usage, expected):
    owners = [owner_of(workload(request=request_, usage=usage), 100)] * count
    assert default_node(owners) == Size(expected * 1000, expected * GIB)


def test_one_huge_owner_does_not_make_the_default_jobs_too_many():
    result = reported(workload(request=1024), node_cpu=4000, node_memory=4 * GIB)
    assert (result.data["cluster"]["enlarged_nodes"], result.data["cluster"]["job"]["cpu"]) == (1, 2)


# The owner has the whole node. It shrinks to 1 at 30, uses 4 from 500, and asks for that at 1030.
SURGE = workload([0, 500, 1000, 2000], usage=[1, 1, 4, 4])
ONE_CORE_JOBS = {"job_cpu": 1000, "job_memory": GIB}


def test_the_figures_of_a_surge():
    result = reported(SURGE, **ONE_CORE_JOBS)
    static, plain = scenario(result, "Static", False), scenario(result, "Aggressive", False)
    assert static["cpu"] == pytest.approx(
        {"utilisation": 6500 / 8000, "useful_utilisation": 6500 / 8000, "owner_shortfall": 0, "overfull": 0}
    )
    assert static["mean_wait_seconds"] == 2000
    # Three jobs run from 30 to 1040. From 500 on they add nothing, since the node is full.
    used, lost = 6500 + 3 * 470, 3 * 1010
    assert plain["memory"] == pytest.approx(
        {
            "utilisation": used / 8000,
            "useful_utilisation": (used - lost) / 8000,
            "owner_shortfall": 3 * 540 / 6500,
            "overfull": 540 / 2000,
        }
    )
    assert (plain["evictions"], plain["blocked_seconds"]) == (3, 10)
    assert plain["lost_core_hours"] == pytest.approx(lost / HOUR)
    assert plain["mean_wait_seconds"] == pytest.approx(2000 - lost / result.data["cluster"]["jobs"])
    # Three GiB take 12 s to dump.
    assert result.data["loss_removed"]["Aggressive"] == pytest.approx(1 - 36 / lost)
    assert "takes CPU utilisation from 81.2% to 98.9%" in result.summary[0]
    assert "evictions of batch jobs from 0 to 3" in result.summary[0]
    assert result.summary[2].startswith("Checkpointing removes 98.8% of that loss")


def test_where_checkpointing_loses_the_report_says_so():
    result = reported(SURGE, **ONE_CORE_JOBS, bandwidth=MIB)
    assert result.data["loss_removed"]["Aggressive"] == pytest.approx(1 - 1120 / 1010)
    assert result.summary[2].startswith("Checkpointing adds 10.9% to that loss")
    assert "3 missed deadlines" in result.summary[2]
    assert "enough for 0 dumps within the deadline" in " ".join(result.summary)


def test_it_also_says_where_checkpointing_leaves_less_work_done():
    # The room is back at once, but slow dumps and restores keep the jobs from using it.
    blip = workload([0, 10, 20, 2000], usage=[1, 4, 1, 1])
    text = " ".join(reported(blip, **ONE_CORE_JOBS, bandwidth=32 * MIB).summary)
    assert "less useful work with checkpointing than without under these requests: Conservative," in text


def test_static_requests_run_jobs_in_the_room_that_nobody_asked_for():
    result = reported(workload(request=3), **ONE_CORE_JOBS)
    assert scenario(result, "Static", False)["cpu"]["utilisation"] == pytest.approx(2 / 4)
    assert result.data["loss_removed"]["Static"] is None


def test_nothing_counts_during_the_warm_up():
    assert scenario(reported(SURGE, warmup=1500), "Aggressive", False)["cpu"]["owner_shortfall"] == 0


@pytest.mark.parametrize(
    ("time", "reason"),
    [([0], "no workload has two samples"), ([0, HOUR], "covers 1 hour, and results count")],
)
def test_a_trace_too_short_to_measure_has_the_same_keys_with_no_figures(time, reason):
    short, full = reported(workload(time), warmup=HOUR), reported(SURGE)
    assert reason in short.data["reason"]
    assert reason in short.summary[0]
    assert short.data.keys() == full.data.keys()
    row = scenario(short, "Balanced", True)
    assert row.keys() == scenario(full, "Balanced", True).keys()
    assert (row["evictions"], row["cpu"]["utilisation"]) == (None, None)


@pytest.mark.parametrize(
    ("given_", "changes", "message"),
    [
        (SURGE, {"job_cpu": 5000}, "a job is larger than every node"),
        (SURGE, {"job_cpu": 1, "job_memory": MIB}, "a node would hold 4,000 jobs"),
        (workload([0, 1, 2, 1e9]), {"job_length": 60}, "raise --job-length"),
        (workload(request=1e200), {}, "'web' is larger than any node"),
    ],
)
def test_what_cannot_be_simulated_is_refused_before_the_replay(monkeypatch, given_, changes, message):
    monkeypatch.delattr(study, "replay_each")
    with pytest.raises(InputError, match=message):
        study.study([given_], replace(SETTINGS, **changes), lambda *_: None)


def test_the_seed_alone_decides_the_jobs():
    first, again, other = (reported(SURGE, job_length=300, seed=seed).data["scenarios"] for seed in (1, 1, 2))
    assert first == again != other


@st.composite
def ragged_workloads(draw):
    gaps = draw(st.lists(st.sampled_from([0.5, 290, 300, 311.7, 900, 9000]), min_size=2, max_size=6))
    levels = st.lists(st.sampled_from([0, 0.013, 0.5, 2, 9]), min_size=len(gaps), max_size=len(gaps))
    return workload(1.7e9 + np.cumsum(gaps), request=draw(levels), usage=draw(levels))


@given(st.lists(ragged_workloads(), min_size=1, max_size=5))
def test_the_owners_own_requests_always_fit_their_node(workloads):
    owners = [owner_of(each, 300) for each in workloads]
    period = Period(1.7e9, 1.7e9 + 60000)
    nodes = pack(owners, Size(4000, 4 * GIB), period)
    assert sorted(index for node in nodes for index in node.owners) == list(range(len(owners)))
    for node in nodes:
        requested = total([owners[index].own_request for index in node.owners])
        assert (requested.at(np.maximum(requested.time, period.start)) <= node.size).all()


@settings(max_examples=10)
@given(st.lists(ragged_workloads(), min_size=1, max_size=3), st.sampled_from([0, 30, 5000]))
def test_any_ragged_trace_gives_shares_between_nothing_and_everything(workloads, delay):
    for row in reported(*workloads, delay=delay).data["scenarios"]:
        for figures in (row["cpu"], row["memory"]):
            assert all(-1e-9 <= share <= 1 + 1e-9 for share in figures.values())
            assert figures["useful_utilisation"] <= figures["utilisation"]
