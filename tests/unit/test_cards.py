"""Who leaves a card and who may come back. Amounts are in GiB here, and the headroom is 8."""

import itertools
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slackwater.api.ledger import Loan
from slackwater.decide.cards import (
    NO_DEMAND,
    Card,
    Demand,
    Measurement,
    Moves,
    Tenant,
    card_report,
    expected_seconds,
    loan_stands,
    moves_on,
)
from slackwater.decide.gpu_forecast import Reserve

USABLE, HEADROOM = 80, 8


def reserve(peak, headroom=HEADROOM):
    return Reserve(peak, max(0, USABLE - peak - HEADROOM), headroom)


def moves(owner_use, *tenants, peak=0) -> Moves:
    free = USABLE - owner_use - sum(tenant.used for tenant in tenants)
    return moves_on(Card(USABLE, free, reserve(max(peak, owner_use))), tenants)


def guarded(free, *tenants, demand=NO_DEMAND, **state) -> Moves:
    return moves_on(Card(USABLE, free, reserve(0, headroom=0), **state), tenants, demand)


def full(name, size, **more):
    return Tenant(name, size, size, **more)


def on_card(name, loan=20, used=20):
    return Tenant(name, loan, used)


def parked(name, loan=20, used=0, **moving):
    return Tenant(name, loan, used, parked=20, **moving)


def paused(name, **more):
    return parked(name, keeps_room=True, **more)


@pytest.mark.parametrize(
    ("findings", "reason", "stands"),
    [
        ({}, "Lending", True),
        ({"warm": False}, "WarmingUp", True),
        ({"warm": False, "tested": False}, "DriverUntested", True),
        ({"tested": False, "unguarded": True}, "Unguarded", False),
        ({"unguarded": True, "shareable": False}, "CardNotShareable", False),
    ],
)
def test_why_a_card_is_not_lent_and_whether_its_loans_end(findings, reason, stands):
    report = card_report(reserve(30), "owner", None, **{"shareable": True, "warm": True} | findings)
    loan = Loan(node_name="node", card="GPU-0", owner_container_id="owner", memory=1)
    assert (report.reason, report.lendable) == (reason, 0 if findings else 42)
    assert loan_stands(loan, {"GPU-0": report}) == stands


@pytest.mark.parametrize(
    ("owner_use", "tenants", "suspended"),
    [
        pytest.param(32, [on_card("old"), on_card("new")], (), id="nobody while the headroom is whole"),
        pytest.param(33, [on_card("old"), on_card("new")], ("new",), id="the newest first"),
        pytest.param(
            38, [on_card("old", loan=5), on_card("new", loan=15, used=15)], ("old",), id="a cheat first"
        ),
        pytest.param(
            53, [on_card("old", used=1), on_card("new", used=1)], ("new", "old"), id="unused loans too"
        ),
        pytest.param(
            33, [on_card("old"), parked("new", used=20, leaving=True)], (), id="not a second too soon"
        ),
        pytest.param(0, [parked("job", used=3)], ("job",), id="a suspended job that is on the card again"),
    ],
)
def test_who_is_suspended(owner_use, tenants, suspended):
    decided = moves(owner_use, *tenants)
    assert (decided.suspend, decided.resume) == (suspended, ())
    assert set(decided.in_the_way) == {*suspended, *(each.pod_uid for each in tenants if each.leaving)}


@pytest.mark.parametrize(
    ("owner_use", "peak", "tenants", "resumed"),
    [
        pytest.param(52, 52, [parked("job")], ("job",), id="when the room is back"),
        pytest.param(53, 53, [parked("job")], (), id="not into the headroom"),
        pytest.param(10, 60, [parked("job")], (), id="not while the surge is recent"),
        pytest.param(60, 60, [parked("job", loan=5)], (), id="not if it had outgrown its loan"),
        pytest.param(40, 40, [parked("old"), parked("new")], ("old",), id="the oldest first"),
        pytest.param(40, 40, [parked("old"), parked("new", in_transit=True)], (), id="not into held room"),
        pytest.param(0, 0, [parked("old"), parked("new", leaving=True)], (), id="not during a take-back"),
        pytest.param(10, 60, [paused("job")], ("job",), id="after a checkpoint, as if it had never left"),
        pytest.param(0, 0, [paused("job", used=20)], ("job",), id="after a checkpoint that was cut short"),
        pytest.param(40, 40, [parked("old"), paused("new")], ("new",), id="not into a checkpoint's room"),
    ],
)
def test_who_resumes(owner_use, peak, tenants, resumed):
    assert moves(owner_use, *tenants, peak=peak) == Moves(resume=resumed)


def test_one_that_is_off_the_card_for_a_checkpoint_stays_off_before_another_has_to_leave():
    assert moves(33, paused("old"), on_card("new")) == Moves(suspend=("old",))


@pytest.mark.parametrize(("owner_use", "in_the_way"), [(52, ()), (53, ("job",))])
def test_a_checkpoint_under_way_is_in_the_way_only_once_the_owner_needs_the_room(owner_use, in_the_way):
    assert moves(owner_use, parked("job", used=20, in_transit=True)) == Moves(in_the_way=in_the_way)


@st.composite
def tenants(draw):
    sizes = st.integers(1, 30)
    states = st.sampled_from(
        [
            {},
            {"parked": 25},
            {"parked": 4},
            {"parked": 25, "in_transit": True},
            {"parked": 25, "keeps_room": True},
        ]
    )
    drawn = draw(st.lists(st.tuples(sizes, sizes, states), min_size=1, max_size=4))
    return [
        Tenant(str(n), loan, 0 if state else used, **state) for n, (loan, used, state) in enumerate(drawn)
    ]


@given(tenants(), st.integers(0, USABLE), st.integers(0, 30))
def test_nobody_resumes_without_measured_room_whatever_the_forecast_says(tenants, free, peak):
    decided = moves_on(Card(USABLE, free, reserve(peak)), tenants)
    staying = [
        each
        for each in tenants
        if each.pod_uid in decided.resume or (each.pod_uid not in decided.suspend and each.is_present)
    ]
    may_hold = sum(max(each.loan, each.used, each.parked or 0) for each in staying)
    left = free + sum(each.used for each in tenants) - may_hold
    # Either the headroom is whole, or nobody is left whom a suspension could reach.
    assert left >= HEADROOM or all(each.in_transit for each in staying)
    taken_back = [each for each in tenants if each.pod_uid in decided.resume and not each.keeps_room]
    assert not taken_back or peak + may_hold + HEADROOM <= USABLE


THREE = [full("large", 32), full("small", 8), full("middle", 16)]


@pytest.mark.parametrize(
    ("tenants", "demand", "suspended"),
    [
        pytest.param(THREE, NO_DEMAND, set(), id="nobody ahead of need"),
        pytest.param(THREE, Demand(9), {"small"}, id="the least to copy"),
        pytest.param(THREE, Demand(20), {"large"}, id="one rather than two"),
        pytest.param(THREE, Demand(40), {"small", "large"}, id="the cheapest pair"),
        pytest.param(THREE, Demand(step=True), {"small"}, id="one step for an unknown size"),
        pytest.param([Tenant("empty", 1, 0), full("job", 8)], Demand(step=True), {"job"}, id="a real step"),
        pytest.param(
            [full("job", 8), full("going", 4, leaving=True)], Demand(step=True), set(), id="step by step"
        ),
        pytest.param(
            [full("a", 8), full("b", 8), full("unsaved", 20, must_end=True)],
            Demand(17),
            {"a", "b"},
            id="two suspensions rather than lost work",
        ),
        pytest.param(
            [full("quick", 30, seconds=5), full("slow", 20, seconds=9)],
            Demand(17, patience=8),
            {"quick"},
            id="one that can leave in time",
        ),
    ],
)
def test_whom_a_guarded_owners_call_takes_back(tenants, demand, suspended):
    decided = guarded(1, *tenants, demand=demand)
    assert (set(decided.suspend), decided.kill) == (suspended, ())


def test_memory_that_a_dead_borrower_still_holds_is_waited_for_and_not_restored_into():
    assert guarded(1, *THREE, demand=Demand(9), draining=8) == Moves()
    assert guarded(15, paused("job"), draining=8) == Moves()


def test_a_card_that_has_to_be_cleared_is_left_by_all_and_gets_nobody_back():
    decided = guarded(24, *THREE, parked("off"), vacate=True)
    assert (set(decided.suspend), decided.resume) == ({"small", "middle", "large"}, ())


@pytest.mark.parametrize(("free", "resumed"), [(29, ("unstarted",)), (30, ("old", "unstarted"))])
def test_nobody_is_restored_into_what_a_job_that_could_not_be_locked_may_take(free, resumed):
    assert guarded(free, parked("old"), Tenant("unstarted", 10, 0, parked=0)).resume == resumed


@pytest.mark.parametrize(
    ("free", "decided"), [(39, Moves(suspend=("job",))), (40, Moves(resume=("job", "unstarted")))]
)
def test_after_a_checkpoint_a_job_comes_back_or_is_suspended(free, decided):
    assert guarded(free, paused("job"), Tenant("unstarted", 20, 0, parked=0)) == decided


@pytest.mark.parametrize(("promised", "resumed"), [(10, ("job",)), (11, ()), (float("inf"), ())])
def test_nobody_comes_back_into_what_a_call_may_yet_take(promised, resumed):
    for job in (parked("job"), paused("job")):
        assert guarded(30, job, demand=Demand(promised=promised)).resume == resumed


@pytest.mark.parametrize(
    ("seconds", "demand", "killed"),
    [
        pytest.param(0, Demand(20, patience=1), set(), id="nobody while there is time"),
        pytest.param(2, Demand(20, patience=1), {"b"}, id="at once, one that will be late"),
        pytest.param(2, Demand(5, patience=1), set(), id="not one that the call can do without"),
        pytest.param(0, Demand(5, patience=0), {"a"}, id="at the deadline, as few as will do"),
        pytest.param(0, Demand(20, patience=0), {"a", "b"}, id="or all"),
        pytest.param(0, Demand(step=True, patience=0), {"a"}, id="one for an unknown size"),
        pytest.param(99, NO_DEMAND, set(), id="nobody while no call waits"),
    ],
)
def test_who_is_killed(seconds, demand, killed):
    leaving = full("a", 8, leaving=True), full("b", 16, leaving=True, seconds=seconds)
    assert set(guarded(1, *leaving, demand=demand).kill) == killed


@pytest.mark.parametrize("demand", [Demand(25), Demand(behind_restores=True)])
def test_a_restore_that_hangs_in_a_calls_way_is_killed_at_the_deadline(demand):
    job = paused("job", in_transit=True, returning=True)
    assert guarded(30, job, demand=replace(demand, patience=1)).kill == ()
    assert guarded(30, job, demand=replace(demand, patience=0)).kill == ("job",)


@pytest.mark.parametrize(
    ("measured", "seconds"),
    [
        pytest.param([], 0, id="nothing known"),
        pytest.param([("job", 1, 9, 0)], 0, id="only a much smaller move"),
        pytest.param([("job", 10, 5, 0)], 10, id="in proportion"),
        pytest.param([("job", 10, 5, 0), ("other", 40, 8, 0)], 4, id="at the best rate seen"),
        pytest.param([("other", 10, 30, 0)] * 5, 0, id="not by one other job"),
        pytest.param([(name, 10, 30, 0) for name in "abc"], 60, id="but by several"),
        pytest.param([(name, 10, 30, -1800) for name in ("job", *"abc")], 0, id="not by old moves"),
    ],
)
def test_how_long_a_move_is_expected_to_take(measured, seconds):
    assert expected_seconds([Measurement(*each) for each in measured], "job", 20, now=0) == seconds


@given(st.lists(st.integers(1, 20), min_size=1, max_size=6), st.integers(0, 20), st.integers(1, 140))
def test_no_smaller_or_cheaper_set_of_borrowers_would_do(sizes, free, wanted):
    tenants = [full(str(n), size) for n, size in enumerate(sizes)]
    chosen = sorted(sizes[int(uid)] for uid in guarded(free, *tenants, demand=Demand(wanted)).suspend)
    sets = (list(each) for n in range(len(sizes) + 1) for each in itertools.combinations(sorted(sizes), n))
    assert chosen == next((each for each in sets if free + sum(each) >= wanted), sorted(sizes))


@given(st.lists(st.tuples(st.integers(1, 20), st.booleans()), max_size=6), st.integers(1, 100))
def test_work_is_lost_only_where_suspensions_cannot_make_the_room(jobs, wanted):
    tenants = [full(str(n), size, must_end=must_end) for n, (size, must_end) in enumerate(jobs)]
    chosen = [tenants[int(uid)] for uid in guarded(0, *tenants, demand=Demand(wanted)).suspend]
    assert sum(each.used for each in chosen) >= wanted or len(chosen) == len(tenants)
    assert sum(each.used for each in tenants if not each.must_end) < wanted or not any(
        each.must_end for each in chosen
    )
