"""What a loan asks of the driver, tried on one small process of the agent's own."""

import asyncio
import contextlib
import os
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from slackwater.agent.gpu import nvml
from slackwater.agent.gpu.cuda_workers import CudaWorkers
from slackwater.agent.workers import WorkError
from slackwater.api.gpu_trial import Check, CheckResult
from slackwater.api.quantities import GIB, MIB
from slackwater.decide.gpu_trial import has_ample_room

_JOB = "slackwater.agent.gpu.trial_job"
_SIZE = 32 * MIB
# No card is this size, so only the guard can report it.
_LOAN = 3 * GIB + 2 * MIB
# The first CUDA call can take many seconds where the driver is not kept loaded.
_CHECK_SECONDS = 60
# How long NVML may lag behind the driver.
_SETTLE_SECONDS = 5


class CheckError(Exception):
    pass


class CardWantedError(Exception):
    """The card's owner grew. That says nothing about the driver."""


class Checks:
    """One attempt. `pids` holds its process for as long as that lives."""

    def __init__(self, card: str, guard: Path, pids: set[int]) -> None:
        self._card, self._guard, self._pids = card, guard, pids
        self._job: asyncio.subprocess.Process
        self._workers, self._cleanup = CudaWorkers(), contextlib.AsyncExitStack()
        self._cleanup.push_async_callback(self._workers.close)
        self._card_size = 0
        self.results: list[CheckResult] = []

    async def run(self) -> None:
        """Raises CheckError at the first that fails."""
        steps: dict[Check, Callable[[], Awaitable[object]]] = {
            Check.CONTEXT: self._open_context,
            Check.GUARD: self._find_guard,
            Check.ALLOCATE: self._allocate,
            Check.CHECKPOINT: self._checkpoint,
            Check.RESTORE: self._restore,
            Check.DATA: self._next_step,
        }
        async with self._cleanup:
            for check, step in steps.items():
                async with self._recorded(check):
                    await asyncio.wait_for(step(), _CHECK_SECONDS)

    @contextlib.asynccontextmanager
    async def _recorded(self, check: Check) -> AsyncIterator[None]:
        began, passed = time.monotonic(), False
        try:
            yield
            passed = True
        except TimeoutError:
            raise CheckError(f"the driver did not answer within {_CHECK_SECONDS} s") from None
        except (WorkError, nvml.NvmlError, OSError) as error:
            raise CheckError(str(error)) from error
        finally:
            took = round(1000 * (time.monotonic() - began))
            self.results.append(CheckResult(name=check, passed=passed, milliseconds=took))

    async def _open_context(self) -> None:
        variables = {
            "CUDA_VISIBLE_DEVICES": self._card,
            "LD_PRELOAD": str(self._guard),
            "SLACKWATER_GPU_LOAN": str(_LOAN),
        }
        self._job = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", _JOB, str(_SIZE)),
            env=os.environ | variables,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
        )
        self._pids.add(self._job.pid)
        self._cleanup.push_async_callback(self._end_job)
        self._card_size = await self._next_step()

    async def _find_guard(self) -> None:
        if self._card_size != _LOAN:
            raise CheckError(f"{self._guard} did not load, or does not see the program's calls")

    async def _allocate(self) -> None:
        before = await self._use_once(lambda used: used > 0, "opened a context")
        await self._next_step()
        # Drivers round, and allocate a little for themselves.
        await self._use_once(
            lambda used: _SIZE / 2 <= used - before <= _SIZE + 256 * MIB,
            f"added {_SIZE // MIB} MiB to {before // MIB} MiB",
        )

    async def _checkpoint(self) -> None:
        pids = [self._job.pid]
        await self._workers.call("gpu_checkpoint", {"pids": pids, "on_card": pids}, _CHECK_SECONDS)
        await self._use_once(lambda used: used == 0, "was checkpointed")

    async def _restore(self) -> None:
        reading = await asyncio.to_thread(nvml.read, self._card)
        if not has_ample_room(reading.free, reading.usable):
            raise CardWantedError
        arguments = {"pids": [self._job.pid], "expected": True, "pairs": {}}
        await self._workers.call("gpu_restore", arguments, _CHECK_SECONDS)
        await self._use_once(lambda used: used >= _SIZE, "was restored")

    async def _next_step(self) -> int:
        assert self._job.stdin and self._job.stdout
        self._job.stdin.write(b"\n")
        answer = (await self._job.stdout.readline()).decode(errors="replace").strip()
        if not answer.isdecimal():
            raise CheckError(answer or f"the trial's process ended with {await self._job.wait()}")
        return int(answer)

    async def _use_once(self, fits: Callable[[int], bool], deed: str) -> int:
        """What NVML charges to the trial's process, as soon as that is as expected."""
        until = time.monotonic() + _SETTLE_SECONDS
        while not fits(used := (await asyncio.to_thread(nvml.read, self._card)).used_by(self._pids)):
            if time.monotonic() > until:
                raise CheckError(f"NVML shows {used // MIB} MiB for process {self._job.pid}, which {deed}")
            await asyncio.sleep(0.05)
        return used

    async def _end_job(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._job.kill()
        # A process that is stuck in the driver outlasts SIGKILL.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._job.communicate(), _SETTLE_SECONDS)
        self._pids.discard(self._job.pid)
