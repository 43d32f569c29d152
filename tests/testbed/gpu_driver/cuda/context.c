#include <stdlib.h>

#include "cuda/driver.h"

#define CONTEXT_BYTES (UINT64_C(256) << 20)

static struct primary {
    struct context context;
    unsigned references;
} primaries[MAX_CARDS];

/* Never freed, since another thread may still have a destroyed context on its stack. */
static struct context *created_contexts;

static __thread struct context *stack[64];
static __thread size_t depth;

static struct context *top_of_stack(void)
{
    return depth > 0 ? stack[depth - 1] : NULL;
}

static bool was_created(const struct context *context)
{
    for (const struct context *known = created_contexts; known; known = known->next)
        if (known == context)
            return true;
    return false;
}

static bool is_context(const struct context *context)
{
    for (int device = 0; device < device_count; device++)
        if (context == &primaries[device].context)
            return true;
    return was_created(context);
}

static CUresult check_context(const struct context *context)
{
    REQUIRE(is_context(context), CUDA_ERROR_INVALID_CONTEXT);
    return context->active ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult current_context(struct context **context)
{
    *context = top_of_stack();
    return check_context(*context);
}

static CUresult activate(struct context *context, CUdevice device)
{
    TRY(charge_device(device, CONTEXT_BYTES));
    context->device = device;
    context->active = true;
    return CUDA_SUCCESS;
}

static void deactivate(struct context *context)
{
    if (!context->active)
        return;
    free_memory_of(context);
    destroy_streams_of(context);
    refund_device(context->device, CONTEXT_BYTES);
    context->active = false;
}

EXPORT CUresult cuDevicePrimaryCtxRetain(struct context **context, CUdevice device)
{
    DRIVER_CALL();
    REQUIRE(context, CUDA_ERROR_INVALID_VALUE);
    TRY(check_device(device));
    struct primary *primary = &primaries[device];
    if (!primary->context.active)
        TRY(activate(&primary->context, device));
    primary->references++;
    *context = &primary->context;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    DRIVER_CALL();
    TRY(check_device(device));
    REQUIRE(primaries[device].references > 0, CUDA_ERROR_INVALID_CONTEXT);
    if (--primaries[device].references == 0)
        deactivate(&primaries[device].context);
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    DRIVER_CALL();
    TRY(check_device(device));
    deactivate(&primaries[device].context);
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    DRIVER_CALL();
    REQUIRE(flags && active, CUDA_ERROR_INVALID_VALUE);
    TRY(check_device(device));
    *flags = 0;
    *active = primaries[device].context.active;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuCtxCreate_v2(struct context **created, unsigned flags, CUdevice device)
{
    (void)flags; /* they tune scheduling, and nothing is scheduled */
    DRIVER_CALL();
    REQUIRE(created, CUDA_ERROR_INVALID_VALUE);
    TRY(check_device(device));
    REQUIRE(depth < LENGTH(stack), CUDA_ERROR_OUT_OF_MEMORY);
    struct context *context = calloc(1, sizeof *context);
    CUresult result = context ? activate(context, device) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) {
        free(context);
        return result;
    }
    context->next = created_contexts;
    *created = stack[depth++] = created_contexts = context;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuCtxCreate_v3(struct context **created, void *affinities, int count, unsigned flags,
                               CUdevice device)
{
    (void)affinities, (void)count;
    return cuCtxCreate_v2(created, flags, device);
}

EXPORT CUresult cuCtxCreate_v4(struct context **created, void *parameters, unsigned flags, CUdevice device)
{
    (void)parameters; /* they divide compute, which is not modelled */
    return cuCtxCreate_v2(created, flags, device);
}

EXPORT CUresult cuCtxDestroy_v2(struct context *context)
{
    DRIVER_CALL();
    REQUIRE(context, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(was_created(context) && context->active, CUDA_ERROR_INVALID_CONTEXT);
    deactivate(context);
    if (top_of_stack() == context)
        depth--;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuCtxPushCurrent_v2(struct context *context)
{
    DRIVER_CALL();
    REQUIRE(is_context(context), CUDA_ERROR_INVALID_CONTEXT);
    REQUIRE(depth < LENGTH(stack), CUDA_ERROR_OUT_OF_MEMORY);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuCtxPopCurrent_v2(struct context **popped)
{
    DRIVER_CALL();
    REQUIRE(depth > 0, CUDA_ERROR_INVALID_CONTEXT);
    depth--;
    if (popped)
        *popped = stack[depth];
    return CUDA_SUCCESS;
}

EXPORT CUresult cuCtxSetCurrent(struct context *context)
{
    DRIVER_CALL();
    REQUIRE(!context || is_context(context), CUDA_ERROR_INVALID_CONTEXT);
    if (depth > 0)
        depth--;
    if (context)
        stack[depth++] = context;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuCtxGetCurrent(struct context **context)
{
    DRIVER_CALL();
    REQUIRE(context, CUDA_ERROR_INVALID_VALUE);
    *context = top_of_stack();
    return CUDA_SUCCESS;
}

EXPORT CUresult cuCtxGetDevice_v2(CUdevice *device, struct context *context)
{
    DRIVER_CALL();
    REQUIRE(device, CUDA_ERROR_INVALID_VALUE);
    TRY(context ? check_context(context) : current_context(&context));
    *device = context->device;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuCtxGetDevice(CUdevice *device)
{
    return cuCtxGetDevice_v2(device, NULL);
}

EXPORT CUresult cuCtxSynchronize_v2(struct context *context)
{
    DRIVER_CALL();
    return context ? check_context(context) : current_context(&context);
}

EXPORT CUresult cuCtxSynchronize(void)
{
    return cuCtxSynchronize_v2(NULL);
}
