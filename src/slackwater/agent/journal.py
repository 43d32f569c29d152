"""The state of each flash job's pod. A step is written down before it begins, for the next agent to end."""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from slackwater.agent import processes
from slackwater.agent.state import StateFile
from slackwater.api.base import MESSAGE_LIMIT, at
from slackwater.api.ledger import RunReport, RunState


class Journal:
    def __init__(self, path: Path, on_change: Callable[[], None]) -> None:
        self._file = StateFile(path, TypeAdapter(dict[str, RunReport]))
        self._on_change = on_change
        # Whatever was moving GPU memory died with the last agent.
        self._reports = {
            uid: report.model_copy(update={"gpu_moving": False}) for uid, report in self._file.load().items()
        }
        self._path = path
        with contextlib.suppress(OSError):
            if (last_alive := path.stat().st_mtime) < processes.start_time(1):
                self._went_down(at(last_alive + 1))

    def touch(self) -> None:
        """The file's time then says how long its jobs worked, if the node goes down."""
        with contextlib.suppress(OSError):
            os.utime(self._path)

    def _went_down(self, when: datetime) -> None:
        for uid, report in self._reports.items():
            if report.started_at or report.restored_at:
                self.write(uid, ended_at=report.ended_at or when)

    @property
    def reports(self) -> Mapping[str, RunReport]:
        return self._reports

    def get(self, pod_uid: str) -> RunReport:
        return self._reports.get(pod_uid) or RunReport(state=RunState.RUNNING, since=at(time.time()))

    def write(self, pod_uid: str, state: RunState | None = None, **changes: Any) -> None:
        before, now = self.get(pod_uid), at(time.time())
        if before.state.is_final:  # The operator may have acted on it already.
            return
        if state and state != before.state:
            changes |= {"state": state, "since": now}
        for text in {"message", "save_problem"} & changes.keys():
            changes[text] = changes[text][-MESSAGE_LIMIT:]
        is_parked = any(changes.get(each, getattr(before, each)) for each in ("gpu_parked", "gpu_yielding"))
        if is_parked and not before.parked_since:
            changes["parked_since"] = now
        elif before.parked_since and not is_parked:
            changes |= {"parked_since": None, "parked_seconds": before.seconds_parked(now.timestamp())}
        # The next agent does not read that, and an owner that waits for the move must not wait for the disk.
        lasts = changes.keys() != {"gpu_moving"}
        self._replace(self._reports | {pod_uid: before.model_copy(update=changes)}, lasts=lasts)

    def keep_only(self, pod_uids: Collection[str]) -> None:
        self._replace({uid: report for uid, report in self._reports.items() if uid in pod_uids})

    def _replace(self, reports: dict[str, RunReport], *, lasts: bool = True) -> None:
        if reports != self._reports:
            self._reports = reports
            if lasts:
                self._file.save(reports)
            self._on_change()
