"""Measured use over time. Here, as in the files, CPU is in cores and memory in bytes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slackwater.api.names import Resource

Floats = NDArray[np.float64]


class InputError(Exception):
    """Something that the user gave cannot be used. The message names the cause, and is shown as it is."""


@dataclass(frozen=True)
class Workload:
    """Every array has one finite, non-negative entry for each sample, and there is at least one sample."""

    name: str
    # Epoch seconds, strictly increasing.
    time: Floats
    # What the owner asked for, and what was used.
    request: Mapping[Resource, Floats]
    usage: Mapping[Resource, Floats]
    # For a workload that is known to be a Job: when the run that each sample belongs to began.
    run_started: Floats | None = None


@dataclass(frozen=True)
class Trace:
    # Sorted by name.
    workloads: tuple[Workload, ...]
    # How many rows were left out, by cause.
    skipped: Mapping[str, int]


@dataclass(frozen=True)
class CardUse:
    """What one card's owner used. The arrays are as in a Workload."""

    name: str
    time: Floats
    used: Floats


@dataclass(frozen=True)
class GpuTrace:
    # Sorted by name.
    cards: tuple[CardUse, ...]
    skipped: Mapping[str, int]
