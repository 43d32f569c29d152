/* A driver that allocates nothing and never fails, and that any C library can load. */
#include <stddef.h>

int cuMemAlloc_v2(size_t *start, size_t bytes)
{
    *start = bytes;
    return 0;
}

int cuCtxGetDevice(int *device)
{
    *device = 0;
    return 0;
}

/* Gives 0 only if every argument has arrived. */
int cuLaunchKernel(long a, int b, int c, int d, int e, int f, int g, int h, long i, long j, long k)
{
    return !(a == 1 && b == 2 && c == 3 && d == 4 && e == 5 && f == 6 && g == 7 && h == 8 && i == 9 &&
             j == 10 && k == 11);
}

static int unexported_allocate(size_t *start, size_t bytes)
{
    *start = bytes + 1;
    return 0;
}

/* What it gives has no name, as it may be with a real driver. */
int cuGetProcAddress(const char *name, void **function, int version, size_t flags)
{
    *function = unexported_allocate;
    return 0;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, size_t flags, int *status)
{
    *status = 0;
    *function = unexported_allocate;
    return 0;
}
