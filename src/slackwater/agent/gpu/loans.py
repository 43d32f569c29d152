"""Watches the cards that are lent, and gives their memory back to the owner as its use grows."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from slackwater.agent import metrics
from slackwater.agent.gpu import nvml
from slackwater.agent.gpu.assignments import assigned_cards
from slackwater.agent.gpu.parking import Parking
from slackwater.agent.histories import Histories
from slackwater.agent.job_pod import JobPod
from slackwater.agent.journal import Journal
from slackwater.agent.tasks import Tasks
from slackwater.agent.view import View
from slackwater.api.ledger import CardReport, GpuTerms, Owner, RunState
from slackwater.api.policy import GPU_MEMORY
from slackwater.api.reasons import Reason
from slackwater.decide.cards import Card, Tenant, moves_on
from slackwater.decide.cluster import Container, Pod

log = logging.getLogger(__name__)

# A card that cannot be read for this long is given back whole, since a surge would go unseen.
_BLIND_SECONDS = 5
_DRIVER_RETRY_SECONDS = 30


@dataclass(frozen=True, slots=True)
class _Lender:
    pod: Pod
    owner: Owner
    container: Container
    terms: GpuTerms


@dataclass(frozen=True, slots=True)
class _Sight:
    at: float
    owner_use: int
    borrower_pids: set[int]
    report: CardReport


class Loans:
    def __init__(
        self,
        view: View,
        kubelet_dir: Path,
        histories: Histories,
        journal: Journal,
        parking: Parking,
        tasks: Tasks,
    ) -> None:
        self._view, self._kubelet_dir, self._histories = view, kubelet_dir, histories
        self._journal, self._parking, self._tasks = journal, parking, tasks
        self._sights: dict[str, _Sight] = {}
        self._first_watch: float | None = None
        self._next_driver_attempt: float | None = 0
        self.driver = ""

    def reports(self) -> dict[str, CardReport]:
        now = time.monotonic()
        return {uuid: sight.report for uuid, sight in self._sights.items() if now - sight.at < _BLIND_SECONDS}

    def ended(self, jobs: Sequence[JobPod]) -> dict[str, Reason]:
        """The jobs whose loans no longer stand. It asks nothing of NVML, which may be hanging."""
        if self._first_watch is None or time.monotonic() - self._first_watch < _BLIND_SECONDS:
            return {}
        standing = {
            (uuid, report.owner_container_id)
            for uuid, report in self.reports().items()
            if report.reason != Reason.CARD_NOT_SHAREABLE
        }
        loans = ((job.uid, job.order.loan) for job in jobs)
        return {
            uid: Reason.LOAN_ENDED
            for uid, loan in loans
            if loan and (loan.card, loan.owner_container_id) not in standing
        }

    async def watch(self, jobs: Sequence[JobPod]) -> None:
        self._first_watch = self._first_watch or time.monotonic()
        await self._load_driver()
        lenders = self._lenders()
        self._sights = {uuid: sight for uuid, sight in self._sights.items() if uuid in lenders}
        self._parking.max_stall = {uuid: lender.terms.max_stall_seconds for uuid, lender in lenders.items()}
        metrics.GPU_LENT.clear()
        metrics.GPU_LENDABLE.clear()
        for uuid, lender in lenders.items():
            borrowers = [job for job in jobs if job.order.loan and job.order.loan.card == uuid]
            reports_before = self._journal.reports
            try:
                reading = await asyncio.to_thread(nvml.read, uuid)
            except nvml.NvmlError as error:
                log.debug("cannot read %s: %s", uuid, error)
                continue
            # A move that began or ended during the reading would make it misleading.
            if self._journal.reports is reports_before:
                self._act(uuid, lender, reading, borrowers)

    async def _load_driver(self) -> None:
        if self._next_driver_attempt is not None and time.monotonic() >= self._next_driver_attempt:
            try:
                self.driver, self._next_driver_attempt = str(await asyncio.to_thread(nvml.start)), None
            except nvml.NvmlError as error:
                self.driver, self._next_driver_attempt = (
                    f"None: {error}",
                    time.monotonic() + _DRIVER_RETRY_SECONDS,
                )

    def _lenders(self) -> dict[str, _Lender]:
        lenders = [
            _Lender(pod, owner, container, terms)
            for pod, owner in self._view.owners()
            for container in pod.long_running
            if container.running
            and container.name in owner.containers
            and (terms := owner.containers[container.name].gpu)
        ]
        assigned = assigned_cards(self._kubelet_dir) if lenders else {}
        return {
            uuid: each for each in lenders for uuid in assigned.get((each.pod.uid, each.container.name), ())
        }

    def _act(self, uuid: str, lender: _Lender, reading: nvml.Reading, borrowers: Sequence[JobPod]) -> None:
        oldest_first = sorted(borrowers, key=lambda job: job.pod.meta.created if job.pod else 0)
        tenants = [tenant for job in oldest_first if (tenant := self._tenant(job, reading))]
        card = self._observe(uuid, lender, reading, {pid for job in borrowers for pid in job.all_pids()})
        metrics.GPU_LENT.labels(uuid).set(sum(tenant.loan for tenant in tenants if tenant.parked is None))
        metrics.GPU_LENDABLE.labels(uuid).set(self._sights[uuid].report.lendable)

        moves = moves_on(card, tenants)
        for job in borrowers:
            report = self._journal.get(job.uid)
            if report.state != RunState.RUNNING or self._tasks.busy(job.uid):
                continue
            if job.uid in moves.suspend:
                self._tasks.start(job.uid, partial(self._parking.park, job))
            elif job.uid in moves.resume:
                self._tasks.start(job.uid, partial(self._parking.unpark, job))
            elif report.gpu_parked is not None and report.reason is None:
                self._journal.write(job.uid, reason=Reason.OWNER_NEEDS_GPU_MEMORY)

    def _tenant(self, job: JobPod, reading: nvml.Reading) -> Tenant | None:
        report = self._journal.get(job.uid)
        if job.order.loan is None or job.order.ended or report.state.is_final:
            return None
        return Tenant(
            job.uid,
            loan=job.order.loan.memory,
            used=reading.used_by(job.all_pids()),
            parked=report.gpu_parked,
            leaving=report.gpu_moving and report.reason is not None,
            returning=report.gpu_moving and report.reason is None,
        )

    def _observe(self, uuid: str, lender: _Lender, reading: nvml.Reading, borrower_pids: set[int]) -> Card:
        """All use that is not a borrower's counts as the owner's, whichever process it belongs to."""
        now, before = time.monotonic(), self._sights.get(uuid)
        # A process leaves its cgroup before the driver has let go of its memory.
        borrower_pids = borrower_pids | (before.borrower_pids & reading.by_pid.keys() if before else set())
        use = max(0, reading.usable - reading.free - reading.used_by(borrower_pids))
        # The totals and the process list are read apart, so a borrower's own change can look like a surge
        # in one reading. It takes two to enter the history; a take-back goes by free memory, at once.
        history = self._histories.add(
            *(lender.pod.uid, lender.container.name, uuid),
            resource=GPU_MEMORY,
            amount=min(use, before.owner_use) if before else use,
            elapsed=now - before.at if before else 0,
        )
        card = Card(
            reading.usable,
            reading.free,
            history.peak(lender.terms.relend_after_seconds),
            lender.owner.strategy,
        )
        if not reading.shareable:
            reason = Reason.CARD_NOT_SHAREABLE
        elif history.observed_seconds < lender.owner.warmup_seconds:
            reason = Reason.WARMING_UP
        else:
            reason = Reason.LENDING if card.lendable else Reason.NO_SLACK
        report = CardReport(
            owner_container_id=lender.container.id,
            peak=card.owner_peak,
            lendable=card.lendable if reason == Reason.LENDING else 0,
            reason=reason,
        )
        self._sights[uuid] = _Sight(now, use, borrower_pids, report)
        return card
