"""The agent's end of each owner's guard: who may ask, who is guarded, and what the guard is told."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor

from slackwater.agent import processes
from slackwater.agent.cgroups import Cgroup, Cgroups
from slackwater.agent.gpu import guard_directory
from slackwater.agent.gpu.guard_checks import GuardChecks
from slackwater.agent.gpu.guard_directory import GuardDirectory
from slackwater.agent.gpu.guard_server import GuardServer
from slackwater.agent.gpu.lenders import Lender

log = logging.getLogger(__name__)

_REACH_SECONDS, _RETRY_SECONDS = 2, 5


class Guard:
    """Of one pod, whose containers share the directory."""

    def __init__(self, directory: GuardDirectory, pod: Cgroup, stir: Callable[[], None]) -> None:
        self._directory, self._pod = directory, pod
        # By card.
        self.lenders: Mapping[str, Lender] = {}
        self._told: dict[str, tuple[int | None, bool]] = {}
        self._shut_for: set[str] = set()
        self._checks = GuardChecks(directory.library, stir)
        self._problem = ""
        self.server = GuardServer(directory.listen(), self._cards_of, stir)

    def covers(self, card: str, on_card: Collection[int]) -> bool:
        """Whether each of the pod's processes on the card can ask for it, and has loaded the guard."""
        pids = self._pod.pids().intersection(on_card)
        unguarded = self._checks.finds_unguarded(card, pids, lambda pid: card in self._cards_of(pid))
        return not (self._problem or unguarded)

    def tell(self, card: str, held: int | None, *, may_restore: bool) -> None:
        """`held` is what borrowers hold of the card, if it has a loan."""
        told = self._told | {card: (held, may_restore)}
        self._told = {each: told[each] for each in self.lenders if each in told}
        if self._told.keys() == self.lenders.keys():  # Until then the last agent's word stands.
            self._publish()

    def is_shut_for(self, card: str) -> bool:
        return card in self._shut_for

    def shut_for(self, card: str) -> bool:
        """Holds the owner's allocations for a restore. False while one is under way, or may not heed it."""
        is_unsure = self.lenders[card].terms.guard_required and self._checks.is_unsure(card)
        if not is_unsure and self._directory.shut_gate():
            self._shut_for.add(card)
        return card in self._shut_for

    def open_for(self, card: str) -> None:
        self._shut_for = {each for each in self._shut_for if each != card and each in self.lenders}
        if not self._shut_for:
            self._directory.open_gate()

    def close(self) -> None:
        """Nothing counts as lent any more, since nobody is left to take it back."""
        self._told = {card: (None, may_restore) for card, (_, may_restore) in self._told.items()}
        self._publish()
        self.server.close()
        self._checks.close()
        self._directory.close()

    def _publish(self) -> None:
        max_stall = min(lender.terms.max_stall_seconds for lender in self.lenders.values())
        held = {card: size for card, (size, _) in self._told.items() if size is not None}
        try:
            self._directory.use_gate(any(may_restore for _, may_restore in self._told.values()))
            self._directory.tell(max_stall, held)
            self._problem = ""
        except (OSError, ValueError) as error:
            if str(error) != self._problem:
                log.warning("cannot tell the guard of %s what is lent: %s", ", ".join(self.lenders), error)
            self._problem = str(error)

    def _cards_of(self, pid: int) -> frozenset[str]:
        ids = {lender.container_id for lender in self.lenders.values()}
        own = {each for each in ids if (found := self._pod.container(each)) and pid in found.pids()}
        return frozenset(card for card, lender in self.lenders.items() if lender.container_id in own)


class Guards:
    def __init__(self, cgroups: Cgroups, stir: Callable[[], None]) -> None:
        self._cgroups, self._stir = cgroups, stir
        self._by_pod: dict[str, Guard] = {}
        self._next_attempt: dict[str, float] = {}

    def of(self, lender: Lender) -> Guard | None:
        return self._by_pod.get(lender.pod_uid) if lender.guard_injected else None

    async def attend(self, lenders: Mapping[str, Lender]) -> None:
        """`lenders` are by card."""
        by_pod: dict[str, dict[str, Lender]] = {}
        for card, lender in lenders.items():
            if lender.guard_injected:
                by_pod.setdefault(lender.pod_uid, {})[card] = lender
        for uid in self._by_pod.keys() - by_pod.keys():
            self._by_pod.pop(uid).close()
        self._next_attempt = {uid: when for uid, when in self._next_attempt.items() if uid in by_pod}
        for uid, of_pod in by_pod.items():
            if uid not in self._by_pod and time.monotonic() >= self._next_attempt.get(uid, 0):
                await self._reach(next(iter(of_pod.values())))
            if uid in self._by_pod:
                self._by_pod[uid].lenders = of_pod

    def close(self) -> None:
        while self._by_pod:
            self._by_pod.popitem()[1].close()

    async def _reach(self, lender: Lender) -> None:
        self._next_attempt[lender.pod_uid] = time.monotonic() + _RETRY_SECONDS
        pod = self._cgroups.pod(lender.pod_uid)
        container = pod.container(lender.container_id) if pod else None
        pids = container.pids() if container else set()
        pid = processes.container_init(pids) or min(pids, default=None)
        if pod is None or pid is None:
            return
        thread = ThreadPoolExecutor(1)
        reached = asyncio.wrap_future(thread.submit(guard_directory.reach, pid, lender.pod_uid))
        thread.shutdown(wait=False)
        directory = None
        try:
            directory = GuardDirectory(await asyncio.wait_for(reached, _REACH_SECONDS))
            self._by_pod[lender.pod_uid] = Guard(directory, pod, self._stir)
        except OSError as error:
            log.warning("cannot reach the guard of pod %s: %r", lender.pod_uid, error)
            if directory:
                directory.close()
