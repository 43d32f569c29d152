"""A young history takes on a longer one, as in a backfill."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest

from slackwater.api.history import Cycle
from slackwater.api.names import Resource
from slackwater.api.reasons import Reason
from slackwater.decide.forecast.history import History
from slackwater.decide.forecast.series import KEPT_HOURS
from slackwater.decide.forecast.stored import pack, unpack
from tests.unit import load_shapes as shapes
from tests.unit.load_shapes import BALANCED, MONDAY, SLOT, ages, history_of, noisy
from tests.unit.workloads import CPU, DAY, HOUR

AGE = ages(3.35)
LEVELS = noisy(shapes.daily_peak(AGE))


def part(start, end):
    return history_of(AGE[start:end], LEVELS[start:end])


@pytest.mark.parametrize(
    ("own_from", "past_until"),
    [
        pytest.param(-4, -4, id="they meet"),
        pytest.param(-30, -2, id="they overlap"),
        pytest.param(len(AGE), None, id="nothing of its own"),
    ],
)
def test_it_then_advises_as_if_it_had_seen_everything_itself(own_from, past_until):
    history, whole = part(own_from, None), part(0, None)
    assert not history.is_warm(BALANCED)
    history.absorb(part(0, past_until))
    for each in (history, whole):
        each.add(MONDAY + AGE[-1] + SLOT, SLOT, 1000, 2**30)
    for resource in Resource:
        assert history.forecasters[resource].series.hours == whole.forecasters[resource].series.hours
        assert history.forecasters[resource].cycle == Cycle.DAILY
        assert history.forecast(resource, BALANCED) == whole.forecast(resource, BALANCED)
        assert history.confidence(resource, BALANCED) == pytest.approx(
            whole.confidence(resource, BALANCED), abs=0.02
        )
    assert history.first_seen == MONDAY


def test_where_both_know_an_hour_the_higher_peak_holds():
    history = history_of(HOUR * np.array([1, 2, 3]), np.array([5, 1, 1]))
    history.absorb(history_of(HOUR * np.array([0, 1, 2, 3]), np.array([2, 2, 3, 4])))
    series = history.forecasters[CPU].series
    assert (series.hours.tolist(), series.hour_peak) == ([2000, 5000, 3000], 4000)


@pytest.mark.parametrize("days_ago", [5, 100])
def test_a_past_that_ended_long_ago_does_not_end_the_warm_up(days_ago):
    history = history_of(AGE[-1:] + days_ago * DAY, np.ones(1))
    history.absorb(part(0, None))
    assert history.forecast(CPU, BALANCED) == Reason.WARMING_UP
    assert len(unpack(pack(history), history.seen).forecasters[CPU].series.hours) <= KEPT_HOURS


def test_an_empty_past_changes_nothing():
    history = part(0, 300)
    before = pack(history)
    history.absorb(History())
    assert pack(history) == before


def test_a_past_that_ends_in_drift_is_not_trusted():
    age = ages(2)
    history = history_of(age[-1:], np.array([3]))
    history.absorb(history_of(age, shapes.between(age, 47 * HOUR, np.inf, 3)))
    assert history.forecast(CPU, BALANCED) == Reason.DRIFTING


def test_earlier_runs_are_taken_on_and_the_one_that_both_saw_counts_once():
    def with_run(history, started):
        history.add(started + SLOT, SLOT, 1000, 2**30)
        history.add_run(started, started + SLOT, 1000, 2**30)
        return history

    starts, past = [MONDAY + day * DAY for day in range(3)], History()
    for started in starts:
        with_run(past, started)
    history = with_run(History(), MONDAY + 3 * DAY)
    history.absorb(with_run(deepcopy(past), MONDAY + 3 * DAY - 60))
    assert [run.started for run in history.signatures[CPU].runs] == [*starts, MONDAY + 3 * DAY]
    assert history.forecast(CPU, replace(BALANCED, run_started=MONDAY + 3 * DAY)).bound == 1300
