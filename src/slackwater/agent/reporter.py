"""Writes the agent's report to its ledger: when it changes, and as a heartbeat while there are owners."""

import asyncio
import logging
import time
from collections.abc import Callable

from slackwater.agent.view import View
from slackwater.api import crds
from slackwater.api.ledger import HEARTBEAT_SECONDS, LedgerStatus
from slackwater.kube.client import JSON_PATCH, ApiError, Client, path_of

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.2
_RETRY_SECONDS = 2


async def keep_reporting(client: Client, view: View, current: Callable[[], LedgerStatus | None]) -> None:
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        if view.ledger and (report := current()) and _is_due(report, view.ledger.status):
            patch = [{"op": "add", "path": "/status", "value": report.to_json()}]
            try:
                view.ledgers.put(
                    await client.patch(f"{path_of(crds.LEDGER, name=view.node)}/status", JSON_PATCH, patch)
                )
            except ApiError as error:
                log.warning("cannot report: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)


def _is_due(report: LedgerStatus, stored: LedgerStatus | None) -> bool:
    if stored is None or report != stored.model_copy(update={"reported_at": report.reported_at}):
        return True
    return bool(report.usage) and abs(time.time() - stored.reported_at.timestamp()) >= HEARTBEAT_SECONDS
