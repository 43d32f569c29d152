"""How much of a card is kept for its owner. The agent and `simulate gpu-lending` both decide it here."""

import math
from dataclasses import dataclass

from slackwater.api.ledger import GpuTerms
from slackwater.api.policy import GPU_MEMORY, Strategy
from slackwater.decide.peaks import Staircase, round_up
from slackwater.decide.strategies import MARGINS

# The peaks of these windows are averaged, so a surge is forgotten in steps, and a recurring one never.
_WINDOW_SECONDS = (900, 3600, 3 * 3600)
# An owner whose use is moving, as when it swaps models, is the likeliest to pass its peak.
_SWING_SECONDS = 300
_SHARE_OF_SWING = 0.25


@dataclass(frozen=True, slots=True)
class Reserve:
    """In bytes."""

    peak: int  # what the owner is expected to reach
    lendable: int
    headroom: int  # borrowers leave as soon as less than this is free beside their loans


def reserve_for(
    used: Staircase, idle: Staircase, usable: int, strategy: Strategy, terms: GpuTerms
) -> Reserve:
    """`idle` is the history of `usable` less the owner's use, and so tells how low that use has been."""
    margins = MARGINS[strategy]
    if terms.guard_required and terms.forecast:
        peak = _expected_peak(used, idle, usable)
        margin = math.ceil(usable * margins.gpu_margin)
    else:
        peak = used.peak(terms.relend_after_seconds)
        margin = math.ceil(usable * margins.gpu_headroom)
    # A guarded owner can wait for its memory, so nobody has to leave ahead of need.
    return Reserve(peak, max(0, usable - peak - margin), 0 if terms.guard_required else margin)


def _expected_peak(used: Staircase, idle: Staircase, usable: int) -> int:
    level = sum(map(used.peak, _WINDOW_SECONDS)) / len(_WINDOW_SECONDS)
    swing = max(0, used.peak(_SWING_SECONDS) + idle.peak(_SWING_SECONDS) - usable)
    return round_up(GPU_MEMORY, level + _SHARE_OF_SWING * swing)
