"""What each request of an owner should be, and why."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from slackwater.api.config import Mode
from slackwater.api.ledger import STALE_SECONDS, Owner, ResizeRecord
from slackwater.api.names import Resource
from slackwater.api.policy import ResizeMode
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import Container, Pod, Qos, Snapshot
from slackwater.decide.forecast import forecast
from slackwater.decide.holds import Holds
from slackwater.decide.terms import Terms

# A smaller shrink is not worth a write.
SMALLEST_SHRINK = 0.1
# Without data a rise in load goes unseen, so requests go back. The wait lets an agent restart in peace.
BLIND_SECONDS = 300
# How long a resize that got no answer may still take effect.
_IN_FLIGHT_SECONDS = 60
_MOST_IN_FLIGHT = 4

WITHHELD = {Mode.PAUSED: Reason.PAUSED, Mode.OBSERVE: Reason.OBSERVING}


@dataclass(frozen=True, slots=True)
class Request:
    """One resource of one container."""

    container: Container
    resource: Resource
    original: int
    target: int
    reason: Reason
    # What the ledger says of it, unless the owner has edited it since.
    record: ResizeRecord | None = None
    # The peak and what it calls for; or else what is wrong with the data.
    peak: int | None = None
    need: int | None = None
    no_data: Reason | None = None
    recommended: int | None = None

    @property
    def current(self) -> int:
        return self.container.requests.get(self.resource, 0)

    @property
    def admitted(self) -> int:
        return self.container.admitted(self.resource)

    @property
    def unfinished(self) -> bool:
        return self.record is not None and self.record.asked != self.current


@dataclass(frozen=True, slots=True)
class Sizing:
    """One pod. Without terms it has been opted out, and is only getting its requests back."""

    pod: Pod
    terms: Terms | None
    requests: tuple[Request, ...]
    resized_at: float | None = None
    refusal: str = ""

    @property
    def changes(self) -> tuple[Request, ...]:
        return tuple(request for request in self.requests if request.target != request.current)

    def without_shrinks(self) -> "Sizing":
        return replace(
            self, requests=tuple(replace(r, target=max(r.target, r.current)) for r in self.requests)
        )

    @property
    def blocked(self) -> str:
        """Why the pod lacks a request that was asked back for it, if it does."""
        if self.refusal and any(request.target > request.current for request in self.requests):
            return self.refusal
        waits = any(request.record and request.admitted < request.current for request in self.requests)
        return self.pod.resize_pending if waits else ""

    def would_free(self, resource: Resource, amounts: Mapping[str, int]) -> int:
        """What the scheduler gains when containers request these amounts instead of their originals."""
        originals = {r.container.name: r.original for r in self.requests if r.resource == resource}

        def total(overrides: Mapping[str, int]) -> int:
            return self.pod.total(lambda c: overrides.get(c.name, c.requests.get(resource, 0)))

        return max(0, total(originals) - total({**originals, **amounts}))

    def freed(self, resource: Resource) -> int:
        ours = (r for r in self.requests if r.resource == resource and r.record)
        return self.would_free(resource, {r.container.name: max(r.current, r.admitted) for r in ours})


def size_pod(
    pod: Pod,
    terms: Terms | None,
    entry: Owner | None,
    snapshot: Snapshot,
    holds: Holds,
    *,
    room_is_short: bool,
) -> Sizing:
    resized_at = entry.resized_at.timestamp() if entry and entry.resized_at else None
    requests = _as_found(pod, entry)
    if terms is not None:
        # A resize that never happened does not start the interval.
        waited = resized_at is None or snapshot.now - resized_at >= terms.interval
        may_shrink = waited or room_is_short or any(request.unfinished for request in requests)
        measured = [_measured(request, pod, terms, snapshot) for request in requests]
        # One container shrinking alone would make the others wait out the interval.
        warming = pod.phase == "Pending" or any(request.no_data == Reason.WARMING_UP for request in measured)
        wait = Reason.WARMING_UP if warming else (None if may_shrink else Reason.SHRINK_INTERVAL)
        requests = [_sized(request, pod, terms, snapshot, holds, wait=wait) for request in measured]
    if pod.meta.deleting:
        requests = [replace(request, target=request.current) for request in requests]
    sizing = Sizing(pod, terms, tuple(requests), resized_at)
    refusal = snapshot.refusals.get(pod.uid, "")
    return _refused(sizing, refusal) if refusal and sizing.changes else sizing


def next_record(request: Request, sizing: Sizing, now: float) -> ResizeRecord | None:
    """What the ledger has to hold before the pod is touched."""
    if request.target != request.current:
        unanswered = (
            (*request.record.prior, request.record.asked) if request.record and request.unfinished else ()
        )
        others = [amount for amount in unanswered if amount not in (request.current, request.target)]
        prior = (*others[-_MOST_IN_FLIGHT:], request.current)
        return ResizeRecord(original=request.original, asked=request.target, prior=prior)
    if request.unfinished and now - (sizing.resized_at or 0) < _IN_FLIGHT_SECONDS:
        return request.record
    if request.record and min(request.current, request.admitted) < request.original:
        return ResizeRecord(original=request.original, asked=request.current)
    return None


def _as_found(pod: Pod, entry: Owner | None) -> list[Request]:
    """Every request, with the owner's own as its target."""
    requests = []
    for container in pod.long_running:
        grant = entry.containers.get(container.name) if entry else None
        for resource in Resource:
            current = container.requests.get(resource, 0)
            record = grant.resized.get(resource) if grant else None
            if record and current not in (record.asked, *record.prior):
                record = None
            original = (
                min(record.original, container.limits.get(resource) or record.original) if record else current
            )
            requests.append(Request(container, resource, original, original, Reason.RESTORED, record))
    if pod.qos == Qos.BURSTABLE and _would_be_guaranteed(pod, requests):
        # The owner has lowered a limit to the original request. Stop one unit short, to keep the class.
        return [
            replace(r, original=r.original - 1, target=r.original - 1) if r.current < r.original else r
            for r in requests
        ]
    return requests


def _would_be_guaranteed(pod: Pod, requests: list[Request]) -> bool:
    originals = {(request.container.name, request.resource): request.original for request in requests}
    return all(
        0 < c.limits.get(resource, 0) == originals.get((c.name, resource), c.requests.get(resource))
        for c in pod.containers
        for resource in Resource
    )


def _measured(request: Request, pod: Pod, terms: Terms, snapshot: Snapshot) -> Request:
    report = snapshot.report(pod.node)
    if report and snapshot.report_age(pod.node) > STALE_SECONDS:
        # An agent with nothing to report is silent by design.
        return replace(request, no_data=Reason.STALE_DATA if report.usage else Reason.NO_DATA)
    usage = report.usage.get(pod.uid, {}).get(request.container.name) if report else None
    if usage is None or request.resource not in usage.peak:
        return replace(request, no_data=Reason.NO_DATA)
    peak = usage.peak[request.resource]
    if usage.history_seconds < terms.warmup:
        return replace(request, peak=peak, no_data=Reason.WARMING_UP)
    floor = terms.floor(request.container.name, request.resource, request.original)
    return replace(request, peak=peak, need=forecast(peak, terms.strategy, floor))


def not_taken(request: Request, pod: Pod, terms: Terms, allowed: frozenset[str]) -> Reason | None:
    """What rules out resizing and lending alike."""
    if request.resource not in allowed:
        return Reason.DISABLED
    if terms.excludes(request.container.name, request.resource):
        return Reason.EXCLUDED
    if request.original == 0:
        return Reason.BEST_EFFORT_POD if pod.qos == Qos.BEST_EFFORT else Reason.NO_REQUEST
    return None


def _sized(
    request: Request, pod: Pod, terms: Terms, snapshot: Snapshot, holds: Holds, *, wait: Reason | None
) -> Request:
    allowed = frozenset() if terms.resize_mode == ResizeMode.DISABLED else terms.resized
    if reason := not_taken(request, pod, terms, allowed) or holds.on(
        pod, request.container, request.resource
    ):
        return replace(request, reason=reason)
    in_place = terms.resize_mode == ResizeMode.IN_PLACE
    peak, need = request.peak, request.need
    if need is None or peak is None:
        waits = request.no_data == Reason.STALE_DATA and snapshot.report_age(pod.node) < BLIND_SECONDS
        target = request.current if waits and in_place else request.original
        return replace(request, target=target, reason=request.no_data or Reason.NO_DATA)

    smallest = holds.smallest_request(pod, request.container, request.resource)
    wanted = min(request.original, max(need, smallest))
    request = replace(request, recommended=wanted)
    if not in_place:
        return replace(
            request, reason=Reason.RECOMMENDED if is_worth_it(request.original, wanted) else Reason.NO_SLACK
        )
    if wanted > request.current:
        # Use that has passed the request may be held down by it, so the peak understates the need.
        leap = 2 * request.current if peak > request.current else 0
        return replace(request, target=min(request.original, max(wanted, leap)), reason=Reason.GROWN)
    if not is_worth_it(request.current, wanted):
        reason = Reason.SHRUNK if request.current < request.original else Reason.NO_SLACK
    elif withheld := WITHHELD.get(snapshot.settings.mode):
        reason = withheld
    elif wait:
        reason = wait
    else:
        return replace(request, target=wanted, reason=Reason.SHRUNK)
    return replace(request, target=request.current, reason=reason)


def is_worth_it(current: int, lower: int) -> bool:
    return lower <= current * (1 - SMALLEST_SHRINK)


def _refused(sizing: Sizing, refusal: str) -> Sizing:
    """A patch is refused as a whole, so growth is tried again without the shrinks beside it."""
    requests = (
        replace(r, reason=Reason.RESIZE_REFUSED) if r in sizing.changes else r for r in sizing.requests
    )
    refused = replace(sizing, requests=tuple(requests), refusal=refusal)
    growth = refused.without_shrinks()
    return growth if growth.changes else refused
