"""The tests' side of worker.py."""

import contextlib
import functools
import os
import pickle
import select
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pytest

DRIVER = os.environ.get("SLACKWATER_GPU", "emulated")
# What holds for any driver. The other files here need the emulation.
CONTRACT = (
    "test_contract.py",
    "test_guard_allocations.py",
    "test_guard_protocol.py",
    "test_guard_runtime.py",
    "test_surge.py",
)
MIB, GIB = 1 << 20, 1 << 30
PATIENCE_SECONDS = 120  # a real checkpoint can take tens of seconds
EMULATED_CARDS = ["GPU-aaaaaaaa-0123-4567-89ab-cdef01234567", "GPU-bbbbbbbb-0123-4567-89ab-cdef01234567"]


class DriverError(Exception):
    """A result code of CUDA or NVML other than success."""


class Worker:
    """A process that has the driver's libraries. `worker.name(...)` runs that request in it."""

    def __init__(self, environment: dict[str, str], launcher: Sequence[str] = ()) -> None:
        command = [*launcher, sys.executable, Path(__file__).with_name("worker.py")]
        self.process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.pid = self.process.pid

    def __getattr__(self, name: str) -> Callable:
        return functools.partial(self._call, name)

    def _call(self, name: str, *arguments):
        self.begin(name, *arguments)
        return self.finish()

    def begin(self, name: str, *arguments) -> None:
        pickle.dump((name, *arguments), self.process.stdin)
        self.process.stdin.flush()

    def answers_within(self, seconds: float) -> bool:
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def finish(self):
        assert self.answers_within(PATIENCE_SECONDS), "the worker did not answer"
        code, value = pickle.load(self.process.stdout)
        if code:
            raise DriverError(code)
        return value

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self.kill()
        self.process.stdin.close()
        self.process.stdout.close()


@contextlib.contextmanager
def fails_with(code: int) -> Iterator[None]:
    with pytest.raises(DriverError) as failure:
        yield
    assert failure.value.args == (code,)


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
