"""The simulated cluster's events, on scenarios that can be worked out by hand, and its invariants."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slackwater.simulate.cluster.backlog import Backlog, draw_backlog
from slackwater.simulate.cluster.engine import Cluster, Outcome, run
from slackwater.simulate.cluster.jobs import Tally
from slackwater.simulate.cluster.packing import Node
from slackwater.simulate.cluster.steps import Period, Size, Steps, edges, total

JOB = Size(1, 100)
PERIOD = Period(0, 1000)


def owner(*changes: tuple[float, float]) -> Steps:
    """From each time on, it wants the room of so many jobs."""
    return Steps.of([(time, jobs * JOB.cpu, jobs * JOB.memory) for time, jobs in changes])


def simulate(*wanted, places=1, lengths=(600,) * 10, dump=20, checkpointing=True, nodes=None) -> Outcome:
    """Each owner has its own node, unless `nodes` groups them. The grace is 10 s and the deadline 120 s."""
    size = Size(places * JOB.cpu, places * JOB.memory)
    cluster = Cluster(
        [Node(size, owners) for owners in nodes or [[index] for index in range(len(wanted))]],
        Backlog(JOB, np.array(lengths, dtype=float)),
        PERIOD,
        bandwidth=JOB.memory / dump,
        eviction_grace=10,
        checkpoint_deadline=120,
    )
    return run(cluster, wanted, checkpointing=checkpointing)


def in_jobs(steps: Steps) -> list[tuple[float, float]]:
    return list(zip(steps.time.tolist(), steps.amounts[:, 0].tolist(), strict=True))


def test_jobs_take_the_unrequested_room_one_after_another_and_all_of_them_count_as_waiting():
    outcome = simulate(owner((0, 1)), places=2, lengths=[300, 400, 500, 500])
    assert outcome.tally == Tally(
        useful=1000, finished=700, finished_jobs=2, never_started_jobs=1, waiting=0 + 300 + 700 + 1000
    )


def test_without_checkpointing_a_job_has_its_grace_and_starts_again_from_nothing():
    outcome = simulate(owner((100, 1), (300, 0)), lengths=[600, 600], checkpointing=False)
    assert outcome.tally == Tally(
        useful=700,
        lost=110,
        finished=600,
        finished_jobs=1,
        evictions=1,
        waiting=190 + 900,
        waiting_after_eviction=190,
    )
    assert in_jobs(outcome.owners_held[0]) == [(110, 1), (300, 0)]
    assert outcome.growth_waits == [10]


def test_a_checkpointed_job_keeps_its_work_and_holds_its_room_for_the_dump_and_the_restore():
    outcome = simulate(owner((100, 1), (300, 0)), lengths=[600, 600])
    assert outcome.tally == Tally(
        useful=780,
        overhead=40,
        finished=600,
        finished_jobs=1,
        evictions=1,
        waiting=180 + 820,
        waiting_after_eviction=180,
    )
    assert in_jobs(outcome.jobs_held[0]) == [(0, 1), (120, 0), (300, 1)]
    assert outcome.growth_waits == [20]


def test_dumps_share_the_bandwidth_of_their_node():
    # The first is half done at 110. Both then go at half speed until 130, and the second ends alone.
    outcome = simulate(owner((100, 1), (110, 2)), places=2)
    assert in_jobs(outcome.jobs_held[0]) == [(0, 2), (130, 1), (140, 0)]
    assert in_jobs(outcome.owners_held[0]) == [(140, 2)]


def test_restores_share_it_too_and_other_nodes_do_not():
    assert simulate(owner((100, 2), (300, 0)), places=2).tally.overhead == 4 * 40
    assert simulate(owner((100, 1), (300, 0)), owner((100, 1), (300, 0))).tally.overhead == 4 * 20


def test_dumps_that_slow_each_other_past_the_deadline_all_end_in_a_kill():
    outcome = simulate(owner((100, 3)), places=3, dump=50)
    assert (outcome.tally.missed_deadlines, outcome.tally.lost, outcome.tally.overhead) == (3, 300, 360)
    assert outcome.growth_waits == [120]


def test_a_missed_deadline_loses_only_the_work_since_the_last_image():
    # One job is saved at 100, and is back at work at 370. At 400 both have to leave, and share the disk.
    tally = simulate(owner((100, 1), (300, 0), (400, 2)), places=2, dump=70).tally
    assert (tally.missed_deadlines, tally.useful, tally.lost) == (2, 100, 30 + 400)


def test_a_restore_is_abandoned_at_once_and_its_image_stays():
    outcome = simulate(owner((100, 1), (300, 0), (305, 1), (400, 0)))
    assert outcome.growth_waits == [20]
    assert (outcome.tally.evictions, outcome.tally.lost, outcome.tally.overhead) == (2, 0, 20 + 5 + 20)
    assert (outcome.tally.finished, outcome.tally.useful) == (600, 600 + 80)


@pytest.mark.parametrize(("checkpointing", "waited"), [(False, 200 - 110), (True, 1000 - 120)])
def test_a_job_restarts_on_any_node_but_resumes_only_where_its_image_is(checkpointing, waited):
    outcome = simulate(owner((100, 1)), owner((0, 1), (200, 0)), checkpointing=checkpointing)
    assert outcome.tally.waiting_after_eviction == waited


def test_the_newest_job_leaves_and_no_more_than_are_needed():
    tally = simulate(owner((0, 1), (50, 0), (100, 0.5)), places=2, checkpointing=False).tally
    assert (tally.evictions, tally.lost) == (1, 110 - 50)


def test_memory_alone_can_push_jobs_out():
    assert simulate(Steps.of([(100, 0, 150)]), places=4).tally.evictions == 2


def test_a_neighbour_that_shrinks_at_the_same_instant_spares_the_jobs():
    outcome = simulate(owner((100, 1)), owner((0, 1), (100, 0)), places=2, nodes=[[0, 1]])
    assert (outcome.tally.evictions, outcome.growth_waits) == (0, [])


def test_an_eviction_goes_through_even_if_the_owner_no_longer_needs_the_room():
    outcome = simulate(owner((100, 1), (105, 0)))
    assert (outcome.growth_waits, outcome.tally.overhead) == ([5], 40)


def test_at_the_end_a_job_in_its_grace_has_lost_its_work_and_the_owner_has_waited():
    outcome = simulate(owner((996, 1)), checkpointing=False)
    assert (outcome.tally.useful, outcome.tally.lost, outcome.growth_waits) == (600, 400, [4])


@st.composite
def scenarios(draw, most_changes=8):
    """Two nodes with two owners each, who never want more than half of a node."""
    change = st.tuples(st.integers(-1, 100).map(lambda t: 10 * t), st.integers(0, 3), st.integers(0, 300))
    changes = st.lists(change, max_size=most_changes, unique_by=lambda row: row[0])
    wanted = [Steps.of(sorted([(-20, *draw(change)[1:]), *draw(changes)])) for _ in range(4)]
    nodes = [Node(Size(6, 600), [0, 1]), Node(Size(6, 600), [2, 3])]
    backlog = draw_backlog(
        nodes, JOB, draw(st.sampled_from([90, 400, 5000])), PERIOD, draw(st.integers(0, 9))
    )
    return Cluster(nodes, backlog, PERIOD, draw(st.sampled_from([0.7, 3, 100])), 10, 120), wanted


@given(scenarios(), st.booleans())
def test_the_time_on_nodes_is_useful_or_lost_or_overhead(scenario, checkpointing):
    outcome = run(*scenario, checkpointing=checkpointing)
    tally, jobs = outcome.tally, total(outcome.jobs_held)
    on_nodes = np.diff(jobs.time, append=PERIOD.end) @ jobs.amounts[:, 0]
    assert tally.useful + tally.lost + tally.overhead == pytest.approx(on_nodes)
    assert tally.finished <= tally.useful + 1e-6
    assert tally.never_started_jobs > 0
    if not tally.finished_jobs:
        assert tally.waiting + on_nodes == pytest.approx(len(scenario[0].backlog.lengths) * PERIOD.seconds)
    if not checkpointing:
        assert tally.overhead == 0
    elif not tally.missed_deadlines:
        assert tally.lost == 0


@given(scenarios(), st.booleans())
def test_no_node_admits_more_than_it_has_or_leaves_room_for_a_job_unused(scenario, checkpointing):
    cluster, wanted = scenario
    outcome = run(cluster, wanted, checkpointing=checkpointing)
    for node, jobs in zip(cluster.nodes, outcome.jobs_held, strict=True):
        held = total([jobs, *(outcome.owners_held[index] for index in node.owners)])
        asked = total([jobs, *(wanted[index] for index in node.owners)])
        times = edges(PERIOD, held, asked)[:-1]
        assert (held.at(times) <= np.minimum(asked.at(times), node.size)).all()
        assert (asked.at(times) + JOB > node.size).any(axis=1).all()


@given(scenarios(), st.booleans())
def test_an_owner_has_what_it_wants_once_the_node_has_been_calm_for_a_deadline(scenario, checkpointing):
    cluster, wanted = scenario
    outcome = run(cluster, wanted, checkpointing=checkpointing)
    changes = edges(PERIOD, *wanted)
    bound = 121 if checkpointing else 11
    calm = changes[:-1][np.diff(changes) > bound] + bound
    for held, asked in zip(outcome.owners_held, wanted, strict=True):
        assert (held.at(calm) == asked.at(calm)).all()


@given(scenarios(most_changes=0))
def test_constant_owners_evict_nothing_and_checkpointing_then_changes_nothing(scenario):
    plain, saving = (run(*scenario, checkpointing=each) for each in (False, True))
    assert (plain.tally.evictions, plain.tally.lost, plain.growth_waits) == (0, 0, [])
    assert plain.tally == saving.tally
