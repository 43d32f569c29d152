"""The plots of a comparison: the scores, the whole trace over time, and a few workloads."""

from collections.abc import Iterator, Mapping

import numpy as np

from slackwater.api.names import Resource
from slackwater.api.quantities import GIB
from slackwater.simulate.render.figures import RESOURCE_NAMES, span
from slackwater.simulate.report import BarPlot, TimePlot
from slackwater.simulate.scores import typical_step
from slackwater.simulate.sizing.compare import Comparison, Outcome, Scores, Sizer, beside_peers
from slackwater.simulate.sizing.timeline import lines, silences
from slackwater.simulate.trace import Floats

_UNITS = {Resource.CPU: ("cores", 1), Resource.MEMORY: ("GiB", GIB)}


def score_plots(scores: Scores) -> Iterator[BarPlot]:
    for title, figure, unit in (
        ("Reserved", "reserved", "% of the owners' requests"),
        ("Shortfall rate", "shortfall_rate", "% of samples"),
    ):
        series = {str(s): [100 * (getattr(scores[r][s], figure) or 0) for r in Resource] for s in Sizer}
        yield BarPlot(title, unit, list(RESOURCE_NAMES.values()), series)


def total_plots(comparison: Comparison) -> Iterator[TimePlot]:
    timeline = comparison.timeline
    note = f"Means over {span(timeline.interval)}."
    return _plots("all workloads", timeline.time, timeline.totals, note)


def workload_plots(comparison: Comparison, outcome: Outcome, note: str) -> Iterator[TimePlot]:
    workload = outcome.workload
    step = typical_step([workload]) or 0
    gaps = np.flatnonzero(silences(workload, step)[:-1]) + 1
    broken = {
        resource: {name: np.insert(values, gaps, np.nan) for name, values in named.items()}
        for resource, named in lines(
            workload, beside_peers(workload, outcome.decisions, comparison.start)
        ).items()
    }
    return _plots(workload.name, np.insert(workload.time, gaps, workload.time[gaps - 1] + step), broken, note)


def _plots(
    subject: str, time: Floats, named: Mapping[Resource, Mapping[str, Floats]], note: str
) -> Iterator[TimePlot]:
    for resource, (unit, size) in _UNITS.items():
        # A memoryview is a sequence of floats that takes no more room than the array.
        scaled = {name: (values / size).data for name, values in named[resource].items()}
        yield TimePlot(f"{RESOURCE_NAMES[resource]} of {subject}", unit, time.data, scaled, note)
