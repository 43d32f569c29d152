/* cuGetProcAddress, through which cuda-bindings and the CUDA runtime find every other function. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "cuda/driver.h"

enum lookup_status { FOUND, NO_SUCH_SYMBOL, VERSION_TOO_OLD };
enum { PER_THREAD_DEFAULT_STREAM = 2 };

/* The CUDA version from which a name means its _vN form, oldest first. Other names mean themselves. */
static const struct revision {
    const char *name;
    int since;
    const char *suffix;
} revisions[] = {
    {"cuArray3DCreate", 3020, "_v2"},
    {"cuArrayCreate", 3020, "_v2"},
    {"cuCtxCreate", 3020, "_v2"},
    {"cuCtxCreate", 11040, "_v3"},
    {"cuCtxCreate", 12050, "_v4"},
    {"cuCtxDestroy", 4000, "_v2"},
    {"cuCtxGetDevice", 13000, "_v2"},
    {"cuCtxPopCurrent", 4000, "_v2"},
    {"cuCtxPushCurrent", 4000, "_v2"},
    {"cuCtxSynchronize", 13000, "_v2"},
    {"cuDeviceGetUuid", 11040, "_v2"},
    {"cuDevicePrimaryCtxRelease", 11000, "_v2"},
    {"cuDevicePrimaryCtxReset", 11000, "_v2"},
    {"cuDeviceTotalMem", 3020, "_v2"},
    {"cuGetProcAddress", 12000, "_v2"},
    {"cuMemAlloc", 3020, "_v2"},
    {"cuMemAllocHost", 3020, "_v2"},
    {"cuMemAllocPitch", 3020, "_v2"},
    {"cuMemFree", 3020, "_v2"},
    {"cuMemGetInfo", 3020, "_v2"},
    {"cuMemcpyDtoD", 3020, "_v2"},
    {"cuMemcpyDtoDAsync", 3020, "_v2"},
    {"cuMemcpyDtoH", 3020, "_v2"},
    {"cuMemcpyDtoHAsync", 3020, "_v2"},
    {"cuMemcpyHtoD", 3020, "_v2"},
    {"cuMemcpyHtoDAsync", 3020, "_v2"},
    {"cuMemsetD16", 3020, "_v2"},
    {"cuMemsetD32", 3020, "_v2"},
    {"cuMemsetD8", 3020, "_v2"},
    {"cuModuleGetGlobal", 3020, "_v2"},
    {"cuStreamDestroy", 4000, "_v2"},
};

/* With libc's own dlsym: a preloaded one must not see what the driver does inside. */
static void *own_symbol(const char *name, const char *revision, const char *stream_suffix)
{
    char symbol[128];
    snprintf(symbol, sizeof symbol, "%s%s%s", name, revision, stream_suffix);
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *(*look_up)(void *, const char *) = dlvsym(library, "dlsym", "GLIBC_2.34");
    void *function = look_up(library, symbol);
    dlclose(library);

    Dl_info found, own; /* dlsym searches libc too */
    bool is_ours = dladdr(function, &found) && dladdr(revisions, &own) && found.dli_fbase == own.dli_fbase;
    return is_ours ? function : NULL;
}

static void *find_function(const char *name, int version, uint64_t flags)
{
    const char *suffix = "";
    for (size_t i = 0; i < LENGTH(revisions); i++)
        if (strcmp(revisions[i].name, name) == 0 && revisions[i].since <= version)
            suffix = revisions[i].suffix;
    void *per_thread = flags & PER_THREAD_DEFAULT_STREAM ? own_symbol(name, suffix, "_ptsz") : NULL;
    return per_thread ? per_thread : own_symbol(name, suffix, "");
}

EXPORT CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                                    enum lookup_status *status)
{
    REQUIRE(name && function, CUDA_ERROR_INVALID_VALUE);
    *function = NULL;
    REQUIRE(version <= CUDA_VERSION, CUDA_ERROR_INVALID_VALUE);
    *function = find_function(name, version, flags);
    if (status)
        *status = *function ? FOUND : find_function(name, CUDA_VERSION, 0) ? VERSION_TOO_OLD : NO_SUCH_SYMBOL;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
