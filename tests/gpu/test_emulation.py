"""Figures and guarantees of the emulated driver alone."""

import os
import re
import signal
import time
from pathlib import Path

import pynvml
import pytest
from cuda.bindings.driver import CUresult

from tests.gpu.harness import EMULATED_CARDS, GIB, MIB, fails_with, wait_until
from tests.testbed import gpu_driver

FIRST, SECOND = EMULATED_CARDS
UNKNOWN = "GPU-cccccccc-0123-4567-89ab-cdef01234567"
CONTEXT = RESERVE = 256 * MIB
IDLE_FREE = 80 * GIB - RESERVE
CONTAINER = ("unshare", "--pid", "--mount-proc", "--net", "--ipc", "--fork", "--kill-child")


@pytest.fixture(autouse=True)
def set_transfer_time(state_dir):
    """Sets the seconds per GiB. Afterwards the cards are as they were, modes included."""

    def set_to(seconds):
        gpu_driver.create_cards(state_dir, EMULATED_CARDS, seconds_per_gib=seconds)

    yield set_to
    set_to(0)


@pytest.fixture
def doomed_caller(spawn):
    caller = spawn()
    caller.cuInit(0)
    return caller


def host_bytes(worker):
    status = Path(f"/proc/{worker.pid}/status").read_text()
    return sum(int(size) << 10 for size in re.findall(r"(?:VmRSS|VmPTE):\s+(\d+) kB", status))


def locks_on_control_block(worker):
    """How many byte ranges of the worker's control block a checkpoint caller has locked."""
    descriptors = Path(f"/proc/{worker.pid}/fd").iterdir()
    control = next(path for path in descriptors if "emulated-gpu-control" in path.readlink().name).stat()
    file_id = f" {os.major(control.st_dev):02x}:{os.minor(control.st_dev):02x}:{control.st_ino} "
    return Path("/proc/locks").read_text().count(file_id)


def test_the_libraries_are_rebuilt_only_when_out_of_date(environment):
    library = Path(environment["LD_LIBRARY_PATH"], "libnvidia-ml.so.1")
    built = library.stat().st_mtime_ns
    gpu_driver.build(library.parent)
    assert library.stat().st_mtime_ns == built
    (library.parent / ".gpu-driver.sha256").write_text("other sources")
    gpu_driver.build(library.parent)
    assert library.stat().st_mtime_ns > built


def test_a_malformed_uuid_is_refused(tmp_path):
    with pytest.raises(ValueError, match="GPU-0"):
        gpu_driver.create_cards(tmp_path, ["GPU-0"])


def test_a_node_without_cards_has_no_driver(spawn, tmp_path):
    worker = spawn(EMULATED_GPU_DIR=str(tmp_path))
    with fails_with(CUresult.CUDA_ERROR_NO_DEVICE):
        worker.cuInit(0)
    with fails_with(pynvml.NVML_ERROR_DRIVER_NOT_LOADED):
        worker.nvmlInit()


def test_a_context_and_the_reserve_take_256_mib_each(agent, job):
    assert job.cuMemGetInfo() == (IDLE_FREE - CONTEXT, 80 * GIB)
    job.cuCtxCreate(None, 0, 0)
    job.cuMemAlloc(GIB)
    job.cuMemHostAlloc(GIB, 0)
    held = 2 * CONTEXT + GIB
    assert agent.users(FIRST) == {job.pid: held}
    assert agent.query(FIRST, "MemoryInfo")["used"] == held + RESERVE
    memory = agent.query(FIRST, "MemoryInfo", pynvml.nvmlMemory_v2)
    assert (memory["used"], memory["reserved"]) == (held, RESERVE)
    assert agent.free_bytes(SECOND) == IDLE_FREE


def test_a_full_card_has_no_room_for_a_context(job, spawn):
    job.cuMemAlloc(IDLE_FREE - CONTEXT)
    with fails_with(CUresult.CUDA_ERROR_OUT_OF_MEMORY):
        spawn().open_context()


def test_destroyed_handles_are_refused(job):
    stream = job.cuStreamCreate(0)
    job.cuStreamDestroy(stream)
    with fails_with(CUresult.CUDA_ERROR_INVALID_HANDLE):
        job.cuStreamSynchronize(stream)
    job.cuDevicePrimaryCtxReset(0)
    with fails_with(CUresult.CUDA_ERROR_CONTEXT_IS_DESTROYED):
        job.cuMemAlloc(MIB)


def test_a_function_is_found_in_the_form_of_the_version_asked_for(agent):
    old, new = (agent.cuGetProcAddress(b"cuCtxCreate", version, 0)[0] for version in (3020, 13000))
    assert 0 != old != new != 0
    assert agent.cuGetProcAddress(b"cuTexObjectCreate", 13000, 0) == (0, 1)
    assert agent.cuGetProcAddress(b"malloc", 13000, 0) == (0, 1)


@pytest.mark.parametrize(
    ("devices", "mask", "in_nvml", "in_cuda"),
    [
        pytest.param([0, 1], None, [FIRST, SECOND], [FIRST, SECOND], id="all"),
        pytest.param([1], None, [SECOND], [SECOND], id="one device file"),
        pytest.param([1], "0", [SECOND], [SECOND], id="CUDA counts within the container"),
        pytest.param([0, 1], "GPU-bb,0", [FIRST, SECOND], [SECOND, FIRST], id="only CUDA reorders"),
        pytest.param([0, 1], "1,7,0", [FIRST, SECOND], [SECOND], id="a bad entry ends the list"),
    ],
)
def test_device_files_and_the_mask_pick_the_cards(
    agent, spawn_job, tmp_path, devices, mask, in_nvml, in_cuda
):
    masked = {"CUDA_VISIBLE_DEVICES": mask} if mask else {}
    job = spawn_job(EMULATED_GPU_DEVICES=str(gpu_driver.expose_cards(tmp_path, devices)), **masked)
    job.nvmlInit()
    assert (job.card_uuids(), job.device_uuids()) == (in_nvml, in_cuda)
    assert agent.users(in_cuda[0]) == {job.pid: CONTEXT}


def test_a_test_can_set_a_cards_load_and_mig_mode(agent, job, state_dir):
    idle_power = agent.query(FIRST, "PowerUsage")
    gpu_driver.configure_card(state_dir, FIRST, utilisation=60)
    assert agent.query(FIRST, "UtilizationRates")["gpu"] == 60
    assert idle_power < agent.query(FIRST, "PowerUsage") < agent.query(FIRST, "EnforcedPowerLimit")
    assert agent.query(FIRST, "MPSComputeRunningProcesses") == []
    assert agent.query(FIRST, "PersistenceMode") == pynvml.NVML_FEATURE_ENABLED

    gpu_driver.configure_card(state_dir, FIRST, mig=True)
    assert (agent.query(FIRST, "MigMode"), agent.query(SECOND, "MigMode")) == ([1, 1], [0, 0])
    with fails_with(CUresult.CUDA_ERROR_NOT_SUPPORTED):
        agent.lock(job.pid)


def test_a_busy_process_shows_in_its_cards_load_until_it_is_locked(agent, job):
    idle_power = agent.query(FIRST, "PowerUsage")
    gpu_driver.set_process_load(job.pid, 70)
    assert (agent.busy_processes(FIRST), agent.busy_processes(SECOND)) == ({job.pid: 70}, {})
    assert agent.query(FIRST, "UtilizationRates")["gpu"] == 70
    assert agent.query(FIRST, "PowerUsage") > idle_power
    agent.lock(job.pid)
    assert agent.busy_processes(FIRST) == {}
    agent.unlock(job.pid)
    assert agent.busy_processes(FIRST) == {job.pid: 70}


def test_an_exclusive_card_takes_one_process(agent, job, spawn, state_dir):
    gpu_driver.configure_card(state_dir, FIRST, compute_mode=gpu_driver.ComputeMode.EXCLUSIVE_PROCESS)
    assert agent.query(FIRST, "ComputeMode") == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    second = spawn()
    with fails_with(CUresult.CUDA_ERROR_DEVICE_UNAVAILABLE):
        second.open_context()
    job.kill()
    second.open_context()


def test_untouched_memory_costs_the_host_nothing(agent, job):
    before = host_bytes(job)
    address = job.cuMemAlloc(70 * GIB)
    job.cuMemsetD8(address, 0, 70 * GIB)
    job.cuMemsetD8(address + 69 * GIB, 7, 2 * MIB)
    for step in (agent.lock, agent.checkpoint, agent.restore, agent.unlock):
        step(job.pid)
    assert job.read(address + 69 * GIB - 1, 2) == b"\0\7"
    assert host_bytes(job) - before < 8 * MIB


def test_racing_processes_and_threads_fill_a_card_exactly(agent, spawn_job):
    jobs = [spawn_job(), spawn_job()]
    block = 16 * MIB
    for job in jobs * 3:
        job.in_background("allocate_until_full", block)
    assert sum(sum(job.background_results()) for job in jobs) * block == IDLE_FREE - 2 * CONTEXT
    assert agent.free_bytes(FIRST) == 0


def test_busy_threads_survive_repeated_checkpoints(agent, job):
    for _ in range(4):
        job.in_background("churn", 1000)
    while True:
        for step in (agent.lock, agent.checkpoint, agent.restore, agent.unlock):
            step(job.pid)
        if job.background_ends_within(0.002):
            break
    job.background_results()
    assert agent.users(FIRST) == {job.pid: CONTEXT}


def test_a_process_killed_holding_the_shared_lock_frees_it_and_its_memory(agent, job, spawn_job, state_dir):
    other = spawn_job()
    job.cuMemAlloc(70 * GIB)
    job.hold_writer_lock(state_dir / "locks")
    other.begin("cuMemAlloc", 70 * GIB)
    assert not other.answers_within(0.1)
    assert agent.users(FIRST)[job.pid] == 70 * GIB + CONTEXT
    job.kill()
    other.finish()
    assert agent.users(FIRST) == {other.pid: 70 * GIB + CONTEXT}


def test_a_forked_child_has_no_cuda_and_does_not_keep_its_parents_memory(agent, job):
    assert job.fork_idle_child() == CUresult.CUDA_ERROR_NOT_INITIALIZED
    assert agent.users(FIRST) == {job.pid: CONTEXT}
    job.kill()
    assert agent.free_bytes(FIRST) == IDLE_FREE


@pytest.mark.skipif(os.geteuid() != 0, reason="making namespaces takes root")
def test_pids_are_as_the_caller_sees_them(agent, job, spawn):
    tenant = spawn(CONTAINER)
    tenant.become_user(12345)
    tenant.open_context()
    address = tenant.store(b"kept")
    assert tenant.users(FIRST) == {1: CONTEXT + 4}
    assert tenant.free_bytes(FIRST) == agent.free_bytes(FIRST)

    (pid,) = agent.users(FIRST).keys() - {job.pid}
    assert f"PPid:\t{tenant.pid}\n" in Path(f"/proc/{pid}/status").read_text()
    agent.lock(pid)
    agent.checkpoint(pid)
    assert tenant.users(FIRST) == {}
    agent.restore(pid)
    agent.unlock(pid)
    assert tenant.read(address, 4) == b"kept"
    os.kill(pid, signal.SIGKILL)
    tenant.process.wait()
    assert agent.users(FIRST) == {job.pid: CONTEXT}


def test_checkpoint_and_restore_take_time_per_gib(agent, job, set_transfer_time):
    set_transfer_time(0.01)
    job.cuMemAlloc(20 * GIB)
    agent.lock(job.pid)
    for step in (agent.checkpoint, agent.restore):
        start = time.monotonic()
        step(job.pid)
        assert 0.2 < time.monotonic() - start < 2


def test_a_stopped_process_can_be_checkpointed_and_restored(agent, job):
    job.process.send_signal(signal.SIGSTOP)
    os.waitpid(job.pid, os.WUNTRACED)
    agent.lock(job.pid)
    agent.checkpoint(job.pid)
    assert agent.users(FIRST) == {}
    agent.restore(job.pid)
    agent.unlock(job.pid)
    assert agent.users(FIRST) == {job.pid: CONTEXT}


def test_others_may_come_and_go_while_a_process_is_checkpointed(agent, job, spawn_job):
    job.cuMemAlloc(GIB)
    agent.lock(job.pid)
    agent.checkpoint(job.pid)
    spawn_job().kill()
    other = spawn_job()
    assert agent.state(job.pid) == "CHECKPOINTED"
    agent.restore(job.pid)
    agent.unlock(job.pid)
    job.cuMemAlloc(GIB)
    assert agent.users(FIRST) == {job.pid: CONTEXT + 2 * GIB, other.pid: CONTEXT}


def test_the_caller_must_have_initialised_cuda(job, spawn):
    with fails_with(CUresult.CUDA_ERROR_NOT_INITIALIZED):
        spawn().state(job.pid)


def test_a_caller_killed_while_locking_leaves_the_process_running(agent, job, doomed_caller):
    job.begin_endless_work()
    doomed_caller.begin("lock", job.pid)
    wait_until(lambda: locks_on_control_block(job))
    doomed_caller.kill()
    assert agent.state(job.pid) == "RUNNING"
    job.cuMemAlloc(MIB)


def test_a_caller_killed_while_checkpointing_leaves_it_locked(agent, job, doomed_caller, set_transfer_time):
    set_transfer_time(1000)
    agent.lock(job.pid)
    doomed_caller.begin("checkpoint", job.pid)
    wait_until(lambda: locks_on_control_block(job))
    doomed_caller.kill()
    assert (agent.state(job.pid), agent.users(FIRST)) == ("LOCKED", {job.pid: CONTEXT})
    agent.unlock(job.pid)
    job.cuMemAlloc(MIB)


def test_a_caller_killed_while_restoring_leaves_it_locked(agent, job, doomed_caller, set_transfer_time):
    agent.lock(job.pid)
    agent.checkpoint(job.pid)
    set_transfer_time(1000)
    doomed_caller.begin("restore", job.pid)
    wait_until(lambda: agent.users(FIRST))
    assert agent.state(job.pid) == "CHECKPOINTED"
    doomed_caller.kill()
    assert (agent.state(job.pid), agent.users(FIRST)) == ("LOCKED", {job.pid: CONTEXT})
    agent.unlock(job.pid)
    job.cuMemAlloc(MIB)


def test_killing_the_target_ends_its_checkpoint_at_once(agent, job, set_transfer_time):
    set_transfer_time(1000)
    agent.lock(job.pid)
    agent.begin("checkpoint", job.pid)
    wait_until(lambda: locks_on_control_block(job))
    job.kill()
    with fails_with(CUresult.CUDA_ERROR_INVALID_VALUE):
        agent.finish()
    assert agent.free_bytes(FIRST) == IDLE_FREE


@pytest.fixture
def confined(agent, spawn_job, tmp_path):
    """A checkpointed job that had only the first card, with its device files in tmp_path."""
    job = spawn_job(EMULATED_GPU_DEVICES=str(gpu_driver.expose_cards(tmp_path, [0])))
    agent.lock(job.pid)
    agent.checkpoint(job.pid)
    return job


def test_a_container_needs_a_pair_only_for_its_own_card_and_the_new_cards_device_file(
    agent, confined, tmp_path
):
    with fails_with(CUresult.CUDA_ERROR_NOT_SUPPORTED):
        agent.restore(confined.pid, {FIRST: SECOND})
    gpu_driver.expose_cards(tmp_path, [1])
    with fails_with(CUresult.CUDA_ERROR_NOT_SUPPORTED):
        agent.restore(confined.pid)
    agent.restore(confined.pid, {FIRST: SECOND})
    agent.unlock(confined.pid)
    assert confined.device_uuids() == [SECOND]
    assert (agent.users(FIRST), agent.users(SECOND)) == ({}, {confined.pid: CONTEXT})


def test_a_card_of_another_model_is_refused(agent, confined, state_dir, tmp_path):
    gpu_driver.expose_cards(tmp_path, [1])
    gpu_driver.configure_card(state_dir, SECOND, model="Another GPU")
    assert agent.query(SECOND, "Name") == "Another GPU"
    with fails_with(CUresult.CUDA_ERROR_INVALID_VALUE):
        agent.restore(confined.pid, {FIRST: SECOND})


@pytest.mark.parametrize(
    "pairs",
    [
        pytest.param({FIRST: SECOND, SECOND: SECOND}, id="two cards onto one"),
        pytest.param({FIRST: UNKNOWN, SECOND: SECOND}, id="onto an unknown card"),
        pytest.param({UNKNOWN: FIRST, SECOND: SECOND}, id="from an unknown card"),
    ],
)
def test_pairs_that_make_no_sense_are_refused(agent, job, pairs):
    agent.lock(job.pid)
    agent.checkpoint(job.pid)
    with fails_with(CUresult.CUDA_ERROR_INVALID_VALUE):
        agent.restore(job.pid, pairs)
    assert agent.state(job.pid) == "CHECKPOINTED"
