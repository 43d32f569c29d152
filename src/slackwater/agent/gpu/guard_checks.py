"""Which of one pod's processes have loaded the guard. Finding out can be slow, so no look waits for it."""

import asyncio
import math
import os
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from slackwater.agent import processes

_RECHECK_SECONDS = 10


@dataclass(slots=True)
class _Verdict:
    program: object = None
    # None until the first check has ended.
    guarded: bool | None = None
    good_until: float = 0
    is_being_checked: bool = False


class GuardChecks:
    def __init__(self, library: os.stat_result, stir: Callable[[], None]) -> None:
        self._library, self._stir = library, stir
        self._thread = ThreadPoolExecutor(1)
        self._verdicts: dict[str, dict[int, _Verdict]] = {}

    def finds_unguarded(self, card: str, pids: Collection[int], may_ask: Callable[[int], bool]) -> bool:
        """By the checks that have ended. It begins those that are due."""
        known, verdicts = self._verdicts.get(card, {}), {}
        for pid in pids:
            program = processes.program_identity(pid)
            if program is None and processes.has_exited(pid):
                continue
            verdict = verdicts[pid] = known.get(pid) or _Verdict()
            is_due = program != verdict.program or time.monotonic() >= verdict.good_until
            if is_due and not verdict.is_being_checked:
                if may_ask(pid):
                    self._begin(pid, program, verdict)
                elif not processes.has_exited(pid):
                    _settle(verdict, program, guarded=False)
        self._verdicts[card] = verdicts
        return any(verdict.guarded is False for verdict in verdicts.values())

    def is_unsure(self, card: str) -> bool:
        return any(verdict.guarded is None for verdict in self._verdicts.get(card, {}).values())

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _begin(self, pid: int, program: object, verdict: _Verdict) -> None:
        def check() -> bool | None:
            guarded = processes.has_loaded(pid, self._library)
            return guarded if processes.program_identity(pid) == program else None

        def end(ended: asyncio.Future[bool | None]) -> None:
            verdict.is_being_checked = False
            if not ended.cancelled() and (guarded := ended.result()) is not None:
                _settle(verdict, program, guarded=guarded)
                self._stir()

        verdict.is_being_checked = True
        asyncio.get_running_loop().run_in_executor(self._thread, check).add_done_callback(end)


def _settle(verdict: _Verdict, program: object, *, guarded: bool) -> None:
    verdict.program, verdict.guarded = program, guarded
    verdict.good_until = math.inf if guarded else time.monotonic() + _RECHECK_SECONDS
