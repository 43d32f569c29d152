"""The agent's CUDA worker on the emulated driver, with a job whose container gets another card."""

import json
import subprocess
import sys

import pytest

from tests.gpu.harness import EMULATED_CARDS
from tests.testbed import gpu_driver

FIRST, SECOND = EMULATED_CARDS


@pytest.fixture
def work(environment):
    def run(operation, *processes, **arguments):
        """Gives the worker's complaint."""
        command = [sys.executable, "-m", "slackwater.agent.gpu.cuda"]
        request = json.dumps([operation, {"pids": [process.pid for process in processes], **arguments}])
        return subprocess.run(command, input=request, env=environment, capture_output=True, text=True).stderr

    return run


@pytest.fixture
def devices(tmp_path):
    return gpu_driver.expose_cards(tmp_path, [0])


def test_each_process_ends_up_on_the_new_card_wherever_it_began(agent, work, spawn, spawn_job, devices):
    migrant, without_context = (
        spawn_job(EMULATED_GPU_DEVICES=str(devices)),
        spawn(EMULATED_GPU_DEVICES=str(devices)),
    )
    without_context.cuInit(0)
    address = migrant.store(b"kept")
    assert not work("gpu_checkpoint", migrant, without_context, on_card=[migrant.pid])
    gpu_driver.expose_cards(devices, [1])
    native = spawn_job(EMULATED_GPU_DEVICES=str(devices))
    everyone = (migrant, without_context, native)
    assert not work("gpu_checkpoint", *everyone, on_card=[native.pid])

    assert not work("gpu_restore", *everyone, expected=True, pairs={FIRST: SECOND})

    assert migrant.read(address, 4) == b"kept"
    without_context.open_context()
    assert agent.users(SECOND).keys() == {process.pid for process in everyone}


def test_a_card_that_the_driver_refuses_is_named(work, spawn_job, devices):
    job, absent = spawn_job(EMULATED_GPU_DEVICES=str(devices)), SECOND.replace("bbbb", "cccc")
    assert not work("gpu_checkpoint", job, on_card=[job.pid])
    gpu_driver.expose_cards(devices, [1])
    complaint = work("gpu_restore", job, expected=True, pairs={FIRST: absent})
    assert f"CUDA_ERROR_INVALID_VALUE for a move from {FIRST} to {absent}" in complaint


def test_gpu_state_that_has_vanished_is_an_error(work, spawn):
    without_cuda = spawn()
    assert not work("gpu_restore", without_cuda, expected=False, pairs={})
    assert "knows none" in work("gpu_restore", without_cuda, expected=True, pairs={})
