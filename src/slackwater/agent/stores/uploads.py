"""Putting this node's images into the shared store."""

import asyncio
from collections.abc import Callable
from functools import partial

from slackwater.agent.checkpoint.contents import DamagedImage
from slackwater.agent.checkpoint.images import Images
from slackwater.agent.stores import errands
from slackwater.agent.stores.attempts import Attempts
from slackwater.api.ledger import LedgerSpec

_MOST_AT_ONCE = 2


class Uploads:
    def __init__(self, images: Images, mounts: errands.Mounts, on_change: Callable[[], None]) -> None:
        self.attempts = Attempts(on_change)
        self._images, self._mounts = images, mounts

    def advance(self, grants: LedgerSpec) -> None:
        store = grants.checkpoints.store_name
        asked = [name for name, transfer in grants.transfers.items() if transfer.upload and store]
        wanted = [
            name for name in asked if self._images.exists(name) and self._images.stored_in(name) != store
        ]
        self.attempts.keep_only(wanted)
        for name in wanted:
            place = self._mounts.store(grants)
            if len(self.attempts.running) < _MOST_AT_ONCE and self.attempts.is_due(name, place):
                self.attempts.start(name, place, partial(self._upload, name, grants))

    async def _upload(self, name: str, grants: LedgerSpec) -> None:
        transfer, place, path = grants.transfers[name], self._mounts.store(grants), self._images.path(name)
        try:
            await errands.transfer(
                "upload", place, transfer.size, name=name, digest=transfer.digest, directory=path
            )
        except DamagedImage as error:
            self._images.mark_damaged(name, str(error))
        else:
            await asyncio.to_thread(self._images.note_stored, name, grants.checkpoints.store_name)
        finally:
            asyncio.get_running_loop().run_in_executor(None, self._images.trim_cache, name)
