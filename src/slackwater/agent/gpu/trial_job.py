"""The borrower of the trial. It takes one step for each line that it reads, and answers with a line."""

import os
import sys
from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver


def _call(name: str, *arguments: Any) -> Any:
    result, *values = getattr(driver, name)(*arguments)
    if result != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{name} gave {result.name}")
    return values[-1] if values else None


def _steps(size: int) -> Iterator[int]:
    _call("cuInit", 0)
    _call("cuCtxSetCurrent", _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", 0)))
    yield _call("cuMemGetInfo")

    written = os.urandom(size)
    address = _call("cuMemAlloc", size)
    _call("cuMemcpyHtoD", address, written, size)
    _call("cuCtxSynchronize")
    yield size

    read = bytearray(size)
    _call("cuMemcpyDtoH", read, address, size)
    if read != written:
        raise RuntimeError("the data came back changed")
    yield size


if __name__ == "__main__":
    try:
        for _, answer in zip(sys.stdin, _steps(int(sys.argv[1])), strict=False):
            print(answer, flush=True)
    except RuntimeError as error:
        print(" ".join(str(error).split()), flush=True)
    # An agent that died may have left this process locked, and the driver's own clean-up would wait for it.
    os._exit(0)
