"""Runs every scenario on the same nodes, with the same owners and the same jobs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from slackwater.api.config import TakeBackSettings
from slackwater.api.policy import Strategy
from slackwater.api.quantities import parse_duration
from slackwater.simulate.cluster import engine
from slackwater.simulate.cluster.backlog import default_job, draw_backlog
from slackwater.simulate.cluster.measures import Figures, Meter
from slackwater.simulate.cluster.owners import Owner, owner_of
from slackwater.simulate.cluster.packing import default_node, pack
from slackwater.simulate.cluster.steps import Period, Size, Steps
from slackwater.simulate.parallel import replay_each
from slackwater.simulate.render.figures import span
from slackwater.simulate.scores import typical_step
from slackwater.simulate.trace import Floats, Workload

Progress = Callable[[str, int, int], None]

STATIC = "Static"
SIZINGS = (STATIC, *Strategy)


class Scenario(NamedTuple):
    sizing: str
    checkpointing: bool


SCENARIOS = [Scenario(sizing, checkpointing) for sizing in SIZINGS for checkpointing in (False, True)]


@dataclass(frozen=True)
class Settings:
    """A size that is None is derived from the trace."""

    node_cpu: int | None
    node_memory: int | None
    job_cpu: int | None
    job_memory: int | None
    job_length: float
    bandwidth: int
    delay: float
    warmup: float
    seed: int


@dataclass(frozen=True)
class Study:
    cluster: engine.Cluster
    # The size of every node that was not enlarged.
    node: Size
    capacity: Size
    # As shares of the capacity.
    owners_requested: Size
    owners_used: Size
    figures: Mapping[Scenario, Figures]
    # Shares of the capacity in use at these times, with a column each for CPU and memory.
    time: Floats
    owners_over_time: Floats
    over_time: Mapping[Scenario, Floats]


@dataclass(frozen=True)
class TooShort:
    reason: str


def study(workloads: Sequence[Workload], settings: Settings, progress: Progress) -> Study | TooShort:
    step = typical_step(workloads)
    if step is None:
        return TooShort("no workload has two samples")
    first, last = float(min(w.time[0] for w in workloads)), float(max(w.time[-1] for w in workloads))
    period = Period(first + settings.warmup, last)
    if period.seconds <= 0:
        return TooShort(
            f"the trace covers {span(last - first)}, and results count only after the warm-up of "
            f"{span(settings.warmup)} (--warmup)"
        )
    owners = [owner_of(workload, step) for workload in workloads]
    derived = default_node(owners)
    node = Size(settings.node_cpu or derived.cpu, settings.node_memory or derived.memory)
    cluster = _cluster(owners, node, period, settings)
    wanted = _wanted(workloads, owners, settings, progress)

    meter, figures, over_time = Meter(cluster, owners), {}, {}
    for done, scenario in enumerate(SCENARIOS):

        def advance(share: float, done: int = done) -> None:
            progress("simulating", round(100 * (done + share)), 100 * len(SCENARIOS))

        outcome = engine.run(
            cluster, wanted[scenario.sizing], checkpointing=scenario.checkpointing, progress=advance
        )
        figures[scenario], over_time[scenario] = meter.measure(outcome)
    owners_over_time = meter.owners_alone()
    return Study(
        cluster=cluster,
        node=node,
        capacity=Size(*meter.capacity.tolist()),
        owners_requested=Size(*meter.owners_requested().tolist()),
        owners_used=Size(*owners_over_time.mean(axis=0).tolist()),
        figures=figures,
        time=meter.plot_time,
        owners_over_time=owners_over_time,
        over_time=over_time,
    )


def _cluster(owners: Sequence[Owner], node: Size, period: Period, settings: Settings) -> engine.Cluster:
    nodes = pack(owners, node, period)
    derived = default_job(node, nodes)
    job = Size(settings.job_cpu or derived.cpu, settings.job_memory or derived.memory)
    take_back = TakeBackSettings()
    return engine.Cluster(
        nodes=nodes,
        backlog=draw_backlog(nodes, job, settings.job_length, period, settings.seed),
        period=period,
        bandwidth=settings.bandwidth,
        eviction_grace=parse_duration(take_back.eviction_grace),
        checkpoint_deadline=parse_duration(take_back.checkpoint_deadline),
    )


def _wanted(
    workloads: Sequence[Workload], owners: Sequence[Owner], settings: Settings, progress: Progress
) -> dict[str, list[Steps]]:
    wanted: dict[str, list[Steps]] = {sizing: [] for sizing in SIZINGS}
    replays = replay_each(workloads, list(Strategy), settings.warmup)
    for done, (by_strategy, owner) in enumerate(zip(replays, owners, strict=True)):
        progress("replaying", done, len(workloads))
        wanted[STATIC].append(owner.own_request)
        for strategy, replayed in by_strategy.items():
            wanted[strategy].append(owner.wanted(replayed.request, settings.delay))
    return wanted
