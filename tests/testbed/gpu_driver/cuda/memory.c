/*
 * Device memory is private anonymous memory of the process, so untouched pages cost nothing, a
 * checkpoint has nothing to move, and CRIU saves the data with the rest.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "cuda/driver.h"

enum { PITCH_ALIGNMENT = 512 };

static struct allocation {
    CUdeviceptr start;
    size_t bytes;
    enum place place;
    CUdevice device;
    const struct context *context;
    struct allocation *next;
} *allocations;

static void *map_untouched(size_t bytes)
{
    void *start =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    madvise(start, bytes, MADV_NOHUGEPAGE); /* or one touched byte could cost 2 MiB */
    return start;
}

static bool takes_room(enum place place)
{
    return place < ON_HOST;
}

CUresult take_memory(CUdeviceptr *start, size_t bytes, enum place place, CUdevice device,
                     const struct context *ends_with)
{
    REQUIRE(start && bytes > 0, CUDA_ERROR_INVALID_VALUE);
    if (takes_room(place))
        TRY(charge_device(device, bytes));
    struct allocation *allocation = malloc(sizeof *allocation);
    void *mapping = allocation ? map_untouched(bytes) : NULL;
    if (!mapping) {
        free(allocation);
        if (takes_room(place))
            refund_device(device, bytes);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *allocation = (struct allocation){(CUdeviceptr)mapping, bytes, place, device, ends_with, allocations};
    allocations = allocation;
    *start = allocation->start;
    return CUDA_SUCCESS;
}

CUresult allocate(CUdeviceptr *start, size_t bytes, enum place place)
{
    CONTEXT_CALL();
    return take_memory(start, bytes, place, context->device, context);
}

static void release(struct allocation **link)
{
    struct allocation *allocation = *link;
    *link = allocation->next;
    munmap((void *)allocation->start, allocation->bytes);
    if (takes_room(allocation->place))
        refund_device(allocation->device, allocation->bytes);
    free(allocation);
}

CUresult give_memory_back(CUdeviceptr start, enum place place)
{
    for (struct allocation **link = &allocations; *link; link = &(*link)->next) {
        if ((*link)->start == start && (*link)->place == place) {
            release(link);
            return CUDA_SUCCESS;
        }
    }
    return start == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult free_at(CUdeviceptr start, enum place place)
{
    DRIVER_CALL();
    return give_memory_back(start, place);
}

void free_memory_of(const struct context *context)
{
    for (struct allocation **link = &allocations; *link;) {
        if ((*link)->context == context)
            release(link);
        else
            link = &(*link)->next;
    }
}

static const struct allocation *allocation_around(CUdeviceptr address)
{
    const struct allocation *allocation = allocations;
    while (allocation && address - allocation->start >= allocation->bytes)
        allocation = allocation->next;
    return allocation;
}

/* Under unified addressing that includes the driver's host allocations. */
bool is_device_address(CUdeviceptr address)
{
    return allocation_around(address) != NULL;
}

CUresult check_device_range(CUdeviceptr start, size_t bytes)
{
    const struct allocation *allocation = allocation_around(start);
    REQUIRE(allocation && bytes <= allocation->start + allocation->bytes - start, CUDA_ERROR_INVALID_VALUE);
    return CUDA_SUCCESS;
}

EXPORT CUresult cuMemAlloc_v2(CUdeviceptr *start, size_t bytes)
{
    return allocate(start, bytes, ON_DEVICE);
}

EXPORT CUresult cuMemAllocPitch_v2(CUdeviceptr *start, size_t *pitch, size_t width, size_t height,
                                   unsigned element)
{
    REQUIRE(pitch && (element == 4 || element == 8 || element == 16), CUDA_ERROR_INVALID_VALUE);
    *pitch = (width + PITCH_ALIGNMENT - 1) / PITCH_ALIGNMENT * PITCH_ALIGNMENT;
    return allocate(start, *pitch * height, ON_DEVICE);
}

/* Its pages come to the card when a kernel touches them, and none does. */
EXPORT CUresult cuMemAllocManaged(CUdeviceptr *start, size_t bytes, unsigned flags)
{
    REQUIRE(flags == 1 || flags == 2, CUDA_ERROR_INVALID_VALUE);
    return allocate(start, bytes, MANAGED);
}

EXPORT CUresult cuMemFree_v2(CUdeviceptr start)
{
    DRIVER_CALL();
    return give_memory_back(start, ON_DEVICE) == CUDA_SUCCESS ? CUDA_SUCCESS
                                                              : give_memory_back(start, MANAGED);
}

EXPORT CUresult cuMemAllocHost_v2(CUdeviceptr *start, size_t bytes)
{
    return allocate(start, bytes, ON_HOST);
}

EXPORT CUresult cuMemHostAlloc(CUdeviceptr *start, size_t bytes, unsigned flags)
{
    (void)flags; /* all host memory is portable and mapped here */
    return allocate(start, bytes, ON_HOST);
}

EXPORT CUresult cuMemFreeHost(CUdeviceptr start)
{
    return free_at(start, ON_HOST);
}

EXPORT CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    CONTEXT_CALL();
    const struct card *card = card_of(context->device);
    if (free_bytes)
        *free_bytes = ledger_free_bytes(card);
    if (total_bytes)
        *total_bytes = card->memory_bytes;
    return CUDA_SUCCESS;
}
