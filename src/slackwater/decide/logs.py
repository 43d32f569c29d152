"""Which pieces of flash jobs' logs give way, so that etcd can bear the rest."""

import heapq
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from slackwater.api.joblog import END_LABEL, JOB_UID_LABEL, POD_NUMBER_LABEL, SIZE_LABEL
from slackwater.api.quantities import MIB
from slackwater.decide.cluster import Meta, grouped

JOB_BYTES = 4 * MIB
# An eighth of etcd's default quota.
CLUSTER_BYTES = 256 * MIB
# A piece counts as at least this much, which bounds their number too: 512 a job, 32,768 in all.
_LEAST_BYTES = 8 * 1024


@dataclass(frozen=True, slots=True, order=True)
class Piece:
    pod_number: int
    end: int
    namespace: str
    name: str
    job_uid: str
    weight: int


def piece_of(meta: Meta) -> Piece:
    number, end, size = (int(meta.labels[label]) for label in (POD_NUMBER_LABEL, END_LABEL, SIZE_LABEL))
    return Piece(number, end, meta.namespace, meta.name, meta.labels[JOB_UID_LABEL], max(size, _LEAST_BYTES))


def surplus(pieces: Iterable[Piece]) -> list[Piece]:
    """The largest log gives way first. It keeps its first piece, which tends to say how the job was set up,
    and otherwise its newest."""
    logs = [deque(sorted(log)) for log in grouped(pieces, lambda piece: piece.job_uid).values()]
    largest = [(-sum(piece.weight for piece in log), index) for index, log in enumerate(logs)]
    heapq.heapify(largest)
    total, dropped = -sum(size for size, _ in largest), []
    while largest and (total > CLUSTER_BYTES or -largest[0][0] > JOB_BYTES):
        size, index = largest[0]
        log = logs[index]
        victim = 1 if len(log) > 2 else 0
        dropped.append(log[victim])
        del log[victim]
        total -= dropped[-1].weight
        heapq.heapreplace(largest, (size + dropped[-1].weight, index))
    return dropped
