/* Somebody else's preloaded library. It hooks malloc through RTLD_NEXT, and cuMemAlloc, which it prints. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

void *malloc(size_t bytes)
{
    static void *(*next)(size_t);
    if (!next)
        next = dlsym(RTLD_NEXT, "malloc");
    return next(bytes);
}

int cuMemAlloc_v2(size_t *start, size_t bytes)
{
    int (*next)(size_t *, size_t) =
        dlsym(BY_HANDLE ? dlopen("libcuda.so.1", RTLD_NOW) : RTLD_NEXT, "cuMemAlloc_v2");
    dprintf(2, "%zu\n", bytes);
    return next(start, bytes);
}
