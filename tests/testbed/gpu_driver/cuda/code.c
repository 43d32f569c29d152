/*
 * Modules and libraries. Code is PTX text, of which only the size of one global byte array counts: that is
 * the room it takes. A module takes it when it is loaded, a library at its first use. Kernels do nothing.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/driver.h"

/* It stands for its module, its kernels and its functions too, and is loaded into one context only. */
struct code {
    size_t bytes;
    CUdeviceptr loaded_at;
};

static CUresult parse(struct code **code, const char *text)
{
    REQUIRE(code && text, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(strstr(text, ".version"), CUDA_ERROR_INVALID_IMAGE);
    REQUIRE(*code = calloc(1, sizeof **code), CUDA_ERROR_OUT_OF_MEMORY);
    const char *global = strstr(text, ".global");
    if (!global || sscanf(global, "%*[^[][%zu]", &(*code)->bytes) != 1)
        (*code)->bytes = 1;
    return CUDA_SUCCESS;
}

static CUresult load(struct code *code)
{
    CONTEXT_CALL();
    REQUIRE(code, CUDA_ERROR_INVALID_HANDLE);
    return code->loaded_at ? CUDA_SUCCESS
                           : take_memory(&code->loaded_at, code->bytes, IN_CODE, context->device, context);
}

static CUresult load_as(struct code **part, struct code *code)
{
    REQUIRE(part, CUDA_ERROR_INVALID_VALUE);
    TRY(load(code));
    *part = code;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuModuleLoadData(struct code **module, const char *text)
{
    struct code *code;
    TRY(parse(&code, text));
    CUresult result = load_as(module, code);
    if (result != CUDA_SUCCESS)
        free(code);
    return result;
}

/* The options that follow the text tune a compiler, and there is none. */
EXPORT CUresult cuLibraryLoadData(struct code **library, const char *text)
{
    DRIVER_CALL();
    return parse(library, text);
}

EXPORT CUresult cuLibraryGetKernel(struct code **kernel, struct code *library, const char *name)
{
    DRIVER_CALL();
    REQUIRE(kernel && library && name, CUDA_ERROR_INVALID_VALUE);
    *kernel = library;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuLibraryGetModule(struct code **module, struct code *library)
{
    return load_as(module, library);
}

EXPORT CUresult cuKernelGetFunction(struct code **function, struct code *kernel)
{
    return load_as(function, kernel);
}

EXPORT CUresult cuModuleGetFunction(struct code **function, struct code *module, const char *name)
{
    REQUIRE(name, CUDA_ERROR_INVALID_VALUE);
    return load_as(function, module);
}

EXPORT CUresult cuLibraryGetGlobal(CUdeviceptr *start, size_t *bytes, struct code *library, const char *name)
{
    REQUIRE(start && bytes && name, CUDA_ERROR_INVALID_VALUE);
    TRY(load(library));
    *start = library->loaded_at;
    *bytes = library->bytes;
    return CUDA_SUCCESS;
}

#define LAUNCH_PARAMETERS \
    (struct code *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, \
     unsigned block_y, unsigned block_z, unsigned shared_bytes, struct stream *stream, void **parameters, \
     void **extra)

static CUresult check_launch_stream(const struct stream *stream)
{
    DRIVER_CALL();
    return check_stream(stream);
}

EXPORT CUresult cuLaunchKernel LAUNCH_PARAMETERS
{
    REQUIRE(grid_x && grid_y && grid_z && block_x && block_y && block_z, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(shared_bytes <= 48 << 10 && !(parameters && extra), CUDA_ERROR_INVALID_VALUE);
    TRY(check_launch_stream(stream));
    return load(kernel);
}

PER_THREAD_FORM(cuLaunchKernel, LAUNCH_PARAMETERS, kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                shared_bytes, stream, parameters, extra)
