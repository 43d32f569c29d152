"""The workloads' histories: learned in memory, and kept in WorkloadHistory objects."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from slackwater.api.history import MOST_CONTAINERS, HistorySpec
from slackwater.decide.cluster import Meta, Snapshot, StoredHistory, WorkloadId, grouped
from slackwater.decide.forecast.history import LEARNED_SECONDS, History
from slackwater.decide.forecast.landmarks import Landmarks, landmarks_of
from slackwater.decide.forecast.stored import pack, unpack
from slackwater.decide.learning import learn, oom_kills, readings

log = logging.getLogger(__name__)

# What a crash can cost of ordinary use. News is stored at once, though not more often than every few seconds.
_SAVE_SECONDS, _NEWS_SECONDS = 1800, 2
# A monthly CronJob finds its history, and a bare pod or Job leaves none behind.
_KEPT_SECONDS, _PASSING_KEPT_SECONDS = 45 * 86400, 3600
# Most bare pods and Jobs are gone before they are worth an object, or a look into Prometheus.
_PASSING_SECONDS = 3600


@dataclass
class _Entry:
    containers: dict[str, History] = field(default_factory=dict)
    backfilled: bool = False
    # The object as it was last read or written, and what was known then.
    stored: Meta | None = None
    saved_at: float = 0
    saved: tuple[bool, dict[str, Landmarks]] = (False, {})

    @property
    def seen(self) -> float:
        return max((history.seen for history in self.containers.values()), default=self.saved_at)

    @property
    def observed_seconds(self) -> float:
        return max((history.observed_seconds for history in self.containers.values()), default=0)

    def mark_saved(self, stored: Meta, now: float) -> None:
        self.stored, self.saved_at = stored, now
        self.saved = self.backfilled, {name: landmarks_of(each) for name, each in self.containers.items()}

    def has_news(self) -> bool:
        backfilled, marks = self.saved
        return backfilled != self.backfilled or any(
            name not in marks or landmarks_of(history).is_news_after(marks[name])
            for name, history in self.containers.items()
        )


@dataclass(frozen=True)
class Save:
    workload: WorkloadId
    before: Meta | None
    spec: HistorySpec


class Histories:
    def __init__(self) -> None:
        self._entries: dict[WorkloadId, _Entry] = {}
        self._objects: dict[str, StoredHistory] = {}
        # Objects that are of no use, and when that was noticed; by UID.
        self._useless: dict[str, float] = {}

    def learn(
        self, snapshot: Snapshot, objects: Iterable[StoredHistory]
    ) -> dict[WorkloadId, dict[str, History]]:
        now = snapshot.now
        self._follow(objects, now)
        found = grouped(readings(snapshot), lambda each: (each.workload, each.container.name))
        for (workload, name), of_replicas in found.items():
            created, entry = of_replicas[0].pod.meta.created, self._entries.get(workload)
            if entry is None:
                is_new = workload.is_passing and now - created < _PASSING_SECONDS
                entry = self._entries[workload] = _Entry(backfilled=is_new)
            elif workload.kind == "Pod" and created > entry.seen:  # Another pod has taken the name.
                entry.containers, entry.backfilled = {}, True
            learn(entry.containers.setdefault(name, History()), of_replicas, now)
        for workload, name, time in oom_kills(snapshot):
            if history := self._entries.get(workload, _Entry()).containers.get(name):
                history.oom_killed = max(history.oom_killed or 0, time)
        for workload, entry in list(self._entries.items()):
            kept = _kept_seconds(workload)
            entry.containers = {name: h for name, h in entry.containers.items() if now - h.seen < kept}
            if not entry.containers and entry.stored is None:
                del self._entries[workload]
        return {workload: entry.containers for workload, entry in self._entries.items()}

    def to_save(self, now: float) -> Iterator[WorkloadId]:
        """Those that have waited longest come first, so that none starves."""
        for workload, entry in sorted(self._entries.items(), key=lambda item: item[1].saved_at):
            waited, observed = abs(now - entry.saved_at), entry.observed_seconds
            too_short = workload.is_passing and observed < _PASSING_SECONDS and entry.stored is None
            if not entry.containers or too_short or waited < _NEWS_SECONDS:
                continue
            if (entry.seen > entry.saved_at and waited >= _SAVE_SECONDS) or entry.has_news():
                found = self._objects.get(workload.path)
                if not (found and found.is_newer):
                    yield workload

    def packed(self, workload: WorkloadId) -> Save:
        entry, found = self._entries[workload], self._objects.get(workload.path)
        latest = sorted(entry.containers.items(), key=lambda item: (-item[1].seen, item[0]))
        containers = {name: pack(history) for name, history in latest[:MOST_CONTAINERS]}
        spec = HistorySpec(
            kind=workload.kind, name=workload.name, backfilled=entry.backfilled, containers=containers
        )
        return Save(workload, found.meta if found else None, spec)

    def saved(self, workload: WorkloadId, stored: Meta, now: float) -> None:
        self._entries[workload].mark_saved(stored, now)

    def to_delete(self, now: float) -> Iterator[Meta]:
        for entry in list(self._entries.values()):
            if entry.stored and not entry.containers:
                yield entry.stored
        for each in list(self._objects.values()):
            if now - self._useless.get(each.meta.uid, now) >= _PASSING_KEPT_SECONDS:
                yield each.meta

    def without_past(self) -> list[WorkloadId]:
        return [
            workload
            for workload, entry in self._entries.items()
            if entry.containers and not entry.backfilled and entry.observed_seconds < LEARNED_SECONDS
        ]

    def add_past(self, workload: WorkloadId, past: dict[str, History]) -> None:
        if entry := self._entries.get(workload):
            entry.backfilled = True
            for name, history in past.items():
                if name in entry.containers:
                    entry.containers[name].absorb(history)

    def _follow(self, objects: Iterable[StoredHistory], now: float) -> None:
        """Reads what someone else has written, and forgets a workload whose object is gone."""
        self._objects = {each.meta.path: each for each in objects}
        own = set()
        for workload, entry in list(self._entries.items()):
            found = self._objects.get(entry.stored.path) if entry.stored else None
            if entry.stored and (found is None or found.meta.uid != entry.stored.uid):
                del self._entries[workload]
            elif entry.stored and found and found.meta.generation == entry.stored.generation:
                own.add(found.meta.uid)
        useless = {}
        for each in self._objects.values():
            if each.meta.uid not in own and not each.is_newer and not self._read(each, now):
                useless[each.meta.uid] = self._useless.get(each.meta.uid, now)
        self._useless = useless

    def _read(self, stored: StoredHistory, now: float) -> bool:
        """A damaged history counts as none. What memory has is then written over it."""
        try:
            if stored.spec is None:
                raise ValueError(stored.problem)
            workload = WorkloadId(stored.meta.namespace, stored.spec.kind, stored.spec.name)
            if workload.object_name != stored.meta.name:
                raise ValueError("its name is not its workload's")
            containers = {name: unpack(each, now) for name, each in stored.spec.containers.items()}
        except ValueError as error:
            if stored.meta.uid not in self._useless:
                log.warning("ignoring the history %s: %s", stored.meta.path, error)
            for entry in self._entries.values():
                if entry.stored and entry.stored.uid == stored.meta.uid:
                    entry.saved = False, {}
            return False
        entry = self._entries[workload] = _Entry(containers, stored.spec.backfilled)
        entry.mark_saved(stored.meta, min(now, entry.seen))
        return True


def _kept_seconds(workload: WorkloadId) -> float:
    return _PASSING_KEPT_SECONDS if workload.is_passing else _KEPT_SECONDS
