"""Moves a borrower's GPU state into its host memory and back. The pod stays where it is."""

import asyncio
import contextlib
import logging

from slackwater.agent import metrics
from slackwater.agent.endings import give_up
from slackwater.agent.gpu import nvml
from slackwater.agent.job_pod import JobPod
from slackwater.agent.journal import Journal
from slackwater.agent.workers import WorkError, run_worker
from slackwater.api.ledger import Loan, RunReport
from slackwater.api.reasons import Reason

log = logging.getLogger(__name__)

_WORKER = "slackwater.agent.gpu.cuda"
# Against a call that hangs. While an owner is waiting, its own and shorter deadline holds: see loans.py.
_DEADLINE_SECONDS = 300


class Parking:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    async def park(self, job: JobPod, loan: Loan) -> None:
        reason = Reason.OWNER_NEEDS_GPU_MEMORY
        log.info("moving %s off its card", job.order.job)
        metrics.TAKE_BACKS.labels(reason).inc()
        self._journal.write(job.uid, reason=reason)
        try:
            on_card = await self._record_parked(job, loan)
            if on_card != {}:  # Should it begin to use the card, it is moved off then.
                await self._checkpoint(job, on_card)
        except WorkError as error:
            await give_up(job, self._journal, Reason.CHECKPOINT_FAILED, str(error))

    async def unpark(self, job: JobPod) -> None:
        log.info("moving %s back onto its card", job.order.job)
        before = self._journal.get(job.uid)
        origin, loan = before.gpu_origin, job.order.loan
        arguments = {
            "pids": sorted(job.all_pids()),
            "expected": bool(before.gpu_parked),
            # Every card of the job's container needs a pair, and it has only one.
            "pairs": {origin: loan.card} if origin and loan and origin != loan.card else {},
        }
        self._journal.write(job.uid, reason=None, gpu_moving=True)
        try:
            await run_worker(_WORKER, "gpu_restore", arguments, _DEADLINE_SECONDS)
        except WorkError as error:
            # The driver allows no second attempt.
            await give_up(job, self._journal, Reason.GPU_RESTORE_FAILED, str(error))
        else:
            resumes = before.resumes + _was_suspended(before)
            self._journal.write(job.uid, gpu_parked=None, gpu_origin=None, gpu_moving=False, resumes=resumes)

    async def move_off(self, job: JobPod, loan: Loan) -> None:
        """For CRIU, which cannot save a process that has the driver open, even with nothing on the card."""
        await self._checkpoint(job, await self._record_parked(job, loan))

    async def _record_parked(self, job: JobPod, loan: Loan) -> dict[int, int] | None:
        """Gives what each process holds, unless the card cannot be read."""
        pids, on_card = job.all_pids(), None
        with contextlib.suppress(nvml.NvmlError):
            reading = await asyncio.to_thread(nvml.read, loan.card)
            on_card = {pid: used for pid, used in reading.by_pid.items() if pid in pids}
        # Without a reading, the loan's size is the best guess at what has to come back.
        size = loan.memory if on_card is None else sum(on_card.values())
        # What is parked already may be the same memory, cut off half way, or another process's.
        self._journal.write(job.uid, gpu_parked=max(size, self._journal.get(job.uid).gpu_parked or 0))
        return on_card

    async def _checkpoint(self, job: JobPod, on_card: dict[int, int] | None) -> None:
        self._journal.write(job.uid, gpu_moving=True)
        try:
            arguments = {"pids": sorted(job.all_pids()), "on_card": sorted(on_card or ())}
            await run_worker(_WORKER, "gpu_checkpoint", arguments, _DEADLINE_SECONDS)
        finally:
            self._journal.write(job.uid, gpu_moving=False)


def _was_suspended(report: RunReport) -> bool:
    """It was taken back, or has just come out of an image. A periodic checkpoint is no suspension."""
    from_image = report.restored_at is not None and not report.resumes
    return bool(report.gpu_parked) and (report.reason is not None or from_image)
