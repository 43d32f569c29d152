"""The batch jobs that every scenario is offered."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slackwater.simulate.cluster.packing import Node
from slackwater.simulate.cluster.steps import Period, Size
from slackwater.simulate.trace import Floats, InputError

JOBS_PER_DEFAULT_NODE = 32
# Of the mean length.
SHORTEST, LONGEST = 0.5, 1.5
# The time to simulate grows with the first, and the time to choose who leaves with the second.
MOST_JOBS = 5_000_000
MOST_JOBS_PER_NODE = 512


@dataclass(frozen=True)
class Backlog:
    # Every job requests this much, and uses all of it.
    size: Size
    # Each job's seconds of work, oldest first.
    lengths: Floats


def default_job(standard: Size, nodes: Sequence[Node]) -> Size:
    """A share of the standard node, or more where an enlarged node would hold too many."""
    least = np.ceil(np.max([node.size for node in nodes], axis=0) / MOST_JOBS_PER_NODE)
    return Size(*np.maximum(np.array(standard) // JOBS_PER_DEFAULT_NODE, least).tolist())


def draw_backlog(nodes: Sequence[Node], size: Size, length: float, period: Period, seed: int) -> Backlog:
    """More work than the nodes could take on if they had no owners, so no scenario runs out of it."""
    places = [min(node.size.cpu // size.cpu, node.size.memory // size.memory) for node in nodes]
    if not any(places):
        raise InputError("a job is larger than every node; lower --job-cpu or --job-memory")
    if max(places) > MOST_JOBS_PER_NODE:
        raise InputError(
            f"a node would hold {max(places):,.0f} jobs, and the limit is {MOST_JOBS_PER_NODE}; "
            "raise --job-cpu or --job-memory"
        )
    # Each place can finish a period's worth of work, and hold one more job at the end.
    work = sum(places) * (period.seconds + LONGEST * length)
    if work / length > MOST_JOBS:
        raise InputError(
            f"{period.seconds / 86400:,.1f} days on these nodes would take {work / length:,.0f} jobs, and "
            f"the limit is {MOST_JOBS:,}; raise --job-length, --job-cpu or --job-memory, or shorten the trace"
        )
    most = int(work / (SHORTEST * length)) + 1
    lengths = np.random.default_rng(seed).uniform(SHORTEST * length, LONGEST * length, most)
    return Backlog(size, lengths[: np.searchsorted(lengths.cumsum(), work, side="right") + 1].copy())
