"""A borrower waits for its card's owner, and after a while goes on from disk on another card."""

import pytest

from tests.cluster.test_gpu_loans import lend_gpu
from tests.harness import objects
from tests.harness.space import assert_same_process
from tests.harness.waiting import eventually

pytestmark = pytest.mark.local


@pytest.mark.parametrize(
    ("load", "reason"),
    [
        pytest.param({"gpu_percent": 90}, "OwnerNeedsGPUCompute", id="compute"),
        pytest.param({"gpu": 78}, "OwnerNeedsGPUMemory", id="memory"),
    ],
)
@pytest.mark.exhaustive
def test_a_borrower_that_waits_for_long_goes_on_with_its_data_on_another_card(api, space, node, load, reason):
    for name, gib in (("owner", 1), ("other", 20)):
        owner = objects.owner(name, node, cpu="100m", memory="256Mi", gpus=1)
        owner["metadata"]["labels"]["app"] = "owner"
        space.start(owner)
        space.hold_gpu_memory(name, gib)
    cards = [space.run_in(name, "echo $NVIDIA_VISIBLE_DEVICES").strip() for name in ("owner", "other")]
    lend_gpu(space)
    eventually(lambda: len(api.get("NodeLedger", node)["status"]["cards"]) == 2, "both cards are lent")
    space.create(objects.gpu_job("job", None, gib=6))
    first_pod, before = space.await_steps("job")
    assert space.job_status("job")["run"]["loan"]["card"] == cards[0]

    space.set_load("owner", **load)

    space.await_phase("FlashJob", "job", "Suspended")
    space.await_reason("FlashJob", "job", "Suspended", reason)
    assert space.job_status("job")["podName"] == first_pod
    with api.configured(takeBack={"gpuSaveAfter": "2s"}):
        eventually(lambda: space.job_status("job")["pods"] == 2, "the job has a new pod")
    _, after = space.await_steps("job")
    assert_same_process(before, after)
    status = space.job_status("job")
    assert (status["run"]["loan"]["card"], status["restores"], status["lostWorkSeconds"]) == (cards[1], 1, 0)
