"""Bringing images to this node, from whichever source has a good copy."""

import asyncio
import time
from collections.abc import Callable, Collection
from pathlib import Path

from slackwater.agent.checkpoint.contents import DamagedImage, UnreachableImage
from slackwater.agent.checkpoint.images import Images
from slackwater.agent.stores import errands
from slackwater.agent.stores.attempts import Attempts
from slackwater.agent.stores.peer_protocol import Purpose
from slackwater.api.base import Json
from slackwater.api.ledger import LedgerSpec
from slackwater.api.names import Resource
from slackwater.api.quantities import describe_amount

_MOST_IN_BACKGROUND = 2
# Two ledgers are written one after the other, and each agent has to see its own.
_GRANT_LAG_SECONDS = 3
# The time for a pod to start. A copy that arrived since then need not be read again for its restore.
_FRESH_SECONDS = 10


class Fetches:
    def __init__(
        self, images: Images, mounts: errands.Mounts, key_file: Path, on_change: Callable[[], None]
    ) -> None:
        self.attempts = Attempts(on_change)
        self._images, self._mounts, self._key_file = images, mounts, key_file
        self._arrived_at: dict[str, float] = {}

    def advance(self, grants: LedgerSpec, awaited: Collection[str]) -> None:
        restoring = {*awaited, *(order.restore_from for order in grants.runs.values())}
        wanted = [
            name
            for name, transfer in grants.transfers.items()
            if (transfer.fetch or name in awaited) and not self._images.exists(name)
        ]
        self.attempts.keep_only({*wanted, *awaited})
        self._arrived_at = {name: at for name, at in self._arrived_at.items() if name in restoring}
        for name in wanted:
            urgent = name in restoring
            has_slot = urgent or len(self.attempts.running) < _MOST_IN_BACKGROUND
            if has_slot and self.attempts.is_due(name, self.sources(name, grants)):
                self.start(name, grants, urgent=urgent)

    def start(self, name: str, grants: LedgerSpec, *, urgent: bool) -> asyncio.Task[Exception | None]:
        """Or joins the fetch that is under way."""
        if urgent:
            self._images.keep_cache(name)
        return self.attempts.start(
            name, self.sources(name, grants), lambda: self._fetch(name, grants, urgent)
        )

    def has_just_arrived(self, name: str) -> bool:
        """Says so only once for each arrival."""
        return name in self._arrived_at and time.monotonic() - self._arrived_at.pop(name) < _FRESH_SECONDS

    def sources(self, name: str, grants: LedgerSpec) -> dict[str, Json]:
        """Other nodes come first: they are near, and cost nothing."""
        transfer = grants.transfers[name]
        places: dict[str, Json] = {
            f"node {node}": {"kind": "node", "key_file": self._key_file, **peer.model_dump()}
            for node, peer in transfer.sources.items()
        }
        return places | ({"the shared store": self._mounts.store(grants)} if transfer.in_store else {})

    async def _fetch(self, name: str, grants: LedgerSpec, urgent: bool) -> None:
        transfer, sources = grants.transfers[name], self.sources(name, grants)
        room, limit = self._images.room(grants.checkpoints)
        if sources and transfer.size > room:
            size = describe_amount(Resource.MEMORY, transfer.size)
            raise UnreachableImage(f"an image of {size} does not fit into {limit}")
        asking = {"purpose": Purpose.RESTORE if urgent else Purpose.COPY, "patience": _GRANT_LAG_SECONDS}
        failures: dict[str, Exception] = {}
        for source, place in sources.items():
            try:
                with self._images.arrival(name, transfer.size) as directory:
                    whence = place | asking if place["kind"] == "node" else place
                    await errands.transfer(
                        "fetch", whence, transfer.size, name=name, digest=transfer.digest, into=directory
                    )
                    self._images.adopt(name, directory)
            except OSError as error:
                raise UnreachableImage(f"this node's disk cannot be written: {error.strerror}") from error
            except (DamagedImage, UnreachableImage) as error:
                failures[source] = error
            else:
                self._arrived_at[name] = time.monotonic()
                return
        story = "; ".join(f"{source}: {error}" for source, error in failures.items())
        if any(isinstance(error, UnreachableImage) for error in failures.values()):
            raise UnreachableImage(story)
        raise DamagedImage(story or "there is no other copy")
