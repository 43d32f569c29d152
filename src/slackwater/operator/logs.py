"""Keeps flash jobs' stored output within its limits. What is left goes with its job."""

import asyncio
import logging
from http import HTTPStatus

from slackwater.api import crds
from slackwater.decide.logs import Piece, piece_of, surplus
from slackwater.kube import parse
from slackwater.kube.client import ApiError, Client, path_of
from slackwater.kube.store import Store
from slackwater.kube.watch import Source, follow

log = logging.getLogger(__name__)

_REST_SECONDS = 5


async def prune_logs(client: Client) -> None:
    changed = asyncio.Event()
    pieces = Store(lambda body: piece_of(parse.meta(body)), changed.set)
    source = Source(path_of(crds.JOB_LOG), pieces, metadata_only=True, optional=True)

    async def prune() -> None:
        while True:
            await changed.wait()
            changed.clear()
            if pieces.synced and not all([await _deleted(client, piece) for piece in surplus(pieces)]):
                changed.set()
            await asyncio.sleep(_REST_SECONDS)

    await asyncio.gather(follow(client, source), prune())


async def _deleted(client: Client, piece: Piece) -> bool:
    try:
        await client.send("DELETE", path_of(crds.JOB_LOG, piece.namespace, piece.name))
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            log.warning("cannot delete the log piece %s/%s: %s", piece.namespace, piece.name, error)
            return False
    return True
