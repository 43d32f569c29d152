"""The agent's checkpoint steps, fed with what the API server and the operator would tell them."""

import asyncio
import os
from types import SimpleNamespace

from slackwater.agent.cgroups import Cgroups
from slackwater.agent.checkpoint.drafts import Drafts
from slackwater.agent.checkpoint.images import Images
from slackwater.agent.checkpoint.linux import in_child
from slackwater.agent.checkpoint.platform import this_platform
from slackwater.agent.checkpoint.restoring import Restoring
from slackwater.agent.checkpoint.saving import Saving
from slackwater.agent.checkpoint.trial import round_trip
from slackwater.agent.gpu.cuda_workers import CudaWorkers
from slackwater.agent.gpu.parking import Parking
from slackwater.agent.job_pod import JobPod
from slackwater.agent.journal import Journal
from slackwater.agent.stores.keeper import Keeper
from slackwater.agent.tasks import Tasks
from slackwater.api.config import TakeBackSettings
from slackwater.api.ledger import LedgerSpec, RunOrder
from slackwater.api.reasons import Reason
from slackwater.decide.cluster import Container, Meta, Pod, Role
from slackwater.decide.flash_pod import PLACEHOLDER_VOLUME
from tests.testbed.steps import run
from tests.vm.guest.pods import CGROUP_ROOT, PODS, SCRATCH

_OWN_CGROUP = CGROUP_ROOT / "agent"
# An emulated CPU is slow.
_PATIENCE_SECONDS = 120
_GRANTS = LedgerSpec(take_back=TakeBackSettings(checkpoint_deadline=f"{_PATIENCE_SECONDS}s"))


def job_pod(sandbox, container, *, is_init=False, **order):
    running = {"image_id": "debian", "id": container.id, "running": True, "started": 1}
    if is_init:
        containers = (Container(PLACEHOLDER_VOLUME, Role.INIT, **running), Container("main"))
    else:
        containers = (Container("main", scratch_mounts=(SCRATCH,), **running),)
    return JobPod(
        sandbox.uid,
        RunOrder(job="default/job", transparent="signal" not in order, **order),
        Pod(Meta("job", uid=sandbox.uid), containers, qos=sandbox.qos),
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

    def passes_trial(self):
        return self._succeeds(lambda: round_trip(self._state_dir))

    def suspend(self, job):
        async def step(parts):
            parts.saving.give_notice(job, Reason.SUSPEND_REQUESTED, _GRANTS)
            await parts.saving.suspend(job, _GRANTS)

        return self._take(job, step)

    def save(self, job):
        async def step(parts):
            parts.saving.start_periodic(job, _GRANTS)
            await parts.tasks.finish(_PATIENCE_SECONDS)

        return self._take(job, step)

    def restore(self, job):
        return self._take(job, lambda parts: parts.restoring.restore(job))

    def _take(self, job, step):
        assert self._succeeds(lambda: step(self._parts(job)))
        # Only a failure leaves CRIU's log, and the disk ends with the virtual machine.
        for log in Images(self._state_dir).logs(job.uid).glob("*.log"):
            print(log.read_text(errors="replace")[-4000:])
        return self._journal().get(job.uid)

    def _succeeds(self, work):
        def as_agent():
            _OWN_CGROUP.mkdir(exist_ok=True)
            (_OWN_CGROUP / "cgroup.procs").write_text("0")
            os.unshare(self._namespaces)
            # The agent's file tree does not have the node's containers in it.
            run("mount", "--make-rprivate", "/")
            run("mount", "--mkdir", "-t", "tmpfs", "empty", PODS)
            asyncio.run(work())

        return in_child(as_agent) == 0

    def _parts(self, job):
        journal, images, tasks = self._journal(), Images(self._state_dir), Tasks()
        keeper = Keeper(images, tasks, self._state_dir, "", lambda: None)
        platform = this_platform("runc")
        drafts = Drafts(journal, images, Parking(journal, CudaWorkers()), lambda: platform)
        return SimpleNamespace(
            tasks=tasks,
            saving=Saving(journal, images, drafts, tasks),
            restoring=Restoring(journal, images, keeper, lambda: platform, lambda _: job),
        )

    def _journal(self):
        return Journal(self._state_dir / "journal.json", lambda: None)
