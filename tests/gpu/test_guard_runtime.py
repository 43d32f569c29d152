"""NVIDIA's own CUDA runtime under the guard."""

import importlib.metadata
import subprocess
import sys

import pytest

from tests.gpu.harness import DRIVER, GIB
from tests.testbed import gpu_guard

CALL_REQUIRES_NEWER_DRIVER, MEMORY_ALLOCATION = 36, 2


@pytest.fixture(scope="module")
def runtime(agent):
    """The newest installed runtime that the driver can serve."""
    for major, package in ((13, "nvidia-cuda-runtime"), (12, "nvidia-cuda-runtime-cu12")):
        for installed in importlib.metadata.distributions(name=package):
            for file in installed.files:
                if file.name == f"libcudart.so.{major}" and agent.cuDriverGetVersion() >= major * 1000:
                    return str(file.locate())
    pytest.skip("nvidia-cuda-runtime is not installed")


def test_the_runtime_gets_the_guards_form_of_every_hooked_function(environment, guard, runtime, tmp_path):
    spy = gpu_guard.compile_helper("lookup_spy.c", tmp_path / "spy.so", "-shared", "-fPIC")
    program = f"from ctypes import *; CDLL({runtime!r}).cudaGetDeviceCount(byref(c_int()))"
    variables = environment | {"LD_PRELOAD": f"{spy} {guard}"}
    lines = subprocess.check_output([sys.executable, "-c", program], env=variables, text=True).splitlines()

    hooked = {name.split("_")[0] for name in gpu_guard.hooked_names()}
    found = {(name, library) for name, library in map(str.split, lines) if name in hooked}
    assert {name for name, library in found if library != guard.name} == set()
    essential = {
        "cuMemAlloc",
        "cuMemAllocAsync",
        "cuDevicePrimaryCtxRetain",
        "cuLaunchKernel",
        "cuMemGetInfo",
    }
    assert {name for name, _ in found} >= essential


def test_the_runtime_starts_as_far_with_the_guard_as_without(spawn, guard, agent, runtime):
    """On the emulation it stops at cuGetExportTable, whose tables NVIDIA does not document."""
    count = (0, agent.cuDeviceGetCount()) if DRIVER == "real" else (CALL_REQUIRES_NEWER_DRIVER, 0)
    for worker in (spawn(), spawn(LD_PRELOAD=str(guard))):
        assert worker.runtime(runtime, "cudaDriverGetVersion") == (0, agent.cuDriverGetVersion())
        assert worker.runtime(runtime, "cudaGetDeviceCount") == count


@pytest.mark.skipif(DRIVER != "real", reason="the CUDA runtime does not start on the emulated driver")
@pytest.mark.parametrize("call", [("cudaMalloc",), ("cudaMallocAsync", 0)], ids=lambda call: call[0])
def test_the_runtimes_allocations_pass_the_guard(spawn, guard, runtime, call):
    name, *rest = call
    borrower = spawn(LD_PRELOAD=str(guard), SLACKWATER_GPU_LOAN=str(2 * GIB))
    assert borrower.runtime(runtime, name, GIB, *rest)[0] == 0
    assert borrower.runtime(runtime, name, GIB, *rest)[0] == MEMORY_ALLOCATION
