"""Ends a worker that makes no progress. The alarm has no handler, so it ends a wait for NFS too."""

import signal
from collections.abc import Iterable, Iterator

_seconds = 0.0


def arm(seconds: float) -> None:
    global _seconds
    _seconds = seconds
    feed()


def feed() -> None:
    if _seconds:
        signal.setitimer(signal.ITIMER_REAL, _seconds)


def watched(chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        feed()
        yield chunk
