/* A plug-in for loader.c with a cuMemAlloc of its own, which loads the driver when it is called. */
#include <dlfcn.h>
#include <stdio.h>

int cuMemAlloc_v2(size_t *start, size_t bytes)
{
    int (*allocate)(size_t *, size_t) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2");
    return allocate(start, bytes);
}

int main(void)
{
    size_t start = 0;
    int result = cuMemAlloc_v2(&start, 4096);
    printf("%d %zu\n", result, start);
    return 0;
}
