"""Feeds one workload's samples to the forecaster and the sizing rule, as the operator would."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from slackwater.api.names import Resource
from slackwater.api.policy import PolicySpec, Resize, Strategy, WorkloadKind
from slackwater.api.quantities import parse_duration
from slackwater.api.reasons import Reason
from slackwater.decide.amounts import SMALLEST_REQUEST, grown, is_worth_shrinking, kept_by_lender, needed
from slackwater.decide.forecast.history import History, Question
from slackwater.decide.forecast.series import SLOT_SECONDS
from slackwater.decide.peaks import window_of
from slackwater.simulate.runs import run_starts
from slackwater.simulate.trace import Floats, Workload

DEFAULT_WARMUP_SECONDS = parse_duration(PolicySpec().warmup)
_INTERVAL_SECONDS = parse_duration(Resize().interval)
# Decisions count CPU in millicores.
_SCALE = {Resource.CPU: 1000, Resource.MEMORY: 1}
_RESOURCES = tuple(enumerate(Resource))
_LONGEST_STEP_SECONDS = 3600


@dataclass(frozen=True)
class Replay:
    """Each array has what was decided on seeing that sample, so it holds from the next sample on."""

    request: Mapping[Resource, Floats]
    # If asked for: what the owner keeps when it lends instead. The rest of its own request is on offer.
    kept: Mapping[Resource, Floats]
    # As of the last sample.
    kind: WorkloadKind
    confidence: Mapping[Resource, float]


class _Pod:
    """The workload's pod under one strategy. Infinity stands for the owner's own request."""

    def __init__(self, history: History, question: Question, lending: bool) -> None:
        self._history, self.question, self._lending = history, question, lending
        self._current = [math.inf, math.inf]
        self._resized_at = -math.inf
        self.requests: list[float] = []
        self.kept: list[float] = []

    def decide(self, time: float, uses: Sequence[float], originals: Sequence[int]) -> None:
        history, question, requests = self._history, self.question, self._current
        may_shrink = time - self._resized_at >= _INTERVAL_SECONDS
        for index, resource in _RESOURCES:
            original, before = originals[index], requests[index]
            current = target = int(before) if before < original else original
            if question.warm:  # No agent is here to report the pod's own peak.
                peak = history.forecasters[resource].series.peak(window_of(question.warmup))
                question = replace(question, peak=peak)
            forecast = history.forecast(resource, question)
            if isinstance(forecast, Reason):
                target = kept = original
            else:
                learned = forecast.learned
                kept = needed(resource, forecast, original, question.strategy)
                smallest = SMALLEST_REQUEST[resource]
                wanted = kept if kept > smallest else smallest
                if wanted > current:
                    target = grown(wanted, current, uses[index], learned=learned)
                elif may_shrink and is_worth_shrinking(resource, wanted, current, original, learned=learned):
                    target = wanted
                if self._lending and learned:
                    forecaster = history.forecasters[resource]
                    kept = kept_by_lender(kept, forecaster, uses[index], original, question.strategy)
            if target >= original:
                target, requests[index] = original, math.inf
            else:
                requests[index] = target
            if target != current:
                self._resized_at = time
            if self._lending:
                self.kept.append(kept)
        self.requests += requests

    def start_over(self) -> None:
        """The next sample may be of a new pod, which starts with its owner's requests."""
        self._current = [math.inf, math.inf]
        self.requests[-2:] = self._current


def replay(
    workload: Workload,
    strategies: Sequence[Strategy],
    warmup: float = DEFAULT_WARMUP_SECONDS,
    *,
    lending: bool = False,
) -> dict[Strategy, Replay]:
    """No decision depends on a later sample or on another workload."""
    times = workload.time.tolist()
    starts = run_starts(times) if workload.run_started is None else workload.run_started.tolist()
    uses = zip(*((workload.usage[r] * _SCALE[r]).tolist() for r in Resource), strict=True)
    originals = zip(*(map(round, (workload.request[r] * _SCALE[r]).tolist()) for r in Resource), strict=True)
    history = History()
    pods = [_Pod(history, Question(strategy, warmup), lending) for strategy in strategies]
    before, running = times[0], None
    step = last_gap = _LONGEST_STEP_SECONDS
    for time, started, use, original in zip(times, starts, uses, originals, strict=True):
        # A gap is not watched time, unless it is short or comes twice in a row: then it is the new step.
        gap = time - before
        covers = gap if gap <= 2 * step or gap <= SLOT_SECONDS or _is_step(gap, last_gap) else step
        before, last_gap, step = time, gap, covers if 0 < covers <= _LONGEST_STEP_SECONDS else step
        history.add(time, covers, *use)
        if started is not None:
            history.add_run(started, time, *use)
        for pod in pods:
            if started is not None or running is not None:
                warm = started is not None and time - started >= warmup
                pod.question = replace(pod.question, run_started=started, warm=warm)
            pod.decide(time, use, original)
            if started is not None and history.signatures[Resource.CPU].may_end_by(started, time + step / 2):
                pod.start_over()
        running = started
    return {
        pod.question.strategy: Replay(
            _in_trace_units(pod.requests, workload),
            _in_trace_units(pod.kept, workload) if lending else {},
            history.kind(pod.question),
            {resource: history.confidence(resource, pod.question) for resource in Resource},
        )
        for pod in pods
    }


def _is_step(gap: float, last_gap: float) -> bool:
    return gap <= _LONGEST_STEP_SECONDS and gap <= 2 * last_gap


def _in_trace_units(pairs: list[float], workload: Workload) -> dict[Resource, Floats]:
    table = np.array(pairs, dtype=np.float64).reshape(-1, len(Resource))
    return {r: np.minimum(table[:, index] / _SCALE[r], workload.request[r]) for index, r in _RESOURCES}
