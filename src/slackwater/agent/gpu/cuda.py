"""The worker that calls the CUDA checkpoint API. Any of its calls can hang, even a query.

All operations start from whatever state they find, so they also finish what a killed worker began.
"""

import ctypes
import json
import sys
import time
from typing import Any
from uuid import UUID

from cuda.bindings import driver

from slackwater.agent.processes import has_exited

_State, _Result = driver.CUprocessState, driver.CUresult


def gpu_checkpoint(pids: list[int], on_card: list[int]) -> float:
    """All processes are locked before any is moved, since they may be waiting for each other's work.

    Gives the seconds that the copying took, as gpu_restore does.
    """
    states = _states(pids)
    if unknown := {pid for pid in on_card if pid not in states and not has_exited(pid)}:
        raise RuntimeError(f"the driver cannot checkpoint processes {sorted(unknown)}")
    for pid, state in states.items():
        if state == _State.CU_PROCESS_STATE_RUNNING:
            _call("Lock", pid)
    began = time.monotonic()
    for pid, state in states.items():
        if state != _State.CU_PROCESS_STATE_CHECKPOINTED:
            _call("Checkpoint", pid)
    return time.monotonic() - began


def gpu_restore(pids: list[int], expected: bool, pairs: dict[str, str]) -> float:
    """`expected` says that some GPU memory was saved. `pairs` gives the new card by the old one."""
    states = _states(pids)
    if expected and not states:
        raise RuntimeError("the driver knows none of the job's processes")
    began = time.monotonic()
    for pid, state in states.items():
        if state == _State.CU_PROCESS_STATE_CHECKPOINTED and pairs:
            _restore_elsewhere(pid, pairs)
        elif state == _State.CU_PROCESS_STATE_CHECKPOINTED:
            _call("Restore", pid)
    for pid, state in states.items():
        if state != _State.CU_PROCESS_STATE_RUNNING:
            _call("Unlock", pid)
    return time.monotonic() - began


def gpu_lock(pids: list[int], on_card: list[int], seconds: float) -> str:
    """Gives what went wrong, like gpu_unlock. Raising would end a worker that a take-back may need."""
    by, states = time.monotonic() + seconds, _states(pids)
    if unknown := {pid for pid in on_card if pid not in states and not has_exited(pid)}:
        return f"the driver cannot lock processes {sorted(unknown)}"
    arguments = driver.CUcheckpointLockArgs()
    for pid in (pid for pid, state in states.items() if state == _State.CU_PROCESS_STATE_RUNNING):
        arguments.timeoutMs = max(1, int((by - time.monotonic()) * 1000))  # 0 would wait for ever.
        if problem := _try("Lock", pid, arguments):
            return problem
    return ""


def gpu_unlock(pids: list[int]) -> str:
    locked = [pid for pid, state in _states(pids).items() if state == _State.CU_PROCESS_STATE_LOCKED]
    return "; ".join(filter(None, [_try("Unlock", pid) for pid in locked]))


def restore_arguments(pairs: dict[str, str]) -> Any:
    entries = [driver.CUcheckpointGpuPair() for _ in pairs]
    for entry, (old, new) in zip(entries, pairs.items(), strict=True):
        # The bindings cannot make a UUID, and the old card may be on another node, where it cannot be asked.
        for field, card in ((entry.oldUuid, old), (entry.newUuid, new)):
            uuid = UUID(card.removeprefix("GPU-")).bytes
            ctypes.memmove(field.getPtr(), uuid, len(uuid))
    arguments = driver.CUcheckpointRestoreArgs()
    arguments.gpuPairs, arguments.gpuPairsCount = entries, len(entries)
    return arguments


def _restore_elsewhere(pid: int, pairs: dict[str, str]) -> None:
    (result,) = driver.cuCheckpointProcessRestore(pid, restore_arguments(pairs))
    # Pairs that do not fit are refused without harm. The process may be the new card's already: it was
    # started there, or a worker that was cut off had moved it.
    refused = result == _Result.CUDA_ERROR_INVALID_VALUE
    if refused and driver.cuCheckpointProcessRestore(pid, None) == (_Result.CUDA_SUCCESS,):
        return
    if result != _Result.CUDA_SUCCESS:
        moves = ", ".join(f"from {old} to {new}" for old, new in pairs.items())
        raise RuntimeError(f"cuCheckpointProcessRestore gave {result.name} for a move {moves}")


def _states(pids: list[int]) -> dict[int, Any]:
    """Processes that do not use CUDA have no state, and are left out."""
    (result,) = driver.cuInit(0)
    if result != _Result.CUDA_SUCCESS:
        raise RuntimeError(f"cuInit gave {result.name}")
    answers = {pid: driver.cuCheckpointProcessGetState(pid) for pid in pids}
    return {pid: state for pid, (result, state) in answers.items() if result == _Result.CUDA_SUCCESS}


def _call(name: str, pid: int) -> None:
    if problem := _try(name, pid):
        raise RuntimeError(problem)


def _try(name: str, pid: int, arguments: Any = None) -> str:
    (result,) = getattr(driver, f"cuCheckpointProcess{name}")(pid, arguments)
    has_failed = result != _Result.CUDA_SUCCESS and not has_exited(pid)
    return f"cuCheckpointProcess{name} gave {result.name}" if has_failed else ""


OPERATIONS = (gpu_checkpoint, gpu_restore, gpu_lock, gpu_unlock)


def serve() -> None:
    """The far side of cuda_workers.py: a line for each request, and one for its result. A failure ends it."""
    operations: dict[str, Any] = {each.__name__: each for each in OPERATIONS}
    try:
        _states([])  # The driver is loaded before anybody waits for it.
        for line in sys.stdin:
            operation, arguments = json.loads(line)
            print(json.dumps(operations[operation](**arguments)), flush=True)
    except (OSError, RuntimeError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    serve()
