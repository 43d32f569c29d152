#include <stddef.h>

int cuMemAlloc_v2(size_t *start, size_t bytes)
{
    *start = bytes;
    return 0;
}
