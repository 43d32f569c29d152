"""The worker that runs CRIU. It comes with the agent, so a node needs neither CRIU nor a certain runtime.

CRIU always runs in the pod's network, IPC and UTS namespaces. It then saves none of them, and the restored
process simply inherits the new pod's. Of the mounts it saves only the table: each is taken from the new pod.
"""

from pathlib import Path

from slackwater.agent.checkpoint.dump import dump
from slackwater.agent.checkpoint.revive import revive
from slackwater.agent.checkpoint.room import Room
from slackwater.agent.worker_main import worker_main


def checkpoint(
    pid: int,
    pids: list[int],
    scratch_mounts: list[str],
    image: str,
    logs: str,
    room: int,
    leave_running: bool = False,
) -> None:
    """Leaves the job running, or stopped and not dead. After a failure it runs. `room` is in bytes."""
    allowed = Room(Path(image), room)
    with allowed.kept():
        dump(pid, pids, scratch_mounts, Path(image), Path(logs), allowed, leave_running=leave_running)


def restore(placeholder: int, cgroups: list[str], image: str, logs: str, done_file: str) -> None:
    revive(placeholder, cgroups, Path(image), Path(logs), done_file)


if __name__ == "__main__":
    worker_main(checkpoint, restore)
