"""What is on offer after each sample of a card, under each strategy and under a plain baseline."""

from collections import deque
from collections.abc import Mapping

import numpy as np

from slackwater.api.ledger import GpuTerms
from slackwater.api.policy import GPU_MEMORY, Strategy
from slackwater.api.quantities import GIB
from slackwater.decide.gpu_forecast import reserve_for
from slackwater.decide.peaks import Staircase, round_up
from slackwater.simulate.trace import CardUse, Floats

BASELINE = "Baseline"
_BASELINE_SECONDS, _BASELINE_MARGIN = 3600, 4 * GIB

# A policy's defaults. Neither duration enters a forecast.
_TERMS = GpuTerms(guard_required=True, forecast=True, relend_after_seconds=0, max_stall_seconds=0)
# As in the agent, a gap in the data ages no peak out.
GAP_STEPS = 3

Offers = Mapping[str, Floats]


def offers(card: CardUse, size: int, step: float) -> Offers:
    """In bytes. Each uses no later sample."""
    lendable = {str(strategy): np.empty_like(card.used) for strategy in Strategy}
    elapsed = np.diff(card.time, prepend=card.time[0]).clip(max=GAP_STEPS * step)
    used = idle = Staircase()
    for sample, (use, seconds) in enumerate(zip(card.used.data, elapsed.data, strict=True)):
        used = used.with_sample(round_up(GPU_MEMORY, use), seconds)
        idle = idle.with_sample(round_up(GPU_MEMORY, size - use), seconds)
        for strategy in Strategy:
            lendable[strategy][sample] = reserve_for(used, idle, size, strategy, _TERMS).lendable
    return lendable | {BASELINE: (size - _recent_peaks(card) - _BASELINE_MARGIN).clip(min=0)}


def _recent_peaks(card: CardUse) -> Floats:
    peaks = np.empty_like(card.used)
    falling: deque[tuple[float, float]] = deque()
    for sample, (time, use) in enumerate(zip(card.time.data, card.used.data, strict=True)):
        while falling and falling[-1][1] <= use:
            falling.pop()
        falling.append((time, use))
        while falling[0][0] < time - _BASELINE_SECONDS:
            falling.popleft()
        peaks[sample] = falling[0][1]
    return peaks
