"""Runs a program's loops beside its metrics and health checks."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Coroutine, Iterable
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

# Far longer than any one pass, even with every request timing out.
_STUCK_SECONDS = 300


class Health:
    """Alive while the main loop turns, even without an API server; ready once it has a whole view."""

    def __init__(self) -> None:
        self.ready = False
        self._last_turn = time.monotonic()

    def turned(self, *, ready: bool) -> None:
        self.ready = ready
        self._last_turn = time.monotonic()

    @property
    def alive(self) -> bool:
        return time.monotonic() - self._last_turn < _STUCK_SECONDS


async def serve(health: Health, port: int, loops: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Returns on SIGTERM or SIGINT, or as soon as a loop ends: half a program must not look healthy."""

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def alive(_: web.Request) -> web.Response:
        return (
            web.Response(text="ok")
            if health.alive
            else web.Response(status=503, text="the main loop is stuck")
        )

    async def ready(_: web.Request) -> web.Response:
        return (
            web.Response(text="ok")
            if health.ready
            else web.Response(status=503, text="the view is not whole")
        )

    application = web.Application()
    application.add_routes(
        [web.get("/metrics", metrics), web.get("/healthz", alive), web.get("/readyz", ready)]
    )
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, port=port).start()

    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    tasks = [asyncio.create_task(loop) for loop in (*loops, stop.wait())]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await runner.cleanup()


async def woken(event: asyncio.Event, within: float) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), within)
    event.clear()
