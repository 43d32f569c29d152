"""What programs/job.py really did, seen from the host on both nodes, whatever the cluster says of it."""

import contextlib
import json
import threading
from datetime import datetime
from itertools import combinations, pairwise
from pathlib import Path
from statistics import median

from tests.testbed import cgroups, network

_POLL_SECONDS = 0.02
_JOB = "python3"


class Witness(contextlib.AbstractContextManager):
    """For a namespace with one job. It holds each pod's log open, so that it outlasts the pod."""

    def __init__(self, space):
        self.twins = set()
        self._space = space
        self._logs = {}
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.join()
        for log in self._logs.values():
            log.close()

    def programs(self, node):
        """The names of the processes in the job's pods on this node."""
        return {name for on, directory in self._pods() if on == node for name in self._names(on, directory)}

    def runs_on(self, node):
        return _JOB in self.programs(node)

    def runs(self):
        """The lines of each pod that printed any, with their times, in the order of the pods' first lines."""
        assert self._thread.is_alive(), "the witness has failed"
        runs = []
        for log in list(self._logs.values()):
            log.seek(0)
            entries = (entry.split(" ", 3) for entry in log if entry.endswith("}\n"))
            runs.append([json.loads(text) | {"time": _epoch(time)} for time, _, _, text in entries])
        return sorted(filter(None, runs), key=lambda lines: lines[0]["time"])

    def lost_seconds(self):
        """The time of the steps that had to be done again."""
        runs = self.runs()
        step_seconds = median(b["time"] - a["time"] for lines in runs for a, b in pairwise(lines))
        return step_seconds * sum(max(0, a[-1]["step"] + 1 - b[0]["step"]) for a, b in pairwise(runs))

    def assert_never_twice(self):
        assert not self.twins, "two pods had the job's process at once"
        for earlier, later in pairwise(self.runs()):
            assert earlier[-1]["time"] < later[0]["time"], "two pods worked at once"

    def _watch(self):
        while not self._ended.wait(_POLL_SECONDS):
            pods = self._pods()
            for _, directory in pods:
                if directory not in self._logs:
                    with contextlib.suppress(FileNotFoundError):
                        self._logs[directory] = (directory / "main/0.log").open()
            for one, other in combinations([pod for pod in pods if _JOB in self._names(*pod)], 2):
                # Asked again, since one may have ended before the other was looked at.
                if _JOB in self._names(*one):
                    self.twins.add((one[1].name, other[1].name))

    def _pods(self):
        """The kubelet names a log directory NAMESPACE_POD_UID. A process might outlive it."""
        found = {path for node in network.NODES for path in node.logs.glob(f"pods/{self._space.name}_*")}
        return [(directory.parents[1].name, directory) for directory in found.union(list(self._logs))]

    def _names(self, node, directory):
        cgroup = self._space.api.cluster.pod_cgroup(node, directory.name.rpartition("_")[2])
        names = set()
        for pid in cgroups.processes_below(cgroup) if cgroup else ():
            with contextlib.suppress(OSError):
                names.add(Path(f"/proc/{pid}/comm").read_text().strip())
        return names


def _epoch(text):
    return datetime.fromisoformat(text).timestamp()
