"""Every way to take room on a card, for worker.py. Each takes `size` bytes in the current context.

Those that a borrower's guard counts give the request that frees the room again.
"""

import ctypes

from cuda.bindings import driver

ROW = 8192
PTX = """.version 7.0
.target sm_75
.address_size 64
.visible .global .align 4 .b8 ballast[%d];
.visible .entry touch() {
    .reg .b32 value;
    mov.b32 value, 1;
    st.global.b32 [ballast], value;
    ret;
}
"""


class CudaError(Exception):
    pass


def call(name, *arguments):
    result, *values = getattr(driver, name)(*arguments)
    if result:
        raise CudaError(int(result))
    return values[0] if len(values) == 1 else values


def plain(size):
    return "cuMemFree", int(call("cuMemAlloc", size))


def by_dlsym(size):
    start = ctypes.c_uint64()
    if result := ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(start), ctypes.c_size_t(size)):
        raise CudaError(result)
    return "cuMemFree", start.value


def managed(size):
    return "cuMemFree", int(call("cuMemAllocManaged", size, 1))


def pitched(size):
    return "cuMemFree", int(call("cuMemAllocPitch", ROW - 4, size // ROW, 4)[0])


def stream_ordered(size):
    return "cuMemFreeAsync", int(call("cuMemAllocAsync", size, 0)), 0


def per_thread_stream(size):
    form = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
    allocate, start = form(call("cuGetProcAddress", b"cuMemAllocAsync", 11020, 2)[0]), ctypes.c_uint64()
    if result := allocate(ctypes.byref(start), size, None):
        raise CudaError(result)
    return "cuMemFreeAsync", start.value, 2


def _place(properties, device=0):
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = device


def from_pool(size, device=0):
    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    _place(properties, device)
    return (
        "cuMemFreeAsync",
        int(call("cuMemAllocFromPoolAsync", size, call("cuMemPoolCreate", properties), 0)),
        0,
    )


def physical(size, device=0):
    """As PyTorch's expandable segments do."""
    properties = driver.CUmemAllocationProp()
    properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    _place(properties, device)
    return "cuMemRelease", int(call("cuMemCreate", size, properties, 0))


def _shaped(shape, size):
    shape.Format, shape.NumChannels = driver.CUarray_format.CU_AD_FORMAT_FLOAT, 4
    shape.Width, shape.Height = ROW, size // ROW // 16
    return shape


def array(size):
    return "cuArrayDestroy", int(call("cuArrayCreate", _shaped(driver.CUDA_ARRAY_DESCRIPTOR(), size)))


def array_3d(size):
    shape = _shaped(driver.CUDA_ARRAY3D_DESCRIPTOR(), size // 16)
    shape.Depth = 16
    return "cuArrayDestroy", int(call("cuArray3DCreate", shape))


def mipmaps(size):
    """Two levels, which take a quarter more than `size`."""
    shape = _shaped(driver.CUDA_ARRAY3D_DESCRIPTOR(), size)
    return "cuMipmappedArrayDestroy", int(call("cuMipmappedArrayCreate", shape, 2))


def _code(size):
    return (PTX % size).encode() + b"\0"


def load_kernel(size):
    return call("cuModuleGetFunction", call("cuModuleLoadData", _code(size)), b"touch")


def module(size):
    load_kernel(size)


def _library(size):
    return call("cuLibraryLoadData", _code(size), [], [], 0, [], [], 0)


def lazily_at_lookup(size):
    call("cuKernelGetFunction", call("cuLibraryGetKernel", _library(size), b"touch"))


def lazily_at_global(size):
    call("cuLibraryGetGlobal", _library(size), b"ballast")


def lazily_at_launch(size):
    kernel = call("cuLibraryGetKernel", _library(size), b"touch")
    call("cuLaunchKernel", driver.CUfunction(int(kernel)), 1, 1, 1, 1, 1, 1, 0, 0, 0, 0)


def unlaunched_graph(size):
    node = driver.CUDA_MEM_ALLOC_NODE_PARAMS()
    node.poolProps.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    node.bytesize = size
    _place(node.poolProps)
    whole = call("cuGraphCreate", 0)
    call("cuGraphAddMemAllocNode", whole, None, 0, node)
    return int(call("cuGraphInstantiate", whole, 0))


def graph(size):
    call("cuGraphLaunch", unlaunched_graph(size), 0)


def launch_graph(executable):
    call("cuGraphLaunch", executable, 0)


def primary_context_again():
    call("cuDevicePrimaryCtxRetain", 0)
    call("cuDevicePrimaryCtxRelease", 0)


def context(size):
    """It takes what it takes."""
    call("cuCtxDestroy", call("cuCtxCreate", None, 0, 0))
