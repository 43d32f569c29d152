"""A Job is sized by what its earlier runs used at the same age."""

from dataclasses import replace

import pytest

from slackwater.api.quantities import GIB
from slackwater.api.reasons import Reason
from slackwater.decide.forecast.history import Forecast, History
from slackwater.decide.forecast.signature import KEPT_RUNS, STAGES, Signature
from tests.unit.load_shapes import BALANCED, MINUTE, MONDAY
from tests.unit.workloads import CPU, DAY, HOUR

# By the minute: it loads, computes and writes.
USUAL = [100] * 30 + [4000] * 30 + [500] * 120
TODAY = MONDAY + 40 * DAY


def run(signature, started, amounts):
    """Gives what was expected after each minute."""
    expected = []
    for minute, amount in enumerate(amounts):
        signature.add(started, started + minute * MINUTE, amount)
        expected.append(signature.peak(started, started + minute * MINUTE))
    return expected


def after(*runs):
    signature = Signature(negligible=10)
    for day, amounts in enumerate(runs):
        run(signature, MONDAY + day * DAY, amounts)
    return signature


def test_the_expected_peak_follows_the_runs_age_and_rises_ahead_of_it():
    expected = run(after(USUAL, USUAL, USUAL), TODAY, USUAL)
    assert [expected[minute] for minute in (0, 10, 24, 59, 120, 179)] == [100, 100, 4000, 4000, 500, 500]


@pytest.mark.parametrize("pace", [0.85, 1.2])
def test_a_run_may_be_somewhat_slower_or_quicker(pace):
    amounts = [USUAL[int(minute * pace)] for minute in range(int(len(USUAL) / pace))]
    expected = run(after(USUAL, USUAL, USUAL), TODAY, amounts)
    assert all(peak >= coming for peak, coming in zip(expected, amounts[5:], strict=False))


def test_it_takes_three_earlier_runs_and_expects_the_highest_of_them():
    assert run(after([100], [130]), TODAY, [100]) == [Reason.WARMING_UP]
    assert run(after([100], [130], [110]), TODAY, [100]) == [130]


@pytest.mark.parametrize(("runs", "confidence"), [(0, 0), (3, 3 / 4), (19, 19 / 20)])
def test_confidence_is_the_chance_that_this_run_is_not_the_highest(runs, confidence):
    assert after(*[[100]] * runs).confidence(TODAY, TODAY) == confidence


def test_a_run_that_uses_a_little_more_raises_its_own_peak():
    assert run(after(*[[100] * 3] * 3), TODAY, [100, 140]) == [100, 140]


def test_a_straying_run_is_drifting_until_it_ends_and_the_next_has_learned_from_it():
    signature = after(*[[100] * 3] * 3)
    assert run(signature, TODAY, [100, 200, 100]) == [100, Reason.DRIFTING, Reason.DRIFTING]
    assert run(signature, TODAY + DAY, [100, 200]) == [200, 200]


def test_a_run_that_outlasts_the_earlier_ones_is_drifting():
    expected = run(after(*[[100] * 30] * 3), TODAY, [100] * 60)
    assert set(expected[:36]) == {100}
    assert set(expected[45:]) == {Reason.DRIFTING}


def test_pods_that_start_together_are_one_run_with_the_peak_of_the_busiest():
    signature = Signature(negligible=10)
    for pod, amount in enumerate([100, 300, 200, 100]):
        assert run(signature, MONDAY + 3 * pod, [amount]) == [Reason.WARMING_UP]
    assert [each.peaks.tolist() for each in signature.runs] == [[300]]


def test_pods_that_are_still_running_vouch_only_for_ages_that_they_have_left_well_behind():
    signature = Signature(negligible=10)
    for pod in range(3):
        run(signature, MONDAY + pod * MINUTE, [100] * (20 - pod))
    expected = run(signature, MONDAY + 3 * MINUTE, [100] * 17)
    assert (expected[0], expected[-1]) == (100, Reason.WARMING_UP)


def test_only_the_latest_runs_are_kept_and_a_run_of_any_length_has_few_stages():
    signature = after([9000], *[[100]] * KEPT_RUNS)
    assert run(signature, TODAY, [100]) == [100]
    signature.add(TODAY, TODAY + 1000 * DAY, 100)
    assert (len(signature.runs), len(signature.runs[-1].peaks)) == (KEPT_RUNS, STAGES)


def test_a_jobs_warm_up_goes_by_the_clock_and_then_it_gets_its_signature_plus_a_margin():
    history, forecasts = History(), []
    for started in range(MONDAY, MONDAY + 25 * HOUR, 4 * HOUR):
        history.add(started + MINUTE, MINUTE, 1000, GIB)
        history.add_run(started, started + MINUTE, 1000, GIB)
        forecasts.append(history.forecast(CPU, replace(BALANCED, run_started=started)))
    assert forecasts == [Reason.WARMING_UP] * 6 + [Forecast(1300, learned=False)]


def test_a_first_run_that_has_outlasted_the_warm_up_is_sized_by_its_own_peak():
    question = replace(BALANCED, run_started=MONDAY, peak=2000, warm=True)
    assert History().forecast(CPU, question) == Forecast(2600, learned=False)
