"""The pool of CUDA workers. A small program stands in for the one that loads the driver."""

import asyncio
import os

import pytest

from slackwater.agent.gpu import cuda_workers
from slackwater.agent.job_pod import until
from slackwater.agent.processes import has_exited
from slackwater.agent.workers import WorkError

WORKER = """
import json, os, signal, sys
for line in sys.stdin:
    operation, _ = json.loads(line)
    if operation == "fail":
        sys.exit("cuCheckpointProcessLock gave CUDA_ERROR_NOT_SUPPORTED")
    if operation == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if operation == "hang":
        signal.pause()
    print("a line of the driver's own", os.getpid(), sep="\\n", flush=True)
"""


@pytest.mark.parametrize(
    ("operation", "deadline", "complaint"),
    [("fail", 60, "NOT_SUPPORTED"), ("crash", 60, "ended with -9"), ("hang", 0.01, "missed its deadline")],
)
def test_a_worker_is_used_again_until_a_call_goes_wrong(
    tmp_path, monkeypatch, operation, deadline, complaint
):
    (tmp_path / "stand_in.py").write_text(WORKER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(cuda_workers, "_MODULE", "stand_in")

    async def scene():
        workers = cuda_workers.CudaWorkers()
        await workers.keep_warm(1)
        first = await workers.call("pid", {}, 60)
        assert await workers.call("pid", {}, 60) == first
        with pytest.raises(WorkError, match=complaint):
            await workers.call(operation, {}, deadline)
        second = await workers.call("pid", {}, 60)
        assert second != first
        await workers.close()
        assert await until(lambda: has_exited(first) and has_exited(second), 60)

    asyncio.run(scene())
