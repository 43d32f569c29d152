"""A node's log files, and an API server and a kubelet in memory, for the real agent and reader."""

import asyncio
import gzip
import io
import shutil
from datetime import UTC, datetime
from itertools import count

from slackwater.agent.logs.keeper import Keeper
from slackwater.api.base import at
from slackwater.api.ledger import RunOrder, RunReport, RunState
from slackwater.cli.logs.printer import Printer
from slackwater.cli.logs.reader import Reader
from slackwater.cli.logs.sources import Sources
from slackwater.decide.logs import piece_of, surplus
from slackwater.kube import parse
from slackwater.kube.client import ApiError

JOB_UID = "job-uid"
EPOCH = 1_800_000_000 * 10**9


class World:
    """The job research/sweep."""

    def __init__(self, root, containers=("main",)):
        self.root, self.containers = root, containers
        self.state = root / "state"
        self.state.mkdir()
        self.status = {"pods": 0}
        self.job_uid = JOB_UID
        self.pods, self.orders, self.reports, self.pieces = {}, {}, {}, {}
        self.writes = []
        self.failure = self.kubelet_failure = self.keeper = None
        self.now = 0.0
        self._stamps, self._rotations = count(EPOCH, 1_000_500), count()
        self.restart_agent()

    # The operator, the kubelet and the runtime

    def start_pod(self):
        self.status = {"pods": self.status["pods"] + 1, "run": {}, "phase": "Running"}
        self.name, self.uid = f"sweep-{self.status['pods']}", f"uid-{self.status['pods']}"
        owner = {"kind": "FlashJob", "name": "sweep", "uid": self.job_uid, "controller": True}
        states = [{"name": name, "containerID": f"containerd://{name}"} for name in self.containers]
        self.pods[self.name] = {
            "metadata": {
                "name": self.name,
                "uid": self.uid,
                "resourceVersion": "1",
                "ownerReferences": [owner],
            },
            "spec": {"containers": [{"name": name} for name in self.containers]},
            "status": {"phase": "Running", "containerStatuses": states},
        }
        self.orders[self.uid] = RunOrder(job="research/sweep", job_uid=self.job_uid, transparent=True)
        for name in self.containers:
            self.file(name).parent.mkdir(parents=True)
            self.file(name).touch()

    def file(self, container="main", pod=None):
        pod = pod or self.name
        return self.root / f"var/log/pods/research_{pod}_uid-{pod.rpartition('-')[2]}/{container}/0.log"

    def say(self, data, container="main", *, one_stamp=False):
        """As the runtime does, it drops a timestamp's last zeros."""
        stamp, records = next(self._stamps), []
        *lines, partial = data.split(b"\n")
        for tag, content in [*((b"F", line) for line in lines), *([(b"P", partial)] if partial else [])]:
            stamp = stamp if one_stamp else next(self._stamps)
            clock = f"{datetime.fromtimestamp(stamp // 10**9, UTC):%Y-%m-%dT%H:%M:%S}.{stamp % 10**9:09}"
            records.append(b"%sZ stdout %s %s\n" % (clock.rstrip("0").rstrip(".").encode(), tag, content))
        with self.file(container).open("ab") as file:
            file.writelines(records)

    def rotate(self):
        if not self.file().stat().st_size:
            return
        for older in self.file().parent.glob("0.log.*[0-9]"):
            older.with_name(f"{older.name}.gz").write_bytes(gzip.compress(older.read_bytes()))
            older.unlink()
        self.file().rename(self.file().with_name(f"0.log.20270115-{next(self._rotations):06}"))
        self.file().touch()

    def report(self, state=RunState.RUNNING, **fields):
        self.reports[self.uid] = RunReport(state=state, since=at(0), **fields)

    def end_pod(self, phase="Suspended"):
        self.pods[self.name]["status"]["phase"] = "Failed"
        self.status = {"pods": self.status["pods"], "phase": phase}
        del self.orders[self.uid]

    def delete_pod(self, phase="Suspended"):
        self.end_pod(phase)
        del self.pods[self.name]
        shutil.rmtree(self.file().parent.parent)

    def prune(self):
        for piece in surplus(piece_of(parse.meta(body)) for body in self.pieces.values()):
            del self.pieces[piece.name]

    # The agent

    def restart_agent(self):
        self.stop_agent()
        self.keeper = Keeper(self, "node-1", self.state, self.root)

    def stop_agent(self):
        if self.keeper:
            self.keeper.close()
        self.keeper = None

    async def turn(self, seconds=0.25):
        self.now += seconds
        if self.keeper:
            pods = {pod.uid: pod for pod in map(parse.pod, self.pods.values())}
            self.keeper.turn(self.orders, lambda: pods, self.reports, self.now)
            while tasks := self.keeper.tasks:
                await asyncio.gather(*tasks)

    # The user

    async def logs(self, *meanwhile, follow=False, container=None, timestamps=False, tail=None):
        """The output with the notices in it, as <notice>. Each time that the reader has paused, the next of
        `meanwhile` happens, and the agent has a turn."""
        out, self._meanwhile, self._asked = io.BytesIO(), list(meanwhile), 0
        printer = Printer(out, lambda what: out.write(f"<{what}>".encode()), timestamps=timestamps, tail=tail)
        self.printed = out.getvalue
        await Reader(Sources(self, "research", "sweep"), printer, follow=follow).read(container)
        return out.getvalue()

    # The client

    async def send(self, method, path, body=None, *, query=None, headers=None):
        if path.endswith("/flashjobs/sweep"):
            await self._between_polls()
        if self.failure:
            raise self.failure
        if method == "PATCH":
            self.writes.append(body)
            stored = body | {"metadata": body["metadata"] | {"uid": "any", "resourceVersion": "1"}}
            self.pieces[body["metadata"]["name"]] = stored
            return stored
        if path.endswith("/flashjobs/sweep"):
            template = {"spec": {"containers": [{"name": name} for name in self.containers]}}
            return {"metadata": {"uid": self.job_uid}, "spec": {"template": template}, "status": self.status}
        if path.endswith("/flashjoblogs"):
            terms = query["labelSelector"].split(",")
            return {"items": [each for each in self.pieces.values() if all(_has(each, t) for t in terms)]}
        if pod := self.pods.get(path.rpartition("/")[2]):
            return pod
        raise ApiError(404, "not found")

    async def download(self, path, query):
        if failure := self.failure or self.kubelet_failure:
            raise failure
        records = self.file(query["container"], path.split("/")[-2]).read_bytes().split(b"\n")[:-1]
        answer, new_line = bytearray(), True
        for record in records[-int(query.get("tailLines", 0)) :]:
            stamp, _, tag, content = record.split(b" ", 3)
            seconds, _, fraction = stamp.removesuffix(b"Z").partition(b".")
            answer += b"%s.%sZ " % (seconds, fraction.ljust(9, b"0")) if new_line else b""
            answer += content + b"\n" * (new_line := tag == b"F")
        size = max(7, len(answer) // 50)
        for start in range(0, len(answer), size):
            yield bytes(answer[start : start + size])

    async def _between_polls(self):
        self._asked += 1
        assert self._asked < 500, "the reader does not end"
        if self._asked > 1:
            if self._meanwhile:
                self._meanwhile.pop(0)()
            await self.turn(1)


def _has(body, term):
    labels = body["metadata"]["labels"]
    if ">" in term:
        label, least = term.split(">")
        return int(labels[label]) > int(least)
    label, value = term.split("=")
    return labels[label] == value
