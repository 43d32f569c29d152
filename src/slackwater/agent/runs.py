"""Starts the next step of each flash job's pod, one at a time for each."""

import asyncio
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from slackwater.agent.checkpoint.images import Images
from slackwater.agent.checkpoint.steps import Steps
from slackwater.agent.endings import stop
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
            self._advance(job, grants, job.order.stop_reason or taken_back.get(job.uid))
        self._journal.keep_only(grants.runs)
        if unneeded := self._images.unneeded({*grants.images, *grants.runs}):
            self._tasks.start(_COLLECTOR, lambda: asyncio.to_thread(_remove, unneeded))

    def _advance(self, job: JobPod, grants: LedgerSpec, reason: Reason | None) -> None:
        report = self._journal.reports.get(job.uid)
        alive, busy = bool(job.all_pids()), self._tasks.busy(job.uid)
        match next_step(job.order, report, job.pod, reason, has_processes=alive, busy=busy):
            case Step.RESTORE:
                self._tasks.start(job.uid, lambda: self._steps.restore(job))
            case Step.SETTLE_RESTORE:
                self._tasks.start(job.uid, lambda: self._steps.settle_restore(job))
            case Step.ABANDON_RESTORE:
                self._journal.write(job.uid, RunState.KILLING, reason=reason)
                self._tasks.interrupt(job.uid, lambda: stop(job, self._journal))
            case Step.SUSPEND:
                self._tasks.start(job.uid, lambda: self._steps.suspend(job, reason, grants.take_back))
            case Step.KILL:
                self._tasks.start(job.uid, lambda: stop(job, self._journal))
            case Step.CONFIRM_EXIT:
                self._journal.write(
                    job.uid, RunState.EXITED, reason=self._journal.get(job.uid).reason or reason
                )


def _remove(paths: Sequence[Path]) -> None:
    for path in paths:
        shutil.rmtree(path, ignore_errors=True)
