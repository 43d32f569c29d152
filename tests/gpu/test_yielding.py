"""The real agent locks and unlocks real borrowers, on one emulated card whose owner computes."""

import pytest

from tests.gpu import test_take_back
from tests.gpu.harness import wait_until
from tests.gpu.test_take_back import calls, gets, start
from tests.testbed import gpu_driver
from tests.testbed.gpu_node import CARD

node, pytestmark = test_take_back.node, test_take_back.pytestmark


def await_locked(node, job):
    """Leaves a call of the job's waiting."""

    def is_waiting():
        job.begin("is_intact")
        return not (job.has_answered(within=0.3) and job.finish())

    wait_until(lambda: job.pid in calls(node, "Lock") and is_waiting())


def test_a_borrower_that_yields_is_still_taken_back_and_yields_again_when_it_returns(node):
    owner, jobs = start(node, {"job": 40})
    gpu_driver.set_process_load(jobs["job"].pid, 50)
    gpu_driver.set_process_load(owner.pid, 40)
    await_locked(node, jobs["job"])
    metrics = node.agent.call("metrics")
    assert f'slackwater_agent_gpu_owner_utilisation_ratio{{card="{CARD}"}} 0.4' in metrics
    assert f'slackwater_agent_gpu_yielding_borrowers{{card="{CARD}"}} 1' in metrics

    assert gets(owner, 60)
    assert calls(node, "Lock") == calls(node, "Checkpoint") == [jobs["job"].pid]

    owner.call("shrink")
    wait_until(lambda: len(calls(node, "Lock")) == 2)
    assert node.run_report("job")["gpu_yielding"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("transparent", [True, False])
def test_the_next_agent_unlocks_what_a_killed_one_had_locked(node, transparent):
    owner, jobs = start(node, {"job": 8}, transparent=transparent, guardRequired=transparent)
    gpu_driver.set_process_load(owner.pid, 90)
    await_locked(node, jobs["job"])
    node.agent.kill()
    gpu_driver.set_process_load(owner.pid, 0)

    node.start_agent()

    assert jobs["job"].finish()
    wait_until(lambda: not node.run_report("job")["gpu_yielding"])
    assert node.run_report("job")["parked_seconds"] > 0


@pytest.mark.exhaustive
def test_a_lock_that_never_ends_does_not_keep_the_owner_from_its_memory(node):
    owner, jobs = start(node, {"hung": 40}, maxStallSeconds=2)
    jobs["hung"].call("hang")
    gpu_driver.set_process_load(owner.pid, 90)
    wait_until(lambda: calls(node, "Lock"))

    assert gets(owner, 60)

    assert jobs["hung"].process.wait() == -9
