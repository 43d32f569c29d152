"""How much of a card is kept for its owner."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slackwater.api.ledger import GpuTerms
from slackwater.api.policy import GPU_MEMORY, PolicySpec, Strategy
from slackwater.api.quantities import GIB
from slackwater.decide.gpu_forecast import Reserve, reserve_for
from slackwater.decide.peaks import Staircase, round_up
from slackwater.decide.terms import terms_of

CARD, MINUTE, HOUR = 48 * GIB, 60, 3600
# GiB in use, and for how many seconds.
PASTS = st.lists(st.tuples(st.floats(0, 48), st.floats(1, 2 * HOUR)), min_size=1, max_size=12)


def reserve(past, strategy=Strategy.BALANCED, *, guarded=True, relend_after=None):
    used = idle = Staircase()
    for gib, seconds in past:
        used = used.with_sample(round_up(GPU_MEMORY, gib * GIB), seconds)
        idle = idle.with_sample(round_up(GPU_MEMORY, CARD - gib * GIB), seconds)
    terms = GpuTerms(
        guard_required=guarded,
        forecast=relend_after is None,
        relend_after_seconds=relend_after or HOUR,
        max_stall_seconds=30,
    )
    return reserve_for(used, idle, CARD, strategy, terms)


def test_a_steady_guarded_owner_keeps_its_use_and_a_small_margin():
    assert reserve([(20, HOUR)]) == Reserve(20 * GIB, 28 * GIB - math.ceil(0.02 * CARD), headroom=0)


@pytest.mark.parametrize(("minutes_ago", "gib"), [(1, 32 + 3), (10, 32), (30, 28), (120, 24), (181, 20)])
def test_a_surge_is_forgotten_in_steps(minutes_ago, gib):
    assert reserve([(20, HOUR), (32, MINUTE), (20, minutes_ago * MINUTE)]).peak == gib * GIB


def test_a_dip_foretells_a_rise():
    assert reserve([(20, HOUR), (12, MINUTE), (20, MINUTE)]).peak == 22 * GIB


def test_a_history_from_before_the_forecast_has_no_idle_series_and_lends_by_its_peaks():
    terms = GpuTerms(guard_required=True, forecast=True, relend_after_seconds=HOUR, max_stall_seconds=30)
    used = Staircase().with_sample(20 * GIB, HOUR)
    assert reserve_for(used, Staircase(), CARD, Strategy.BALANCED, terms) == reserve([(20, HOUR)])


@pytest.mark.parametrize(("strategy", "share"), [*zip(Strategy, [0.25, 0.15, 0.10], strict=True)])
def test_an_owner_without_the_guard_keeps_its_whole_peak_and_its_headroom(strategy, share):
    headroom = math.ceil(share * CARD)
    found = reserve([(32, MINUTE), (20, 59 * MINUTE)], strategy, guarded=False)
    assert found == Reserve(32 * GIB, 16 * GIB - headroom, headroom)


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize(("seconds_ago", "gib"), [(99, 32), (101, 20)])
def test_a_stated_relend_after_holds_a_surge_for_just_that_long(guarded, seconds_ago, gib):
    assert reserve([(32, 1), (20, seconds_ago)], guarded=guarded, relend_after=100).peak == gib * GIB


def test_one_policy_that_states_relend_after_is_enough():
    stating = PolicySpec.model_validate({"lend": {"gpu": {"relendAfter": "5m"}}})
    assert not terms_of([PolicySpec()]).relend_after_stated
    assert terms_of([PolicySpec(), stating]).relend_after_stated


@given(PASTS, st.booleans())
def test_no_strategy_lends_what_is_in_use_and_a_bolder_one_never_lends_less(past, guarded):
    lendable = [reserve(past, strategy, guarded=guarded).lendable for strategy in Strategy]
    assert lendable == sorted(lendable)
    assert lendable[0] >= 0 and lendable[-1] <= CARD - past[-1][0] * GIB
