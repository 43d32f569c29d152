"""Seeded shapes of load. Each maps seconds since a Monday's midnight to a level, of which 1 is ordinary."""

from dataclasses import replace

import numpy as np

from slackwater.api.policy import Strategy
from slackwater.api.quantities import GIB
from slackwater.decide.forecast.history import History, Question
from tests.unit.workloads import DAY, HOUR, workload

MINUTE, SLOT, WEEK = 60, 300, 7 * DAY
MONDAY = 1_704_067_200
OWNER_CORES, OWNER_MEMORY = 16, 16 * GIB
BALANCED = Question(Strategy.BALANCED, warmup=DAY)


def ages(days, step=SLOT):
    return np.arange(0, days * DAY, step, dtype=float)


def flat(age):
    return np.ones(len(age))


def between(age, start, end, level):
    return np.where((start <= age) & (age < end), level, 1.0)


def daily_peak(age):
    return between(age % DAY, 9 * HOUR, 17 * HOUR, 4)


def daily_wave(age):
    return 2 - np.cos(2 * np.pi * age / DAY)


def working_week(age):
    return np.where(age % WEEK < 5 * DAY, daily_peak(age), 1)


def tuesday_night(age):
    return between(age % WEEK, DAY + 2 * HOUR, DAY + 4 * HOUR, 5)


def trend(age):
    return 1 + age / (4 * DAY)


def level_shift(age):
    return between(age, 2.5 * DAY, np.inf, 3)


def one_spike(age):
    return between(age, 4.5 * DAY, 4.5 * DAY + HOUR, 100)


def random_walk(age, seed=0):
    steps = np.random.default_rng(seed).normal(0, 0.3, len(age))
    return np.exp(np.cumsum(steps * np.sqrt(np.gradient(age) / DAY)))


def noisy(levels, spread=0.05, seed=0):
    return levels * np.random.default_rng(seed).lognormal(0, spread, len(levels))


def service(age, levels):
    """A level of 1 is one core and one GiB."""
    return workload(MONDAY + age, levels, levels * GIB, OWNER_CORES, OWNER_MEMORY)


def job(runs, every=6 * HOUR, step=SLOT, *, named=True):
    """Each run is its levels, one for each step. A sample is dated by the end of its step."""
    started = np.repeat(every * np.arange(len(runs), dtype=float), [len(run) for run in runs])
    age = np.concatenate([step * np.arange(1, len(run) + 1) for run in runs])
    plain = service(started + age, np.concatenate(runs).astype(float))
    return replace(plain, run_started=MONDAY + started) if named else plain


def history_of(age, levels, step=SLOT, history=None):
    history = history or History()
    for time, level in zip((MONDAY + age).tolist(), levels.tolist(), strict=True):
        history.add(time, step, 1000 * level, GIB * level)
    return history
