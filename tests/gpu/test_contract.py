"""What Slackwater assumes of any NVIDIA driver. On a real one, run as root with the cards otherwise idle."""

import os
import time
from pathlib import Path

import pynvml
import pytest
from cuda.bindings.driver import CUresult

from tests.gpu.harness import GIB, MIB, DriverError, fails_with, wait_until

DATA = bytes(range(256)) * 4096


def suspend(agent, job):
    agent.lock(job.pid)
    agent.checkpoint(job.pid)


def resume(agent, job, pairs=None):
    agent.restore(job.pid, pairs)
    agent.unlock(job.pid)


def swapping(agent, one, other):
    """Outside a container a process has every card of the machine, and each needs a pair."""
    return {each: each for each in agent.card_uuids()} | {one: other, other: one}


def test_cuda_and_nvml_describe_the_same_card(agent, card):
    assert card in agent.card_uuids()
    assert agent.cuDeviceGetName(96, 0).split(b"\0")[0].decode() == agent.query(card, "Name")
    assert agent.cuDriverGetVersion() == agent.nvmlSystemGetCudaDriverVersion() >= 12080
    assert int(agent.nvmlSystemGetDriverVersion().split(".")[0]) >= 570
    assert agent.cuDeviceTotalMem(0) == pytest.approx(agent.query(card, "MemoryInfo")["total"], rel=0.1)
    assert agent.attribute("WARP_SIZE") == 32


def test_nvml_accounts_for_all_memory(agent, card, job):
    first = agent.query(card, "MemoryInfo")
    second = agent.query(card, "MemoryInfo", pynvml.nvmlMemory_v2)
    assert first["total"] == first["free"] + first["used"]
    assert second["total"] == pytest.approx(second["free"] + second["used"] + second["reserved"], abs=MIB)
    assert second["used"] >= agent.users(card)[job.pid] > 0


def test_nvml_tells_power_and_who_computes_and_a_lock_stops_that(agent, card, job):
    assert 0 < agent.query(card, "PowerUsage") <= 2 * agent.query(card, "EnforcedPowerLimit")
    job.in_background("compute")
    wait_until(lambda: agent.busy_processes(card).get(job.pid))
    agent.lock(job.pid)
    wait_until(lambda: not agent.busy_processes(card).get(job.pid))
    agent.unlock(job.pid)
    wait_until(lambda: agent.busy_processes(card).get(job.pid))
    job.end_work()
    assert job.background_results() == [None]


def test_misuse_has_the_documented_codes(spawn):
    worker = spawn()
    with fails_with(CUresult.CUDA_ERROR_NOT_INITIALIZED):
        worker.cuDeviceGetCount()
    with fails_with(pynvml.NVML_ERROR_UNINITIALIZED):
        worker.nvmlDeviceGetCount()
    worker.cuInit(0)
    with fails_with(CUresult.CUDA_ERROR_INVALID_DEVICE):
        worker.cuDeviceGet(worker.cuDeviceGetCount())
    with fails_with(CUresult.CUDA_ERROR_INVALID_CONTEXT):
        worker.cuMemAlloc(MIB)
    worker.open_context()
    with fails_with(CUresult.CUDA_ERROR_INVALID_VALUE):
        worker.cuMemAlloc(0)
    address = worker.cuMemAlloc(2 * MIB)
    with fails_with(CUresult.CUDA_ERROR_INVALID_VALUE):
        worker.read(address + MIB, 2 * MIB)
    worker.cuMemFree(address)
    with fails_with(CUresult.CUDA_ERROR_INVALID_VALUE):
        worker.cuMemFree(address)
    assert worker.describe_error(2) == (b"CUDA_ERROR_OUT_OF_MEMORY", b"out of memory")


def test_nvml_stays_up_until_its_last_shutdown(spawn):
    worker = spawn()
    worker.nvmlInit()
    worker.nvmlInit()
    worker.nvmlShutdown()
    with fails_with(pynvml.NVML_ERROR_NOT_FOUND):
        worker.query("GPU-00000000-0000-0000-0000-000000000000", "Name")
    worker.nvmlShutdown()
    with fails_with(pynvml.NVML_ERROR_UNINITIALIZED):
        worker.nvmlDeviceGetCount()
    assert worker.nvmlErrorString(pynvml.NVML_ERROR_NOT_FOUND) == "Not Found"


def test_contexts_form_a_stack(job):
    primary = job.cuCtxGetCurrent()
    created = job.cuCtxCreate(None, 0, 0)
    assert job.cuCtxGetCurrent() == created != primary
    assert job.cuCtxPopCurrent() == created
    assert job.cuCtxGetCurrent() == primary
    job.cuCtxPushCurrent(created)
    assert job.cuCtxGetDevice() == 0
    job.cuCtxSynchronize()
    job.cuCtxDestroy(created)
    assert job.cuCtxGetCurrent() == primary


def test_the_primary_context_holds_memory_until_its_last_release(agent, card, job):
    job.cuMemAlloc(GIB)
    job.cuDevicePrimaryCtxRetain(0)
    job.cuDevicePrimaryCtxRelease(0)
    assert agent.users(card)[job.pid] > GIB
    job.cuDevicePrimaryCtxRelease(0)
    assert job.pid not in agent.users(card)


def test_a_reset_frees_the_primary_contexts_memory(agent, card, job):
    job.cuMemAlloc(GIB)
    job.cuDevicePrimaryCtxReset(0)
    assert agent.users(card).get(job.pid, 0) < GIB


def test_copies_and_memsets_move_the_right_bytes(job):
    source, target = job.store(DATA), job.cuMemAlloc(len(DATA))
    job.cuMemcpyDtoD(target, source, len(DATA))
    job.cuMemsetD32(target, 0x04030201, 2)
    job.cuMemsetD16(target + 8, 0x0605, 2)
    job.cuMemsetD8(target + 12, 7, 3)
    job.cuMemsetD8(target + 15, 0, 10_000)
    expected = b"\1\2\3\4" * 2 + b"\5\6" * 2 + b"\7" * 3 + bytes(10_000) + DATA[10_015:]
    assert job.read(target, len(DATA)) == expected


@pytest.mark.parametrize("own_stream", [False, True], ids=["default stream", "created stream"])
def test_asynchronous_work_is_done_after_synchronising(job, own_stream):
    stream = job.cuStreamCreate(0) if own_stream else 0
    first, second, host = job.cuMemAlloc(4), job.cuMemAlloc(4), job.cuMemAllocHost(4)
    job.cuMemcpyHtoDAsync(first, b"abcd", 4, stream)
    job.cuMemsetD8Async(first, ord("x"), 2, stream)
    job.cuMemcpyDtoDAsync(second, first, 4, stream)
    job.cuMemcpyDtoHAsync(host, second, 4, stream)
    job.cuStreamSynchronize(stream)
    assert job.read_host(host, 4) == b"xxcd"
    job.cuMemFreeHost(host)


def test_processes_share_a_card_and_can_run_out(job, spawn_job):
    other = spawn_job()
    most = job.cuMemGetInfo()[0] * 2 // 3
    address = job.cuMemAlloc(most)
    assert other.cuMemGetInfo()[0] < most
    with fails_with(CUresult.CUDA_ERROR_OUT_OF_MEMORY):
        other.cuMemAlloc(most)
    job.cuMemFree(address)
    other.cuMemAlloc(most)


def test_a_killed_process_gives_its_memory_back(agent, card, job):
    size = job.cuMemGetInfo()[0] * 2 // 3
    job.cuMemAlloc(size)
    assert agent.free_bytes(card) < size
    job.kill()
    wait_until(lambda: agent.free_bytes(card) > size)
    assert job.pid not in agent.users(card)


def test_cuda_visible_devices_hides_cards_from_cuda_only(spawn, card):
    worker = spawn(CUDA_VISIBLE_DEVICES="")
    with fails_with(CUresult.CUDA_ERROR_NO_DEVICE):
        worker.cuInit(0)
    worker.nvmlInit()
    assert card in worker.card_uuids()


def test_a_checkpoint_frees_the_card_and_keeps_the_data(agent, card, job):
    address = job.store(DATA)
    job.cuMemAlloc(GIB)
    free = agent.free_bytes(card)
    suspend(agent, job)
    assert job.pid not in agent.users(card)
    assert agent.free_bytes(card) > free + GIB
    resume(agent, job)
    assert agent.users(card)[job.pid] > GIB
    assert job.read(address, len(DATA)) == DATA


def test_each_state_allows_only_its_own_calls(agent, job):
    for state, refused, onward in [
        ("RUNNING", [agent.checkpoint, agent.restore, agent.unlock], agent.lock),
        ("LOCKED", [agent.lock, agent.restore], agent.checkpoint),
        ("CHECKPOINTED", [agent.lock, agent.checkpoint, agent.unlock], agent.restore),
        ("LOCKED", [agent.lock, agent.restore], agent.unlock),
    ]:
        for call in refused:
            with fails_with(CUresult.CUDA_ERROR_ILLEGAL_STATE):
                call(job.pid)
        assert agent.state(job.pid) == state
        onward(job.pid)
    assert agent.state(job.pid) == "RUNNING"


def test_the_restore_thread_belongs_to_the_process(agent, job):
    thread = agent.cuCheckpointProcessGetRestoreThreadId(job.pid)
    assert Path(f"/proc/{job.pid}/task/{thread}").exists()


def test_a_process_without_cuda_has_no_state(agent):
    with pytest.raises(DriverError):
        agent.state(os.getpid())


def test_a_suspended_process_runs_on_but_its_cuda_calls_wait(agent, job):
    address = job.store(DATA)
    agent.lock(job.pid)
    job.in_background("read", address, len(DATA))
    assert not job.background_ends_within(0.1)
    agent.checkpoint(job.pid)
    assert not job.background_ends_within(0.1)
    resume(agent, job)
    assert job.background_results() == [DATA]


def test_a_lock_times_out_on_unfinished_work(agent, job):
    job.begin_endless_work()
    start = time.monotonic()
    with fails_with(CUresult.CUDA_ERROR_NOT_READY):
        agent.lock(job.pid, 200)
    assert 0.2 <= time.monotonic() - start < 5
    assert agent.state(job.pid) == "RUNNING"
    job.end_work()
    job.background_results()
    agent.lock(job.pid, 10_000)
    agent.unlock(job.pid)


def test_a_restore_without_room_is_fatal(agent, job, spawn_job):
    job.cuMemAlloc(GIB)
    suspend(agent, job)
    owner = spawn_job()
    address = owner.cuMemAlloc(owner.cuMemGetInfo()[0] - GIB // 2)
    with fails_with(CUresult.CUDA_ERROR_OUT_OF_MEMORY):
        agent.restore(job.pid)
    owner.cuMemFree(address)
    assert agent.state(job.pid) == "CHECKPOINTED"
    with fails_with(CUresult.CUDA_ERROR_OPERATING_SYSTEM):
        agent.restore(job.pid)
    with fails_with(CUresult.CUDA_ERROR_ILLEGAL_STATE):
        agent.unlock(job.pid)


def test_a_process_goes_on_with_its_data_on_another_card(agent, card, twin, job):
    address = job.store(DATA)
    suspend(agent, job)
    resume(agent, job, swapping(agent, card, twin))
    assert job.read(address, len(DATA)) == DATA
    job.cuMemAlloc(GIB)
    assert agent.users(twin)[job.pid] > GIB
    assert job.pid not in agent.users(card)


def test_a_process_that_has_moved_belongs_to_its_new_card(agent, card, twin, job):
    address = job.store(DATA)
    for pairs, now_on in [
        (swapping(agent, card, twin), twin),
        (None, twin),
        (swapping(agent, card, twin), card),
    ]:
        suspend(agent, job)
        resume(agent, job, pairs)
        assert job.pid in agent.users(now_on)
    assert job.read(address, len(DATA)) == DATA


@pytest.mark.parametrize("masked", [False, True], ids=["unused card", "card hidden by CUDA_VISIBLE_DEVICES"])
def test_a_missing_pair_is_refused_and_does_no_harm(agent, card, twin, spawn_job, masked):
    job = spawn_job(**({"CUDA_VISIBLE_DEVICES": card} if masked else {}))
    address = job.store(DATA)
    suspend(agent, job)
    with fails_with(CUresult.CUDA_ERROR_INVALID_VALUE):
        agent.restore(job.pid, {card: twin})
    resume(agent, job)
    assert job.read(address, len(DATA)) == DATA


def test_another_card_needs_room_too(agent, card, twin, job, spawn_job):
    job.cuMemAlloc(GIB)
    suspend(agent, job)
    owner = spawn_job(CUDA_VISIBLE_DEVICES=twin)
    owner.cuMemAlloc(owner.cuMemGetInfo()[0] - GIB // 2)
    with fails_with(CUresult.CUDA_ERROR_OUT_OF_MEMORY):
        agent.restore(job.pid, swapping(agent, card, twin))


def test_a_process_without_a_context_can_be_checkpointed(agent, card, spawn):
    idle = spawn()
    idle.cuInit(0)
    assert idle.pid not in agent.users(card)
    suspend(agent, idle)
    resume(agent, idle)
    idle.open_context()
    assert idle.pid in agent.users(card)
