#include "driver.h"

#include <errno.h>
#include <string.h>

#ifdef __x86_64__
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

/* musl lacks it, and would end the program over a missing import. */
#pragma weak dlvsym

static void *find_nothing(void *handle, const char *name)
{
    (void)handle, (void)name;
    return NULL;
}

/* An allocator or a sanitiser calls dlsym before any constructor has run, so this takes no lock. */
lookup_function *next_dlsym(void)
{
    static lookup_function *_Atomic next;
    if (next)
        return next;
    lookup_function *of_libc = dlvsym ? dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC) : NULL;
    if (!of_libc)
        return find_nothing;
    /* dlvsym overlooks another library's dlsym, which has no version. */
    lookup_function *of_another = of_libc(RTLD_NEXT, "dlsym");
    return next = of_another ? of_another : of_libc;
}

static void *open_driver_of(const char *name, int flags)
{
    return dlopen(name[0] == 'n' ? "libnvidia-ml.so.1" : "libcuda.so.1", RTLD_LAZY | flags);
}

void load_driver_of(const char *name)
{
    open_driver_of(name, 0);
}

static void *search(const char *name)
{
    void *found = next_dlsym()(RTLD_NEXT, name);
    if (found)
        return found;
    /* A plug-in that is linked to the driver does not make it global. */
    void *library = open_driver_of(name, RTLD_NOLOAD);
    found = library ? next_dlsym()(library, name) : NULL;
    dlerror();
    return found;
}

void *driver_symbol(void *_Atomic *cache, const char *name)
{
    if (!*cache) {
        int error = errno;
        *cache = search(name);
        errno = error;
    }
    return *cache;
}

#define SUCCEEDS(name, ...) \
    ({ \
        static void *_Atomic cache; \
        void *function = driver_symbol(&cache, #name); \
        function && forward(&(struct call){NULL, function, {__VA_ARGS__}}) == SUCCESS; \
    })

word current_context(void)
{
    word context;
    return SUCCEEDS(cuCtxGetCurrent, (word)&context) ? context : 0;
}

int current_device(void)
{
    int device;
    return SUCCEEDS(cuCtxGetDevice, (word)&device) ? device : NO_DEVICE;
}

int device_of_stream(word stream)
{
    word context;
    if (!SUCCEEDS(cuStreamGetCtx, stream, (word)&context) || !SUCCEEDS(cuCtxPushCurrent_v2, context))
        return current_device();
    int device = current_device();
    (void)SUCCEEDS(cuCtxPopCurrent_v2, (word)&context);
    return device;
}

bool free_on_current_device(uint64_t *bytes)
{
    uint64_t total;
    return SUCCEEDS(cuMemGetInfo_v2, (word)bytes, (word)&total);
}

bool primary_context_is_active(int device)
{
    int flags, active;
    return SUCCEEDS(cuDevicePrimaryCtxGetState, device, (word)&flags, (word)&active) && active;
}

bool uuid_of_device(int device, struct uuid *uuid)
{
    return device != NO_DEVICE && SUCCEEDS(cuDeviceGetUuid_v2, (word)uuid, device);
}

bool uuid_of_nvml_device(word device, struct uuid *uuid)
{
    char text[96];
    if (!SUCCEEDS(nvmlDeviceGetUUID, device, (word)text, sizeof text) || strncmp(text, "GPU-", 4) != 0)
        return false;
    size_t digits = 0;
    for (const char *at = text + 4; *at && digits < 2 * sizeof uuid->bytes; at++) {
        if (*at == '-')
            continue;
        int value = *at <= '9' ? *at - '0' : (*at | ' ') - 'a' + 10;
        uuid->bytes[digits / 2] = digits % 2 ? uuid->bytes[digits / 2] | value : value << 4;
        digits++;
    }
    return digits == 2 * sizeof uuid->bytes;
}
