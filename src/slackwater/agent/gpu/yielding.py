"""Locks borrowers' CUDA calls while their owner computes, and says who has waited for too long."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial

from slackwater.agent import metrics
from slackwater.agent.gpu.loans import Look
from slackwater.agent.gpu.owner_loads import OwnerLoads
from slackwater.agent.gpu.parking import Parking
from slackwater.agent.job_pod import JobPod
from slackwater.agent.journal import Journal
from slackwater.agent.tasks import Tasks
from slackwater.agent.workers import WorkError
from slackwater.api.config import TakeBackSettings
from slackwater.api.ledger import RunState
from slackwater.api.reasons import Reason
from slackwater.decide.yielding import has_to_run, waited_too_long

log = logging.getLogger(__name__)

# A lock waits for the work that the job has submitted, as a take-back's own would. A short timeout would
# only let the job submit more, so a take-back that comes meanwhile is better served by a long one.
_LOCK_SECONDS = 30
# Against a call that hangs.
_SPARE_SECONDS = 10
_RETRY_SECONDS = 1


@dataclass(slots=True)
class _Attempts:
    """What this agent has done about one job. The journal says only that it may be locked."""

    # A job that has been off the card since then has been unlocked.
    resumes: int
    locked: Set[int] = frozenset()
    first_try: float | None = None
    next_try: float = 0
    has_failed: bool = False


class Yielding:
    def __init__(
        self,
        loads: OwnerLoads,
        journal: Journal,
        parking: Parking,
        tasks: Tasks,
        *,
        on_notice: Callable[[], None],
    ) -> None:
        """`on_notice` says that `taken_back` has grown."""
        self._loads, self._journal, self._parking, self._tasks = loads, journal, parking, tasks
        self._on_notice = on_notice
        self._attempts: dict[str, _Attempts] = {}

    def taken_back(
        self, jobs: Sequence[JobPod], settings: TakeBackSettings, *, can_dump: Callable[[JobPod], bool]
    ) -> dict[str, Reason]:
        leaving = {}
        for job in jobs:
            reason = waited_too_long(job.order, self._journal.get(job.uid), settings, time.time())
            if reason and (not job.order.transparent or can_dump(job)):  # Or it would only lose its work.
                leaving[job.uid] = reason
            elif job.uid in self._attempts and self._attempts[job.uid].has_failed:
                leaving[job.uid] = Reason.OWNER_NEEDS_GPU_COMPUTE
        return leaving

    def watch(self, jobs: Sequence[JobPod], looks: Mapping[str, Look], settings: TakeBackSettings) -> None:
        """`jobs` are those that have a loan. It waits for nothing."""
        self._attempts = {job.uid: self._current_attempts(job) for job in jobs}
        self._loads.follow(looks, {uid for uid, each in self._attempts.items() if each.locked}, settings)
        metrics.GPU_YIELDING.clear()
        for job in jobs:
            report, uuid = self._journal.get(job.uid), job.order.loan.card if job.order.loan else ""
            if report.state in (RunState.RUNNING, RunState.STOPPING) and not job.order.ended:
                metrics.GPU_YIELDING.labels(uuid).inc(report.gpu_yielding)
                if not self._tasks.busy(_key(job)):
                    self._steer(job, looks.get(uuid))

    def _current_attempts(self, job: JobPod) -> _Attempts:
        report, before = self._journal.get(job.uid), self._attempts.get(job.uid)
        if before and before.resumes == report.resumes and report.gpu_parked is None:
            return before
        return _Attempts(report.resumes)

    def _steer(self, job: JobPod, look: Look | None) -> None:
        report, attempts = self._journal.get(job.uid), self._attempts[job.uid]
        if job.order.transparent and report.state != RunState.RUNNING:  # Its dump takes it as it is.
            return
        is_needed = has_to_run(job.order, report, is_deleted=bool(job.pod and job.pod.meta.deleting))
        is_due = time.monotonic() >= attempts.next_try
        if look and self._loads.must_yield(look.uuid) and not is_needed:
            pids = look.borrowers[job.uid].pids if job.uid in look.borrowers else ()
            on_card = set(look.reading.holdings(pids) if look.reading else ())
            if on_card - attempts.locked and is_due and self._is_at_rest(job):
                self._tasks.start(_key(job), partial(self._lock, job, attempts, look.uuid, on_card))
        elif report.gpu_yielding and report.gpu_parked is not None:  # Coming back unlocks it.
            self._journal.write(job.uid, gpu_yielding=False)
        elif report.gpu_yielding and is_due:
            self._tasks.start(_key(job), partial(self._unlock, job, attempts))

    def _is_at_rest(self, job: JobPod) -> bool:
        """Neither a take-back nor a checkpoint has to queue behind a lock that began after it."""
        is_being_moved = job.order.transparent and self._tasks.busy(job.uid)
        return self._journal.get(job.uid).gpu_parked is None and not is_being_moved

    async def _lock(self, job: JobPod, attempts: _Attempts, uuid: str, on_card: Set[int]) -> None:
        async with self._parking.turn(job):
            if not self._is_at_rest(job):
                return
            self._journal.write(job.uid, gpu_yielding=True)
            attempts.first_try = attempts.first_try or time.monotonic()
            by = attempts.first_try + _LOCK_SECONDS
            left = max(_RETRY_SECONDS, by - time.monotonic())
            problem = await self._call(job, attempts, "gpu_lock", on_card=sorted(on_card), seconds=left)
        if not problem:
            attempts.locked, attempts.first_try = on_card, None
        elif time.monotonic() >= by and self._loads.must_yield(uuid) and not attempts.has_failed:
            attempts.has_failed = True
            metrics.TAKE_BACKS.labels(Reason.OWNER_NEEDS_GPU_COMPUTE).inc()
            self._on_notice()

    async def _unlock(self, job: JobPod, attempts: _Attempts) -> None:
        """One that cannot be unlocked stays on record as yielding, and so leaves in the end."""
        attempts.locked, attempts.first_try, attempts.has_failed = frozenset(), None, False
        async with self._parking.turn(job):
            is_on_card = self._journal.get(job.uid).gpu_parked is None
            if is_on_card and not await self._call(job, attempts, "gpu_unlock"):
                self._journal.write(job.uid, gpu_yielding=False)

    async def _call(self, job: JobPod, attempts: _Attempts, operation: str, **arguments: object) -> str:
        """Gives what went wrong."""
        arguments["pids"] = sorted(job.all_pids())
        try:
            problem = await self._parking.workers.call(operation, arguments, _LOCK_SECONDS + _SPARE_SECONDS)
        except WorkError as error:
            problem = str(error)
        if problem:
            log.warning("%s: %s failed: %s", job.order.job, operation, problem)
            attempts.next_try = time.monotonic() + _RETRY_SECONDS
        return str(problem or "")


def _key(job: JobPod) -> str:
    return f"{job.uid}/compute"
