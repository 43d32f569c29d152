"""Stored logs stay within what etcd can bear."""

import asyncio
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from slackwater.api.joblog import LogSpec
from slackwater.api.quantities import MIB
from slackwater.decide.logs import CLUSTER_BYTES, JOB_BYTES, Piece, piece_of, surplus
from slackwater.kube import parse
from slackwater.kube.client import ApiError
from slackwater.operator import logs


def stored(pod_number):
    spec = LogSpec(node_name="node", pod_name=f"sweep-{pod_number}", pod_uid="uid", container="main")
    body = spec.to_object("research/sweep", "job")
    body["metadata"] |= {"uid": str(pod_number), "resourceVersion": "1"}
    return body


def log_of(job, pieces, weight):
    return [Piece(1, end, "research", f"{job}-{end}", job, weight) for end in range(pieces)]


def test_a_job_keeps_512_pieces_the_first_and_the_newest():
    pieces = [piece_of(parse.meta(stored(number))) for number in range(600, 0, -1)]

    assert [piece.pod_number for piece in surplus(pieces)] == list(range(2, 90))


@given(st.lists(st.integers(1, 30), min_size=60, max_size=150))
def test_the_largest_logs_give_way_and_no_more_than_they_must(sizes):
    weight = MIB // 4
    pieces = [piece for job, size in enumerate(sizes) for piece in log_of(str(job), size, weight)]

    dropped = surplus(pieces)

    kept = Counter(piece.job_uid for piece in set(pieces) - set(dropped))
    assert kept.total() * weight == min(CLUSTER_BYTES, sum(min(size * weight, JOB_BYTES) for size in sizes))
    assert all(kept[piece.job_uid] >= max(kept.values()) - 1 for piece in dropped)


def test_the_operator_reads_only_metadata_and_tries_a_deletion_again(monkeypatch):
    monkeypatch.setattr(logs, "_REST_SECONDS", 0)
    asked = []

    class Client:
        async def send(self, method, path, *, query=None, headers=None):
            asked.append(headers["Accept"] if method == "GET" else f"{method} {path}")
            if method == "GET":
                unlabelled = {"metadata": {"name": "odd", "uid": "odd", "resourceVersion": "1"}}
                return {"metadata": {"resourceVersion": "1"}, "items": [unlabelled, *map(stored, range(513))]}
            if len(asked) == 2:
                raise ApiError(0, "no answer")
            self.done.set()
            return {}

        async def stream(self, *_):
            yield await asyncio.Future()

    async def run():
        Client.done = asyncio.Event()
        pruning = asyncio.create_task(logs.prune_logs(Client()))
        await asyncio.wait_for(Client.done.wait(), 30)
        pruning.cancel()

    asyncio.run(run())

    listing, *deletions = asked
    assert "PartialObjectMetadataList" in listing
    path = f"/apis/slackwater.dev/v1alpha1/namespaces/research/flashjoblogs/{stored(1)['metadata']['name']}"
    assert deletions == [f"DELETE {path}"] * 2
