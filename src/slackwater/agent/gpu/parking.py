"""Moves a borrower's GPU state into its host memory and back. The pod stays where it is."""

import asyncio
import logging

from slackwater.agent import metrics
from slackwater.agent.gpu import nvml
from slackwater.agent.job_pod import JobPod
from slackwater.agent.journal import Journal
from slackwater.agent.workers import WorkError, run_worker
from slackwater.api.ledger import RunState
from slackwater.api.reasons import Reason

log = logging.getLogger(__name__)

_WORKER = "slackwater.agent.gpu.cuda"
# For a card whose owner has gone, or no longer states a deadline.
_DEFAULT_STALL_SECONDS = 30
_RESTORE_DEADLINE_SECONDS = 300


class Parking:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        # Each lent card's deadline for a take-back.
        self.max_stall: dict[str, float] = {}

    async def park(self, job: JobPod) -> None:
        reason = Reason.OWNER_NEEDS_GPU_MEMORY
        log.info("moving %s off its card", job.order.job)
        metrics.TAKE_BACKS.labels(reason).inc()
        self._journal.write(job.uid, reason=reason)
        try:
            await self.move_off(job)
        except WorkError as error:
            await self._give_up(job, Reason.CHECKPOINT_FAILED, error)

    async def unpark(self, job: JobPod) -> None:
        log.info("moving %s back onto its card", job.order.job)
        before = self._journal.get(job.uid)
        self._journal.write(job.uid, reason=None, gpu_moving=True)
        try:
            await run_worker(
                _WORKER, "gpu_restore", {"pids": sorted(job.all_pids())}, _RESTORE_DEADLINE_SECONDS
            )
        except WorkError as error:
            # The driver allows no second attempt.
            return await self._give_up(job, Reason.GPU_RESTORE_FAILED, error)
        return self._journal.write(
            job.uid, gpu_parked=None, gpu_moving=False, resumes=before.resumes + bool(before.gpu_parked)
        )

    async def move_off(self, job: JobPod) -> None:
        card, pids = job.order.loan.card if job.order.loan else "", job.all_pids()
        try:
            on_card = {
                pid: used
                for pid, used in (await asyncio.to_thread(nvml.read, card)).by_pid.items()
                if pid in pids
            }
        except nvml.NvmlError:
            on_card = {}
        parked = self._journal.get(job.uid).gpu_parked or 0
        # What is parked already may be the same memory, cut off half way, or another process's.
        self._journal.write(job.uid, gpu_parked=max(parked, sum(on_card.values())), gpu_moving=True)
        try:
            arguments = {"pids": sorted(pids), "on_card": sorted(on_card)}
            await run_worker(
                _WORKER, "gpu_checkpoint", arguments, self.max_stall.get(card, _DEFAULT_STALL_SECONDS)
            )
        finally:
            self._journal.write(job.uid, gpu_moving=False)

    async def _give_up(self, job: JobPod, reason: Reason, error: WorkError) -> None:
        if not any(container.pids() for container in job.containers()):  # It ended by itself meanwhile.
            return self._journal.write(job.uid, RunState.EXITED, gpu_moving=False)
        log.warning("%s: %s: %s", job.order.job, reason, error)
        await job.kill()
        return self._journal.write(
            job.uid, RunState.STOPPED, reason=reason, message=str(error), gpu_moving=False
        )
