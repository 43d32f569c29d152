"""The real agent and its loops. What the API server would tell it comes from standard input."""

import asyncio
import json
import logging
import sys
from pathlib import Path

from prometheus_client import generate_latest

from slackwater.agent import main
from slackwater.agent.gpu import cuda_workers
from slackwater.agent.tasks import Tasks
from slackwater.agent.view import View
from slackwater.kube.serve import Health

_DUMP_SECONDS = 0.05


async def run(directory: Path) -> None:
    main._CGROUPS, main._STATE, main._DEVICE_PLUGINS = (directory / n for n in ("cgroup", "state", "plugins"))
    cuda_workers._MODULE = "tests.testbed.gpu_node.timed_cuda"
    view, tasks = View("node-1"), Tasks()
    agent = main.Agent(view, Health(), tasks)
    loops = [asyncio.create_task(loop()) for loop in (agent.protect_owners, agent.watch_cards)]
    for loop in loops:
        loop.add_done_callback(lambda task: task.cancelled() or sys.exit(task.result()))

    def show(pods, ledger):
        for source, objects in zip(view.sources, (pods, [ledger]), strict=True):
            for body in objects:
                source.store.put(body)
            keys = {f"{each['metadata'].get('namespace', '')}/{each['metadata']['name']}" for each in objects}
            source.store.keep_only(keys, sys.maxsize)

    def save(uid):
        """A periodic checkpoint, as the card sees one."""

        async def move_off_and_dump():
            if (job := agent._job(uid)) and agent.journal.get(uid).gpu_parked is None:
                await agent._loans._parking.move_off(job, job.order.loan)
                await asyncio.sleep(_DUMP_SECONDS)
                view.changed.set()

        tasks.start(uid, move_off_and_dump)

    def cards():
        return {uuid: report.to_json() for uuid, report in (agent._cards.reports() or {}).items()}

    commands = {"show": show, "save": save, "cards": cards, "metrics": lambda: generate_latest().decode()}
    requests = asyncio.StreamReader(limit=1 << 24)
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(requests), sys.stdin
    )
    async for line in requests:
        name, *arguments = json.loads(line)
        print(json.dumps(commands[name](*arguments)), flush=True)
    for loop in loops:
        loop.cancel()
    await agent.clear_guarded_cards(main._SHUTDOWN_SECONDS)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(created).3f %(message)s")
    asyncio.run(run(Path(sys.argv[1])))
