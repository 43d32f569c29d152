"""Starts the next step of each flash job's pod, one at a time for each."""

import asyncio
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from slackwater.agent.checkpoint.images import Images
from slackwater.agent.checkpoint.steps import Steps
from slackwater.agent.job_pod import JobPod
from slackwater.agent.journal import Journal
from slackwater.agent.tasks import Tasks
from slackwater.api.ledger import LedgerSpec, RunState
from slackwater.api.reasons import Reason
from slackwater.decide.runs import Step, next_step

_COLLECTOR = "collector"


class Runs:
    def __init__(self, journal: Journal, images: Images, steps: Steps, tasks: Tasks) -> None:
        self._journal, self._images, self._steps, self._tasks = journal, images, steps, tasks

    def advance(self, jobs: Sequence[JobPod], grants: LedgerSpec, taken_back: Mapping[str, Reason]) -> None:
        for job in jobs:
            if not self._tasks.busy(job.uid):
                self._advance(job, grants, job.order.stop_reason or taken_back.get(job.uid))
        self._journal.keep_only(grants.runs)
        if unneeded := self._images.unneeded({*grants.images, *grants.runs}):
            self._tasks.start(_COLLECTOR, lambda: asyncio.to_thread(_remove, unneeded))

    def _advance(self, job: JobPod, grants: LedgerSpec, stop: Reason | None) -> None:
        report = self._journal.reports.get(job.uid)
        match next_step(job.order, report, job.pod, stop, has_processes=bool(job.all_pids())):
            case Step.RESTORE:
                self._tasks.start(job.uid, lambda: self._steps.restore(job))
            case Step.SETTLE_RESTORE:
                self._tasks.start(job.uid, lambda: self._steps.settle_restore(job))
            case Step.SUSPEND:
                self._tasks.start(job.uid, lambda: self._steps.suspend(job, stop, grants.take_back))
            case Step.KILL:
                self._tasks.start(job.uid, job.kill)
            case Step.CONFIRM_EXIT:
                self._journal.write(job.uid, RunState.EXITED)


def _remove(paths: Sequence[Path]) -> None:
    for path in paths:
        shutil.rmtree(path, ignore_errors=True)
