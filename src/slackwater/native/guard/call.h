/*
 * A call on its way to the driver.
 *
 * Every function that the guard takes has only integer and pointer parameters, and on x86-64 and arm64 each
 * of those fills a register or a stack slot of its own. So one signature, that of the longest, carries all.
 * An argument narrower than a word must be cast before it is read.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if !defined(__x86_64__) && !defined(__aarch64__)
#error "the guard knows the calling conventions of x86-64 and arm64 only"
#endif

#define EXPORT __attribute__((visibility("default")))
#define LENGTH(array) (sizeof(array) / sizeof(array)[0])

typedef uint64_t word;
#define PARAMETERS word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k
typedef int driver_function(PARAMETERS);

/* CUDA's result codes. NVML's success is 0 too. */
enum { SUCCESS = 0, OUT_OF_MEMORY = 2, NOT_FOUND = 500 };

struct call {
    const struct hook *hook;
    driver_function *target;
    word argument[11];
};

struct hook {
    const char *name;
    int (*handle)(const struct call *);
    struct need (*need)(const struct call *);
};

static inline int forward(const struct call *call)
{
    const word *at = call->argument;
    return call->target(at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7], at[8], at[9], at[10]);
}
