/* A program that is not linked to the driver. It probes for one, then runs the plug-in that it is given. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    if (dlsym(RTLD_DEFAULT, "cuMemAlloc_v2") || !dlerror() || dlsym(RTLD_DEFAULT, "missing") || !dlerror())
        puts("found what is not there");
    if (dlsym(RTLD_NEXT, "puts") != puts || dlerror())
        puts("did not find what is there");
    return argc < 2 ? 0 : ((int (*)(void))dlsym(dlopen(argv[1], RTLD_NOW | RTLD_LOCAL), "main"))();
}
