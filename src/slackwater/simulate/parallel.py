"""Replays a large trace on several cores. Workloads are independent, so the result is the same."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial

from slackwater.api.policy import Strategy
from slackwater.simulate.replay import Replay, replay
from slackwater.simulate.trace import Workload

# Each worker takes a second to start and about 60 MiB.
_SAMPLES_FOR_A_WORKER = 100_000
_MOST_WORKERS = 4


def replay_each(
    workloads: Sequence[Workload], strategies: Sequence[Strategy], warmup: float
) -> Iterator[dict[Strategy, Replay]]:
    """In the order of the workloads."""
    one = partial(replay, strategies=strategies, warmup=warmup)
    samples = sum(len(workload.time) for workload in workloads)
    pool = _pool(min(_cores(), _MOST_WORKERS, len(workloads), samples // _SAMPLES_FOR_A_WORKER))
    if pool is None:
        yield from map(one, workloads)
        return
    try:
        yield from pool.map(one, workloads, chunksize=max(1, len(workloads) * 10_000 // samples))
    except BrokenProcessPool:
        raise ChildProcessError("a worker of the replay was killed, perhaps for lack of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _pool(workers: int) -> ProcessPoolExecutor | None:
    try:
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(workers, context, _follow_parent) if workers > 1 else None
    except (OSError, NotImplementedError):  # Some sandboxes have no semaphores.
        return None


def _follow_parent() -> None:
    """Ctrl-C is the parent's to handle, and a parent that is killed must leave no worker behind."""

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
