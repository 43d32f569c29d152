"""An owner whose load is set by numbers in /tmp: cpu, memory (MiB), gpu (GiB) and gpu_percent."""

import ctypes
import signal
import sys
import time
from pathlib import Path

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
memory, gpu_blocks, driver = b"", [], None


def setting(name):
    path = Path("/tmp", name)
    return int(path.read_text() or 0) if path.exists() else 0


def check(result, *values):
    if result != driver.CUresult.CUDA_SUCCESS:
        sys.exit(f"owner failed: {result.name}")
    return values[0] if values else None


print("ready", flush=True)
while True:
    if len(memory) != setting("memory") << 20:
        memory = b""
        memory = b"x" * (setting("memory") << 20)
    if len(gpu_blocks) != setting("gpu"):
        if driver is None:
            from cuda.bindings import driver

            check(*driver.cuInit(0))
            check(*driver.cuCtxSetCurrent(check(*driver.cuDevicePrimaryCtxRetain(0))))
        # Near the top of the card, one GiB a turn: slow enough for headroom to matter.
        while len(gpu_blocks) < min(setting("gpu"), 60):
            gpu_blocks.append(check(*driver.cuMemAlloc(1 << 30)))
        if len(gpu_blocks) < setting("gpu"):
            gpu_blocks.append(check(*driver.cuMemAlloc(1 << 30)))
        while len(gpu_blocks) > setting("gpu"):
            check(*driver.cuMemFree(gpu_blocks.pop()))
        print("gpu", len(gpu_blocks), flush=True)
    if driver and setting("gpu_percent"):
        ctypes.CDLL("libcuda.so.1").emulated_gpu_set_load(setting("gpu_percent"))
    turn_ends = time.monotonic() + 0.2
    if setting("cpu"):
        while time.monotonic() < turn_ends:
            pass
    else:
        time.sleep(0.2)
