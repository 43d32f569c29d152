"""The agent's checkpoint steps, fed with what the API server and the operator would tell them."""

import asyncio
import os

from slackwater.agent.cgroups import Cgroups
from slackwater.agent.checkpoint.images import Images
from slackwater.agent.checkpoint.linux import in_child
from slackwater.agent.checkpoint.steps import Steps
from slackwater.agent.gpu.parking import Parking
from slackwater.agent.job_pod import JobPod
from slackwater.agent.journal import Journal
from slackwater.api.config import TakeBackSettings
from slackwater.api.ledger import RunOrder
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import Container, Meta, Pod
from tests.testbed.steps import run
from tests.vm.guest.pods import CGROUP_ROOT, PODS, SCRATCH

_OWN_CGROUP = CGROUP_ROOT / "agent"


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
    """Takes each step in a new process, and gives the report that the operator would get.

    That process has its own cgroup and mount namespace, as in the agent's privileged container. Whether
    such a container also gets a cgroup namespace is up to the runtime.
    """

    def __init__(self, state_dir, *, cgroup_namespace=False):
        self._state_dir = state_dir
        self._namespaces = os.CLONE_NEWNS | (os.CLONE_NEWCGROUP if cgroup_namespace else 0)

    def suspend(self, job):
        return self._take(job, lambda steps: steps.suspend(job, Reason.SUSPEND_REQUESTED, TakeBackSettings()))

    def restore(self, job):
        return self._take(job, lambda steps: steps.restore(job))

    def _take(self, job, step):
        images = Images(self._state_dir)

        def as_agent():
            _OWN_CGROUP.mkdir(exist_ok=True)
            (_OWN_CGROUP / "cgroup.procs").write_text("0")
            os.unshare(self._namespaces)
            # The agent's file tree does not have the node's containers in it.
            run("mount", "--make-rprivate", "/")
            run("mount", "-t", "tmpfs", "empty", PODS)
            journal = self._journal()
            asyncio.run(step(Steps(journal, images, Parking(journal))))

        assert in_child(as_agent) == 0
        # Only a failure leaves CRIU's log, and the disk ends with the virtual machine.
        for log in images.logs(job.uid).glob("*.log"):
            print(log.read_text(errors="replace")[-4000:])
        return self._journal().get(job.uid)

    def _journal(self):
        return Journal(self._state_dir / "journal.json", lambda: None)
