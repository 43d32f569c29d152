"""Finds the cards whose owners lend, and keeps track of what those owners use."""

import asyncio
import time
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

from slackwater.agent.gpu import nvml
from slackwater.agent.gpu.assignments import assigned_cards
from slackwater.agent.histories import Histories
from slackwater.agent.view import View
from slackwater.api.ledger import CardReport, GpuTerms, Owner
from slackwater.api.policy import GPU_MEMORY
from slackwater.decide.cards import Card, card_report
from slackwater.decide.cluster import Container, Pod

# A card that cannot be read for this long is not lent, since a surge would go unseen.
_BLIND_SECONDS = 5
# NVML can be slow to start where the driver is not kept loaded.
_START_SECONDS = 60
_DRIVER_RETRY_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Lender:
    pod: Pod
    owner: Owner
    container: Container
    terms: GpuTerms


@dataclass(frozen=True, slots=True)
class _Sight:
    at: float
    owner_use: int
    borrower_pids: Set[int]
    report: CardReport


class Cards:
    def __init__(self, view: View, device_plugin_dir: Path, histories: Histories) -> None:
        self._view, self._device_plugin_dir, self._histories = view, device_plugin_dir, histories
        self._assigned: dict[tuple[str, str], list[str]] = {}
        self._sights: dict[str, _Sight] = {}
        self._starting_until = float("inf")
        self._next_driver_attempt = 0.0
        self.driver = ""

    def reports(self) -> dict[str, CardReport] | None:
        """None while it is too early to tell. It asks nothing of NVML, which may be hanging."""
        now = time.monotonic()
        seen = {uuid: sight.report for uuid, sight in self._sights.items() if now - sight.at < _BLIND_SECONDS}
        return None if now < self._starting_until else seen

    async def lenders(self) -> dict[str, Lender]:
        """By card."""
        await self._load_driver()
        lenders = [
            Lender(pod, owner, container, terms)
            for pod, owner in self._view.owners()
            for container in pod.long_running
            if container.running and container.name in owner.containers
            if (terms := owner.containers[container.name].gpu)
        ]
        if lenders:  # A failed read must not end every loan.
            self._assigned = assigned_cards(self._device_plugin_dir) or self._assigned
        by_card = {
            uuid: each
            for each in lenders
            for uuid in self._assigned.get((each.pod.uid, each.container.name), ())
        }
        self._sights = {uuid: sight for uuid, sight in self._sights.items() if uuid in by_card}
        if self._sights.keys() == by_card.keys():
            self._starting_until = 0
        return by_card

    def observe(self, uuid: str, lender: Lender, reading: nvml.Reading, borrower_pids: Set[int]) -> Card:
        """All use that is not a borrower's counts as the owner's, whichever process it belongs to."""
        now, before = time.monotonic(), self._sights.get(uuid)
        if before:  # A process leaves its cgroup before the driver has let go of its memory.
            borrower_pids = borrower_pids | (before.borrower_pids & reading.by_pid.keys())
        use = max(0, reading.usable - reading.free - reading.used_by(borrower_pids))
        # The totals and the process list are read apart, so a borrower's own change can look like a surge
        # in one reading. It takes two to enter the history; a take-back goes by free memory, at once.
        history = self._histories.add(
            *(lender.pod.uid, lender.container.name, uuid),
            resource=GPU_MEMORY,
            amount=min(use, before.owner_use) if before else use,
            elapsed=now - before.at if before else 0,
        )
        peak = history.peak(lender.terms.relend_after_seconds)
        card = Card(reading.usable, reading.free, peak, lender.owner.strategy)
        warm = history.observed_seconds >= lender.owner.warmup_seconds
        kind = reading.kind or (before.report.kind if before else None)
        report = card_report(card, lender.container.id, kind, shareable=reading.shareable, warm=warm)
        self._sights[uuid] = _Sight(now, use, borrower_pids, report)
        return card

    async def _load_driver(self) -> None:
        if time.monotonic() < self._next_driver_attempt:
            return
        self._starting_until = min(self._starting_until, time.monotonic() + _START_SECONDS)
        try:
            self.driver, self._next_driver_attempt = str(await asyncio.to_thread(nvml.start)), float("inf")
        except nvml.NvmlError as error:
            self.driver, self._next_driver_attempt = (
                f"None: {error}",
                time.monotonic() + _DRIVER_RETRY_SECONDS,
            )
        self._starting_until = min(self._starting_until, time.monotonic() + _BLIND_SECONDS)
