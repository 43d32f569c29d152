"""The agent's end of native/guard/protocol.h, moved one step at a time by a test."""

import contextlib
import fcntl
import select
import socket
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from tests.gpu.harness import PATIENCE_SECONDS

ROOM_MADE, NO_MORE = b"R", b"N"


class Request(NamedTuple):
    attempt: int
    card: str
    size: int
    wait_ms: int


class Stream:
    """Of one call that waits."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        connection.settimeout(PATIENCE_SECONDS)

    def request(self) -> Request:
        version, attempt, wait_ms, card, size = struct.unpack("<HHI16sQ", self.connection.recv(32))
        assert version == 1
        return Request(attempt, f"GPU-{UUID(bytes=card)}", size, wait_ms)

    def answer(self, answer: bytes) -> None:
        self.connection.send(answer)

    def has_ended(self) -> bool:
        return self.connection.recv(1) == b""


class ScriptedAgent:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._sockets: list[socket.socket] = []
        self.start()

    def start(self) -> None:
        self._listener = socket.socket(socket.AF_UNIX)
        self._sockets.append(self._listener)
        self._listener.settimeout(PATIENCE_SECONDS)
        (self.directory / "agent.sock").unlink(missing_ok=True)
        self._listener.bind(str(self.directory / "agent.sock"))
        self._listener.listen()

    def die(self) -> None:
        """Leaves its files behind."""
        while self._sockets:
            self._sockets.pop(0).close()

    def close(self) -> None:
        self.die()
        (self.directory / "state").unlink(missing_ok=True)
        self.use_gate(False)

    def tell(self, lent: Mapping[str, int], max_stall_ms: int = PATIENCE_SECONDS * 1000) -> None:
        cards = (struct.pack("<16sQ", UUID(card[4:]).bytes, size) for card, size in lent.items())
        (self.directory / "state").write_bytes(struct.pack("<II", 1, max_stall_ms) + b"".join(cards))

    def accept(self) -> Stream:
        self._sockets.append(self._listener.accept()[0])
        return Stream(self._sockets[-1])

    def was_asked(self) -> bool:
        return bool(select.select([self._listener], [], [], 0)[0])

    def use_gate(self, used: bool) -> None:
        with (self.directory / "gate").open("r+b") as gate:
            gate.write(struct.pack("<I", used))

    @contextlib.contextmanager
    def gate_shut(self) -> Iterator[None]:
        """Raises BlockingIOError while an allocation is under way."""
        with (self.directory / "gate").open() as gate:
            fcntl.flock(gate, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
