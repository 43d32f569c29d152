"""Cluster-wide caps on resizes and evictions. Each is in a ledger first, so a restart forgets none."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime

from slackwater.api.base import at
from slackwater.api.ledger import LedgerSpec
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import Snapshot
from slackwater.decide.sizing import Sizing

# A second more, since times are stored in whole seconds.
_MINUTE, _HOUR = 61, 3601
# An eviction that is refused is tried again under the same record for this long.
_RETRY_SECONDS = 60


class Allowance:
    """What is left of the caps during one pass."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._now = now = snapshot.now
        grants, caps = [snapshot.grants(node) for node in snapshot.ledgers], snapshot.settings.rate_caps
        self._resizes = caps.resizes_per_minute - sum(len(_within(g.resizes, _MINUTE, now)) for g in grants)
        self._evictions = caps.evictions_per_hour
        self._evicted = {uid for each in grants for uid in recent_evictions(each, now)}

    def admit(self, sizing: Sizing) -> Sizing:
        """Growth uses the allowance up, but never waits for it."""
        if not sizing.asks_anew:
            return sizing
        if self._resizes > 0 or any(change.target > change.current for change in sizing.changes):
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

    def evict(self, pod_uid: str, before: LedgerSpec) -> Mapping[str, datetime] | None:
        """The node's records with this eviction among them, or None if it has to wait."""
        if len(self._evicted - {pod_uid}) >= self._evictions:
            return None
        self._evicted.add(pod_uid)
        if pod_uid in before.evictions and _within([before.evictions[pod_uid]], _RETRY_SECONDS, self._now):
            return before.evictions
        return {**recent_evictions(before, self._now), pod_uid: at(self._now)}


def recent_evictions(grants: LedgerSpec, now: float) -> dict[str, datetime]:
    return {u: time for u, time in grants.evictions.items() if _within([time], _HOUR + _RETRY_SECONDS, now)}


def _within(times: Iterable[datetime], seconds: float, now: float) -> list[datetime]:
    return [time for time in times if abs(now - time.timestamp()) < seconds]
