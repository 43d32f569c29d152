"""Cyclic, non-cyclic and Job workloads are told apart from their use alone."""

import numpy as np
import pytest

from slackwater.api.history import Cycle
from slackwater.api.policy import Strategy, WorkloadKind
from slackwater.decide.forecast.cycles import expected_peak
from slackwater.decide.forecast.history import History
from slackwater.simulate.replay import replay
from slackwater.simulate.runs import run_starts
from tests.unit import load_shapes as shapes
from tests.unit.load_shapes import BALANCED, MINUTE, MONDAY, SLOT, ages, history_of, job, noisy, service
from tests.unit.workloads import CPU, DAY, GIB, HOUR


def cycle_in(age, levels):
    return history_of(age, levels, HOUR).forecasters[CPU].cycle


def kind_of(workload):
    return replay(workload, [Strategy.BALANCED])[Strategy.BALANCED].kind


@pytest.mark.parametrize(
    ("shape", "cycle"),
    [
        (shapes.daily_peak, Cycle.DAILY),
        (shapes.daily_wave, Cycle.DAILY),
        (shapes.working_week, Cycle.WEEKLY),
        (shapes.tuesday_night, Cycle.WEEKLY),
        (shapes.flat, None),
        (shapes.trend, None),
        (shapes.level_shift, None),
        (shapes.one_spike, None),
        (shapes.random_walk, None),
    ],
)
def test_each_shape_has_its_cycle_and_kind(shape, cycle):
    age = ages(16, HOUR)
    history = history_of(age, noisy(shape(age)), HOUR)
    assert {forecaster.cycle for forecaster in history.forecasters.values()} == {cycle}
    assert history.kind(BALANCED) == (WorkloadKind.CYCLIC if cycle else WorkloadKind.NON_CYCLIC)


@pytest.mark.parametrize("seed", range(3))
def test_chance_makes_no_cycle(seed):
    age = ages(11, HOUR)
    assert cycle_in(age, noisy(shapes.flat(age), 0.5, seed)) is None
    assert cycle_in(age, shapes.random_walk(age, seed)) is None


def test_a_ripple_of_two_percent_is_flat():
    age = ages(4, HOUR)
    assert cycle_in(age, 50 + shapes.daily_wave(age)) is None


@pytest.mark.parametrize(("days", "cycle"), [(2, None), (2.1, Cycle.DAILY)])
def test_a_daily_cycle_takes_two_whole_days_to_show(days, cycle):
    age = ages(days, HOUR)
    assert cycle_in(age, shapes.daily_peak(age)) == cycle


def test_a_spike_on_a_weekday_that_has_come_only_once_is_not_weekly():
    age = ages(11, HOUR)
    assert cycle_in(age, noisy(shapes.one_spike(age))) is None


def test_one_huge_spike_does_not_hide_a_cycle():
    age = ages(11, HOUR)
    assert cycle_in(age, shapes.daily_peak(age) * shapes.one_spike(age)) == Cycle.DAILY


def test_gaps_neither_hide_a_cycle_nor_make_one():
    age = ages(9, HOUR)
    outages = age[(age // DAY != 3) & (np.random.default_rng(0).random(len(age)) > 0.1)]
    assert cycle_in(outages, shapes.daily_peak(outages)) == Cycle.DAILY
    days_only = age[age % DAY > 6 * HOUR]
    assert cycle_in(days_only, noisy(shapes.flat(days_only))) is None


def test_a_cycle_that_has_stopped_is_forgotten():
    age = ages(20, HOUR)
    assert cycle_in(age, np.where(age < 4 * DAY, shapes.daily_peak(age), 1)) is None


def test_a_cycle_in_memory_alone_is_enough():
    history, age = History(), ages(3, HOUR)
    for time, level in zip(MONDAY + age, shapes.daily_peak(age), strict=True):
        history.add(time, HOUR, 500, GIB * level)
    assert history.kind(BALANCED) == WorkloadKind.CYCLIC


def test_a_daily_cycle_foretells_a_working_day_rather_than_a_one_off_or_the_weekend():
    hours = np.repeat([40, 41, 900, 42, 43, 10, 10], 24).tolist()
    assert expected_peak(hours, Cycle.DAILY, 0) == 42


def test_a_weekly_cycle_foretells_the_higher_of_the_last_two_weeks():
    hours = [1.0] * 360
    hours[-168 + 1], hours[-336 + 1] = 5, 7
    assert [expected_peak(hours, Cycle.WEEKLY, ahead) for ahead in (0, 1, 2)] == [1, 7, 1]


@pytest.mark.parametrize("named", [True, False])
def test_runs_with_pauses_between_them_are_a_job(named):
    assert kind_of(job([[1, 2, 1]] * 5, named=named)) == WorkloadKind.JOB


def test_a_plain_trace_gives_the_start_of_each_run_but_the_first():
    named = job([[1, 2, 1]] * 3)
    assert run_starts(named.time.tolist()) == [None] * 3 + named.run_started[3:].tolist()


def test_a_job_whose_runs_are_sometimes_one_sample_long_stays_a_job():
    named = job([[1, 1], [1], [1], [1, 1]] * 3)
    assert run_starts(named.time.tolist())[2:] == named.run_started[2:].tolist()


@pytest.mark.parametrize(
    "age",
    [
        pytest.param(ages(1, HOUR), id="hourly samples"),
        pytest.param(ages(9, DAY), id="daily samples"),
        pytest.param(np.r_[ages(0.5), 0.7 * DAY + ages(0.1)], id="an outage"),
        pytest.param(np.r_[0, SLOT, DAY + ages(0.6)], id="a false start"),
        pytest.param(np.r_[ages(0.01, MINUTE), 15 * MINUTE + ages(0.2, 15 * MINUTE)], id="a longer step"),
    ],
)
def test_rare_or_missing_samples_do_not_make_a_job(age):
    assert kind_of(service(age, shapes.flat(age))) == WorkloadKind.NON_CYCLIC
