"""Finds the runs of a Job in a trace that does not name them."""

import math
from collections.abc import Sequence
from itertools import pairwise

_SHORTEST_PAUSE_SECONDS = 600
_LONGEST_RUN_SECONDS = 12 * 3600
_MOST_LONE_SAMPLES = 3


def run_starts(times: Sequence[float]) -> list[float | None]:
    """When each sample's run began, judged by earlier samples alone.

    Samples are a run if those before them were short and were followed by a pause at least as long.
    Several lone samples in a row are no runs: the trace has changed to a longer step.
    """
    starts: list[float | None] = [None]
    began, step, started, lone = times[0], math.inf, None, 0
    for before, time in pairwise(times):
        pause = time - before
        if pause > _SHORTEST_PAUSE_SECONDS and pause > 2.5 * step:
            # A sample describes the step before it.
            started = time - step if before - began <= min(pause, _LONGEST_RUN_SECONDS) else None
            began, lone = time, lone + (before == began)
            if lone > _MOST_LONE_SAMPLES:
                step, started = pause, None
        else:
            step, lone = pause, 0
        if started is not None and time - began > _LONGEST_RUN_SECONDS:
            started = None
        starts.append(started)
    return starts
