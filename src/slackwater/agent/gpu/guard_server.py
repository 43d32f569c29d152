"""Takes the requests of one pod's guards. native/guard/protocol.h has the format."""

import asyncio
import contextlib
import socket
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from uuid import UUID

from slackwater.agent import metrics
from slackwater.agent.gpu.guard_directory import VERSION
from slackwater.decide.stalls import Answer

_REQUEST, _CREDENTIALS = struct.Struct("<HHI16sQ"), struct.Struct("=iII")
_ANSWERS = {Answer.ROOM_MADE: b"R", Answer.NO_MORE: b"N"}
# Descriptors are shared by all owners on the node. A guard that is turned away comes again.
_MOST_CONNECTIONS = 64
# So that a flood takes turns with the rest of the agent.
_ACCEPTS_AT_ONCE = 16
# How long a process is known without a new look at its cgroup, which a flood would make costly.
_KNOWN_SECONDS = 1


@dataclass(eq=False, slots=True)
class Request:
    card: str
    size: int | None
    failures: int
    # When the guard gives up, on the monotonic clock.
    deadline: float
    answer: Answer | None = None
    # What was free and what borrowers held in the first reading after it came.
    first_sight: tuple[int, int] | None = None


@dataclass(eq=False, slots=True)
class _Call:
    """One stalled call. The room is kept for it until it closes its connection."""

    connection: socket.socket
    cards: frozenset[str]
    began: float = field(default_factory=time.monotonic)
    received: bytes = b""
    request: Request | None = None


class GuardServer:
    def __init__(
        self, listener: socket.socket, cards_of: Callable[[int], frozenset[str]], stir: Callable[[], None]
    ) -> None:
        """`cards_of` gives the cards that a process may ask for."""
        self._listener, self._cards_of, self._stir = listener, cards_of, stir
        self._calls: list[_Call] = []
        self._known: dict[int, frozenset[str]] = {}
        self._known_until = 0.0
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(listener, self._accept)

    def requests(self, card: str) -> list[Request]:
        """Oldest first, with those that have been answered."""
        return [call.request for call in self._calls if call.request and call.request.card == card]

    def answer(self, request: Request, answer: Answer) -> None:
        request.answer = answer
        for call in self._calls:
            if call.request is request:
                _send(call.connection, answer)

    def close(self) -> None:
        self._loop.remove_reader(self._listener)
        self._listener.close()
        for call in list(self._calls):
            self._drop(call)

    def _accept(self) -> None:
        for _ in range(_ACCEPTS_AT_ONCE):
            try:
                connection, _ = self._listener.accept()
            except OSError:
                return
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            if cards := self._admit(_CREDENTIALS.unpack(credentials)[0]):
                self._attend(_Call(connection, cards))
            else:
                _send(connection, Answer.NO_MORE)
                connection.close()

    def _admit(self, pid: int) -> frozenset[str]:
        if time.monotonic() > self._known_until:
            self._known, self._known_until = {}, time.monotonic() + _KNOWN_SECONDS
        if pid not in self._known:
            self._known[pid] = self._cards_of(pid)
        return self._known[pid]

    def _attend(self, call: _Call) -> None:
        call.connection.setblocking(False)
        self._calls.append(call)
        self._loop.add_reader(call.connection, self._receive, call)
        self._receive(call)
        if len(self._calls) > _MOST_CONNECTIONS:
            silent = (each for each in self._calls if each.request is None)
            self._drop(next(silent, call))

    def _receive(self, call: _Call) -> None:
        try:
            data = call.connection.recv(_REQUEST.size - len(call.received))
        except BlockingIOError:
            return
        except OSError:
            data = b""
        call.received += data
        if not data or (call.request and not call.request.answer):  # A guard waits for its answer.
            self._drop(call)
        elif len(call.received) == _REQUEST.size:
            self._take(call)

    def _take(self, call: _Call) -> None:
        version, failures, wait_ms, uuid, size = _REQUEST.unpack(call.received)
        card, call.received = f"GPU-{UUID(bytes=uuid)}", b""
        if version == VERSION and card in call.cards:
            call.request = Request(card, size or None, failures, time.monotonic() + wait_ms / 1000)
            self._stir()
        else:
            _send(call.connection, Answer.NO_MORE)
            self._drop(call)

    def _drop(self, call: _Call) -> None:
        self._calls.remove(call)
        self._loop.remove_reader(call.connection)
        call.connection.close()
        if request := call.request:
            outcome = request.answer.name.lower() if request.answer else "unanswered"
            metrics.GPU_STALL_SECONDS.labels(request.card, outcome).observe(time.monotonic() - call.began)
            self._stir()


def _send(connection: socket.socket, answer: Answer) -> None:
    with contextlib.suppress(OSError):
        connection.send(_ANSWERS[answer], socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
