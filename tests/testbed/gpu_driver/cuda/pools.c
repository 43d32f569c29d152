/* Stream-ordered allocation. A pool keeps nothing: what is freed goes back to the card at once. */
#include <stdlib.h>

#include "cuda/location.h"

struct pool {
    CUdevice device;
};

static struct pool default_pools[MAX_CARDS];

EXPORT CUresult cuDeviceGetDefaultMemPool(struct pool **pool, CUdevice device)
{
    DRIVER_CALL();
    REQUIRE(pool, CUDA_ERROR_INVALID_VALUE);
    TRY(check_device(device));
    default_pools[device].device = device;
    *pool = &default_pools[device];
    return CUDA_SUCCESS;
}

EXPORT CUresult cuMemPoolCreate(struct pool **pool, const struct properties *properties)
{
    DRIVER_CALL();
    REQUIRE(pool, CUDA_ERROR_INVALID_VALUE);
    TRY(check_properties(properties));
    REQUIRE(*pool = malloc(sizeof **pool), CUDA_ERROR_OUT_OF_MEMORY);
    (*pool)->device = properties->device;
    return CUDA_SUCCESS;
}

static CUresult allocate_in_order(CUdeviceptr *start, size_t bytes, const struct pool *pool,
                                  struct stream *stream)
{
    DRIVER_CALL();
    struct context *context;
    TRY(context_of_stream(stream, &context));
    return take_memory(start, bytes, ON_DEVICE, pool ? pool->device : context->device, NULL);
}

EXPORT CUresult cuMemAllocAsync(CUdeviceptr *start, size_t bytes, struct stream *stream)
{
    return allocate_in_order(start, bytes, NULL, stream);
}

EXPORT CUresult cuMemAllocFromPoolAsync(CUdeviceptr *start, size_t bytes, struct pool *pool,
                                        struct stream *stream)
{
    REQUIRE(pool, CUDA_ERROR_INVALID_VALUE);
    return allocate_in_order(start, bytes, pool, stream);
}

EXPORT CUresult cuMemFreeAsync(CUdeviceptr start, struct stream *stream)
{
    DRIVER_CALL();
    TRY(check_stream(stream));
    return give_memory_back(start, ON_DEVICE);
}

PER_THREAD_FORM(cuMemAllocAsync, (CUdeviceptr *start, size_t bytes, void *stream), start, bytes, stream)
PER_THREAD_FORM(cuMemAllocFromPoolAsync, (CUdeviceptr * start, size_t bytes, void *pool, void *stream), start,
                bytes, pool, stream)
PER_THREAD_FORM(cuMemFreeAsync, (CUdeviceptr start, void *stream), start, stream)
