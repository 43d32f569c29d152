"""Runs work that can hang, or that changes its namespaces, in a process that can be killed."""

import asyncio
import contextlib
import os
import signal
import sys
import time
from typing import Any

import orjson

from slackwater.agent import metrics


class WorkError(Exception):
    """The message is for the job's author."""


async def run_worker(module: str, operation: str, arguments: dict[str, Any], deadline: float) -> None:
    """Calls `operation` of a module that ends with `worker_main`."""
    began, outcome = time.monotonic(), "failed"
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", module, operation),
        stdin=asyncio.subprocess.PIPE,
        # A runtime takes the agent for alive, and does not restart it, while anything holds its output.
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        _, complaint = await asyncio.wait_for(
            process.communicate(orjson.dumps(arguments, default=str)), deadline
        )
        if process.returncode:
            raise WorkError(
                complaint.decode(errors="replace").strip() or f"{operation} ended with {process.returncode}"
            )
        outcome = "succeeded"
    except TimeoutError:
        raise WorkError(f"{operation} missed its deadline of {deadline:g} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        metrics.OPERATION_SECONDS.labels(operation, outcome).observe(time.monotonic() - began)
