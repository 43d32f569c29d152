"""Gives a card's memory back to its owner as the owner's use grows, and to the borrowers as it falls."""

import asyncio
import logging
import time
from collections.abc import Sequence
from functools import partial

from slackwater.agent import metrics
from slackwater.agent.endings import stop
from slackwater.agent.gpu import nvml
from slackwater.agent.gpu.cards import Cards, Lender
from slackwater.agent.gpu.parking import Parking
from slackwater.agent.job_pod import JobPod
from slackwater.agent.journal import Journal
from slackwater.agent.tasks import Tasks
from slackwater.api.ledger import RunState
from slackwater.api.policy import GPU_MEMORY
from slackwater.api.quantities import describe_amount
from slackwater.api.reasons import Reason
from slackwater.decide.cards import Moves, Tenant, loan_stands, moves_on

log = logging.getLogger(__name__)


class Loans:
    def __init__(self, cards: Cards, journal: Journal, parking: Parking, tasks: Tasks) -> None:
        self._cards, self._journal, self._parking, self._tasks = cards, journal, parking, tasks
        # Since when an owner has been waiting for each borrower, by pod UID.
        self._awaited_since: dict[str, float] = {}

    def taken_back(self, jobs: Sequence[JobPod]) -> dict[str, Reason]:
        """The jobs that have to leave altogether, and not just their card."""
        reports, leaving = self._cards.reports(), {}
        for job in jobs:
            if job.order.loan and reports is not None and not loan_stands(job.order.loan, reports):
                leaving[job.uid] = Reason.LOAN_ENDED
            elif job.uid in self._awaited_since and not job.order.transparent:
                leaving[job.uid] = Reason.OWNER_NEEDS_GPU_MEMORY
        return leaving

    async def watch(self, jobs: Sequence[JobPod]) -> None:
        """`jobs` are those that have a loan."""
        lenders = await self._cards.lenders()
        self._awaited_since = {
            job.uid: self._awaited_since[job.uid] for job in jobs if job.uid in self._awaited_since
        }
        for uuid, lender in lenders.items():
            reports_before = self._journal.reports
            borrowers = [job for job in jobs if job.order.loan and job.order.loan.card == uuid]
            try:
                reading = await asyncio.to_thread(nvml.read, uuid)
            except nvml.NvmlError as error:
                log.debug("cannot read %s: %s", uuid, error)
                continue
            # A move that began or ended during the reading would make it misleading.
            if self._journal.reports is reports_before:
                self._take_back(uuid, lender, reading, borrowers)
        self._publish_metrics(jobs)

    def _take_back(
        self, uuid: str, lender: Lender, reading: nvml.Reading, borrowers: Sequence[JobPod]
    ) -> None:
        pids = {job.uid: job.all_pids() for job in borrowers}
        card = self._cards.observe(uuid, lender, reading, set().union(*pids.values()))
        oldest_first = sorted(borrowers, key=lambda job: job.pod.meta.created if job.pod else 0)
        tenants = {
            job.uid: tenant
            for job in oldest_first
            if (tenant := self._tenant(job, reading.used_by(pids[job.uid])))
        }
        moves, max_stall = moves_on(card, list(tenants.values())), lender.terms.max_stall_seconds
        for job in borrowers:
            if job.uid in tenants and tenants[job.uid].exceeds_loan:
                used, loan = (
                    describe_amount(GPU_MEMORY, n) for n in (tenants[job.uid].used, tenants[job.uid].loan)
                )
                self._kill(job, Reason.LOAN_EXCEEDED, f"It held {used} on a loan of {loan}.")
            elif self._is_overdue(job, moves, max_stall):
                late = f"it was on the card past the owner's deadline of {max_stall:g} s"
                self._kill(job, Reason.CHECKPOINT_FAILED, late)
            elif job.order.transparent and not self._tasks.busy(job.uid):
                self._move(job, moves)

    def _kill(self, job: JobPod, reason: Reason, message: str) -> None:
        if self._journal.get(job.uid).state != RunState.KILLING:
            self._tasks.interrupt(job.uid, partial(stop, job, self._journal, reason, message))

    def _is_overdue(self, job: JobPod, moves: Moves, max_stall: float) -> bool:
        """One clock, whatever the borrower is in the middle of."""
        if job.uid not in moves.in_the_way:
            self._awaited_since.pop(job.uid, None)
            return False
        return time.monotonic() - self._awaited_since.setdefault(job.uid, time.monotonic()) > max_stall

    def _move(self, job: JobPod, moves: Moves) -> None:
        if self._journal.get(job.uid).state != RunState.RUNNING:
            return
        if job.uid in moves.suspend and job.order.loan:
            self._tasks.start(job.uid, partial(self._parking.park, job, job.order.loan))
        elif job.uid in moves.resume:
            self._tasks.start(job.uid, partial(self._parking.unpark, job))

    def _tenant(self, job: JobPod, used: int) -> Tenant | None:
        report = self._journal.get(job.uid)
        if job.order.loan is None or job.order.ended or report.state.is_final:
            return None
        leaving = report.gpu_moving and report.reason == Reason.OWNER_NEEDS_GPU_MEMORY
        return Tenant(
            job.uid,
            loan=job.order.loan.memory,
            used=used,
            parked=report.gpu_parked,
            leaving=leaving,
            in_transit=report.gpu_moving and not leaving,
            keeps_room=report.reason is None,
        )

    def _publish_metrics(self, jobs: Sequence[JobPod]) -> None:
        metrics.GPU_OFFERED.clear()
        metrics.GPU_BORROWED.clear()
        present = [job.order.loan for job in jobs if self._journal.get(job.uid).gpu_parked is None]
        for uuid, report in (self._cards.reports() or {}).items():
            metrics.GPU_OFFERED.labels(uuid).set(report.lendable)
            metrics.GPU_BORROWED.labels(uuid).set(
                sum(loan.memory for loan in present if loan and loan.card == uuid)
            )
