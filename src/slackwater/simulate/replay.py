"""Feeds one workload's samples to the forecaster and the sizing rule, as the operator would."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from slackwater.api.names import Resource
from slackwater.api.policy import Strategy, WorkloadKind
from slackwater.decide.forecast import MARGINS
from slackwater.simulate.trace import Floats, Workload

DEFAULT_WARMUP_SECONDS = 86400


@dataclass(frozen=True)
class Replay:
    """Each array has what was decided on seeing that sample, so it holds from the next sample on."""

    request: Mapping[Resource, Floats]
    # What the owner keeps when it lends instead. The rest of its own request is on offer.
    kept: Mapping[Resource, Floats]
    # As of the last sample.
    kind: WorkloadKind
    confidence: Mapping[Resource, float]


def replay(
    workload: Workload, strategies: Sequence[Strategy], warmup: float = DEFAULT_WARMUP_SECONDS
) -> dict[Strategy, Replay]:
    """No decision depends on a later sample or on another workload."""
    starts = np.searchsorted(workload.time, workload.time - warmup)
    warm = workload.time - workload.time[0] >= warmup
    peaks = {
        r: np.array([u[a : b + 1].max() for b, a in enumerate(starts)]) for r, u in workload.usage.items()
    }
    replays = {}
    for strategy in strategies:
        asked = {
            r: np.where(warm, np.minimum(peaks[r] * MARGINS[strategy].above_peak, own), own)
            for r, own in workload.request.items()
        }
        replays[strategy] = Replay(asked, asked, WorkloadKind.NON_CYCLIC, dict.fromkeys(Resource, 0.0))
    return replays
