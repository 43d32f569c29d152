"""The agent's own server, decisions and driver calls around one borrower, with no cluster and no cgroups."""

import asyncio
import contextlib
import os
import time

from slackwater.agent.gpu import nvml
from slackwater.agent.gpu.cuda_workers import CudaWorkers
from slackwater.agent.gpu.guard_directory import GuardDirectory
from slackwater.agent.gpu.guard_server import GuardServer
from slackwater.decide.cards import Card, Tenant, moves_on
from slackwater.decide.gpu_forecast import Reserve
from slackwater.decide.stalls import Stall, weigh

MAX_STALL_SECONDS = 100


def run(*arguments):
    return asyncio.run(_serve(*arguments))


async def _serve(path, uuid, owner, borrower, loan):
    """Returns once the borrower has left the card and come back, with the seconds of both moves."""
    nvml.start()
    directory, workers = GuardDirectory(os.open(path, os.O_PATH)), CudaWorkers()
    stirred, seconds, parked = asyncio.Event(), {}, None

    async def move(operation, **arguments):
        began = time.monotonic()
        await workers.call(operation, {"pids": [borrower], **arguments}, MAX_STALL_SECONDS)
        seconds[operation] = time.monotonic() - began

    await workers.call("gpu_checkpoint", {"pids": [], "on_card": []}, MAX_STALL_SECONDS)  # Warms a worker.
    server = GuardServer(directory.listen(), lambda pid: frozenset([uuid] * (pid == owner)), stirred.set)
    try:
        while "gpu_restore" not in seconds:
            stirred.clear()
            requests, reading = server.requests(uuid), nvml.read(uuid)
            card = Card(reading.usable, reading.free, Reserve(0, loan, 0))
            tenant = Tenant("job", loan, reading.used_by([borrower]), parked)
            directory.tell(MAX_STALL_SECONDS, {uuid: tenant.used})
            answers, demand = weigh(card, [tenant], [_stall(each, card, tenant) for each in requests])
            for request, answer in zip(requests, answers, strict=True):
                if answer:
                    server.answer(request, answer)
            moves = moves_on(card, [tenant], demand)
            if moves.suspend:
                parked = tenant.used
                await move("gpu_checkpoint", on_card=[borrower])
            elif moves.resume:
                await move("gpu_restore", expected=True, pairs={})
            else:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stirred.wait(), 0.1)
    finally:
        server.close()
        directory.close()
        await workers.close()
    return seconds


def _stall(request, card, tenant):
    request.first_sight = request.first_sight or (card.free, tenant.used)
    patience = request.deadline - time.monotonic()
    return Stall(request.size, request.failures, patience, *request.first_sight, request.answer is not None)
