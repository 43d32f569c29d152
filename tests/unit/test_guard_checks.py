"""Telling whether real processes have loaded a library, for which the interpreter's own file stands here."""

import asyncio
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from slackwater.agent import processes
from slackwater.agent.gpu import guard_checks
from tests.testbed.steps import wait_until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="/proc/PID/map_files needs root")

LOADED, NOT_LOADED = Path(sys.executable).stat(), Path(__file__).stat()
WITHOUT_MAIN_THREAD = """
import ctypes, os, threading
threading.Thread(target=os.read, args=(0, 1)).start()
ctypes.CDLL(None).pthread_exit(None)
"""


def finds_unguarded(pid, library, looks=1):
    async def look():
        ended = asyncio.Event()
        checks = guard_checks.GuardChecks(library, ended.set)
        assert not checks.finds_unguarded("card", [pid], lambda _: True)
        if checks.is_unsure("card"):
            await asyncio.wait_for(ended.wait(), 20)
        found = [checks.finds_unguarded("card", [pid], lambda _: True) for _ in range(looks)]
        checks._thread.shutdown()
        return all(found)

    return asyncio.run(look())


def test_a_process_counts_until_its_last_thread_has_exited():
    with subprocess.Popen([sys.executable, "-c", WITHOUT_MAIN_THREAD], stdin=subprocess.PIPE) as process:
        try:
            wait_until(lambda: processes.status_of(process.pid)["State"][0] == "Z", "its main thread exits")
            assert finds_unguarded(process.pid, NOT_LOADED)
            assert not finds_unguarded(process.pid, LOADED)
        finally:
            os.kill(process.pid, 9)
        wait_until(lambda: processes.has_exited(process.pid), "it exits")
        assert not finds_unguarded(process.pid, NOT_LOADED)


def test_a_thread_that_goes_while_it_is_looked_at_has_exited(monkeypatch):
    def gone(path):
        raise FileNotFoundError(path)

    monkeypatch.setattr(processes, "_stat_fields", gone)
    assert processes.has_exited(os.getpid())


@pytest.mark.parametrize(("recheck_seconds", "count"), [(1000, 1), (0, 2)])
def test_an_unguarded_process_is_read_off_the_loop_and_again_only_when_due(
    monkeypatch, recheck_seconds, count
):
    threads = []
    monkeypatch.setattr(guard_checks, "_RECHECK_SECONDS", recheck_seconds)
    monkeypatch.setattr(processes, "has_loaded", lambda *_: bool(threads.append(threading.get_ident())))
    assert finds_unguarded(os.getpid(), NOT_LOADED, looks=5)
    assert len(threads) == count
    assert threading.get_ident() not in threads


def test_mappings_are_read_in_pieces_and_only_so_far(monkeypatch):
    monkeypatch.setattr(processes, "_MAPS_CHUNK", 7)
    assert processes.has_loaded(os.getpid(), LOADED)
    monkeypatch.setattr(processes, "_MOST_MAPS_BYTES", 14)
    assert processes.has_loaded(os.getpid(), LOADED) is False
