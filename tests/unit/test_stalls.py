"""Which stalled calls go on. Amounts are in GiB here."""

import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slackwater.api.quantities import GIB
from slackwater.decide.cards import Card, Tenant, moves_on
from slackwater.decide.gpu_forecast import Reserve
from slackwater.decide.stalls import Answer, Stall, kill_margin, weigh

GO, NO = Answer.ROOM_MADE, Answer.NO_MORE


def card(free):
    return Card(80 * GIB, free * GIB, Reserve(0, 72 * GIB, 0))


def job(gib, name="job"):
    return Tenant(name, gib * GIB, gib * GIB)


def returning(gib, back=0):
    return Tenant("back", gib * GIB, back * GIB, gib * GIB, in_transit=True, returning=True, keeps_room=True)


def stall(gib, failures=1, free_then=0, held_then=20, **more):
    return Stall(gib and gib * GIB, failures, 10, free_then * GIB, held_then * GIB, **more)


@pytest.mark.parametrize(
    ("tenants", "stalls", "answers", "wanted", "step"),
    [
        pytest.param([job(20)], [stall(10)], [GO], 0, False, id="it fits now"),
        pytest.param([job(20)], [stall(30)], [None], 30, False, id="it waits for a take-back"),
        pytest.param([job(20)], [stall(31)], [NO], 0, False, id="an empty card would not do"),
        pytest.param([job(20)], [stall(6), stall(6)], [GO, None], 6, False, id="room is given once"),
        pytest.param([job(20)], [stall(12), stall(14)], [None] * 2, 26, False, id="calls add up"),
        pytest.param([job(20)], [stall(20), stall(20)], [None] * 2, 20, False, id="but not past the card"),
        pytest.param([job(20)], [stall(30, answered=True)], [None], 0, False, id="it may have it already"),
        pytest.param([job(20)], [stall(None)], [None], 0, True, id="unknown: one step"),
        pytest.param([job(12)], [stall(None)], [GO], 0, False, id="unknown: the step is made"),
        pytest.param([], [stall(None, held_then=0)], [NO], 0, False, id="unknown: nobody is left"),
        pytest.param([job(20)], [stall(9, 2, free_then=10)], [None], 0, True, id="its size was not enough"),
        pytest.param([job(20)], [stall(None, 0)], [GO], 0, False, id="untried, after the restore"),
        pytest.param([returning(6)], [stall(3, 0)], [GO], 0, False, id="beside a restore"),
        pytest.param([returning(6)], [stall(None, 0)], [None], 0, False, id="unknown, during a restore"),
        pytest.param([returning(6)], [stall(5, 0)], [None], 5.25, False, id="not into a restore's room"),
    ],
)
def test_with_ten_free(tenants, stalls, answers, wanted, step):
    given_answers, demand = weigh(card(10), tenants, stalls)
    assert (given_answers, demand.size / GIB, demand.step) == (answers, wanted, step)


def test_a_call_that_has_failed_holds_every_restore_back_and_an_untried_one_only_its_size():
    assert weigh(card(10), [], [stall(1, answered=True)])[1].promised == math.inf
    assert weigh(card(10), [], [stall(1, 0), stall(2, 0, answered=True)])[1].promised == 3 * GIB


@pytest.mark.parametrize(("max_stall", "margin"), [(2, 0.5), (30, 5)])
def test_a_kill_comes_early_enough_for_the_memory_to_come_free(max_stall, margin):
    assert kill_margin(max_stall) == margin


stalls = st.builds(stall, st.none() | st.integers(1, 60), st.integers(0, 3), answered=st.booleans())


@given(st.integers(0, 60), st.integers(1, 30), st.integers(0, 30), st.lists(stalls, max_size=4))
def test_calls_that_go_on_during_a_restore_leave_it_its_room(free, loan, back, calls):
    back = min(back, loan - 1)
    answers, _ = weigh(card(free), [returning(loan, back), Tenant("half", 10 * GIB, 5 * GIB)], calls)
    going = [call for call, answer in zip(calls, answers, strict=True) if answer or call.answered]
    assert not any(answers) or sum(call.size or math.inf for call in going) <= (free - loan + back - 5) * GIB


@given(st.integers(0, 20), st.lists(st.integers(1, 15), max_size=4), st.integers(1, 90))
def test_a_call_gets_its_memory_in_one_round_or_takes_nobody_back(free, sizes, gib):
    tenants = [job(size, str(n)) for n, size in enumerate(sizes)]
    (answer,), demand = weigh(card(free), tenants, [stall(gib)])
    freed = sum(sizes[int(uid)] for uid in moves_on(card(free), tenants, demand).suspend)
    if gib > free + sum(sizes):
        assert (answer, freed) == (NO, 0)
    else:
        assert free + freed >= gib
        assert (answer == GO) == (freed == 0)


@pytest.mark.parametrize(
    ("free", "failures", "answer", "killed"),
    [(70, 0, GO, ()), (21, 0, None, ("back",)), (70, 1, None, ("back",))],
)
def test_at_its_deadline_an_untried_call_goes_on_beside_a_restore_if_room_is_ample(
    free, failures, answer, killed
):
    tenants, due = [returning(20)], replace(stall(None, failures), patience=0)
    answers, demand = weigh(card(free), tenants, [due, due, stall(None, 0)])
    assert (answers, moves_on(card(free), tenants, demand).kill) == ([answer, answer, None], killed)
