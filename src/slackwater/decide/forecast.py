"""What an owner is expected to need: its recent peak plus a margin."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from slackwater.api.names import Resource
from slackwater.api.policy import GPU_MEMORY, Strategy
from slackwater.api.quantities import MIB

# The shortest look-back, so that a warm-up of a few seconds does not make requests follow every ripple.
SHORTEST_WINDOW_SECONDS = 30
# Peaks are rounded up to steps this far apart. That bounds the history, and keeps noise out of the ledger.
_STEP = 1.05
_UNIT: Mapping[str, int] = {Resource.CPU: 1, Resource.MEMORY: MIB, GPU_MEMORY: 256 * MIB}


@dataclass(frozen=True, slots=True)
class Margins:
    above_peak: float
    kept_share: float  # of the original request, so that an idle owner has room to start growing in
    gpu_headroom: float  # of the card; it has to last an owner for as long as a take-back takes
    gpu_relend_seconds: float


MARGINS = {
    Strategy.CONSERVATIVE: Margins(1.5, 0.25, 0.25, 6 * 3600),
    Strategy.BALANCED: Margins(1.3, 0.10, 0.15, 3600),
    Strategy.AGGRESSIVE: Margins(1.15, 0.05, 0.10, 300),
}


def forecast(use: int, strategy: Strategy, floor: int) -> int:
    return max(math.ceil(use * MARGINS[strategy].above_peak), floor)


def round_up(resource: str, amount: float) -> int:
    unit = _UNIT[resource]
    units = max(1, math.ceil(amount / unit))
    if resource == GPU_MEMORY:  # A card has few enough units as it is.
        return units * unit
    level = 1
    while level < units:
        level = math.ceil(level * _STEP)
    return level * unit


@dataclass(frozen=True, slots=True)
class History:
    """When use was last at each level, highest and oldest first, which gives the peak of any window.

    Time here is observed time, so neither a gap in the data nor a clock jump ages a peak out.
    """

    steps: tuple[tuple[int, float], ...] = ()
    observed_seconds: float = 0

    def with_sample(self, level: int, elapsed: float) -> "History":
        observed = self.observed_seconds + elapsed
        higher = tuple(step for step in self.steps if step[0] > level)
        return History((*higher, (level, observed)), observed)

    def peak(self, window: float) -> int:
        return next((level for level, seen in self.steps if seen >= self.observed_seconds - window), 0)
