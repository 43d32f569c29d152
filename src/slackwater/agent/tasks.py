"""Background work, so that a slow checkpoint delays no other pod."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

log = logging.getLogger(__name__)

Work = Callable[[], Coroutine[Any, Any, object]]

_PAUSE_AFTER_ERROR_SECONDS = 1


class Tasks:
    """At most one running task for each key."""

    def __init__(self) -> None:
        self._running: dict[str, asyncio.Task[None]] = {}

    def busy(self, key: str) -> bool:
        return key in self._running

    def start(self, key: str, work: Work) -> None:
        if not self.busy(key):
            self.interrupt(key, work)

    def interrupt(self, key: str, work: Work) -> None:
        """Cancels what is running. That may still be unwinding when `work` begins."""

        async def run() -> None:
            try:
                await work()
            except Exception:
                log.exception("a step for %s failed, and will be tried again", key)
                await asyncio.sleep(_PAUSE_AFTER_ERROR_SECONDS)
            finally:
                if self._running.get(key) is asyncio.current_task():
                    del self._running[key]

        if earlier := self._running.get(key):
            earlier.cancel()
        self._running[key] = asyncio.create_task(run())

    async def finish(self, seconds: float) -> None:
        if self._running:
            await asyncio.wait(self._running.values(), timeout=seconds)
