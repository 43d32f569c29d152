"""The bound of a long-running workload: its warm-up, its drift and its confidence."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from slackwater.api.policy import Strategy
from slackwater.api.quantities import GIB, MIB
from slackwater.api.reasons import Reason
from slackwater.decide.amounts import grown, is_worth_shrinking, kept_by_lender, needed
from slackwater.decide.forecast.history import Forecast, History
from slackwater.decide.strategies import MARGINS
from tests.unit import load_shapes as shapes
from tests.unit.load_shapes import BALANCED, MONDAY, SLOT, ages, between, history_of, noisy
from tests.unit.workloads import CPU, DAY, HOUR, MEMORY


def steady(days):
    return history_of(ages(days), shapes.flat(ages(days)))


def drifting_after(history, levels):
    """Goes on with these levels, and gives the positions of those after which the CPU was in doubt."""
    drifting = []
    for position, level in enumerate(levels):
        history.add(history.seen + SLOT, SLOT, 1000 * level, GIB)
        if history.forecast(CPU, BALANCED) == Reason.DRIFTING:
            drifting.append(position)
    return drifting


def test_there_is_no_forecast_until_the_warm_up_has_been_watched():
    history = steady(0.25)
    assert history.forecast(CPU, replace(BALANCED, warmup=6 * HOUR + 1)) == Reason.WARMING_UP
    assert history.is_warm(replace(BALANCED, warmup=6 * HOUR))
    assert not History().is_warm(replace(BALANCED, warmup=0))


def test_within_the_first_day_the_bound_is_the_peak_of_the_warm_up_time_plus_a_margin():
    history = history_of(ages(0.25), between(ages(0.25), HOUR, 2 * HOUR, 2))
    assert history.forecast(CPU, replace(BALANCED, warmup=5 * HOUR)) == Forecast(2600, learned=False)
    assert history.forecast(CPU, replace(BALANCED, warmup=HOUR)) == Forecast(1300, learned=False)


def test_after_a_day_steady_use_gets_a_small_learned_margin():
    history = steady(1)
    assert history.forecast(CPU, BALANCED) == Forecast(pytest.approx(1041), learned=True)
    assert history.forecast(MEMORY, BALANCED) == Forecast(pytest.approx(1.08 * GIB + 32 * MIB), learned=True)


def test_start_up_teaches_memory_but_neither_cpu_nor_the_warm_up():
    history = History()
    history.add(MONDAY, SLOT, None, 3 * GIB)
    assert history.forecasters[MEMORY].highest() == 3 * GIB
    assert (history.forecasters[CPU].highest(), history.observed_seconds) == (0, 0)


@pytest.mark.parametrize(("silent_days", "warm"), [(3, True), (5, False)])
def test_a_silence_longer_than_a_long_weekend_starts_the_warm_up_again(silent_days, warm):
    history = steady(1)
    history.add(history.seen + silent_days * DAY, SLOT, 1000, GIB)
    assert history.is_warm(BALANCED) == warm


def test_a_sample_from_a_clock_that_went_back_still_counts():
    history = steady(1)
    history.add(history.seen - HOUR, 0, 3000, GIB)
    assert history.forecast(CPU, BALANCED).bound > 3000


def test_a_quarter_hour_at_a_new_level_is_drift_until_the_level_is_known_and_an_hour_went_right():
    history = steady(2)
    assert drifting_after(history, [2] * 60) == list(range(3, 36))
    assert history.forecast(CPU, BALANCED).bound == pytest.approx(2081)


def test_drift_of_one_resource_leaves_the_other_alone():
    history = steady(2)
    assert drifting_after(history, [2] * 4) == [3]
    assert history.forecast(MEMORY, BALANCED).learned


@pytest.mark.parametrize(
    "levels",
    [
        pytest.param([9, 9] + [1] * 20, id="a spike of ten minutes"),
        pytest.param([1.25] * 20, id="a small step up"),
        pytest.param([0.1] * 20, id="a step down"),
    ],
)
def test_what_a_bound_can_follow_is_not_drift(levels):
    assert drifting_after(steady(2), levels) == []


def test_a_known_peak_at_the_wrong_time_of_day_is_drift():
    age = ages(3)
    history = history_of(age, shapes.daily_peak(age))
    assert drifting_after(history, [4] * 6 + [1] * 30) == list(range(3, 18))
    assert drifting_after(history, shapes.daily_peak(3 * HOUR + ages(1))) == []


def test_a_climb_that_outruns_the_bound_for_an_hour_is_drift_even_below_known_peaks():
    age = ages(2)
    history = history_of(age, between(age, 0, HOUR, 9))
    climb = 1.05 ** np.arange(1, 21)
    assert drifting_after(history, [*climb, *[climb[-1]] * 30]) == list(range(11, 34))


def test_confidence_is_the_share_of_the_last_days_bounds_that_held_for_a_quarter_hour():
    age = ages(2)
    history, uses, bounds = History(), 1000 * noisy(shapes.flat(age), 0.2), []
    for time, use in zip((MONDAY + age).tolist(), uses.tolist(), strict=True):
        history.add(time, SLOT, use, GIB)
        bounds.append([history.forecasters[CPU].bound(MARGINS[each].caution) for each in Strategy])
    # The last slot is still open.
    peaks_to_come = sliding_window_view(uses[1:-1], 3).max(axis=1)
    held = (peaks_to_come[:, None] <= np.array(bounds)[: len(peaks_to_come)])[-288:].sum(axis=0)
    assert len(set(held)) == len(Strategy)
    confidences = [history.confidence(CPU, replace(BALANCED, strategy=each)) for each in Strategy]
    assert confidences == pytest.approx((held + 1) / (288 + 2))


def test_confidence_starts_at_a_half_and_never_reaches_one():
    assert History().confidence(CPU, BALANCED) == 0.5
    assert steady(2).confidence(CPU, BALANCED) == 289 / 290


def test_a_learned_need_is_the_bound_in_whole_units_and_any_other_keeps_a_share_of_the_original():
    assert needed(MEMORY, Forecast(5.1 * MIB, learned=True), GIB, Strategy.BALANCED) == 6 * MIB
    assert needed(CPU, Forecast(5.1, learned=True), 1000, Strategy.BALANCED) == 6
    assert needed(CPU, Forecast(5.1, learned=False), 1000, Strategy.BALANCED) == 100


def test_a_request_grows_by_enough_to_be_worth_a_write():
    assert grown(201, 200, 150, learned=True) == pytest.approx(220, abs=1)
    assert grown(500, 200, 150, learned=True) == 500
    assert grown(260, 200, 150, learned=False) == 260
    assert grown(280, 200, 210, learned=False) == 400


@pytest.mark.parametrize(
    ("resource", "learned", "last_worth_it"), [(CPU, True, 770), (MEMORY, True, 770), (CPU, False, 900)]
)
def test_a_request_shrinks_only_past_a_dead_band(resource, learned, last_worth_it):
    assert is_worth_shrinking(resource, last_worth_it - 1, 1000, 2000, learned=learned)
    assert not is_worth_shrinking(resource, last_worth_it + 1, 1000, 2000, learned=learned)


@pytest.mark.parametrize(("hour", "kept"), [(7.5, 1300), (8.1, 5200), (17.5, 5200), (18.5, 1300)])
def test_a_lender_keeps_its_peak_from_an_hour_before_it_until_an_hour_after(hour, kept):
    age = ages(3 + hour / 24)
    forecaster = history_of(age, shapes.daily_peak(age)).forecasters[CPU]
    assert kept_by_lender(1041, forecaster, 1000, 8000, Strategy.BALANCED) == kept
