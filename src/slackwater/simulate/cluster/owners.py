"""Turns a workload's samples, and the decisions made on them, into amounts in continuous time."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slackwater.api.names import Resource
from slackwater.simulate.cluster.steps import Steps
from slackwater.simulate.trace import Floats, InputError, Workload

# A shorter silence is more likely a gap in the measurements than a workload that stopped.
AWAY_AFTER_SECONDS = 2 * 3600
_AWAY_AFTER_STEPS = 3
# Beyond any machine, and small enough for sums to stay exact.
LARGEST_AMOUNT = 2**48


@dataclass(frozen=True)
class Owner:
    name: str
    # Both are zero while it is away.
    own_request: Steps
    use: Steps
    sample_time: Floats
    # Whether it goes away after each sample.
    leaves: NDArray[np.bool_]

    def wanted(self, decided: Mapping[Resource, Floats], delay: float) -> Steps:
        """The request that it asks its node for, given what was decided on seeing each sample."""
        amounts = _whole(_amounts(decided))
        own_when_decided = self.own_request.at(np.nextafter(self.sample_time, -np.inf))
        # What was not shrunk follows the owner's own changes, and a new pod comes with its own request.
        amounts[(amounts >= own_when_decided) | self.leaves[:, None]] = LARGEST_AMOUNT
        effective = np.where(self.leaves, self.sample_time, self.sample_time + delay)
        # A decision that is still on its way when the owner leaves is dropped.
        arrives = effective <= np.minimum.accumulate(effective[::-1])[::-1]
        ceiling = Steps(
            np.append(-np.inf, effective[arrives]), np.vstack([[LARGEST_AMOUNT] * 2, amounts[arrives]])
        ).without_repeats()
        time = np.union1d(self.own_request.time, ceiling.time[1:])
        return Steps(time, np.minimum(self.own_request.at(time), ceiling.at(time))).without_repeats()


def owner_of(workload: Workload, step: float) -> Owner:
    """A sample tells of the time since the one before, so no decision covers the use that prompted it."""
    request, use = _amounts(workload.request), _amounts(workload.usage)
    if max(request.max(), use.max()) >= LARGEST_AMOUNT:
        raise InputError(
            f"the workload {workload.name!r} is larger than any node; CPU is read in cores, memory in bytes"
        )
    gaps = np.diff(workload.time)
    away = gaps > max(AWAY_AFTER_SECONDS, _AWAY_AFTER_STEPS * step)
    if workload.run_started is not None:
        away |= (np.diff(workload.run_started) != 0) & (gaps > 1.5 * step)
    leaves = np.append(away, True)
    begins = np.where(np.roll(leaves, 1), workload.time - step, np.roll(workload.time, 1))
    after_leaving = np.flatnonzero(leaves) + 1
    time = np.insert(begins, after_leaving, workload.time[leaves])
    return Owner(
        workload.name,
        Steps(time, np.insert(_whole(request), after_leaving, 0, axis=0)).without_repeats(),
        Steps(time, np.insert(use, after_leaving, 0, axis=0)),
        workload.time,
        leaves,
    )


def _amounts(series: Mapping[Resource, Floats]) -> Floats:
    millicores = np.minimum(series[Resource.CPU], LARGEST_AMOUNT) * 1000
    return np.column_stack([millicores, series[Resource.MEMORY]])


def _whole(amounts: Floats) -> Floats:
    """Rounded up, as Kubernetes does, but not for the error in a float such as 1.1 * 1000."""
    whole: Floats = np.ceil(amounts - 1e-6).clip(min=0)
    return whole
