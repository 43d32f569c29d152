"""What the closed hours of a series say about the open hour and the next."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from slackwater.api.history import Cycle
from slackwater.decide.forecast.cycles import expected_peak, same_hour


@dataclass(frozen=True, slots=True)
class Outlook:
    # Of the last 24 hourly peaks: the lowest, the median and the highest.
    low: float = 0
    usual: float = 0
    day_peak: float = 0
    peak: float = 0
    # The peak before the last hour. A climb is compared with it, so that it cannot vouch for itself.
    settled_peak: float = math.inf
    # For the open hour alone, and for it and the next together: what the cycle foretells, and the week's
    # highest use within an hour of that time of day.
    expected: tuple[float, float] = (0, 0)
    time_of_day: tuple[float, float] = (0, 0)


def outlook_of(hours: Sequence[float], cycle: Cycle | None) -> Outlook:
    day = hours[-24:]
    watched = hours if all(day) else list(filter(None, hours))
    if not watched:
        return Outlook()
    day = sorted(watched[-24:])
    settled = max(watched[:-1], default=0)
    now, coming = expected_peak(hours, cycle, 0), expected_peak(hours, cycle, 1)
    around = [max(same_hour(hours, ahead), default=0) for ahead in (-1, 0, 1, 2)]
    return Outlook(
        low=day[0],
        usual=day[len(day) // 2],
        day_peak=day[-1],
        peak=max(settled, watched[-1]),
        settled_peak=settled or math.inf,
        expected=(now, max(now, coming)),
        time_of_day=(max(around[:3]), max(around)),
    )
