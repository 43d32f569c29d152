"""A made-up trace, for trying the commands. Its shapes are common, and its figures describe no cluster."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from slackwater.api.names import Resource
from slackwater.api.quantities import GIB, MIB
from slackwater.simulate.trace import Floats, Trace, Workload

_STEP, _HOUR, _DAY = 300, 3600, 86400
_DAYS = 16
# Monday, 3 March 2025, 00:00 UTC.
_START = 1740960000

# From the age of each sample in seconds to CPU and memory, as multiples of a usual level.
Shape = Callable[[Generator, Floats], tuple[Floats, Floats]]


def _daily(random: Generator, age: Floats) -> tuple[Floats, Floats]:
    """Busiest in the evening, and no two days alike."""
    wave = (1 + np.cos(2 * math.pi * (age / _DAY - random.uniform(17, 21) / 24))) / 2
    load = 0.3 + 1.5 * wave**2 * _each_day(random, age, 0.12)
    return load, 0.8 + 0.25 * load


def _weekly(random: Generator, age: Floats) -> tuple[Floats, Floats]:
    """Office hours, from Monday to Friday."""
    hour = age % _DAY / _HOUR - random.uniform(7, 9)
    at_work = np.clip(np.minimum(hour, 10 - hour), 0, 1) * (age // _DAY % 7 < 5)
    load = 0.2 + 1.7 * at_work * _each_day(random, age, 0.15)
    return load, 0.7 + 0.35 * load


def _flat(random: Generator, age: Floats) -> tuple[Floats, Floats]:
    return _each_day(random, age, 0.03), np.ones_like(age)


def _bursty(random: Generator, age: Floats) -> tuple[Floats, Floats]:
    """Bursts of any height, at times that nothing announces."""
    burst = np.zeros_like(age)
    for start in random.uniform(0, age[-1], round(_DAYS * random.uniform(0.7, 4))):
        burst[(age >= start) & (age < start + random.exponential(1500))] = random.lognormal(0.6, 0.5)
    return 0.35 + burst, 0.75 + 0.25 * burst


def _leaking(random: Generator, age: Floats) -> tuple[Floats, Floats]:
    """Memory grows until a restart, every five to nine days."""
    cpu, _ = _daily(random, age)
    return cpu, 0.5 + 1.4 * (age / (random.uniform(5, 9) * _DAY) % 1)


def _shifting(random: Generator, age: Floats) -> tuple[Floats, Floats]:
    """A release in the second week makes it much heavier."""
    released = age > random.uniform(9, 13) * _DAY
    return np.where(released, 1.8, 0.7), np.where(released, 1.5, 0.8)


def _shrinking(random: Generator, age: Floats) -> tuple[Floats, Floats]:
    cpu, memory = _shifting(random, age)
    return 2.5 - cpu, 2.3 - memory


_SERVICES: dict[Shape, tuple[str, ...]] = {
    _daily: ("shop/storefront", "shop/cart", "shop/checkout", "shop/search", "media/player", "media/feed"),
    _weekly: ("office/wiki", "office/tickets", "office/dashboards", "office/billing"),
    _flat: ("platform/dns", "platform/cache", "platform/queue", "platform/auth", "shop/catalog-db"),
    _bursty: ("media/transcoder", "media/thumbnails", "platform/builds", "shop/mailer", "data/queries"),
    _leaking: ("shop/sessions", "media/comments"),
    _shifting: ("shop/recommender", "data/indexer"),
    _shrinking: ("office/old-portal",),
}
# Hours between runs, and the usual length of a run in minutes.
_CRON_JOBS = {"data/nightly-report": (24, 150), "data/export": (6, 70)}


def example_trace() -> Trace:
    random = np.random.default_rng(1)
    age = np.arange(0, _DAYS * _DAY, _STEP, dtype=np.float64)
    workloads = [
        _workload(random, name, age, *shape(random, age))
        for shape, names in _SERVICES.items()
        for name in names
    ]
    workloads += [_cron_job(random, name, age, *schedule) for name, schedule in _CRON_JOBS.items()]
    return Trace(tuple(sorted(workloads, key=lambda workload: workload.name)), skipped={})


def _cron_job(random: Generator, name: str, age: Floats, hours: int, minutes: int) -> Workload:
    """Each run loads its input, computes, and writes. Between runs there is no pod, and so no sample."""
    run, run_age = np.divmod(age, hours * _HOUR)
    size = random.lognormal(0, 0.1, int(run[-1]) + 1)[run.astype(int)]
    done = run_age / (minutes * 60 * size)
    cpu = np.select([done < 0.25, done < 0.8], [0.5, 2.0], 0.3)
    memory = size * np.interp(done, [0, 0.25, 0.8, 1], [0.2, 1.4, 1.6, 0.5])
    running = done < 1
    started = _START + run[running] * hours * _HOUR
    return _workload(random, name, age[running], cpu[running], memory[running], started)


def _workload(
    random: Generator, name: str, age: Floats, cpu: Floats, memory: Floats, run_started: Floats | None = None
) -> Workload:
    cores = random.choice([0.5, 1.0, 2.0, 4.0])
    size = cores * random.choice([1, 2, 4]) * GIB
    cpu = cpu * cores * random.uniform(0.1, 0.4) * _noise(random, len(age), random.uniform(0.08, 0.25))
    memory = memory * size * random.uniform(0.2, 0.45) * _noise(random, len(age), random.uniform(0.01, 0.05))
    return Workload(
        name,
        _START + age,
        request={Resource.CPU: np.full_like(age, cores), Resource.MEMORY: np.full_like(age, size)},
        usage={Resource.CPU: cpu.round(3), Resource.MEMORY: (memory / MIB).round() * MIB},
        run_started=run_started,
    )


def _each_day(random: Generator, age: Floats, spread: float) -> Floats:
    return np.interp(age / _DAY, np.arange(_DAYS + 1), random.lognormal(0, spread, _DAYS + 1))


def _noise(random: Generator, samples: int, spread: float) -> Floats:
    """A factor around 1 with heavy tails, which lingers for a few samples as real load does."""
    fading = 0.6 ** np.arange(12)
    lingering = np.convolve(random.standard_t(6, samples), fading / np.linalg.norm(fading))[:samples]
    return np.asarray(np.exp(spread * lingering), dtype=np.float64)
