/* Prints the nanoseconds of CPU time that a library's cuMemAlloc takes, as a mean over a million calls. */
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

enum { CALLS = 1000000 };

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int argc, char **argv)
{
    int (*allocate)(size_t *, size_t) = dlsym(dlopen(argv[argc - 1], RTLD_NOW), "cuMemAlloc_v2");
    size_t start;
    double began = now_ns();
    for (int call = 0; call < CALLS; call++)
        if (allocate(&start, 1) != 0)
            return 1;
    printf("%f\n", (now_ns() - began) / CALLS);
    return 0;
}
