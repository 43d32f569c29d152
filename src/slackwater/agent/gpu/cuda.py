"""The worker that calls the CUDA checkpoint API. Any of its calls can hang, even a query.

Both operations start from whatever state they find, so they also finish what a killed worker began.
"""

from typing import Any

from cuda.bindings import driver

from slackwater.agent.worker_main import worker_main

_State = driver.CUprocessState


def gpu_checkpoint(pids: list[int], on_card: list[int]) -> None:
    """All processes are locked before any is moved, since they may be waiting for each other's work."""
    states = _states(pids)
    if unknown := set(on_card) - states.keys():
        raise RuntimeError(f"the driver cannot checkpoint processes {sorted(unknown)}")
    for pid, state in states.items():
        if state == _State.CU_PROCESS_STATE_RUNNING:
            _call("Lock", pid)
    for pid, state in states.items():
        if state != _State.CU_PROCESS_STATE_CHECKPOINTED:
            _call("Checkpoint", pid)


def gpu_restore(pids: list[int]) -> None:
    states = _states(pids)
    if not states:
        raise RuntimeError("the driver knows none of the job's processes")
    for pid, state in states.items():
        if state == _State.CU_PROCESS_STATE_CHECKPOINTED:
            _call("Restore", pid)
    for pid, state in states.items():
        if state != _State.CU_PROCESS_STATE_RUNNING:
            _call("Unlock", pid)


def _states(pids: list[int]) -> dict[int, Any]:
    """Processes that do not use CUDA have no state, and are left out."""
    (result,) = driver.cuInit(0)
    if result != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"cuInit gave {result.name}")
    answers = {pid: driver.cuCheckpointProcessGetState(pid) for pid in pids}
    return {pid: state for pid, (result, state) in answers.items() if result == driver.CUresult.CUDA_SUCCESS}


def _call(name: str, pid: int) -> None:
    (result,) = getattr(driver, f"cuCheckpointProcess{name}")(pid, None)
    if result != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"cuCheckpointProcess{name} gave {result.name}")


if __name__ == "__main__":
    worker_main(gpu_checkpoint, gpu_restore)
