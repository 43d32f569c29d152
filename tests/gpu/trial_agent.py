"""An agent's GpuTrial in a process of its own, which can load the driver. Prints a line an attempt."""

import asyncio
import json
import sys
from pathlib import Path
from types import SimpleNamespace

from slackwater.agent.gpu import trial_checks
from slackwater.agent.gpu.trial import GpuTrial


async def main(directory, guard, pods=(), lending=(), attempts=1, check_seconds=None):
    trial_checks._CHECK_SECONDS = check_seconds or trial_checks._CHECK_SECONDS
    view = SimpleNamespace(pods=lambda: {uid: SimpleNamespace(ended=False) for uid in pods})
    trial = GpuTrial(view, Path(directory), Path(directory), Path(guard))
    for _ in range(attempts):
        await trial.attempt(lending)
        assert not trial.pids
        print(json.dumps(trial.report and trial.report.to_json()))


if __name__ == "__main__":
    asyncio.run(main(**json.loads(sys.argv[1])))
