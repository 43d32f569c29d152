"""What each node's agent is told about images: which to keep, fetch, upload, serve and remove."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from slackwater.api.flashjob import FlashJobStatus, SavedImage
from slackwater.api.images import Peer, StoreReport, Transfer
from slackwater.decide import copies
from slackwater.decide.cluster import Job, Snapshot

# For a holder that gives no address. To leave it out would say that its copy is lost.
_UNREACHABLE = Peer(address="", certificate="")


class ImageOrders:
    def __init__(self, jobs: Sequence[Job], snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        # Nobody can tell which images an unreadable job needs.
        self._keeps_all = any(job.problem for job in jobs)
        self._kept: dict[str, set[str]] = defaultdict(set)
        self._needed: set[str] = set()
        self.transfers: dict[str, dict[str, Transfer]] = defaultdict(dict)
        self.collector = collector(snapshot)
        for status in (job.status for job in jobs if job.status):
            for image in filter(None, (status.image, status.earlier_image, status.failed_image)):
                self._needed.add(image.id)
                for node in image.nodes:
                    self._kept[node].add(image.id)
            if status.image:
                for node, transfer in _transfers(status.image, status, snapshot):
                    self.transfers[node][status.image.id] = transfer

    def kept_on(self, node: str) -> tuple[str, ...]:
        doubtful = self._snapshot.grants(node).images if self._keeps_all else ()
        return tuple(sorted({*self._kept[node], *doubtful}))

    def discarded_by(self, node: str) -> tuple[str, ...]:
        seen = store_report(self._snapshot, node) if node == self.collector and not self._keeps_all else None
        return tuple(sorted(set(seen.images) - self._needed)) if seen else ()


def collector(snapshot: Snapshot) -> str | None:
    """The node that cleans the shared store. It keeps the duty for as long as it is ready."""
    if not snapshot.settings.checkpoints.store_name:
        return None
    able = (
        name
        for name, node in snapshot.nodes.items()
        if node.ready and (report := snapshot.report(name)) and report.images is not None
    )
    return min(able, key=lambda name: (not snapshot.grants(name).collects, name), default=None)


def store_report(snapshot: Snapshot, node: str | None) -> StoreReport | None:
    report = snapshot.report(node or "")
    is_current = report and report.store and report.store.name == snapshot.settings.checkpoints.store_name
    return report.store if report and is_current else None


def _transfers(
    image: SavedImage, status: FlashJobStatus, snapshot: Snapshot
) -> Iterator[tuple[str, Transfer]]:
    if image.digest is None:
        return
    having = [node for node in copies.holders(image, snapshot) if not snapshot.nodes[node].is_fenced]
    # The node that restores is told of the others even if it has the image, since its own may be damaged.
    fetching = [n for n in image.nodes if n == status.restoring_on or (n in image.copies and n not in having)]
    peers: dict[str, Peer] = {
        node: report.peer for node in image.nodes if (report := snapshot.report(node)) and report.peer
    }
    in_store = copies.is_in_store(image, snapshot)
    has_store = bool(snapshot.settings.checkpoints.store_name)
    uploaders = copies.live_holders(image, snapshot)[:1] if has_store and not in_store else []
    for node in image.nodes:
        others = [other for other in peers if other != node]
        transfer = Transfer(
            digest=image.digest,
            size=image.size,
            fetch=node in fetching,
            sources={
                other: peers.get(other, _UNREACHABLE)
                for other in having
                if other != node and node in fetching
            },
            in_store=in_store,
            upload=node in uploaders,
            readers=tuple(
                peers[other].certificate for other in others if other in fetching and node in having
            ),
        )
        if transfer.fetch or transfer.upload or transfer.readers:
            yield node, transfer
