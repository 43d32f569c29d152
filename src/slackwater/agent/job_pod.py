"""One pod of a flash job, as it is on this node."""

import asyncio
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from slackwater.agent import processes
from slackwater.agent.cgroups import Cgroup
from slackwater.api.ledger import RunOrder
from slackwater.decide.cluster import Pod

_POLL_SECONDS = 0.02
_KILL_AGAIN_SECONDS = 0.2


@dataclass(frozen=True)
class JobPod:
    uid: str
    order: RunOrder
    # None once the pod has left the API, and once the kubelet has removed its cgroup.
    pod: Pod | None
    cgroup: Cgroup | None

    def containers(self) -> list[Cgroup]:
        if self.pod is None or self.cgroup is None:
            return []
        return [found for container in self.pod.containers if (found := self.cgroup.container(container.id))]

    def has_running_container(self) -> bool:
        return any(container.pids() for container in self.containers())

    def main(self) -> Cgroup | None:
        return self.cgroup.container(self.pod.main.id) if self.pod and self.cgroup else None

    def main_pids(self) -> set[int]:
        main = self.main()
        return main.pids() if main else set()

    def all_pids(self) -> set[int]:
        """The sandbox's too."""
        return self.cgroup.pids() if self.cgroup else set()

    def job_process(self) -> int | None:
        find = processes.restored_process if self.order.restore_from else processes.container_init
        return find(self.main_pids())

    async def kill(self) -> None:
        """Returns only when every process is gone, and its memory with it."""
        while self.cgroup and self.all_pids():
            self.cgroup.signal(signal.SIGKILL)
            await until(lambda: not self.all_pids(), _KILL_AGAIN_SECONDS)


async def until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(_POLL_SECONDS)
    return True
