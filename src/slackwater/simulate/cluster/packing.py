"""Chooses the nodes, and places each owner on one of them for the whole trace."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slackwater.api.quantities import GIB
from slackwater.simulate.cluster.owners import Owner
from slackwater.simulate.cluster.steps import Period, Size, Steps
from slackwater.simulate.trace import Floats

OWNERS_PER_DEFAULT_NODE = 8
_SMALLEST_DEFAULT_NODE = Size(1000, GIB)
# The kubelet's default. Without it, owners that request nothing would all share one node.
_MOST_OWNERS = 110
# Owners that are never there in the same slice of the trace can have the same room.
_SLICES = 256


@dataclass(frozen=True)
class Node:
    size: Size
    # Positions in the list of owners.
    owners: Sequence[int]


def default_node(owners: Sequence[Owner]) -> Size:
    """A power of two of cores and of GiB. Where an owner requests none of a resource, its use stands in."""
    requests = np.array([owner.own_request.amounts.max(axis=0, initial=0) for owner in owners])
    uses = np.array([owner.use.amounts.max(axis=0) for owner in owners])
    needed = np.where(requests > 0, requests, uses).mean(axis=0) * min(len(owners), OWNERS_PER_DEFAULT_NODE)
    doublings = np.ceil(np.log2(np.maximum(needed / _SMALLEST_DEFAULT_NODE, 1)))
    return Size(*(2**doublings * _SMALLEST_DEFAULT_NODE).tolist())


def pack(owners: Sequence[Owner], size: Size, period: Period) -> list[Node]:
    """Largest first, and a node is added only for an owner that fits on none. It is enlarged if need be.

    The owners' own requests never exceed their node, so it is always enough for the jobs to leave.
    """
    cuts = np.linspace(*period, _SLICES + 1)
    needs = [_needs(owner, cuts) for owner in owners]
    standard = np.array([*size, _MOST_OWNERS], dtype=np.float64)
    free = np.empty((len(owners), _SLICES, 3))
    sizes: list[Size] = []
    placed: list[list[int]] = []
    for index in sorted(range(len(owners)), key=lambda i: -(needs[i] / standard)[:, :2].max()):
        need = needs[index]
        peaks = need.argmax(axis=0)
        # Looking at the owner's peaks first rules out most nodes cheaply.
        likely = np.flatnonzero((free[: len(sizes), peaks] >= need[peaks]).all(axis=(1, 2))).tolist()
        likely.sort(key=lambda node: len(placed[node]))
        node = next((node for node in likely if (free[node] >= need).all()), len(sizes))
        if node == len(sizes):
            free[node] = np.maximum(standard, need.max(axis=0))
            sizes.append(Size(*free[node, 0, :2].tolist()))
            placed.append([])
        free[node] -= need
        placed[node].append(index)
    return [Node(*node) for node in zip(sizes, placed, strict=True)]


def _needs(owner: Owner, cuts: Floats) -> Floats:
    """For each slice: the highest requests, and one pod if the owner requests or uses anything."""
    requests = _peaks(owner.own_request, cuts)
    return np.column_stack([requests, (requests + _peaks(owner.use, cuts)).any(axis=1)])


def _peaks(steps: Steps, cuts: Floats) -> Floats:
    times = np.union1d(cuts[:-1], steps.time[(steps.time > cuts[0]) & (steps.time < cuts[-1])])
    return np.maximum.reduceat(steps.at(times), np.searchsorted(times, cuts[:-1]))
