"""Work on images that is tried again, more and more slowly, until it succeeds or is no longer wanted."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass

from slackwater.agent.checkpoint.contents import DamagedImage, UnreachableImage
from slackwater.api.base import MESSAGE_LIMIT

log = logging.getLogger(__name__)

_FIRST_SECONDS = 0.5
# Short, since a job has only one copy meanwhile, and an attempt that reaches nothing costs little.
_LONGEST_SECONDS = 15
# Finding damage takes reading the whole image.
_AFTER_DAMAGE_SECONDS = 300

Work = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class _Failure:
    orders: object
    problem: str
    pause: float
    at: float


class Attempts:
    """At most one for each name. `orders` is what an attempt depends on: new ones are tried at once."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.running: dict[str, asyncio.Task[Exception | None]] = {}
        self._failures: dict[str, _Failure] = {}
        self._on_change = on_change

    def problems(self) -> dict[str, str]:
        return {name: failure.problem for name, failure in self._failures.items()}

    def is_due(self, name: str, orders: object) -> bool:
        last = self._failures.get(name)
        return name not in self.running and (
            last is None or last.orders != orders or time.monotonic() >= last.at + last.pause
        )

    def start(self, name: str, orders: object, work: Work) -> asyncio.Task[Exception | None]:
        """The task's result is its failure, if any."""
        if name not in self.running:
            self.running[name] = asyncio.create_task(self._attempt(name, orders, work))
        return self.running[name]

    def keep_only(self, names: Collection[str]) -> None:
        for name in [name for name in self.running if name not in names]:
            self.running.pop(name).cancel()
        self._failures = {name: failure for name, failure in self._failures.items() if name in names}

    async def _attempt(self, name: str, orders: object, work: Work) -> Exception | None:
        try:
            await work()
        except (DamagedImage, UnreachableImage) as error:
            return self._failed(name, orders, error)
        except Exception as error:
            log.exception("work on %s failed, and will be tried again", name)
            return self._failed(
                name, orders, UnreachableImage(f"{type(error).__name__}; see the agent's log")
            )
        else:
            self._failures.pop(name, None)
            return None
        finally:
            if self.running.get(name) is asyncio.current_task():
                del self.running[name]
            self._on_change()

    def _failed(self, name: str, orders: object, error: Exception) -> Exception:
        last, problem = self._failures.get(name), str(error)[:MESSAGE_LIMIT]
        if last is None or last.problem != problem:
            log.warning("%s: %s", name, problem)
        longest = _AFTER_DAMAGE_SECONDS if isinstance(error, DamagedImage) else _LONGEST_SECONDS
        pause = min(2 * last.pause, longest) if last and last.orders == orders else _FIRST_SECONDS
        self._failures[name] = _Failure(orders, problem, pause, time.monotonic())
        return error
