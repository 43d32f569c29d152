"""The requests that a replay decides for loads of known shapes."""

from functools import cache

import numpy as np
import pytest

from slackwater.api.names import Resource
from slackwater.api.policy import Strategy
from slackwater.api.quantities import GIB, MIB
from slackwater.simulate.peers import vpa
from slackwater.simulate.replay import replay
from slackwater.simulate.scores import held, tally
from tests.unit import load_shapes as shapes
from tests.unit.load_shapes import MINUTE, MONDAY, OWNER_CORES, SLOT, WEEK, ages, job, noisy, service
from tests.unit.workloads import CPU, DAY, HOUR, MEMORY, workload


def balanced(trace, warmup=DAY):
    return replay(trace, [Strategy.BALANCED], warmup)[Strategy.BALANCED].request


def in_force(trace, warmup=DAY):
    """The levels of both requests at each sample, from what was decided before it."""
    requests = held(trace, balanced(trace, warmup))
    return requests[CPU], requests[MEMORY] / GIB


@cache
def levels_at(shape, days, step):
    age = ages(days, step)
    cpu, memory = in_force(service(age, shape(age)))
    return dict(zip(age.tolist(), zip(cpu.tolist(), memory.tolist(), strict=True), strict=True))


@pytest.mark.parametrize("step", [MINUTE, SLOT, 15 * MINUTE, 30 * MINUTE, HOUR])
def test_requests_are_up_before_a_daily_peak_and_down_at_night(step):
    levels = levels_at(shapes.daily_peak, 3.4, step)
    assert all(4 < level < 6 for level in levels[3 * DAY + 9 * HOUR])
    cpu, memory = levels[3 * DAY + 6 * HOUR]
    assert 1 < cpu < 1.3
    assert 1 < memory < 3.5


def test_requests_are_up_before_monday_morning_and_not_at_the_weekend():
    levels = levels_at(shapes.working_week, 14.4, 15 * MINUTE)
    for monday in (WEEK, 2 * WEEK):
        assert all(4 < level < 6 for level in levels[monday + 9 * HOUR])
    cpu, memory = levels[2 * WEEK - DAY + 10 * HOUR]
    assert 1 < cpu < 1.3
    assert 1 < memory < 3.5


def test_requests_are_up_before_a_once_a_week_peak_that_has_come_twice_and_not_on_other_days():
    levels = levels_at(shapes.tuesday_night, 15.1, 15 * MINUTE)
    assert all(5 < level < 7 for level in levels[2 * WEEK + DAY + 2 * HOUR])
    cpu, memory = levels[2 * WEEK + 2 * HOUR]
    assert 1 < cpu < 1.3
    assert 1 < memory < 3.5


def test_a_step_up_is_followed_at_once_then_gets_the_owners_request_and_is_then_sized_again():
    levels, shift = levels_at(shapes.level_shift, 3, SLOT), 2.5 * DAY
    assert all(level < 1.5 for level in levels[shift])
    assert all(3 < level < 16 for level in levels[shift + SLOT])
    assert levels[shift + HOUR] == (16, 16)
    assert all(3 < level < 5 for level in levels[shift + 4 * HOUR])


def test_a_leak_is_never_short():
    age = ages(3)
    leaked = 1 + age / DAY * 3
    _, memory = in_force(service(age, leaked))
    assert (memory > leaked).all()
    assert memory[-1] < 1.3 * leaked[-1]


def test_a_start_up_spike_is_covered_by_the_owners_request_and_leaves_only_a_margin_of_memory():
    age = ages(2)
    cpu, memory = in_force(service(age, shapes.between(age, 0, 10 * MINUTE, 8)))
    assert (cpu[0], memory[0]) == (16, 16)
    assert cpu[-1] < 1.1
    assert memory[-1] < 8 / 2


@pytest.mark.parametrize(
    ("shape", "step"),
    [
        pytest.param(lambda age: noisy(shapes.daily_wave(age), 0.1), SLOT, id="a noisy wave"),
        pytest.param(lambda age: shapes.daily_peak(age - 30 * MINUTE), SLOT, id="a square wave"),
        pytest.param(shapes.daily_peak, HOUR, id="a square wave, sampled hourly"),
        pytest.param(lambda age: 3.0 * (age % HOUR < 10 * MINUTE), SLOT, id="hourly work between zeros"),
        pytest.param(lambda age: 3.0 * (age % DAY < HOUR), 15 * MINUTE, id="nightly work between zeros"),
    ],
)
def test_a_repeating_load_is_short_no_more_than_under_vpa(shape, step):
    age = ages(6, step)
    trace = service(age, shape(age))
    ours, theirs = (tally(trace, decided, MONDAY + 3 * DAY) for decided in (balanced(trace), vpa(trace)))
    for resource in Resource:
        assert ours[resource].short_samples <= theirs[resource].short_samples
        assert ours[resource].shortfall <= theirs[resource].shortfall
        assert ours[resource].request < ours[resource].owner_request / 3


def test_memory_peaks_that_keep_coming_out_of_any_cycle_are_soon_kept():
    age = ages(5)
    levels = shapes.between(age % (5 * HOUR), 0, HOUR, 6)
    _, memory = in_force(service(age, levels))
    assert (levels > memory).sum() <= 3
    assert memory[age > DAY].mean() < 8


def test_a_bolder_strategy_reserves_less_and_is_short_more_often():
    age = ages(4)
    trace = service(age, noisy(shapes.daily_wave(age), 0.25))
    boldest_first = [Strategy.AGGRESSIVE, Strategy.BALANCED, Strategy.CONSERVATIVE]
    replays = replay(trace, boldest_first).values()
    for resource in Resource:
        bold, middle, wary = (tally(trace, each.request, MONDAY + DAY)[resource] for each in replays)
        assert bold.request < middle.request < wary.request
        assert bold.short_samples > middle.short_samples >= wary.short_samples
        confidences = [each.confidence[resource] for each in replays]
        assert confidences == sorted(confidences)


def test_an_idle_workload_keeps_the_smallest_requests():
    decided = balanced(service(ages(1.1), np.zeros(len(ages(1.1)))))
    assert (decided[CPU][-1], decided[MEMORY][-1]) == (0.01, 33 * MIB)


@pytest.mark.parametrize(
    ("age", "first_shrink"),
    [
        pytest.param(ages(1.1), DAY, id="an even step"),
        pytest.param(ages(1.1, HOUR), DAY, id="hourly"),
        pytest.param(np.r_[ages(0.75), DAY + ages(0.3)], 1.25 * DAY, id="a gap is not watched time"),
        pytest.param(np.sort(np.r_[ages(1.1), SLOT + 1]), DAY, id="one extra sample"),
        pytest.param(
            np.r_[ages(1 / 24, MINUTE), HOUR + ages(1.1, 10 * MINUTE)], DAY + 10 * MINUTE, id="a longer step"
        ),
    ],
)
def test_the_owners_request_stays_until_a_day_has_been_watched(age, first_shrink):
    cpu = balanced(service(age, shapes.flat(age)))[CPU]
    assert age[cpu < OWNER_CORES][:1].tolist() == [first_shrink]


def test_an_owner_who_asks_for_less_than_the_forecast_gets_that():
    age = ages(1.2)
    asked = np.where(age < 1.1 * DAY, 4, 0.5)
    cpu = balanced(workload(MONDAY + age, cpu=1, cpu_request=asked))[CPU]
    assert (cpu[age < 1.1 * DAY][-1], cpu[-1]) == (1.041, 0.5)


@pytest.mark.parametrize("named", [True, False])
def test_a_jobs_pod_starts_with_its_owners_request_and_then_follows_the_earlier_runs(named):
    run = [2] * 8 + [6] * 4 + [3] * 24
    cpu, memory = in_force(job([run] * 6, named=named))
    assert (cpu[: 4 * len(run)] == OWNER_CORES).all()
    for levels in (cpu[-len(run) :], memory[-len(run) :]):
        assert levels[[0, 1, 8, -1]] == pytest.approx([16, 1.3 * 2, 1.3 * 6, 1.3 * 3])
        assert (levels > run).all()


def test_a_run_that_outlasts_a_short_warm_up_is_sized_by_its_own_peak():
    cpu, _ = in_force(job([[8] * 12]), warmup=10 * MINUTE)
    assert cpu.tolist() == [16] * 2 + [10.4] * 10
