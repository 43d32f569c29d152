"""Runs one scenario, event by event, in continuous time."""

import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from slackwater.api.names import Resource
from slackwater.decide.growth import Occupant, in_the_way
from slackwater.simulate.cluster.backlog import Backlog
from slackwater.simulate.cluster.disk import Disk
from slackwater.simulate.cluster.jobs import Job, Queue, Tally
from slackwater.simulate.cluster.packing import Node
from slackwater.simulate.cluster.room import Room
from slackwater.simulate.cluster.steps import Period, Size, Steps

_PROGRESS_STEPS = 100


@dataclass(frozen=True)
class Cluster:
    """What every scenario has in common."""

    nodes: Sequence[Node]
    # It has to outlast the room.
    backlog: Backlog
    period: Period
    # Bytes a second, on each node.
    bandwidth: float
    eviction_grace: float
    checkpoint_deadline: float


@dataclass(frozen=True)
class Outcome:
    tally: Tally
    # What each owner held, and what the jobs on each node held.
    owners_held: Sequence[Steps]
    jobs_held: Sequence[Steps]
    # Seconds, for each growth that had to wait for jobs to go.
    growth_waits: Sequence[float]


def run(
    cluster: Cluster,
    wanted: Sequence[Steps],
    *,
    checkpointing: bool,
    progress: Callable[[float], None] = lambda share: None,
) -> Outcome:
    """`wanted` has what each owner asks its node for."""
    return _Engine(cluster, checkpointing).run(wanted, progress)


class _Phase(Enum):
    RESTORING = auto()
    WORKING = auto()
    DUMPING = auto()
    # In its eviction grace.
    ENDING = auto()
    GONE = auto()


@dataclass(eq=False, slots=True)
class _Host:
    number: int
    room: Room
    disk: "Disk[_Pod]"
    # Oldest first, each with the time at which it came.
    staying: "dict[_Pod, float]" = field(default_factory=dict)
    leaving: "set[_Pod]" = field(default_factory=set)
    # Each time at which the number of pods may have changed, and that number.
    times: list[float] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class _Pod:
    """One stay of a job on a node. It never returns to a phase, which tells an outdated event."""

    job: Job
    host: _Host
    phase: _Phase
    since: float
    # Work that neither an image has, nor the current phase.
    unsaved: float = 0


class _Engine:
    def __init__(self, cluster: Cluster, checkpointing: bool) -> None:
        self._cluster, self._checkpointing = cluster, checkpointing
        size = cluster.backlog.size
        self._holds = {Resource.CPU: size.cpu, Resource.MEMORY: size.memory}
        self._hosts = [
            _Host(number, Room(node.size, size), Disk(size.memory / cluster.bandwidth))
            for number, node in enumerate(cluster.nodes)
        ]
        self._tally = Tally()
        self._queue = Queue(cluster.backlog.lengths, len(self._hosts), cluster.period, self._tally)
        self._now = cluster.period.start
        self._events: list[tuple[float, int, Callable[[_Pod], None], _Pod, _Phase]] = []
        self._order = itertools.count()

    def run(self, wanted: Sequence[Steps], progress: Callable[[float], None]) -> Outcome:
        period = self._cluster.period
        asks = self._asks(wanted)
        time, number, owner, size = next(asks)
        for step, until in enumerate(np.linspace(*period, _PROGRESS_STEPS + 1)[1:].tolist(), 1):
            while time < until:
                self._run_events(time)
                # One owner's shrink can make room for another's growth at the same instant.
                host = self._hosts[number]
                while time == self._now and number == host.number:
                    host.room.ask(owner, size, time)
                    time, number, owner, size = next(asks)
                self._settle(host)
            self._run_events(until)
            progress(step / _PROGRESS_STEPS)
        return self._close(len(wanted))

    def _asks(self, wanted: Sequence[Steps]) -> Iterator[tuple[float, int, int, Size]]:
        """By time and then by node: what every owner wants at the start, each change, and an end mark."""
        start, end = self._cluster.period
        tables = []
        for number, node in enumerate(self._cluster.nodes):
            for owner in node.owners:
                changes = wanted[owner].time
                times = np.append(start, changes[(changes > start) & (changes < end)])
                who = np.tile([number, owner], (len(times), 1))
                tables.append(np.column_stack([times, who, wanted[owner].at(times)]))
        table = np.concatenate(tables)
        for row in table[np.argsort(table[:, 0], kind="stable")]:
            time, number, owner, cpu, memory = row.tolist()
            yield time, int(number), int(owner), Size(cpu, memory)
        yield np.inf, 0, 0, Size(0, 0)

    def _run_events(self, until: float) -> None:
        """Those at `until` itself come after the owners' changes, so no job starts only to be evicted."""
        while self._events and self._events[0][0] < until:
            self._now, _, happen, pod, phase = heapq.heappop(self._events)
            if pod.phase is phase:
                happen(pod)
        self._now = until

    def _plan(self, time: float, happen: Callable[[_Pod], None], pod: _Pod) -> None:
        heapq.heappush(self._events, (time, next(self._order), happen, pod, pod.phase))

    def _settle(self, host: _Host) -> None:
        if len(host.staying) > host.room.places:
            short = dict(zip(Resource, host.room.short(len(host.staying)), strict=True))
            newest_first = reversed(host.staying.items())
            for pod in in_the_way((Occupant(p, 0, came, self._holds) for p, came in newest_first), short):
                self._evict(pod)
        host.room.grow(len(host.staying) + len(host.leaving), self._now)
        for _ in range(host.room.places - len(host.staying) - len(host.leaving)):
            self._admit(host)
        count = len(host.staying) + len(host.leaving)
        if not host.counts or count != host.counts[-1]:
            host.times.append(self._now)
            host.counts.append(count)

    def _admit(self, host: _Host) -> None:
        job = self._queue.take(host.number, self._now)
        pod = _Pod(job, host, _Phase.WORKING if job.saved is None else _Phase.RESTORING, self._now)
        host.staying[pod] = self._now
        if job.saved is None:
            self._plan(self._now + job.length, self._finish, pod)
        else:
            self._begin_transfer(pod)

    def _finish(self, pod: _Pod) -> None:
        self._enter(pod, _Phase.GONE)
        self._tally.useful += pod.unsaved
        self._tally.finished += pod.job.length
        self._tally.finished_jobs += 1
        del pod.host.staying[pod]
        self._settle(pod.host)

    def _evict(self, pod: _Pod) -> None:
        self._tally.evictions += 1
        del pod.host.staying[pod]
        pod.host.leaving.add(pod)
        if pod.phase is _Phase.RESTORING:  # It is abandoned, and the image is as good as before.
            self._end_transfer(pod)
            self._remove(pod)
        elif self._checkpointing:
            self._enter(pod, _Phase.DUMPING)
            self._begin_transfer(pod)
            self._plan(self._now + self._cluster.checkpoint_deadline, self._kill, pod)
        else:
            self._enter(pod, _Phase.ENDING)
            self._plan(self._now + self._cluster.eviction_grace, self._kill, pod)

    def _kill(self, pod: _Pod) -> None:
        if pod.phase is _Phase.DUMPING:
            self._tally.missed_deadlines += 1
            self._end_transfer(pod)
        self._remove(pod)
        self._settle(pod.host)

    def _begin_transfer(self, pod: _Pod) -> None:
        pod.host.disk.begin(pod, self._now)
        self._watch(pod.host.disk)

    def _end_transfer(self, pod: _Pod) -> None:
        pod.host.disk.end(pod, self._now)
        self._watch(pod.host.disk)

    def _watch(self, disk: Disk[_Pod]) -> None:
        if upcoming := disk.next_complete():
            self._plan(upcoming[0], self._complete_transfer, upcoming[1])

    def _complete_transfer(self, pod: _Pod) -> None:
        if pod.host.disk.next_complete() != (self._now, pod):
            return  # Another transfer has slowed it since.
        self._end_transfer(pod)
        saved = pod.job.saved or 0
        if pod.phase is _Phase.RESTORING:
            self._enter(pod, _Phase.WORKING)
            self._plan(self._now + max(0, pod.job.length - saved), self._finish, pod)
        else:
            self._tally.useful += pod.unsaved
            pod.job.saved, pod.unsaved = saved + pod.unsaved, 0
            self._remove(pod)
            self._settle(pod.host)

    def _remove(self, pod: _Pod) -> None:
        self._enter(pod, _Phase.GONE)
        self._tally.lost += pod.unsaved
        pod.host.leaving.remove(pod)
        self._queue.put_back(pod.job, pod.host.number, self._now)

    def _enter(self, pod: _Pod, phase: _Phase) -> None:
        if pod.phase in (_Phase.WORKING, _Phase.ENDING):
            pod.unsaved += self._now - pod.since
        else:
            self._tally.overhead += self._now - pod.since
        pod.phase, pod.since = phase, self._now

    def _close(self, owners: int) -> Outcome:
        self._queue.close()
        history, jobs_held, waits = {}, [], []
        for host in self._hosts:
            for pod in (*host.staying, *host.leaving):
                doomed = pod.phase is _Phase.ENDING
                self._enter(pod, _Phase.GONE)
                self._tally.lost += pod.unsaved if doomed else 0
                self._tally.useful += 0 if doomed else pod.unsaved
            host.room.close(self._now)
            history.update(host.room.history)
            waits += host.room.waits
            jobs_held.append(Steps(np.array(host.times), np.outer(host.counts, self._cluster.backlog.size)))
        held = [Steps.of(history.get(owner, [])) for owner in range(owners)]
        return Outcome(self._tally, held, jobs_held, waits)
