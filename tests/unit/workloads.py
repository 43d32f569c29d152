"""Builds a trace's workloads, showing only what matters to a test."""

import numpy as np

from slackwater.api.names import Resource
from slackwater.api.quantities import GIB
from slackwater.simulate.trace import Workload

CPU, MEMORY = Resource.CPU, Resource.MEMORY
HOUR, DAY = 3600, 86400
START = 1_700_000_000


def workload(time, cpu=0.5, memory=GIB, cpu_request=4, memory_request=8 * GIB, name="web"):
    """Each amount is one number for all samples, or one for each."""
    time = np.asarray(time, dtype=float)
    return Workload(name, time, amounts(time, cpu_request, memory_request), amounts(time, cpu, memory))


def amounts(time, cpu, memory=np.inf):
    return {CPU: np.full(len(time), cpu, dtype=float), MEMORY: np.full(len(time), memory, dtype=float)}


def hours(count, start=START):
    return start + HOUR * np.arange(count)
