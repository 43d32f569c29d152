"""Runs one errand of worker.py. A hung mount or a slow server then holds up a process that can be killed."""

import asyncio
import contextlib
import logging
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from slackwater.agent.checkpoint.contents import DamagedImage, UnreachableImage
from slackwater.agent.stores import metrics
from slackwater.api.base import Json
from slackwater.api.config import StoreType
from slackwater.api.ledger import LedgerSpec

log = logging.getLogger(__name__)

# An errand may take hours, but not this long without progress.
_STALL_SECONDS = 60
# For a process that not even its own alarm can end.
_DEADLINE_SECONDS = 600
_SLOWEST_BYTES_PER_SECOND = 1 << 20


@dataclass(frozen=True)
class Mounts:
    """The DaemonSet's."""

    volume: Path = Path("/var/lib/slackwater-store")
    s3_secret: Path = Path("/etc/slackwater/s3")

    def store(self, grants: LedgerSpec) -> Json:
        """The shared store, as a worker opens it."""
        settings = grants.checkpoints
        if settings.store == StoreType.VOLUME:
            return {"kind": "volume", "cluster": grants.cluster, "mount": str(self.volume)}
        if settings.store == StoreType.S3 and settings.s3:
            place = settings.s3.model_dump()
            return {"kind": "s3", "cluster": grants.cluster, "secret": str(self.s3_secret), **place}
        return {"kind": "none", "cluster": grants.cluster}


async def transfer(errand: str, place: Json, size: int, **arguments: object) -> None:
    outcome = "cancelled"
    try:
        await run_errand(errand, place, _DEADLINE_SECONDS + size / _SLOWEST_BYTES_PER_SECOND, **arguments)
        outcome = "succeeded"
    except (DamagedImage, UnreachableImage) as error:
        outcome = "damaged" if isinstance(error, DamagedImage) else "failed"
        raise
    finally:
        metrics.TRANSFERS.labels(f"{errand}_{place['kind']}", outcome).inc()


async def run_errand(
    errand: str, place: Json, deadline: float = _DEADLINE_SECONDS, **arguments: object
) -> Any:
    request = {"errand": errand, "stall": _STALL_SECONDS, "arguments": {"place": place, **arguments}}
    pipe = asyncio.subprocess.PIPE
    try:
        worker = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "slackwater.agent.stores.worker", stdin=pipe, stdout=pipe, stderr=pipe
        )
    except OSError as error:
        raise UnreachableImage(f"no worker could be started: {error.strerror}") from error
    try:
        async with asyncio.timeout(deadline):
            output, complaint = await worker.communicate(orjson.dumps(request, default=str))
    except TimeoutError:
        raise UnreachableImage(f"it took more than {deadline:.0f} s") from None
    finally:
        if worker.returncode is None:
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                worker.kill()
                await asyncio.wait_for(worker.wait(), 1)
    if complaint:
        log.warning("%s: %s", errand, complaint.decode(errors="replace").strip()[-2000:])
    if worker.returncode == -signal.SIGALRM:
        raise UnreachableImage(f"nothing moved for {_STALL_SECONDS:g} s")
    if worker.returncode:
        raise UnreachableImage(f"its worker ended with {worker.returncode}; see the agent's log")
    answer = orjson.loads(output)
    if "problem" in answer:
        raise (DamagedImage if answer["damaged"] else UnreachableImage)(answer["problem"])
    return answer["result"]
