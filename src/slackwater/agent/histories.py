"""The use of each owner's container over time."""

from collections.abc import Collection
from pathlib import Path

from pydantic import TypeAdapter

from slackwater.agent.state import StateFile
from slackwater.decide.forecast import History, round_up

# Nobody was watching during a longer gap, so it does not count towards a warm-up.
_LONGEST_GAP_SECONDS = 5


class Histories:
    """A series is named by its pod's UID, and then by whatever tells it from the pod's other series."""

    def __init__(self, path: Path) -> None:
        self._file = StateFile(path, TypeAdapter(dict[str, History]))
        self._series = self._file.load()

    def get(self, *name: str) -> History:
        return self._series.get("/".join(name), History())

    def add(self, *name: str, resource: str, amount: float, elapsed: float) -> History:
        level = round_up(resource, amount)
        self._series["/".join(name)] = self.get(*name).with_sample(level, min(elapsed, _LONGEST_GAP_SECONDS))
        return self.get(*name)

    def keep_only(self, pod_uids: Collection[str]) -> None:
        self._series = {
            name: series for name, series in self._series.items() if name.partition("/")[0] in pod_uids
        }

    def save(self) -> None:
        self._file.save(self._series)
