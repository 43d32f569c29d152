/* Copies and memsets. The asynchronous forms finish before they return. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda/driver.h"

enum side { HOST, DEVICE, EITHER };

static CUresult check_range(enum side side, CUdeviceptr start, size_t bytes)
{
    if (side == DEVICE || is_device_address(start))
        return check_device_range(start, bytes);
    return start ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult copy(CUdeviceptr to, enum side to_side, CUdeviceptr from, enum side from_side, size_t bytes,
                     const struct stream *stream)
{
    CONTEXT_CALL();
    TRY(check_stream(stream));
    if (bytes == 0)
        return CUDA_SUCCESS;
    TRY(check_range(to_side, to, bytes));
    TRY(check_range(from_side, from, bytes));
    memmove((void *)to, (const void *)from, bytes);
    return CUDA_SUCCESS;
}

/* Whole pages go back to the kernel, so clearing a large buffer costs the host nothing. */
static void clear(CUdeviceptr start, size_t bytes)
{
    const size_t page = sysconf(_SC_PAGESIZE);
    CUdeviceptr end = start + bytes, first = (start + page - 1) / page * page, last = end / page * page;
    if (first < last && madvise((void *)first, last - first, MADV_DONTNEED) == 0) {
        memset((void *)start, 0, first - start);
        memset((void *)last, 0, end - last);
    } else {
        memset((void *)start, 0, bytes);
    }
}

static CUresult fill(CUdeviceptr start, uint32_t value, size_t width, size_t count, const struct stream *stream)
{
    CONTEXT_CALL();
    TRY(check_stream(stream));
    if (count == 0)
        return CUDA_SUCCESS;
    REQUIRE(start % width == 0 && count <= SIZE_MAX / width, CUDA_ERROR_INVALID_VALUE);
    TRY(check_device_range(start, count * width));
    if (value == 0)
        clear(start, count * width);
    else if (width == sizeof(uint8_t))
        memset((void *)start, value, count);
    else if (width == sizeof(uint16_t))
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)start)[i] = value;
    else
        for (size_t i = 0; i < count; i++)
            ((uint32_t *)start)[i] = value;
    return CUDA_SUCCESS;
}

#define DEFINE_COPY(name, async_name, to_side, from_side) \
    EXPORT CUresult name(CUdeviceptr to, CUdeviceptr from, size_t bytes) \
    { \
        return copy(to, to_side, from, from_side, bytes, NULL); \
    } \
    EXPORT CUresult async_name(CUdeviceptr to, CUdeviceptr from, size_t bytes, struct stream *stream) \
    { \
        return copy(to, to_side, from, from_side, bytes, stream); \
    }

#define DEFINE_MEMSET(name, async_name, type) \
    EXPORT CUresult name(CUdeviceptr start, type value, size_t count) \
    { \
        return fill(start, value, sizeof value, count, NULL); \
    } \
    EXPORT CUresult async_name(CUdeviceptr start, type value, size_t count, struct stream *stream) \
    { \
        return fill(start, value, sizeof value, count, stream); \
    }

DEFINE_COPY(cuMemcpy, cuMemcpyAsync, EITHER, EITHER)
DEFINE_COPY(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, DEVICE, HOST)
DEFINE_COPY(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, HOST, DEVICE)
DEFINE_COPY(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, DEVICE, DEVICE)
DEFINE_MEMSET(cuMemsetD8_v2, cuMemsetD8Async, uint8_t)
DEFINE_MEMSET(cuMemsetD16_v2, cuMemsetD16Async, uint16_t)
DEFINE_MEMSET(cuMemsetD32_v2, cuMemsetD32Async, uint32_t)
