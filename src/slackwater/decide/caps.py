"""Cluster-wide caps on resizes and evictions. Each is in a ledger first, so a restart forgets none."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime

from slackwater.api.base import at
from slackwater.api.ledger import LedgerSpec
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import Pod, Snapshot
from slackwater.decide.sizing import Sizing

# A second more, since times are stored in whole seconds.
_MINUTE, _HOUR = 61, 3601
# A refused eviction is tried for this long. Then it leaves its place to others until the second time is up.
_RETRY_SECONDS, _NEXT_TURN_SECONDS = 60, 300


class Allowance:
    """What is left of the caps during one pass."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._now = now = snapshot.now
        grants, caps = [snapshot.grants(node) for node in snapshot.ledgers], snapshot.settings.rate_caps
        self._resizes = caps.resizes_per_minute - sum(len(_within(g.resizes, _MINUTE, now)) for g in grants)
        self._evictions = caps.evictions_per_hour
        self._evicted = {
            uid
            for each in grants
            for uid, time in _recent_evictions(each, now).items()
            if _within([time], _RETRY_SECONDS + _MINUTE, now) or _has_left(snapshot.pod_by_uid.get(uid))
        }

    def admit(self, sizing: Sizing, *, room_is_short: bool) -> Sizing:
        """Growth, and a shrink that makes room for it, use the allowance up but never wait for it."""
        if not sizing.asks_anew:
            return sizing
        if (
            self._resizes > 0
            or room_is_short
            or any(change.target > change.current for change in sizing.changes)
        ):
            self._resizes -= 1
            return sizing
        held = (
            replace(request, target=request.current, reason=Reason.RATE_CAPPED)
            if request in sizing.changes
            else request
            for request in sizing.requests
        )
        return replace(sizing, requests=tuple(held))

    def resizes(self, before: LedgerSpec, sizings: Iterable[Sizing]) -> tuple[datetime, ...]:
        """Old records go only when new ones come, so that time alone causes no write."""
        new = [at(self._now) for sizing in sizings if sizing.asks_anew]
        return (*_within(before.resizes, _MINUTE, self._now), *new) if new else before.resizes

    def evict(self, pod_uid: str, before: LedgerSpec) -> Mapping[str, datetime] | str:
        """The node's records with this eviction among them, or why it has to wait."""
        tried = [before.evictions[pod_uid]] if pod_uid in before.evictions else []
        is_trying = _within(tried, _RETRY_SECONDS, self._now)
        if not is_trying and _within(tried, _NEXT_TURN_SECONDS, self._now):
            return "its eviction was refused"
        if len(self._evicted - {pod_uid}) >= self._evictions:
            return f"its eviction is {Reason.RATE_CAPPED}"
        self._evicted.add(pod_uid)
        if is_trying:
            return before.evictions
        return {**_recent_evictions(before, self._now), pod_uid: at(self._now)}


def still_counts(grants: LedgerSpec, now: float) -> bool:
    return bool(_within(grants.resizes, _MINUTE, now) or _recent_evictions(grants, now))


def _has_left(pod: Pod | None) -> bool:
    return pod is None or pod.meta.deleting or pod.ended


def _recent_evictions(grants: LedgerSpec, now: float) -> dict[str, datetime]:
    return {u: time for u, time in grants.evictions.items() if _within([time], _HOUR + _RETRY_SECONDS, now)}


def _within(times: Iterable[datetime], seconds: float, now: float) -> list[datetime]:
    return [time for time in times if abs(now - time.timestamp()) < seconds]
