"""Where a checkpoint image is, and where its second copy goes."""

from collections.abc import Callable
from zlib import crc32

from slackwater.api.flashjob import SavedImage
from slackwater.api.images import ImageReport
from slackwater.decide.cluster import Snapshot

# Most suspended jobs go on at once, and a copy would only slow their restore down.
_COPY_AFTER_SECONDS = 30
# A node that does not get its copy done is relieved by another after a time that fits the size.
_TURN_SECONDS, _SLOWEST_BYTES_PER_SECOND = 60, 10 << 20
_LONGEST_COPY_SECONDS = 1800
_MOST_COPIES = 3


def report_on(image: SavedImage, node: str, snapshot: Snapshot) -> ImageReport | None:
    report = snapshot.report(node)
    return (report.images or {}).get(image.id) if report else None


def holders(image: SavedImage, snapshot: Snapshot) -> list[str]:
    """They may be down. A node that says nothing of its images is taken to have the one that it took."""

    def holds(node: str) -> bool:
        report = snapshot.report(node)
        if report is None or report.images is None or image.digest is None:
            return node == image.node_name
        return image.id in report.images and report.images[image.id].held

    return [node for node in image.nodes if node in snapshot.nodes and holds(node)]


def live_holders(image: SavedImage, snapshot: Snapshot) -> list[str]:
    return [node for node in holders(image, snapshot) if snapshot.nodes[node].ready]


def is_in_store(image: SavedImage, snapshot: Snapshot) -> bool:
    return image.stored_in == snapshot.settings.checkpoints.store_name


def outlives_a_node(image: SavedImage, snapshot: Snapshot) -> bool:
    return is_in_store(image, snapshot) or len(live_holders(image, snapshot)) > 1


def is_copied_elsewhere(image: SavedImage, node: str, snapshot: Snapshot) -> bool:
    return is_in_store(image, snapshot) or any(holder != node for holder in holders(image, snapshot))


def why_lost(image: SavedImage, snapshot: Snapshot, *, is_needed_now: bool) -> str:
    """A node that is out of service may come back, so it is given up only when the job would wait for it."""
    having = _possible_holders(image, snapshot)
    if image.stored_in or any(not (is_needed_now and snapshot.nodes[n].is_fenced) for n in having):
        return ""
    if having:
        return f"Node {having[0]} is out of service, and has the only checkpoint."
    if image.node_name not in snapshot.nodes:
        return f"Node {image.node_name} is gone, and the checkpoint with it."
    report = report_on(image, image.node_name, snapshot)
    return f"Node {image.node_name} no longer has the checkpoint. {report.problem if report else ''}".strip()


def why_unreachable(image: SavedImage, snapshot: Snapshot) -> str:
    if is_in_store(image, snapshot) or live_holders(image, snapshot):
        return ""
    if down := _possible_holders(image, snapshot):
        return (
            f"Its checkpoint is on {' and '.join(down)}, which does not answer. To go on without it, delete"
            " the node or taint it out-of-service."
        )
    return "Its checkpoint is in a store that the ReclamationConfig no longer names."


def copy_problem(image: SavedImage, snapshot: Snapshot) -> str:
    reports = ((node, report_on(image, node, snapshot)) for node in image.nodes)
    return next((f"{node}: {report.problem}" for node, report in reports if report and report.problem), "")


def is_being_copied(image: SavedImage | None, snapshot: Snapshot) -> bool:
    if image is None or outlives_a_node(image, snapshot) or copy_problem(image, snapshot):
        return False
    targets = (snapshot.nodes.get(name) for name in image.copies)
    has_target = bool(snapshot.settings.checkpoints.store_name) or any(
        node and node.ready for node in targets
    )
    return (
        has_target and bool(live_holders(image, snapshot)) and _age(image, snapshot) < _LONGEST_COPY_SECONDS
    )


def with_copies(
    image: SavedImage,
    snapshot: Snapshot,
    *,
    restoring_on: str | None,
    is_urgent: bool,
    job_uid: str,
    could_run_on: Callable[[str], bool],
) -> SavedImage:
    """Notes what the agents have done, and names the node that is to get the image next."""
    if image.digest is None:
        return image
    store, having = snapshot.settings.checkpoints.store_name, holders(image, snapshot)
    reports = (report_on(image, node, snapshot) for node in having)
    is_uploaded = store and any(report and report.stored_in == store for report in reports)
    kept = _possible_holders(image, snapshot)
    if restoring_on:
        coming: str | None = restoring_on
    elif store or not _wants_copy(image, snapshot, is_urgent):
        coming = None
    else:
        coming = _next_holder(image, snapshot, job_uid, could_run_on)
    copies = [node for node in dict.fromkeys([*kept, coming]) if node and node != image.node_name]
    return image.model_copy(
        update={
            "copies": tuple(copies[-_MOST_COPIES:]),
            "stored_in": store if is_uploaded else image.stored_in,
        }
    )


def _possible_holders(image: SavedImage, snapshot: Snapshot) -> list[str]:
    """A ledger that is being written anew says nothing, and its node's copy must not be given up for that."""
    having = holders(image, snapshot)
    return [n for n in image.nodes if n in having or (n in snapshot.nodes and not snapshot.report(n))]


def _age(image: SavedImage, snapshot: Snapshot) -> float:
    return max(0, snapshot.now - image.taken_at.timestamp()) if image.taken_at else 0


def _wants_copy(image: SavedImage, snapshot: Snapshot, is_urgent: bool) -> bool:
    live = live_holders(image, snapshot)
    if not any(snapshot.nodes[node].schedulable for node in live):
        return bool(live)  # A cordoned node is often about to go.
    return len(live) < 2 and (is_urgent or _age(image, snapshot) >= _COPY_AFTER_SECONDS)


def _next_holder(
    image: SavedImage, snapshot: Snapshot, job_uid: str, could_run_on: Callable[[str], bool]
) -> str | None:
    def is_willing(name: str) -> bool:
        node, report = snapshot.nodes.get(name), snapshot.report(name)
        return bool(node and node.schedulable and report and report.peer) and name not in having

    having = {image.node_name, *holders(image, snapshot)}
    turn = int(_age(image, snapshot) // max(_TURN_SECONDS, image.size / _SLOWEST_BYTES_PER_SECOND))
    if turn == 0 and (chosen := next(filter(is_willing, image.copies), None)):
        return chosen
    willing = sorted(filter(is_willing, snapshot.nodes))
    choice = [name for name in willing if could_run_on(name)] or willing
    return choice[(crc32(job_uid.encode()) + turn) % len(choice)] if choice else None
