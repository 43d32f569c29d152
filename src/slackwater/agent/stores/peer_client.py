"""Reading an image from another agent."""

import contextlib
import socket
import ssl
import time
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

from slackwater.agent.checkpoint.contents import (
    CHUNK,
    MANIFEST_LIMIT,
    DamagedImage,
    Entry,
    Source,
    UnreachableImage,
)
from slackwater.agent.stores import peer_protocol as protocol
from slackwater.agent.stores.peer_protocol import Answer, Purpose

# Short, since a dead node never answers, and another source may be waiting.
_CONNECT_SECONDS = 3
_ASK_AGAIN_SECONDS = 0.1


class _RefusedError(Exception):
    pass


@dataclass(frozen=True)
class PeerClient:
    address: str
    certificate: str
    key_file: str
    purpose: str
    patience: float
    """For how long a refusal is put down to the other node's ledger lagging behind this one's."""

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[Source]:
        if not self.address:
            raise UnreachableImage("its agent serves no images; see that agent's log")
        if not Path(self.key_file).exists():
            raise UnreachableImage("this node's agent has no certificate; see its log")
        stream, length = self._ask_patiently(name)
        try:
            with stream:
                yield _Incoming(stream, length)
        except DamagedImage:
            with contextlib.suppress(OSError, _RefusedError, UnreachableImage):
                self._ask(Purpose.DOUBT, name)[0].close()
            raise

    def _ask_patiently(self, name: str) -> tuple[BufferedReader, int]:
        until = time.monotonic() + self.patience
        while True:
            try:
                return self._ask(self.purpose, name)
            except _RefusedError as refusal:
                if time.monotonic() >= until:
                    raise UnreachableImage(str(refusal)) from None
            time.sleep(_ASK_AGAIN_SECONDS)

    def _ask(self, purpose: str, name: str) -> tuple[BufferedReader, int]:
        with contextlib.ExitStack() as unless_ok:
            try:
                # The stream keeps the socket open.
                with self._connect() as connection:
                    connection.sendall(f"{protocol.VERSION} {purpose} {name}\n".encode())
                    stream = unless_ok.enter_context(connection.makefile("rb"))
                line = stream.readline(protocol.LINE_LIMIT)
            except (ssl.SSLError, ConnectionResetError, BrokenPipeError):
                line = b""
            length = _accepted_length(line)
            unless_ok.pop_all()
            return stream, length

    def _connect(self) -> ssl.SSLSocket:
        context = protocol.tls_context(Path(self.key_file), [self.certificate], server=False)
        host, _, port = self.address.rpartition(":")
        try:
            plain = socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS)
        except (OSError, ValueError, OverflowError) as error:
            raise UnreachableImage("its agent cannot be reached") from error
        with contextlib.suppress(ssl.SSLCertVerificationError):
            connection = context.wrap_socket(plain)
            if protocol.is_one_of(connection, [self.certificate]):
                connection.settimeout(protocol.STALL_SECONDS)
                return connection
            connection.close()
        raise UnreachableImage("what answers at its address has another certificate")


def _accepted_length(line: bytes) -> int:
    answer, _, length = line.decode("ascii", errors="replace").strip().partition(" ")
    match answer:
        case Answer.OK if length.isdecimal() and int(length) <= MANIFEST_LIMIT:
            return int(length)
        case Answer.REFUSED | "":
            raise _RefusedError("its agent refused this node")
        case Answer.BUSY:
            raise _RefusedError("its agent is busy")
        case Answer.ABSENT:
            raise DamagedImage("it is not there")
        case Answer.DAMAGED:
            raise DamagedImage("its copy is damaged")
    raise UnreachableImage("its agent's answer cannot be understood")


@dataclass(frozen=True)
class _Incoming:
    stream: BufferedReader
    manifest_length: int

    def manifest(self) -> bytes:
        return b"".join(self._exactly(self.manifest_length))

    def chunks(self, entry: Entry) -> Iterator[bytes]:
        return self._exactly(entry.size)

    def _exactly(self, length: int) -> Iterator[bytes]:
        while length:
            if not (chunk := self.stream.read(min(length, CHUNK))):
                raise UnreachableImage("the connection was cut")
            length -= len(chunk)
            yield chunk
