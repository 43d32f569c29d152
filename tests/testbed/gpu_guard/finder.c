/*
 * Finds the driver in every way, and prints for each what allocating 1 MiB and 1 TiB gives.
 * It is built as a program, and as a plug-in for loader.c.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

typedef int allocation(size_t *start, size_t bytes);
allocation cuMemAlloc_v2;
int cuLaunchKernel(long, int, int, int, int, int, int, int, long, long, long);

static void try(const char *way, allocation *allocate)
{
    size_t start;
    int small = allocate(&start, (size_t)1 << 20);
    printf("%s %d %d\n", way, small, allocate(&start, (size_t)1 << 40));
}

int main(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *function;
    int status;
    try("linked", cuMemAlloc_v2);
    try("dlsym", dlsym(driver, "cuMemAlloc_v2"));
    try("default", dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
    ((int (*)(const char *, void **, int, size_t))dlsym(driver, "cuGetProcAddress"))("cuMemAlloc", &function,
                                                                                     11030, 0);
    try("proc_address", function);
    int (*get)(const char *, void **, int, size_t, int *) = dlsym(driver, "cuGetProcAddress_v2");
    for (int again = 0; again < 1000; again++)
        get("cuMemAlloc", &function, 13000, 0, &status);
    try("proc_address_v2", function);
    return cuLaunchKernel(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11);
}
