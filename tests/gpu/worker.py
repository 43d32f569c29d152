"""A process that uses the driver on a test's behalf: it runs one request at a time from standard input.

A request names a function of this module, of cuda.bindings.driver (cu...) or of pynvml (nvml...).
"""

import concurrent.futures
import ctypes
import fcntl
import os
import pickle
import select
import signal
import sys
import threading
import time
import uuid
from pathlib import Path

import pynvml
import ways
from cuda.bindings import driver
from ways import CudaError

from slackwater.agent.gpu.cuda import restore_arguments

background = concurrent.futures.ThreadPoolExecutor(max_workers=8)
background_calls = []
work_may_end = threading.Event()
tensors = []


def cuda(name, *arguments):
    result, *values = getattr(driver, name)(*arguments)
    if result:
        raise CudaError(int(result))
    values = [value if isinstance(value, bytes | driver.CUuuid) else int(value) for value in values]
    return values[0] if len(values) == 1 else tuple(values)


def dispatch(name, *arguments):
    if name.startswith("cu"):
        return cuda(name, *arguments)
    return (getattr(pynvml, name) if name.startswith("nvml") else globals()[name])(*arguments)


def open_context(device=0):
    cuda("cuInit", 0)
    context = cuda("cuDevicePrimaryCtxRetain", device)
    cuda("cuCtxSetCurrent", context)
    return context


def device_uuids():
    devices = range(cuda("cuDeviceGetCount"))
    return [f"GPU-{uuid.UUID(bytes=cuda('cuDeviceGetUuid', device).bytes)}" for device in devices]


def attribute(name):
    return cuda("cuDeviceGetAttribute", getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), 0)


def describe_error(code):
    return cuda("cuGetErrorName", driver.CUresult(code)), cuda("cuGetErrorString", driver.CUresult(code))


def store(data):
    address = cuda("cuMemAlloc", len(data))
    cuda("cuMemcpyHtoD", address, data, len(data))
    return address


def read(address, size):
    data = bytearray(size)
    cuda("cuMemcpyDtoH", data, address, size)
    return bytes(data)


def read_host(address, size):
    return ctypes.string_at(address, size)


def lock(pid, timeout_ms=0):
    arguments = driver.CUcheckpointLockArgs()
    arguments.timeoutMs = timeout_ms
    cuda("cuCheckpointProcessLock", pid, arguments)


def checkpoint(pid):
    cuda("cuCheckpointProcessCheckpoint", pid, None)


def restore(pid, pairs=None):
    cuda("cuCheckpointProcessRestore", pid, restore_arguments(pairs) if pairs else None)


def unlock(pid):
    cuda("cuCheckpointProcessUnlock", pid, None)


def state(pid):
    return driver.CUprocessState(cuda("cuCheckpointProcessGetState", pid)).name.split("_")[-1]


def card_uuids():
    indices = range(pynvml.nvmlDeviceGetCount())
    return [pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(index)) for index in indices]


def query(card, name, *arguments):
    answer = getattr(pynvml, f"nvmlDeviceGet{name}")(pynvml.nvmlDeviceGetHandleByUUID(card), *arguments)
    if isinstance(answer, ctypes.Structure):
        return {field: getattr(answer, field) for field, _ in answer._fields_}
    return answer


def users(card):
    return {process.pid: process.usedGpuMemory for process in query(card, "ComputeRunningProcesses")}


def free_bytes(card):
    return query(card, "MemoryInfo")["free"]


def in_background(name, *arguments):
    """Start a request on another thread, in the primary context of device 0."""
    started = threading.Event()

    def run():
        started.set()
        open_context()
        return dispatch(name, *arguments)

    background_calls.append(background.submit(run))
    started.wait()


def background_ends_within(seconds):
    return not concurrent.futures.wait(background_calls, seconds).not_done


def background_results():
    results = [call.result() for call in background_calls]
    background_calls.clear()
    return results


def begin_endless_work():
    """Submit work that lasts until end_work()."""
    running = threading.Event()

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def work(_):
        running.set()
        work_may_end.wait()

    def submit():
        open_context()
        cuda("cuLaunchHostFunc", 0, ctypes.cast(work, ctypes.c_void_p).value, 0)
        cuda("cuCtxSynchronize")

    background_calls.append(background.submit(submit))
    running.wait()


def compute():
    """Launch kernels until end_work(). The emulation, whose kernels do nothing, has to be told."""
    getattr(ctypes.CDLL("libcuda.so.1"), "emulated_gpu_set_load", int)(100)
    kernel = ways.load_kernel(4)
    while not work_may_end.wait(0.001):
        cuda("cuLaunchKernel", kernel, 1 << 20, 1, 1, 256, 1, 1, 0, 0, 0, 0)
        cuda("cuCtxSynchronize")


def end_work():
    work_may_end.set()


def churn(rounds):
    """Allocate, check and free, over and over."""
    for _ in range(rounds):
        data = os.urandom(64)
        address = store(data)
        assert read(address, len(data)) == data
        cuda("cuMemFree", address)


def allocate_until_full(size):
    """How many blocks of this size fitted."""
    blocks = 0
    while driver.cuMemAlloc(size)[0] == driver.CUresult.CUDA_SUCCESS:
        blocks += 1
    return blocks


def fork_idle_child():
    """The result of a CUDA call in a forked child, which then lives until standard input closes."""
    reader, writer = os.pipe()
    if os.fork() == 0:
        os.write(writer, bytes([driver.cuMemGetInfo()[0]]))
        hang_up = select.poll()
        hang_up.register(sys.stdin, 0)
        hang_up.poll()
        os._exit(0)
    return os.read(reader, 1)[0]


def take(way, *arguments):
    return getattr(ways, way)(*arguments)


def free_handle(name, handle, *rest):
    kinds = {"cuArrayDestroy": driver.CUarray, "cuMipmappedArrayDestroy": driver.CUmipmappedArray}
    cuda(name, kinds.get(name, int)(handle), *rest)


def fill_card(leaving):
    """Gives the addresses. A real card has no room for one block of all that it calls free."""
    addresses, size = [], 1 << 40
    while size >= 2 << 20:
        result, address = driver.cuMemAlloc(size) if cuda("cuMemGetInfo")[0] >= size + leaving else (2, 0)
        if result:
            size //= 2
        else:
            addresses.append(int(address))
    return addresses


def outcome_of_allocating(size):
    """The result code and errno, which starts as 1234."""
    library = ctypes.CDLL("libcuda.so.1", use_errno=True)
    allocate = library.cuMemAlloc_v2
    ctypes.set_errno(1234)
    return allocate(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(size)), ctypes.get_errno()


def files_in(directory):
    """Those that this process has mapped or open."""
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    opened = {str(descriptor.resolve()) for descriptor in Path("/proc/self/fd").iterdir()}
    return {path for path in mapped | opened if path.startswith(directory)}


def serve_one_surge(*arguments):
    import surge_agent  # Most workers do without the agent's imports.

    return surge_agent.run(*arguments)


def busy_processes(card):
    handle = pynvml.nvmlDeviceGetHandleByUUID(card)
    since = int((time.time() - 1) * 1e6)
    try:
        return {each.pid: each.smUtil for each in pynvml.nvmlDeviceGetProcessUtilization(handle, since)}
    except pynvml.NVMLError_NotFound:
        return {}


def take_signals():
    """SIGUSR1 then interrupts system calls, and SIGPIPE kills as it does in a C program."""
    signal.signal(signal.SIGUSR1, lambda *_: None)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)


def runtime(library, name, *arguments):
    """The result code of a call to NVIDIA's runtime whose first parameter is an output, and that output."""
    output = ctypes.c_uint64()
    return getattr(ctypes.CDLL(library), name)(
        ctypes.byref(output), *map(ctypes.c_size_t, arguments)
    ), output.value


def torch_fill(size):
    """Gives the number of elements, each of which is 1."""
    import torch

    tensors.append(torch.ones(size // 4, dtype=torch.int32, device="cuda"))
    torch.cuda.synchronize()
    return size // 4


def torch_memory():
    import torch

    return torch.cuda.mem_get_info()


def torch_count():
    return sum(int(part.sum()) for tensor in tensors for part in tensor.split(1 << 22))


def become_user(uid):
    cuda("cuDriverGetVersion")  # loads the libraries while the interpreter's files are still readable
    pynvml.nvmlInit()
    os.setuid(uid)


def hold_writer_lock(path):
    fcntl.lockf(os.open(path, os.O_RDWR), fcntl.LOCK_EX, 1, 0)


def serve():
    while sys.stdin.buffer.peek():
        request = pickle.load(sys.stdin.buffer)
        try:
            reply = 0, dispatch(*request)
        except CudaError as error:
            reply = error.args[0], None
        except pynvml.NVMLError as error:
            reply = error.value, None
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
