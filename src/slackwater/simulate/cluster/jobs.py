"""The queue of batch jobs, and the account of where their time went."""

import heapq
from dataclasses import dataclass

from slackwater.simulate.cluster.steps import Period
from slackwater.simulate.trace import Floats


@dataclass
class Tally:
    """Times are in seconds, summed over jobs. A job on a node is doing work or is overhead."""

    useful: float = 0
    lost: float = 0
    # In dumps and restores, complete or not.
    overhead: float = 0
    # The part of the useful work that is in finished jobs.
    finished: float = 0
    finished_jobs: int = 0
    never_started_jobs: int = 0
    evictions: int = 0
    missed_deadlines: int = 0
    # Unfinished and on no node, up to the end of the period.
    waiting: float = 0
    waiting_after_eviction: float = 0


@dataclass(order=True, slots=True)
class Job:
    number: int
    length: float
    # The work that its image has. None without one.
    saved: float | None = None
    evicted_at: float = 0


class Queue:
    """Oldest first. A job with an image waits for the node that has it, and the others for any."""

    def __init__(self, lengths: Floats, nodes: int, period: Period, tally: Tally) -> None:
        self._lengths, self._period, self._tally = lengths, period, tally
        self._started = 0
        self._restarting: list[Job] = []
        self._suspended: list[list[Job]] = [[] for _ in range(nodes)]

    def take(self, node: int, now: float) -> Job:
        if evicted := self._suspended[node] or self._restarting:
            job = heapq.heappop(evicted)
            self._count_wait(job, now)
            return job
        self._tally.waiting += now - self._period.start
        self._started += 1
        return Job(self._started, self._lengths.item(self._started - 1))

    def put_back(self, job: Job, node: int, now: float) -> None:
        job.evicted_at = now
        heapq.heappush(self._restarting if job.saved is None else self._suspended[node], job)

    def close(self) -> None:
        """Those that still wait count too, or a scenario would look better for starting fewer."""
        self._tally.never_started_jobs = len(self._lengths) - self._started
        self._tally.waiting += self._tally.never_started_jobs * self._period.seconds
        for jobs in (self._restarting, *self._suspended):
            for job in jobs:
                self._count_wait(job, self._period.end)

    def _count_wait(self, job: Job, now: float) -> None:
        self._tally.waiting += now - job.evicted_at
        self._tally.waiting_after_eviction += now - job.evicted_at
