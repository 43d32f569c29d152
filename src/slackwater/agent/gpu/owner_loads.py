"""Follows how busy each lent card's owner is, and each borrower."""

import time
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from slackwater.agent import metrics
from slackwater.agent.gpu.load import LoadReader
from slackwater.agent.gpu.loans import Look
from slackwater.agent.journal import Journal
from slackwater.agent.state import StateFile
from slackwater.api.config import TakeBackSettings
from slackwater.api.ledger import CardReport
from slackwater.decide.load_profiles import Day
from slackwater.decide.yielding import Contention, Load, inherited, owner_load


@dataclass(slots=True)
class _Card:
    owner: str
    reader: LoadReader
    contention: Contention
    # A sample speaks of the time since the one before, so what held then counts too.
    borrower_pids: Set[int] = field(default_factory=set)
    was_alone: bool = False


class OwnerLoads:
    def __init__(self, journal: Journal, path: Path) -> None:
        self._journal, self._file = journal, StateFile(path, TypeAdapter(dict[str, Day]))
        # By pod UID and card, of owners and borrowers alike.
        self._days = self._file.load()
        self._cards: dict[str, _Card] = {}
        self._pods: Set[str] = set()

    def must_yield(self, uuid: str) -> bool:
        return uuid in self._cards and self._cards[uuid].contention.must_yield

    def added_to(self, reports: Mapping[str, CardReport]) -> dict[str, CardReport]:
        return {uuid: report.model_copy(update=self._summary(uuid)) for uuid, report in reports.items()}

    def follow(self, looks: Mapping[str, Look], locked: Set[str], settings: TakeBackSettings) -> None:
        """`locked` has the UIDs of the jobs that are known to be."""
        now = time.monotonic()
        if self._cards.keys() - looks.keys():
            metrics.GPU_OWNER_LOAD.clear()
        self._cards = {uuid: self._card(look, now) for uuid, look in looks.items()}
        self._pods = {uid for look in looks.values() for uid in (look.lender.pod_uid, *look.borrowers)}
        for uuid, card in self._cards.items():
            for load in card.reader.new_samples(now):
                self._take_in(card, looks[uuid], load, locked, settings, now)

    def _summary(self, uuid: str) -> dict[str, object]:
        card = self._cards.get(uuid)
        if card is None:
            return {}
        day = self._days.get(f"{card.owner}/{uuid}", Day())
        return {"busy": card.contention.is_busy_for_long, "load_profile": day.profile}

    def _card(self, look: Look, now: float) -> _Card:
        known = self._cards.get(look.uuid)
        if known and known.owner == look.lender.pod_uid:
            return known
        is_yielded = any(self._journal.get(uid).gpu_yielding for uid in look.tenants)
        reader = known.reader if known else LoadReader(look.uuid)
        return _Card(look.lender.pod_uid, reader, inherited(now) if is_yielded else Contention())

    def _take_in(
        self,
        card: _Card,
        look: Look,
        load: Load | None,
        locked: Set[str],
        settings: TakeBackSettings,
        now: float,
    ) -> None:
        pids = {pid for borrower in look.borrowers.values() for pid in borrower.pids}
        computing = [uid for uid, tenant in look.tenants.items() if tenant.used and uid not in locked]
        owner = owner_load(load, pids | card.borrower_pids, is_alone=card.was_alone and not computing)
        card.borrower_pids, card.was_alone = pids, not computing
        card.contention = card.contention.after(owner, settings, now)
        if load is None:
            return
        if owner.least == owner.most:
            metrics.GPU_OWNER_LOAD.labels(look.uuid).set(owner.least / 100)
            self._note(card.owner, look.uuid, owner.least)
        # A job that is held back says nothing of what it would do.
        for uid in () if card.contention.must_yield else computing:
            percent = load.of(look.borrowers[uid].pids)
            if percent is not None and (profile := self._note(uid, look.uuid, percent)):
                self._journal.write(uid, gpu_load_profile=profile)

    def _note(self, pod_uid: str, uuid: str, percent: int) -> str | None:
        """Gives the pod's profile, if that has changed."""
        before = self._days.get(f"{pod_uid}/{uuid}", Day())
        day = self._days[f"{pod_uid}/{uuid}"] = before.with_sample(percent, time.time())
        if (day.profile, day.latest_hour) != (before.profile, before.latest_hour):
            self._days = {key: each for key, each in self._days.items() if key.split("/")[0] in self._pods}
            self._file.save(self._days)
        return day.profile if day.profile != before.profile else None
