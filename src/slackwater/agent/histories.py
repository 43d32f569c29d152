"""The use of each owner's container over time."""

from collections.abc import Collection
from pathlib import Path

from pydantic import TypeAdapter

from slackwater.agent.state import StateFile
from slackwater.decide.forecast import History, round_up

# Nobody was watching during a longer gap, so it does not count towards a warm-up.
_LONGEST_GAP_SECONDS = 5
_SAVE_SECONDS = 60
_SAVE_PEAK_SECONDS = 5


class Histories:
    """A series is named by its pod's UID, and then by whatever tells it from the pod's other series."""

    def __init__(self, path: Path) -> None:
        self._file = StateFile(path, TypeAdapter(dict[str, History]))
        self._series = self._file.load()
        self._saved_at = 0.0
        self._has_new_peak = False

    def get(self, *name: str) -> History:
        return self._series.get("/".join(name), History())

    def add(self, *name: str, resource: str, amount: float, elapsed: float) -> History:
        level = round_up(resource, amount)
        before = self.get(*name)
        self._has_new_peak |= level > before.peak(_SAVE_SECONDS)
        after = self._series["/".join(name)] = before.with_sample(level, min(elapsed, _LONGEST_GAP_SECONDS))
        return after

    def keep_only(self, pod_uids: Collection[str]) -> None:
        self._series = {
            name: series for name, series in self._series.items() if name.partition("/")[0] in pod_uids
        }

    def save_if_due(self, now: float) -> None:
        """A crash may cost some warm-up time, but hardly a peak."""
        if now - self._saved_at >= (_SAVE_PEAK_SECONDS if self._has_new_peak else _SAVE_SECONDS):
            self._saved_at, self._has_new_peak = now, False
            self.save()

    def save(self) -> None:
        self._file.save(self._series)
