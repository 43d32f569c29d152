"""Serving images to the agents that the ledger names. Any pod can reach the port, so strangers get little.

Each connection has a thread, which keeps TLS and the disk off the loop that protects owners.
"""

import asyncio
import contextlib
import errno
import logging
import socket
import ssl
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from pathlib import Path

from slackwater.agent.checkpoint.contents import DamagedImage, Directory, Entry, UnreachableImage, entries
from slackwater.agent.checkpoint.images import Images
from slackwater.agent.stores import metrics
from slackwater.agent.stores import peer_protocol as protocol
from slackwater.agent.stores.peer_protocol import Answer, Purpose
from slackwater.api.images import Transfer

log = logging.getLogger(__name__)

_GREETING_SECONDS = 5
_MOST_GREETING = 16
_ACCEPT_PAUSE_SECONDS = 0.002
# Counted apart, so that background copies keep no restore waiting.
_MOST_SERVED = {Purpose.COPY: 4, Purpose.RESTORE: 16}


class PeerServer:
    def __init__(self, images: Images, key_file: Path, on_doubt: Callable[[str], None]) -> None:
        self.transfers: Mapping[str, Transfer] = {}
        self._images, self._on_doubt = images, on_doubt
        self._context = lru_cache(1)(partial(protocol.tls_context, key_file, server=True))
        self._slots = {purpose: threading.Semaphore(most) for purpose, most in _MOST_SERVED.items()}
        # Connections that have not yet made a request, oldest first, with their addresses.
        self._greeting: dict[socket.socket, str] = {}

    async def serve(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        listener.setblocking(False)

        def doubt(name: str) -> None:
            loop.call_soon_threadsafe(self._on_doubt, name)

        while True:
            try:
                plain, (address, *_) = await loop.sock_accept(listener)
            except ConnectionError:  # It was gone before its turn came.
                continue
            self._make_room()
            self._greeting[plain] = address
            loop.call_later(_GREETING_SECONDS, self._dismiss, plain)
            threading.Thread(target=self._attend, args=(plain, doubt), daemon=True).start()
            await asyncio.sleep(_ACCEPT_PAUSE_SECONDS)  # A flood must not have the loop to itself.

    def _make_room(self) -> None:
        """Whoever holds the most connections loses one, so idle strangers keep no agent out."""
        greeting = dict(self._greeting)
        if len(greeting) >= _MOST_GREETING:
            held = Counter(greeting.values())
            self._dismiss(max(greeting, key=lambda each: held[greeting[each]]))

    def _dismiss(self, plain: socket.socket) -> None:
        if self._greeting.pop(plain, None):
            with contextlib.suppress(OSError):
                plain.shutdown(socket.SHUT_RDWR)

    def _attend(self, plain: socket.socket, doubt: Callable[[str], None]) -> None:
        readers = frozenset(reader for transfer in self.transfers.values() for reader in transfer.readers)
        with plain, contextlib.suppress(OSError):
            try:
                if not readers:
                    return
                plain.settimeout(protocol.STALL_SECONDS)
                # TLS takes over the socket that it is given, and `_dismiss` needs one too.
                with self._context(readers).wrap_socket(plain.dup(), server_side=True) as connection:
                    with connection.makefile("rb") as stream:
                        request = stream.readline(protocol.LINE_LIMIT).decode("ascii", errors="replace")
                    self._greeting.pop(plain, None)
                    outcome = self._answer(connection, request.split(), doubt)
                    metrics.TRANSFERS.labels("serve_node", outcome).inc()
            finally:
                self._greeting.pop(plain, None)

    def _answer(self, connection: ssl.SSLSocket, request: list[str], doubt: Callable[[str], None]) -> str:
        version, purpose, name = request if len(request) == 3 else ("", "", "")
        transfer = self.transfers.get(name)
        understood = version == protocol.VERSION and purpose in tuple(Purpose)
        if not (understood and transfer and protocol.is_one_of(connection, transfer.readers)):
            return _decline(connection, Answer.REFUSED)
        if not self._images.exists(name):
            return _decline(connection, Answer.DAMAGED if self._images.damage(name) else Answer.ABSENT)
        if purpose == Purpose.DOUBT:
            doubt(name)
            return _decline(connection, Answer.REFUSED)
        slots = self._slots[Purpose(purpose)]
        if not slots.acquire(blocking=False):
            return _decline(connection, Answer.BUSY)
        try:
            _send(connection, self._images.path(name), transfer.digest)
        except DamagedImage:
            doubt(name)
            return _decline(connection, Answer.DAMAGED)
        except (OSError, UnreachableImage) as error:
            log.info("image %s was not served: %s", name, error)
            if isinstance(error, OSError) and error.errno == errno.EIO:
                doubt(name)
            return "failed"
        finally:
            slots.release()
            self._images.trim_cache(name)
        return "succeeded"


def _decline(connection: ssl.SSLSocket, answer: Answer) -> str:
    connection.sendall(f"{answer} 0\n".encode())
    return "refused" if answer in (Answer.REFUSED, Answer.BUSY) else "damaged"


def _send(connection: ssl.SSLSocket, directory: Path, digest: str) -> None:
    """The reader checks the content. Sizes are checked here, since they frame the stream."""
    source = Directory(directory)
    manifest = source.manifest()
    files = entries(manifest, digest)
    if not all(_has_its_size(directory, entry) for entry in files):
        raise DamagedImage("a file is missing or has the wrong size")
    connection.sendall(f"{Answer.OK} {len(manifest)}\n".encode() + manifest)
    try:
        for entry in files:
            for chunk in source.chunks(entry):
                connection.sendall(chunk)
    except DamagedImage as error:  # It was removed meanwhile, and it is too late to say so.
        raise UnreachableImage(str(error)) from None


def _has_its_size(directory: Path, entry: Entry) -> bool:
    path = directory / entry.name
    return path.is_file() and path.lstat().st_size == entry.size
