"""Background work, so that a slow checkpoint delays no other pod."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

log = logging.getLogger(__name__)

_PAUSE_AFTER_ERROR_SECONDS = 1


class Tasks:
    """At most one running task for each key."""

    def __init__(self) -> None:
        self._running: dict[str, asyncio.Task[None]] = {}

    def busy(self, key: str) -> bool:
        return key in self._running

    def start(self, key: str, work: Callable[[], Coroutine[Any, Any, object]]) -> None:
        async def run() -> None:
            try:
                await work()
            except Exception:
                log.exception("a step for %s failed, and will be tried again", key)
                await asyncio.sleep(_PAUSE_AFTER_ERROR_SECONDS)
            finally:
                del self._running[key]

        if not self.busy(key):
            self._running[key] = asyncio.create_task(run())
