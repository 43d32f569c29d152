"""Suspending and restoring a pod. Each step can be cut off anywhere, and ended by the next agent."""

import asyncio
import contextlib
import logging
import os
import shutil
import signal
import time
from pathlib import Path

from slackwater.agent import processes
from slackwater.agent.checkpoint.images import Images, Manifest
from slackwater.agent.checkpoint.rights import can_dump_other_users
from slackwater.agent.endings import give_up, stop
from slackwater.agent.gpu.parking import Parking
from slackwater.agent.job_pod import JobPod, until
from slackwater.agent.journal import Journal
from slackwater.agent.workers import WorkError, run_worker
from slackwater.api.base import at
from slackwater.api.config import TakeBackSettings
from slackwater.api.ledger import RunState
from slackwater.api.quantities import parse_duration
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import Pod
from slackwater.decide.flash_pod import PLACEHOLDER_DIRECTORY

log = logging.getLogger(__name__)

_WORKER = "slackwater.agent.checkpoint.criu"
# Generous, since a restore runs within the job's own CPU limit. One that an owner waits for is abandoned.
_RESTORE_DEADLINE_SECONDS = 1800


def availability() -> str:
    if shutil.which("criu") is None:
        return "Unavailable: the agent's image has no criu"
    return "Available" if can_dump_other_users() else "Only for root: the node lacks CAP_SYS_RESOURCE"


class Steps:
    def __init__(self, journal: Journal, images: Images, parking: Parking) -> None:
        self._journal, self._images, self._parking = journal, images, parking

    async def suspend(self, job: JobPod, reason: Reason | None, settings: TakeBackSettings) -> None:
        before = self._journal.get(job.uid)
        again = before.state == RunState.STOPPING
        self._journal.write(job.uid, RunState.STOPPING, reason=before.reason if again else reason)
        log.info("suspending %s: %s", job.order.job, reason)
        began = before.restored_at if job.order.restore_from else job.pod and job.pod.main.started
        if self._images.exists(job.uid):
            await self._end_checkpointed(job)
        elif job.pod is None or not began:
            await stop(job, self._journal)
        elif job.order.transparent:
            await self._checkpoint(job, job.pod, parse_duration(settings.checkpoint_deadline), again=again)
        elif again or job.has_running_container():
            await self._ask_to_end(job, min(job.pod.grace_seconds, parse_duration(settings.eviction_grace)))
        else:
            await give_up(job, self._journal, reason or Reason.INTERRUPTED, "")

    async def restore(self, job: JobPod) -> None:
        main, image = job.main(), job.order.restore_from
        placeholder = processes.container_init(job.main_pids())
        if job.pod is None or main is None or placeholder is None or image is None:
            return None
        self._journal.write(job.uid, RunState.RESTORING)
        if job.job_process():  # The journal was lost after a restore had begun.
            return await self.settle_restore(job)
        try:
            _check_fit(self._images.manifest(image), job.order.job, job.pod.main.image_id)
            arguments = {
                "placeholder": placeholder,
                "cgroups": main.entrances(placeholder),
                "image": self._images.path(image),
                "logs": self._images.logs(job.uid),
                "done_file": self._done_file(job),
            }
            await run_worker(_WORKER, "restore", arguments, _RESTORE_DEADLINE_SECONDS)
        except (WorkError, OSError, ValueError) as error:
            return await stop(job, self._journal, Reason.RESTORE_FAILED, str(error))
        return self._mark_restored(job)

    async def settle_restore(self, job: JobPod) -> None:
        """CRIU is in the job's cgroup, so it can outlive the agent that started it."""
        await until(lambda: not processes.is_restoring(job.main_pids()), _RESTORE_DEADLINE_SECONDS)
        if self._done_file(job).exists():
            self._mark_restored(job)
        else:
            await stop(job, self._journal, Reason.INTERRUPTED, "The agent went away during the restore.")

    async def _checkpoint(self, job: JobPod, pod: Pod, deadline: float, *, again: bool) -> None:
        pid, main = job.job_process(), job.main()
        if pid is None or main is None:
            unseen = "its process cannot be found; a sandboxed runtime cannot be checkpointed"
            return await give_up(job, self._journal, Reason.CHECKPOINT_FAILED, unseen)
        if again:  # The last attempt may have left it stopped, and an image would record that.
            main.signal(signal.SIGCONT)
        try:
            async with asyncio.timeout(deadline):
                if job.order.loan:
                    await self._parking.move_off(job, job.order.loan)
                arguments = {
                    "pid": pid,
                    "pids": sorted(main.pids()),
                    "scratch_mounts": [
                        path for path in pod.main.scratch_mounts if path != PLACEHOLDER_DIRECTORY
                    ],
                    "image": await asyncio.to_thread(self._images.new_draft, job.uid),
                    "logs": self._images.logs(job.uid),
                }
                await run_worker(_WORKER, "checkpoint", arguments, deadline)
                manifest = Manifest(
                    job=job.order.job,
                    container_image=pod.main.image_id,
                    gpu_parked=self._journal.get(job.uid).gpu_parked,
                )
                await asyncio.to_thread(self._images.publish, job.uid, manifest)
        except (WorkError, OSError) as error:
            late = f"the checkpoint missed its deadline of {deadline:g} s"
            cause = late if isinstance(error, TimeoutError) else str(error)
            return await give_up(job, self._journal, Reason.CHECKPOINT_FAILED, cause)
        return await self._end_checkpointed(job)

    async def _end_checkpointed(self, job: JobPod) -> None:
        await job.kill()
        self._images.discard_logs(job.uid)
        self._journal.write(
            job.uid, RunState.CHECKPOINTED, container_image=self._images.manifest(job.uid).container_image
        )

    async def _ask_to_end(self, job: JobPod, grace: float) -> None:
        for container in job.containers():
            for pid in processes.started_from_outside(container.pids()):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
        await until(lambda: not job.has_running_container(), grace)
        await stop(job, self._journal)

    def _mark_restored(self, job: JobPod) -> None:
        parked = self._images.manifest(job.order.restore_from or "").gpu_parked
        # A job with GPU state has resumed only when that is back too.
        resumes = 0 if parked else 1
        self._journal.write(
            job.uid,
            RunState.RUNNING,
            restored_at=at(time.time()),
            gpu_parked=parked,
            resumes=resumes,
            reason=None,
        )
        self._images.discard_logs(job.uid)
        log.info("restored %s", job.order.job)

    def _done_file(self, job: JobPod) -> Path:
        return self._images.logs(job.uid) / "restored"


def _check_fit(manifest: Manifest, job: str, container_image: str) -> None:
    if manifest.job != job:
        raise WorkError("the checkpoint is another job's")
    if manifest.container_image != container_image:
        raise WorkError(f"it was saved in {manifest.container_image}, and the new pod has {container_image}")
