"""Keeps the images that the ledger asks for on this node, and their copies elsewhere."""

import asyncio
import logging
import socket
import time
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from slackwater.agent.checkpoint.contents import DamagedImage, UnreachableImage
from slackwater.agent.checkpoint.images import Images
from slackwater.agent.stores import metrics
from slackwater.agent.stores.attempts import Attempts
from slackwater.agent.stores.checking import check
from slackwater.agent.stores.collector import Collector
from slackwater.agent.stores.errands import Mounts
from slackwater.agent.stores.fetches import Fetches
from slackwater.agent.stores.identity import certificate_in
from slackwater.agent.stores.peer_protocol import PORT
from slackwater.agent.stores.peer_server import PeerServer
from slackwater.agent.stores.uploads import Uploads
from slackwater.agent.tasks import Tasks
from slackwater.api.images import ImageReport, Peer, StoreReport
from slackwater.api.ledger import LedgerSpec

__all__ = ["DamagedImage", "Keeper", "UnreachableImage"]

log = logging.getLogger(__name__)

_SERVE_AGAIN_SECONDS = 10
_LOG_SWEEP_SECONDS = 600


class Keeper:
    def __init__(
        self,
        images: Images,
        tasks: Tasks,
        state_dir: Path,
        host: str,
        on_change: Callable[[], None],
        *,
        port: int = PORT,
        mounts: Mounts | None = None,
    ) -> None:
        self.peer: Peer | None = None
        self._images, self._tasks, self._on_change = images, tasks, on_change
        self._host, self._port, self._key_file = host, port, state_dir / "peer.pem"
        self._server = PeerServer(images, self._key_file, self._doubt)
        self._fetches = Fetches(images, mounts or Mounts(), self._key_file, on_change)
        self._uploads = Uploads(images, mounts or Mounts(), on_change)
        self._collector = Collector(mounts or Mounts(), on_change)
        self._syncs, self._checks = Attempts(on_change), Attempts(on_change)
        self._grants = LedgerSpec()
        self._awaited: Counter[str] = Counter()
        self._sweep_logs_at = 0.0

    @property
    def store_report(self) -> StoreReport | None:
        return self._collector.report

    def reports(self) -> dict[str, ImageReport]:
        reports = self._images.reports()
        for name, problem in self._uploads.attempts.problems().items():
            if name in reports and reports[name].held:
                reports[name] = reports[name].model_copy(update={"problem": problem})
        for name, problem in (self._fetches.attempts.problems() | self._syncs.problems()).items():
            if name not in reports:
                reports[name] = ImageReport(problem=problem)
        return reports

    async def serve(self) -> None:
        """Never returns: an agent that cannot serve images still protects owners."""
        try:
            while self._host:
                try:
                    await self._listen()
                except (OSError, ValueError, RuntimeError) as error:
                    log.warning("other nodes cannot fetch images from this one: %s", error)
                await asyncio.sleep(_SERVE_AGAIN_SECONDS)
            log.warning("POD_IP is not set, so images cannot move between this node and others")
            await asyncio.Event().wait()
        finally:
            for each in (
                self._fetches.attempts,
                self._uploads.attempts,
                self._collector.attempts,
                self._checks,
            ):
                each.keep_only(())

    def advance(self, grants: LedgerSpec, in_use: Collection[str]) -> None:
        """`in_use` has the names of images and the UIDs of pods that this node's own steps still need."""
        self._grants, self._server.transfers = grants, grants.transfers
        needed = {*grants.images, *grants.transfers, *in_use, *self._awaited}
        if self._images.give_up_all_but(needed):
            self._tasks.start("images/litter", partial(asyncio.to_thread, self._images.remove_litter))
        if time.monotonic() >= self._sweep_logs_at:
            self._sweep_logs_at = time.monotonic() + _LOG_SWEEP_SECONDS
            self._tasks.start("images/logs", partial(asyncio.to_thread, self._images.remove_old_logs, needed))
        self._fetches.advance(grants, self._awaited)
        self._uploads.advance(grants)
        self._collector.advance(grants)
        self._checks.keep_only(needed)
        self._syncs.keep_only(unsynced := self._images.unsynced())
        for name in unsynced:
            if self._syncs.is_due(name, None):
                self._syncs.start(name, None, partial(self._sync, name))
        metrics.IMAGE_BYTES.set(self._images.used())

    async def obtain(self, name: str, digest: str | None) -> None:
        """Returns when the image is on this disk, and has just been verified."""
        self._awaited[name] += 1
        self._images.keep_cache(name)
        try:
            if not await self._is_good_here(name, digest):
                await self._fetch(name, digest)
        finally:
            self._awaited -= Counter([name])

    async def _is_good_here(self, name: str, digest: str | None) -> bool:
        saved = self._images.saved(name)
        digest = digest or (saved.digest if saved else None)
        is_fresh = self._fetches.has_just_arrived(name) and saved and saved.digest == digest
        # An image of format 1 has nothing to be checked against.
        if digest and self._images.exists(name) and not is_fresh:
            await check(self._images, name, digest)
            self._on_change()
        return self._images.exists(name)

    async def _fetch(self, name: str, digest: str | None) -> None:
        damage = self._images.damage(name)
        here = f"this node: {damage or 'it is not there'}"
        transfer = self._grants.transfers.get(name)
        if transfer is None:
            raise DamagedImage(f"{here}; there is no other copy")
        if digest not in (None, transfer.digest):
            raise UnreachableImage("the node's ledger has two digests for the image")
        joined = name in self._fetches.attempts.running
        sources = self._fetches.sources(name, self._grants)
        fetch = self._fetches.start(name, self._grants, urgent=True)
        await asyncio.wait([fetch])
        failure = UnreachableImage("the fetch was called off") if fetch.cancelled() else fetch.result()
        if failure is None:
            self._fetches.has_just_arrived(name)
            return
        # Giving an image up costs work, so that is never decided on an old list of sources.
        is_current = name in self._grants.transfers and sources == self._fetches.sources(name, self._grants)
        if isinstance(failure, UnreachableImage) or (is_current and not joined):
            raise type(failure)(f"{here}; {failure}" if damage else str(failure))
        if not await self._is_good_here(name, digest):
            await self._fetch(name, digest)

    async def _listen(self) -> None:
        certificate = await asyncio.to_thread(certificate_in, self._key_file)
        family, host = (
            (socket.AF_INET6, f"[{self._host}]") if ":" in self._host else (socket.AF_INET, self._host)
        )
        with socket.create_server((self._host, self._port), family=family) as listener:
            self.peer = Peer(address=f"{host}:{listener.getsockname()[1]}", certificate=certificate)
            self._on_change()
            await self._server.serve(listener)

    async def _sync(self, name: str) -> None:
        try:
            await self._images.seal(name)
        except OSError as error:
            raise UnreachableImage(
                f"this node's disk cannot be written: {error.strerror or error}"
            ) from error

    def _doubt(self, name: str) -> None:
        async def look(digest: str) -> None:
            await check(self._images, name, digest)
            await asyncio.to_thread(self._images.trim_cache, name)

        if (transfer := self._grants.transfers.get(name)) and self._images.exists(name):
            self._checks.start(name, None, partial(look, transfer.digest))
