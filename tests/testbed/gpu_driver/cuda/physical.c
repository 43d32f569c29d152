/* Virtual memory management. A handle holds the room; the data lies in the reserved addresses. */
#include <stdlib.h>

#include "cuda/location.h"

enum { GRANULARITY = 2 << 20 };

static struct physical {
    CUdevice device;
    size_t bytes;
    CUdeviceptr mapped_at; /* one mapping at a time */
    bool released;
    struct physical *next;
} *physicals;

static bool is_handle(const struct physical *handle)
{
    const struct physical *known = physicals;
    while (known && known != handle)
        known = known->next;
    return known && !known->released;
}

static void free_unreferenced(void)
{
    for (struct physical **link = &physicals, *physical; (physical = *link);) {
        if (physical->released && !physical->mapped_at) {
            *link = physical->next;
            refund_device(physical->device, physical->bytes);
            free(physical);
        } else {
            link = &physical->next;
        }
    }
}

EXPORT CUresult cuMemCreate(struct physical **handle, size_t bytes, const struct properties *properties,
                            uint64_t flags)
{
    DRIVER_CALL();
    REQUIRE(handle && bytes > 0 && bytes % GRANULARITY == 0 && flags == 0, CUDA_ERROR_INVALID_VALUE);
    TRY(check_properties(properties));
    TRY(charge_device(properties->device, bytes));
    struct physical *physical = malloc(sizeof *physical);
    if (!physical) {
        refund_device(properties->device, bytes);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *physical = (struct physical){properties->device, bytes, .next = physicals};
    *handle = physicals = physical;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuMemRelease(struct physical *handle)
{
    DRIVER_CALL();
    REQUIRE(is_handle(handle), CUDA_ERROR_INVALID_VALUE);
    handle->released = true;
    free_unreferenced();
    return CUDA_SUCCESS;
}

EXPORT CUresult cuMemAddressReserve(CUdeviceptr *start, size_t bytes, size_t alignment, CUdeviceptr hint,
                                    uint64_t flags)
{
    (void)alignment, (void)hint;
    DRIVER_CALL();
    REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
    return take_memory(start, bytes, ONLY_RESERVED, 0, NULL);
}

EXPORT CUresult cuMemMap(CUdeviceptr start, size_t bytes, size_t offset, struct physical *handle,
                         uint64_t flags)
{
    DRIVER_CALL();
    REQUIRE(is_handle(handle) && bytes == handle->bytes && offset == 0 && flags == 0,
            CUDA_ERROR_INVALID_VALUE);
    REQUIRE(!handle->mapped_at, CUDA_ERROR_NOT_SUPPORTED);
    TRY(check_device_range(start, bytes));
    handle->mapped_at = start;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuMemUnmap(CUdeviceptr start, size_t bytes)
{
    DRIVER_CALL();
    TRY(check_device_range(start, bytes));
    for (struct physical *physical = physicals; physical; physical = physical->next)
        if (physical->mapped_at - start < bytes)
            physical->mapped_at = 0;
    free_unreferenced();
    return CUDA_SUCCESS;
}
