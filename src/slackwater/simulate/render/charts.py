"""The geometry of plots. Places are percentages of the plot, so that it fits any width and its text does not
scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slackwater.simulate.render.figures import moment, number
from slackwater.simulate.report import BarPlot, TimePlot
from slackwater.simulate.trace import Floats

# Lines are drawn on a square of this many units, which the page stretches.
GRID = 2000
# About one for each pixel.
_COLUMNS = 500
# As many as fit on a phone.
_MOST_TICKS = 5
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_TIME_STEPS = (
    *(1, 5, 15, 30),
    *(_MINUTE * minutes for minutes in (1, 2, 5, 10, 15, 30)),
    *(_HOUR * hours for hours in (1, 2, 3, 6, 12)),
    *(_DAY * days for days in (1, 2, 3, 4, 5, 7, 14, 28)),
)


@dataclass(frozen=True)
class Tick:
    place: float
    label: str


@dataclass(frozen=True)
class Lines:
    # SVG path data, by name.
    paths: dict[str, str]
    time_ticks: list[Tick]
    value_ticks: list[Tick]
    period: str


@dataclass(frozen=True)
class Bar:
    name: str
    series: int
    length: float
    label: str


def lines(plot: TimePlot) -> Lines | None:
    """None if there is nothing to draw."""
    time = np.asarray(plot.time, dtype=np.float64)
    named = {name: np.asarray(values, dtype=np.float64) for name, values in plot.lines.items()}
    known = [finite for values in named.values() if (finite := values[np.isfinite(values)]).size]
    if not known:
        return None
    start, length = float(time[0]), float(time[-1] - time[0]) or 1.0
    levels = _round_levels(min(values.min() for values in known), max(values.max() for values in known))
    top, height = levels[-1], levels[-1] - levels[0]
    return Lines(
        paths={name: _path((time - start) / length, (top - v) / height) for name, v in named.items()},
        time_ticks=_time_ticks(start, length),
        value_ticks=[Tick(100 * (top - level) / height, _level_label(level)) for level in levels],
        period=f"{moment(start, '%Y-%m-%d %H:%M')} to {moment(float(time[-1]))}",
    )


def bars(plot: BarPlot) -> list[tuple[str, list[Bar]]]:
    """The bars under each heading. A single series needs no headings, so its bars take the groups' names."""
    longest = max((v for values in plot.series.values() for v in values if math.isfinite(v)), default=0)

    def bar(name: str, series: int, value: float) -> Bar:
        return Bar(name, series, 100 * value / longest if 0 < value < math.inf else 0, number(value))

    if len(plot.series) == 1:
        (values,) = plot.series.values()
        return [("", [bar(group, 0, value) for group, value in zip(plot.groups, values, strict=True)])]
    return [
        (group, [bar(name, n, values[index]) for n, (name, values) in enumerate(plot.series.items())])
        for index, group in enumerate(plot.groups)
    ]


def thinned(across: Floats, values: Floats) -> NDArray[np.intp]:
    """The points worth drawing: each column's highest and lowest, and where it was last broken off."""
    starts = np.flatnonzero(np.diff(np.floor(across * _COLUMNS), prepend=-1))
    kept = {0, len(values) - 1}
    for start, column in zip(starts, np.split(values, starts[1:]), strict=True):
        known = np.isfinite(column)
        kept.update(start + np.flatnonzero(~known)[-1:])
        kept.add(int(start + np.where(known, column, -np.inf).argmax()))
        kept.add(int(start + np.where(known, column, np.inf).argmin()))
    return np.array(sorted(kept), dtype=np.intp)


def _path(across: Floats, down: Floats) -> str:
    points = thinned(across, down)
    moves: list[str] = []
    last_y = None
    for x, y in zip(np.rint(across[points] * GRID), np.rint(down[points] * GRID), strict=True):
        if not math.isfinite(y):
            last_y = None
            continue
        if last_y is None:
            # A stroke of no length shows a lone point as a dot.
            moves.append(f"M{x:.0f} {y:.0f}h0")
        elif y != last_y:
            moves.append(f"L{x:.0f} {y:.0f}")
        elif moves[-1].startswith("H"):
            moves[-1] = f"H{x:.0f}"
        else:
            moves.append(f"H{x:.0f}")
        last_y = y
    return "".join(moves)


def _round_levels(low: float, high: float) -> Sequence[float]:
    """Zero is always among them, so that the heights of two lines compare as their values do."""
    low, high = min(low, 0), max(high, 0)
    high = high if high - low > 1e-12 else 1
    step = _round_step((high - low) / _MOST_TICKS)
    return [step * n for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 2.5, 5, 10, 20) if power * factor >= least)


def _level_label(level: float) -> str:
    for size, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(level) >= size:
            return f"{level / size:.4g}{prefix}"
    return f"{level:.4g}"


def _time_ticks(start: float, length: float) -> list[Tick]:
    least = length / _MOST_TICKS
    step = next((step for step in _TIME_STEPS if step > least), 0) or _DAY * _round_step(least / _DAY)
    ticks = []
    for n in range(math.ceil(start / step), math.floor((start + length) / step) + 1)[:_MOST_TICKS]:
        if step < _MINUTE:
            pattern = "%H:%M:%S"
        elif n * step % _DAY:
            pattern = "%H:%M"
        else:
            pattern = "%d %b" if length < 365 * _DAY else "%b %Y"
        ticks.append(Tick(100 * (n * step - start) / length, moment(n * step, pattern)))
    return ticks
