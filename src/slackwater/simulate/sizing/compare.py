"""Replays Slackwater and its peers on a trace, and scores them alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from slackwater.api.names import Resource
from slackwater.api.policy import Strategy, WorkloadKind
from slackwater.simulate import peers
from slackwater.simulate.parallel import replay_each
from slackwater.simulate.scores import UNSCORED_SECONDS, Decisions, Score, Tally, score, tally, typical_step
from slackwater.simulate.sizing.timeline import Timeline
from slackwater.simulate.trace import Trace, Workload


class Sizer(StrEnum):
    SLACKWATER = "Slackwater"
    VPA = "VPA"
    KRR = "KRR"


Tallies = Mapping[Sizer, Mapping[Resource, Tally]]
Scores = Mapping[Resource, Mapping[Sizer, Score]]


@dataclass(frozen=True)
class Outcome:
    workload: Workload
    kind: WorkloadKind
    confidence: Mapping[Resource, float]
    # Slackwater's. The peers' are not kept, since they are quick to make again.
    decisions: Decisions
    on_time: Tallies
    late: Tallies


@dataclass(frozen=True)
class Comparison:
    strategy: Strategy
    warmup: float
    start: float
    end: float
    step: float | None
    outcomes: Sequence[Outcome]
    timeline: Timeline

    @property
    def scored_after(self) -> float:
        return self.start + UNSCORED_SECONDS

    def scores(self, tallies: Iterable[Tallies]) -> Scores | None:
        """Of some workloads together, or None if none of their samples is scored."""
        parts = list(tallies)
        if not any(part[Sizer.SLACKWATER][Resource.CPU].samples for part in parts):
            return None
        return {
            r: {sizer: score(sum((part[sizer][r] for part in parts), Tally()), self.step) for sizer in Sizer}
            for r in Resource
        }


def beside_peers(workload: Workload, own: Decisions, trace_start: float) -> dict[Sizer, Decisions]:
    return {
        Sizer.SLACKWATER: own,
        Sizer.VPA: peers.vpa(workload),
        Sizer.KRR: peers.krr(workload, trace_start),
    }


def compare(
    trace: Trace, strategy: Strategy, warmup: float, progress: Callable[[str, int, int], None] | None = None
) -> Comparison:
    start = float(min(workload.time[0] for workload in trace.workloads))
    end = float(max(workload.time[-1] for workload in trace.workloads))
    step = typical_step(trace.workloads)
    timeline = Timeline(start, end, step)
    outcomes: list[Outcome] = []
    replays = replay_each(trace.workloads, [strategy], warmup)
    for workload, by_strategy in zip(trace.workloads, replays, strict=True):
        if progress:
            progress("replaying", len(outcomes), len(trace.workloads))
        replayed = by_strategy[strategy]
        decisions = beside_peers(workload, replayed.request, start)
        on_time, late = (
            {
                sizer: tally(workload, d, start + UNSCORED_SECONDS, late=delay)
                for sizer, d in decisions.items()
            }
            for delay in (0, 1)
        )
        timeline.add(workload, decisions)
        outcomes.append(
            Outcome(workload, replayed.kind, replayed.confidence, replayed.request, on_time, late)
        )
    return Comparison(strategy, warmup, start, end, step, outcomes, timeline)
