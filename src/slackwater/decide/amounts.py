"""From a forecast to a request, and to what a lender keeps. The operator and the simulator share this."""

import math

from slackwater.api.names import Resource
from slackwater.api.policy import Strategy
from slackwater.api.quantities import MIB
from slackwater.decide.forecast.forecaster import Forecaster
from slackwater.decide.forecast.history import Forecast
from slackwater.decide.strategies import MARGINS, with_margin

SMALLEST_REQUEST = {Resource.CPU: 10, Resource.MEMORY: 32 * MIB}
_UNIT = {Resource.CPU: 1, Resource.MEMORY: MIB}
# A smaller change is not worth a write.
_SMALLEST_CHANGE = 0.1
# A learned forecast moves with every sample. A shrink has to be this share of the current request, plus
# this share of the original one.
_DEAD_BAND = {Resource.CPU: (0.23, 0.0), Resource.MEMORY: (0.17, 0.03)}


def kept_share(original: float, strategy: Strategy) -> int:
    return math.ceil(original * MARGINS[strategy].kept_share)


def needed(resource: Resource, forecast: Forecast, original: float, strategy: Strategy) -> int:
    if forecast.learned:
        return math.ceil(forecast.bound / _UNIT[resource]) * _UNIT[resource]
    return max(math.ceil(forecast.bound), kept_share(original, strategy))


def grown(wanted: int, current: int, use: float, *, learned: bool) -> int:
    if learned:
        return max(wanted, math.ceil(current * (1 + _SMALLEST_CHANGE)))
    # Use that has passed the request may be held down by it, so the peak understates the need.
    return max(wanted, 2 * current) if use > current else wanted


def is_worth_shrinking(
    resource: Resource, wanted: int, current: int, original: int, *, learned: bool
) -> bool:
    of_current, of_original = _DEAD_BAND[resource] if learned else (_SMALLEST_CHANGE, 0)
    return wanted <= current * (1 - of_current) - original * of_original


def kept_by_lender(need: int, forecaster: Forecaster, use: float, original: float, strategy: Strategy) -> int:
    """Under a learned forecast. A take-back costs more than a resize, so a lender looks an hour each way.
    It also keeps what its agent does, which would otherwise send new borrowers away at once. It does without
    the fixed headroom, which is most of a small pod, since a loan can be taken back."""
    need -= int(forecaster.weights.headroom * MARGINS[strategy].caution)
    return max(
        need, with_margin(max(use, forecaster.hour_around()), strategy, kept_share(original, strategy))
    )
