"""Finds the pipes that carry a job's output to its pod's log, so that the next pod's can take their place."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from slackwater.agent.processes import status_of

STDOUT, STDERR = 1, 2


def log_pipes(root_pid: int, pids: Iterable[int]) -> dict[str, int]:
    """Each pipe's name, and the stream that it is.

    A job may have redirected its descriptors. What marks a log pipe is that the job's parent, the runtime or
    the placeholder, holds it too. So it does the pipes of a hook or of `kubectl exec`, which are not the job.
    """
    parents = set(_pipes(int(status_of(root_pid)["PPid"][0])).values())
    streams: dict[str, int] = {}
    for pid in (root_pid, *(each for each in pids if _descends(each, root_pid))):
        for descriptor, pipe in sorted(_pipes(pid).items()):
            if pipe in parents:
                streams.setdefault(pipe, STDERR if descriptor == STDERR else STDOUT)
    return streams


def _descends(pid: int, ancestor: int) -> bool:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        while pid not in (0, ancestor):
            pid = int(status_of(pid)["PPid"][0])
    return pid == ancestor


def _pipes(pid: int) -> dict[int, str]:
    pipes = {}
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if (target := str(link.readlink())).startswith("pipe:"):
                    pipes[int(link.name)] = target
    return pipes
