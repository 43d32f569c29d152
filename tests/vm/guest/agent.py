"""The agent's checkpoint steps, fed with what the API server and the operator would tell them."""

import asyncio

from slackwater.agent.cgroups import Cgroups
from slackwater.agent.checkpoint.images import Images
from slackwater.agent.checkpoint.steps import Steps
from slackwater.agent.gpu.parking import Parking
from slackwater.agent.job_pod import JobPod
from slackwater.agent.journal import Journal
from slackwater.api.config import TakeBackSettings
from slackwater.api.ledger import RunOrder
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import Container, Meta, Pod
from tests.vm.guest.pods import CGROUP_ROOT, SCRATCH


def job_pod(sandbox, container, restore_from=None):
    main = Container(
        "main", scratch_mounts=(SCRATCH,), image_id="debian", id=container.id, running=True, started=1
    )
    return JobPod(
        sandbox.uid,
        RunOrder(job="default/job", transparent=True, restore_from=restore_from),
        Pod(Meta("job", uid=sandbox.uid), (main,), qos=sandbox.qos),
        Cgroups(CGROUP_ROOT).pod(sandbox.uid, sandbox.qos),
    )


class Agent:
    """Each step gives the report that the operator would get."""

    def __init__(self, state_dir):
        self._journal = Journal(state_dir / "journal.json", lambda: None)
        self._images = Images(state_dir)
        self._steps = Steps(self._journal, self._images, Parking(self._journal))

    def suspend(self, job):
        return self._take(job, self._steps.suspend(job, Reason.SUSPEND_REQUESTED, TakeBackSettings()))

    def restore(self, job):
        return self._take(job, self._steps.restore(job))

    def _take(self, job, step):
        asyncio.run(step)
        # Only a failure leaves CRIU's log, and the disk ends with the virtual machine.
        for log in self._images.logs(job.uid).glob("*.log"):
            print(log.read_text(errors="replace")[-4000:])
        return self._journal.get(job.uid)
