"""An owner grows into a loan. It waits, the borrower leaves the card, and later goes on with its data."""

import importlib.util
import time

import pytest
from cuda.bindings.driver import CUresult

from tests.gpu.harness import DRIVER, GIB, MIB, fails_with, wait_until
from tests.testbed import gpu_guard

HELD, LOAN = 2 * GIB, 3 * GIB
DATA = bytes(range(256)) * 4096
# PYTORCH_CUDA_ALLOC_CONF, by the driver's function that then allocates.
TORCH_ALLOCATORS = {
    "cuMemAlloc": "backend:native",
    "cuMemCreate": "expandable_segments:True",
    "cuMemAllocAsync": "backend:cudaMallocAsync",
}

needs_torch = pytest.mark.skipif(
    DRIVER != "real" or not importlib.util.find_spec("torch"),
    reason="PyTorch is not installed"
    if DRIVER == "real"
    else "PyTorch does not start on the emulated driver",
)


@pytest.fixture
def surge(spawn, card, timings, tmp_path_factory):
    class Surge:
        guard = gpu_guard.install(tmp_path_factory.mktemp("guard"))

        def start(self, **variables):
            return spawn(LD_PRELOAD=str(self.guard), **variables)

        def play(self, name, owner, borrower, grow, shrink):
            """`grow` makes the owner take more than is free, and `shrink` gives that back."""
            keeper = spawn()
            keeper.begin("serve_one_surge", str(self.guard.parent), card, owner.pid, borrower.pid, LOAN)
            wait_until(lambda: (self.guard.parent / "state").exists() or keeper.answers_within(0))
            began = time.monotonic()
            grown = grow()
            timings[f"{name}: the owner's wait"] = time.monotonic() - began
            shrink(grown)
            for operation, seconds in keeper.finish().items():
                timings[f"{name}: {operation} of {HELD // GIB} GiB"] = seconds

    return Surge()


def test_a_surge_against_a_driver_api_borrower(surge, spawn_job):
    borrower, owner, unguarded = surge.start(SLACKWATER_GPU_LOAN=str(LOAN)), surge.start(), spawn_job()
    owner.open_context()
    borrower.open_context()
    borrower.cuMemsetD8(borrower.cuMemAlloc(HELD), 0, HELD)
    address = borrower.store(DATA)
    size = unguarded.cuMemGetInfo()[0] + HELD // 2
    with fails_with(CUresult.CUDA_ERROR_OUT_OF_MEMORY):
        unguarded.cuMemAlloc(size)

    surge.play("driver API", owner, borrower, lambda: owner.cuMemAlloc(size), owner.cuMemFree)

    assert borrower.read(address, len(DATA)) == DATA


@needs_torch
@pytest.mark.parametrize("allocator", TORCH_ALLOCATORS)
def test_a_pytorch_surge_against_a_pytorch_borrower(surge, agent, card, allocator):
    settings = {"PYTORCH_CUDA_ALLOC_CONF": TORCH_ALLOCATORS[allocator]}
    borrower, owner = surge.start(SLACKWATER_GPU_LOAN=str(LOAN), **settings), surge.start(**settings)
    owner.torch_fill(MIB)
    ones = borrower.torch_fill(HELD)
    assert borrower.torch_memory()[1] == LOAN
    size = agent.free_bytes(card) + HELD // 4

    surge.play(
        f"PyTorch by {allocator}", owner, borrower, lambda: owner.torch_fill(size), lambda _: owner.kill()
    )

    assert borrower.torch_count() == ones
