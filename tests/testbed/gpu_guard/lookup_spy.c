/* Preloaded before the guard. Prints the library of each function that cuGetProcAddress gives. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static int (*get)(const char *, void **, int, unsigned long, void *);

static int watched_get(const char *name, void **function, int version, unsigned long flags, void *status)
{
    Dl_info found;
    int result = get(name, function, version, flags, status);
    if (*function && dladdr(*function, &found))
        dprintf(1, "%s %s\n", name, strrchr(found.dli_fname, '/') + 1);
    if (strcmp(name, "cuGetProcAddress") == 0 && version >= 12000) {
        get = *function;
        *function = watched_get;
    }
    return result;
}

void *dlsym(void *handle, const char *name)
{
    void *(*next)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    void *function = next(handle, name);
    if (!function || strcmp(name, "cuGetProcAddress_v2") != 0)
        return function;
    get = function;
    return watched_get;
}
