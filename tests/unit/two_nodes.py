"""Nodes whose agents do as their ledgers say, as far as the operator can tell."""

from hashlib import sha256

from tests.unit import builders as a
from tests.unit.builders import NODE, timestamp, uid_of
from tests.unit.fake_cluster import FakeCluster

OTHER = "node-2"
JOB = "flashjobs/sweep"
PLATFORM = {
    "architecture": "x86_64",
    "cpuFeatures": "avx avx2 sse2",
    "kernel": "6.8.0-45",
    "criu": "4.1.1",
    "runtime": "containerd",
}
S3 = {"store": "S3", "s3": {"bucket": "images"}}


class Nodes(FakeCluster):
    """Has one job, sweep, which gets no pod until the first pass."""

    def __init__(self, *objects, names=(NODE, OTHER), **spec):
        super().__init__(*map(a.node, names), a.flash_job(**{"capacity": "Regular"} | spec), *objects)
        self.down = set()
        for name in names:
            peer = {"address": f"{name}:8443", "certificate": f"certificate of {name}"}
            self.report(name, platform=PLATFORM, peer=peer, images={})

    def wait(self, seconds, *, agent_reports=True):
        self.now += seconds
        for name in set(self.names("nodeledgers")) - self.down if agent_reports else ():
            self.report(name)
        return self

    def run_on(self, node=NODE, seconds=100):
        """Starts the job's pod, restores into it if need be, and lets it work."""
        name = self.settle().job().pod_name
        self.start_pod(name, node).settle()
        restored = {"restoredAt": timestamp(self.now), "resumes": 1} if self.job().image else {}
        return self.carry_out(node).says("Running", **restored).wait(seconds)

    def says(self, state, **fields):
        job = self.job()
        run = {"state": state, "since": timestamp(self.now), **fields}
        return self.report(job.node_name, runs={job.run.pod_uid: run}).settle()

    def save(self, state="Running", taken_at=None, **fields):
        """A periodic image, or with Checkpointed the last one."""
        job = self.job()
        name = job.run.pod_uid + (f"-{int(self.now)}" if state == "Running" else "")
        saved = {
            "id": name,
            "digest": sha256(name.encode()).hexdigest(),
            "size": 1000,
            "takenAt": timestamp(taken_at or self.now),
            "containerImage": "sha256:abc",
            "platform": PLATFORM if self.grants(job.node_name).runs[job.run.pod_uid].transparent else None,
        }
        self.report(job.node_name, images={name: {"held": True}})
        return self.says(state, saved=saved, **fields)

    def leave(self, state="Checkpointed", **fields):
        """The pod ends, the agent says how, and the pod is removed."""
        name = self.job().pod_name
        self.end_pod(name, 137)
        self.save(state, **fields) if state == "Checkpointed" else self.says(state, **fields)
        return self.delete(f"pods/{name}").settle()

    def carry_out(self, *nodes):
        """Their agents fetch and upload what they can, and drop what is no longer wanted."""
        for node in nodes or sorted(set(self.names("nodes")) - self.down):
            grants, store = self.grants(node), self.grants(node).checkpoints.store_name
            reported = (run.get("saved", {}).get("id") for run in self._status(node).get("runs", {}).values())
            changes = dict.fromkeys(self.held_by(node) - {*grants.images, *reported})
            for name, transfer in grants.transfers.items():
                if transfer.fetch and (transfer.in_store or self._is_served(name, transfer, node)):
                    changes[name] = {"held": True}
                if transfer.upload and name in self.held_by(node):
                    changes[name] = {"storedIn": store}
            runs = dict.fromkeys(self._status(node).get("runs", {}).keys() - grants.runs.keys())
            self.report(node, images=changes, runs=runs).settle()
        return self

    def held_by(self, node):
        return {name for name, image in self._status(node).get("images", {}).items() if image.get("held")}

    def fail(self, node, *, fenced=False):
        self.down.add(node)
        ready = {"type": "Ready", "status": "Unknown", "lastTransitionTime": timestamp(self.now)}
        self.edit(f"nodes/{node}", status={"conditions": [ready]})
        return self.fence(node) if fenced else self.settle()

    def fence(self, node):
        taint = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}
        return self.edit(f"nodes/{node}", spec={"taints": [taint]}).settle()

    def recover(self, node):
        self.down.discard(node)
        conditions = [{"type": "Ready", "status": "True"}]
        return self.edit(f"nodes/{node}", spec={"taints": None}, status={"conditions": conditions})

    def cordon(self, node=NODE):
        return self.edit(f"nodes/{node}", spec={"unschedulable": True}).settle()

    def order(self, pod, node=NODE):
        return self.grants(node).runs[uid_of(pod)]

    def _status(self, node):
        return self.get(f"nodeledgers/{node}").get("status", {})

    def _is_served(self, name, transfer, reader):
        return any(
            source not in self.down
            and name in self.held_by(source)
            and f"certificate of {reader}" in self.grants(source).transfers[name].readers
            for source in transfer.sources
        )
