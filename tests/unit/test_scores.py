"""The scores, on cases small enough to work out by eye."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slackwater.api.quantities import GIB, MIB
from slackwater.simulate.scores import Score, Tally, held, score, tally, typical_step
from tests.unit.workloads import CPU, DAY, MEMORY, amounts, workload

TIME = [0, 1, 2, 3]
EVERYTHING = -1


@pytest.mark.parametrize(("late", "expected"), [(0, [4, 3, 2, 1]), (1, [4, 4, 3, 2]), (9, [4, 4, 4, 4])])
def test_a_decision_holds_only_after_the_sample_that_led_to_it(late, expected):
    assert held(workload(TIME), amounts(TIME, [3, 2, 1, 0.5]), late)[CPU].tolist() == expected


def test_a_request_stays_above_the_floor_unless_the_owner_asked_for_less():
    requests = held(workload(TIME, cpu_request=[1, 1, 0.005, 1]), amounts(TIME, [0, 0, 9, 0], memory=1))
    assert requests[CPU].tolist() == [1, 0.01, 0.005, 1]
    assert requests[MEMORY].tolist() == [8 * GIB, 32 * MIB, 32 * MIB, 32 * MIB]


def test_the_four_scores():
    total = tally(workload(TIME, cpu=[1, 2, 3, 2]), amounts(TIME, [2, 2, 1, 1]), EVERYTHING)[CPU]
    assert score(total, step=DAY / 2) == Score(
        reserved=(4 + 2 + 2 + 1) / 16, shortfall_rate=2 / 4, shortfall_volume=2 / 8, changes_per_day=1
    )


def test_use_above_the_owners_own_request_counts_against_no_strategy():
    total = tally(workload(TIME, cpu=100), amounts(TIME, [4, 4, 3, 3]), EVERYTHING)[CPU]
    assert (total.usage, total.short_samples, total.shortfall) == (16, 1, 1)


@pytest.mark.parametrize(("decided", "changes"), [(np.inf, 0), (3, 1), (0.001, 1)])
def test_a_move_of_the_owners_request_is_not_a_change(decided, changes):
    moving = workload(TIME, cpu_request=[4, 4, 2, 8])
    assert tally(moving, amounts(TIME, decided), EVERYTHING)[CPU].changes == changes


def test_the_sample_at_the_start_is_not_scored_and_the_one_at_the_end_is():
    total = tally(workload(TIME, cpu=[0.125, 0.25, 0.5, 1]), amounts(TIME, 4), start=0, end=2)[CPU]
    assert (total.samples, total.usage) == (2, 0.75)


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(1, 5)), min_size=1),
    st.integers(0, 9),
    st.integers(0, 1),
)
def test_the_tallies_of_two_periods_add_up_to_that_of_both(samples, middle, late):
    usage, asked = zip(*samples, strict=True)
    time = range(len(samples))
    arguments = workload(time, cpu=usage), amounts(time, asked)
    first, second = tally(*arguments, EVERYTHING, middle, late), tally(*arguments, middle, late=late)
    assert first[CPU] + second[CPU] == tally(*arguments, EVERYTHING, late=late)[CPU]


def test_a_score_with_nothing_to_divide_by_is_not_known():
    assert score(Tally(), 300) == Score(None, None, None, None)
    assert score(Tally(samples=1), None) == Score(None, 0, 0, None)


def test_the_typical_step_is_a_median_within_workloads():
    assert typical_step([workload([0, 10, 20, 999]), workload([5]), workload([7, 17])]) == 10
    assert typical_step([workload([5]), workload([6])]) is None
