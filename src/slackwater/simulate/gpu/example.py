"""A made-up GPU trace, for trying the command. Its figures describe no cluster."""

import numpy as np
from numpy.random import Generator

from slackwater.api.quantities import MIB
from slackwater.simulate.trace import CardUse, Floats, GpuTrace

_STEP, _SAMPLES = 60, 2 * 24 * 60
# Monday, 3 March 2025, 00:00 UTC.
_START = 1740960000
# The usual share of the card, busy spells a day, and the mean share that a sample in one adds.
_OWNERS = {
    "chat/small-model": (0.35, 3, 0.03),
    "chat/large-model": (0.7, 4, 0.02),
    "images/generator": (0.45, 14, 0.05),
    "images/upscaler": (0.25, 8, 0.06),
    "research/notebook": (0.05, 2, 0.15),
    "search/embeddings": (0.2, 0, 0),
}


def example_gpu_trace(size: int) -> GpuTrace:
    random = np.random.default_rng(1)
    time = _START + _STEP * np.arange(_SAMPLES, dtype=np.float64)
    cards = (
        CardUse(name, time, np.floor(_shares(random, *habits) * size / MIB) * MIB)
        for name, habits in sorted(_OWNERS.items())
    )
    return GpuTrace(tuple(cards), skipped={})


def _shares(random: Generator, usual: float, spells_a_day: int, surge: float) -> Floats:
    shares = np.full(_SAMPLES, usual)
    for start in random.integers(0, _SAMPLES, 2 * spells_a_day):
        spell = shares[start : start + int(random.exponential(40))]
        spell += random.exponential(surge, len(spell))
    return shares.clip(max=0.98)
