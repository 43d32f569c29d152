"""Reads the cards whose owners lend, and keeps track of what those owners use."""

import asyncio
import logging
import time
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Protocol

from slackwater.agent.gpu import nvml
from slackwater.agent.gpu.lenders import Lender
from slackwater.agent.histories import Histories
from slackwater.api.ledger import CardReport
from slackwater.api.policy import GPU_MEMORY
from slackwater.decide.cards import Card, card_report
from slackwater.decide.gpu_forecast import reserve_for

log = logging.getLogger(__name__)

# A card that cannot be read for this long is not lent, since a surge would go unseen.
_BLIND_SECONDS = 5
# NVML can be slow to start where the driver is not kept loaded.
_START_SECONDS = 60
_DRIVER_RETRY_SECONDS = 30
# A dead process's memory that is not free after this long is not waited for.
_DRAIN_SECONDS = 5


class Trial(Protocol):
    @property
    def passed(self) -> bool: ...

    @property
    def pids(self) -> Set[int]: ...


@dataclass(frozen=True, slots=True)
class _Sight:
    at: float
    owner_use: int
    # When each process on the card was last seen to be a borrower's.
    borrower_pids: Mapping[int, float]
    report: CardReport
    watts: float | None


class Cards:
    def __init__(self, histories: Histories, trial: Trial) -> None:
        self._histories, self._trial = histories, trial
        self._readers: dict[str, nvml.Reader] = {}
        self._unreadable: set[str] = set()
        self._sights: dict[str, _Sight] = {}
        self._starting_until = float("inf")
        self._next_driver_attempt = 0.0
        self.driver = ""

    def reports(self) -> dict[str, CardReport] | None:
        """None while it is too early to tell. It asks nothing of NVML, which may be hanging."""
        now = time.monotonic()
        seen = {uuid: sight.report for uuid, sight in self._sights.items() if now - sight.at < _BLIND_SECONDS}
        return None if now < self._starting_until else seen

    def watts(self, uuid: str) -> float | None:
        return self._sights[uuid].watts

    def expect(self, lenders: Mapping[str, Lender]) -> None:
        """`lenders` is the API server's word on who lends which card."""
        lent = {uuid for uuid, lender in lenders.items() if not lender.withdrawn}
        self._sights = {uuid: sight for uuid, sight in self._sights.items() if uuid in lent}
        self._starting_until = min(self._starting_until, time.monotonic() + _BLIND_SECONDS)
        if self._sights.keys() == lent:
            self._starting_until = 0

    async def read(self, uuid: str) -> nvml.Reading | None:
        reader = self._readers.get(uuid) or self._readers.setdefault(uuid, nvml.Reader(uuid))
        reading = await reader.read()
        if reading:
            self._unreadable.discard(uuid)
        elif uuid not in self._unreadable:
            self._unreadable.add(uuid)
            log.warning("cannot read %s: %s", uuid, reader.problem)
        return reading

    def observe(
        self, uuid: str, lender: Lender, reading: nvml.Reading, borrower_pids: Set[int], *, unguarded: bool
    ) -> Card:
        """All use that is not a borrower's counts as the owner's, whichever process it belongs to."""
        now, before = time.monotonic(), self._sights.get(uuid)
        # A process leaves its cgroup before the driver has let go of its memory.
        seen = {**(before.borrower_pids if before else {}), **dict.fromkeys(borrower_pids, now)}
        seen = {pid: when for pid, when in seen.items() if pid in reading.by_pid}
        draining = reading.used_by([pid for pid, when in seen.items() if 0 < now - when < _DRAIN_SECONDS])
        use = max(0, reading.usable - reading.free - reading.used_by({*seen, *self._trial.pids}))
        # It takes two readings to enter the history; a take-back goes by free memory, at once.
        lasting, elapsed = (min(use, before.owner_use), now - before.at) if before else (use, 0)
        name = (lender.pod_uid, lender.container_name, uuid)
        used = self._histories.add(*name, resource=GPU_MEMORY, amount=lasting, elapsed=elapsed)
        idle = self._histories.add(
            *name, "idle", resource=GPU_MEMORY, amount=reading.usable - lasting, elapsed=elapsed
        )
        reserve = reserve_for(used, idle, reading.usable, lender.strategy, lender.terms)
        report = card_report(
            reserve,
            lender.container_id,
            reading.kind or (before.report.kind if before else None),
            shareable=reading.shareable,
            warm=used.observed_seconds >= lender.warmup_seconds,
            unguarded=unguarded,
            tested=self._trial.passed,
        )
        if not lender.withdrawn:
            self._sights[uuid] = _Sight(now, use, seen, report, reading.watts)
        return Card(reading.usable, reading.free, reserve, draining)

    def note_surge(self, uuid: str, lender: Lender, size: int) -> None:
        """A stalled call counts as use, or one that is over between two readings would be forgotten."""
        if sight := self._sights.get(uuid):
            name = (lender.pod_uid, lender.container_name, uuid)
            self._histories.add(*name, resource=GPU_MEMORY, amount=sight.owner_use + size, elapsed=0)

    async def load_driver(self) -> None:
        if time.monotonic() < self._next_driver_attempt:
            return
        starting = asyncio.ensure_future(asyncio.to_thread(nvml.start))
        await asyncio.wait([starting], timeout=_START_SECONDS)
        if not starting.done():
            self.driver, self._next_driver_attempt = "None: NVML does not start", float("inf")
            starting.add_done_callback(self._loaded)
        else:
            self._loaded(starting)

    def _loaded(self, starting: asyncio.Future[int]) -> None:
        try:
            self.driver, self._next_driver_attempt = str(starting.result()), float("inf")
        except nvml.NvmlError as error:
            self.driver = f"None: {error}"
            self._next_driver_attempt = time.monotonic() + _DRIVER_RETRY_SECONDS
