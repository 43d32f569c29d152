"""The ways in which a flash job's pod ends without a checkpoint."""

import logging
import signal

from slackwater.agent import processes
from slackwater.agent.job_pod import JobPod, until
from slackwater.agent.journal import Journal
from slackwater.api.ledger import RunState
from slackwater.api.reasons import Reason

log = logging.getLogger(__name__)

# How long the kubelet takes at most to stop the sandbox of a pod whose containers have ended.
_SANDBOX_SECONDS = 10


async def stop(job: JobPod, journal: Journal, failure: Reason | None = None, message: str = "") -> None:
    """The kill is on record first, or a crash would make it look like the program's own failure."""
    if journal.get(job.uid).state != RunState.KILLING:
        if failure:
            log.warning("%s: %s: %s", job.order.job, failure, message)
        journal.write(
            job.uid, RunState.KILLING, reason=failure or journal.get(job.uid).reason, message=message
        )
    await job.kill()
    journal.write(job.uid, RunState.STOPPED)


async def ask_to_end(job: JobPod, journal: Journal, grace: float) -> None:
    for container in job.containers():
        pids = container.pids()
        processes.send(
            set(processes.started_from_outside(pids)) - set(processes.stop_hooks(pids)), signal.SIGTERM
        )
    await until(lambda: not job.has_running_container(), grace)
    await stop(job, journal)


async def give_up(job: JobPod, journal: Journal, failure: Reason, message: str) -> None:
    """After a step has failed, which it also does when the job has just ended by itself."""
    if not job.has_running_container() and await until(lambda: not job.all_pids(), _SANDBOX_SECONDS):
        journal.write(job.uid, RunState.EXITED)
    else:
        await stop(job, journal, failure, message)
