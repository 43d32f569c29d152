"""An owner's or a borrower's process. Each line of input calls a function here, and gets one back."""

import contextlib
import ctypes
import json
import os
import random
import select
import socket
import sys
import time

from cuda.bindings import driver

blocks, connections, token = [], [], os.urandom(4096)
_ROW = 1 << 20
ALLOCATORS = {
    "plain": driver.cuMemAlloc,
    "async": lambda size: driver.cuMemAllocAsync(size, 0),
    "pitched": lambda size: driver.cuMemAllocPitch(_ROW, max(1, size // _ROW), 4),
}


def check(result, *values):
    if result != driver.CUresult.CUDA_SUCCESS:
        sys.exit(f"{result.name}")
    return values[0] if values else None


def open_context():
    check(*driver.cuInit(0))
    check(*driver.cuCtxSetCurrent(check(*driver.cuDevicePrimaryCtxRetain(0))))


def grow(sizes, how="plain"):
    """Stops at the first allocation that finds no memory."""
    began, failed = time.monotonic(), False
    for size in sizes:
        result, address, *_ = ALLOCATORS[how](size)
        if failed := result == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            break
        blocks.append(check(result, address))
    return {"began": began, "ended": time.monotonic(), "failed": failed}


def shrink(keep=0):
    while len(blocks) > keep:
        check(*driver.cuMemFree(blocks.pop()))
    check(*driver.cuCtxSynchronize())


def free_bytes():
    return check(*driver.cuMemGetInfo())


def fill(size):
    """As a job does: it ends if it gets no memory."""
    blocks.append(check(*driver.cuMemAlloc(size)))
    check(*driver.cuMemcpyHtoD(blocks[-1], token, len(token)))


def is_intact():
    copies = [bytearray(len(token)) for _ in blocks]
    for copy, block in zip(copies, blocks, strict=True):
        check(*driver.cuMemcpyDtoH(copy, block, len(copy)))
    return all(copy == token for copy in copies)


def work(size, seed):
    """Until the next line comes, it keeps half of `size`, and takes and frees up to as much again."""
    chance = random.Random(seed)
    open_context()
    fill(size // 2)
    while is_intact():
        if select.select([sys.stdin], [], [], chance.uniform(0.02, 0.2))[0]:
            return True
        shrink(keep=1)
        fill(chance.randint(len(token), size // 2))
    return False


def hang():
    """The driver locks a process only once its work has ended, and this one's never does."""
    print("null", flush=True)
    driver.cuLaunchHostFunc(0, ctypes.cast(ctypes.CDLL(None).pause, ctypes.c_void_p).value, 0)
    driver.cuCtxSynchronize()


def connect(path, count=1):
    """To the agent, without the guard."""
    for _ in range(count):
        connections.append(socket.socket(socket.AF_UNIX))
        connections[-1].connect(path)


def ask(path, request):
    connect(path)
    with contextlib.suppress(BrokenPipeError):  # The answer came first.
        connections[-1].sendall(bytes.fromhex(request))
    return connections[-1].recv(1).decode()


def flood(path, request):
    """Until the next line comes. Gives the number of connections."""
    count = 0
    while not select.select([sys.stdin], [], [], 0)[0]:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as connection:
            if connection.connect_ex(path) == 0:
                count += 1
                with contextlib.suppress(OSError):
                    connection.send(bytes.fromhex(request))
    return count


def nothing():
    pass


if __name__ == "__main__":
    with open(0, "rb", buffering=0) as requests:
        for line in requests:
            name, *arguments = json.loads(line)
            print(json.dumps(globals()[name](*arguments)), flush=True)
