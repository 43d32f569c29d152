"""A flash job borrows memory on an owner's card, and leaves the card when the owner grows."""

import pytest

from tests.harness import objects
from tests.harness.api import condition
from tests.harness.space import assert_same_process, new_space
from tests.harness.waiting import eventually

pytestmark = pytest.mark.local


def lend_gpu(space, **terms):
    terms = {"guard": "BestEffort", "relendAfter": "2s", **terms}
    space.create(objects.policy(app="owner", lend=objects.lending("gpuMemory", **terms)))


@pytest.fixture
def card(space, node):
    """The owner holds 1 GiB of its card."""
    space.start(objects.owner("owner", node, cpu="300m", memory="256Mi", gpus=1))
    space.hold_gpu_memory("owner", 1)
    return space.run_in("owner", "echo $NVIDIA_VISIBLE_DEVICES").strip()


def test_the_owner_gets_its_card_back_and_the_borrower_keeps_its_data(space, node, card):
    lend_gpu(space)
    space.create(objects.gpu_job("job", None, gib=6))
    pod, before = space.await_steps("job")
    assert space.run_in(pod, "echo $NVIDIA_VISIBLE_DEVICES").strip() == card
    assert space.request(pod, "memory") == (7 << 30) + (256 << 20)

    # This leaves less than the borrower holds, so the owner gets there only if the borrower has left.
    space.hold_gpu_memory("owner", 78)

    space.await_phase("FlashJob", "job", "Suspended")
    assert condition(space.get("FlashJob", "job"), "Suspended")["reason"] == "OwnerNeedsGPUMemory"
    parked = space.steps(pod)
    space.hold_gpu_memory("owner", 1)
    same_pod, lines = space.await_steps("job", after=parked[-1]["step"])
    assert same_pod == pod
    assert_same_process(before, lines[len(parked) :])

    # All the way to an image on disk, and back.
    space.suspend("job")
    space.patch("FlashJob", "job", suspend=False)
    assert_same_process(lines, space.await_steps("job")[1])
    status = space.job_status("job")
    assert (status["restores"], status["lostWorkSeconds"]) == (2, 0)
    assert space.container_status("owner")["restartCount"] == 0


def test_who_may_borrow_and_how_much(api, space, node, card):
    space.create(objects.policy(app="owner", lend=objects.lending("gpuMemory")))
    with new_space(api, "guest", {"team": "ml"}) as guest:
        guest.create(objects.gpu_job("job", None, gib=1))
        assert (
            "guard"
            in space.await_reason("ReclamationPolicy", "policy", "LendingGPU", "GuardUnavailable")["message"]
        )
        assert space.policy_status()["offered"]["gpuMemory"] == "0"

        space.patch("ReclamationPolicy", "policy", lend={"gpu": {"guard": "BestEffort"}})
        space.create(objects.gpu_job("huge", None, gib=75))
        space.await_reason("ReclamationPolicy", "policy", "LendingGPU", "Lending")
        for where, job in ((guest, "job"), (space, "huge")):
            where.await_reason("FlashJob", job, "Running", "WaitingForGPUMemory")
            assert not where.job_pods(job)

        invited = {"borrowerNamespaceSelector": {"matchLabels": {"team": "ml"}}}
        space.patch("ReclamationPolicy", "policy", lend={"gpu": invited})
        guest.await_steps("job")

        # A loan ends with its owner.
        space.delete("Pod", "owner")
        guest.await_reason("FlashJob", "job", "Suspended", "LoanEnded")
        eventually(lambda: not guest.job_pods("job"), "the borrower's pod is deleted")
        assert guest.job_status("job")["image"]["card"] == card


def test_a_borrower_that_is_too_slow_to_leave_is_killed(space, node, card):
    lend_gpu(space, maxStall="10ms", relendAfter="1h")
    space.create(objects.gpu_job("job", None, gib=6, checkpoint={"onFailure": "Fail"}))
    space.await_steps("job")

    space.hold_gpu_memory("owner", 78)

    status = space.await_phase("FlashJob", "job", "Failed")
    assert "deadline" in condition({"status": status}, "Failed")["message"]
    assert status["lostWorkSeconds"] > 0


def test_a_restore_that_the_driver_has_made_impossible_restarts_the_job_and_says_so(api, space, node, card):
    lend_gpu(space)
    space.create(objects.gpu_job("job", None, gib=6))
    pod, before = space.await_steps("job")
    space.hold_gpu_memory("owner", 78)
    space.await_phase("FlashJob", "job", "Suspended")

    # What the agent never does itself: a restore into too little room.
    early_restore = (
        "from cuda.bindings import driver as d; d.cuInit(0); "
        "print(d.cuCheckpointProcessRestore(1, None)[0].name)"
    )
    assert space.run_in(pod, f"python3 -c '{early_restore}'") == "CUDA_ERROR_OUT_OF_MEMORY\n"
    space.hold_gpu_memory("owner", 1)

    space.await_reason("FlashJob", "job", "WorkLost", "GPURestoreFailed")
    _, after = space.await_steps("job")
    assert after[0]["identity"] != before[0]["identity"]
    status = space.job_status("job")
    assert status["lostWorkSeconds"] > 0
    assert status["failures"] == 0
