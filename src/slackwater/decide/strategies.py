"""What each strategy keeps for an owner."""

import math
from dataclasses import dataclass

from slackwater.api.policy import Strategy


@dataclass(frozen=True, slots=True)
class Margins:
    # Scales every margin of a learned forecast, which makes the strategies points on one curve.
    caution: float
    # Where there is only a peak to go by.
    above_peak: float
    kept_share: float  # of the original request, so that an idle owner has room to start growing in
    gpu_headroom: float  # of the card; it has to last an owner for as long as a take-back takes
    gpu_relend_seconds: float
    gpu_margin: float  # of the card, above the forecast for a guarded owner


MARGINS = {
    Strategy.CONSERVATIVE: Margins(2.0, 1.5, 0.25, 0.25, 6 * 3600, 0.10),
    Strategy.BALANCED: Margins(1.0, 1.3, 0.10, 0.15, 3600, 0.02),
    Strategy.AGGRESSIVE: Margins(0.6, 1.15, 0.05, 0.10, 300, 0),
}


def with_margin(use: float, strategy: Strategy, floor: int) -> int:
    return max(math.ceil(use * MARGINS[strategy].above_peak), floor)
