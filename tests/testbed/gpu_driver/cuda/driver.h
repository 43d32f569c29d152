/* What the files of libcuda share. */
#pragma once

#include <stddef.h>

#include "cuda/result.h"
#include "node/ledger.h"

#define LENGTH(array) (sizeof(array) / sizeof(array)[0])

typedef int CUdevice;
typedef uintptr_t CUdeviceptr;

struct context {
    CUdevice device;
    bool active;
    struct context *next;
};

struct stream;

/* The first three take room on a card. A handle of an array or of loaded code is its address. */
enum place { ON_DEVICE, IN_ARRAY, IN_CODE, ON_HOST, MANAGED, ONLY_RESERVED };

/* All streams behave alike, so a per-thread form only passes the call on. */
#define PER_THREAD_FORM(name, parameters, ...) \
    EXPORT CUresult name##_ptsz parameters \
    { \
        return name(__VA_ARGS__); \
    }

/* process.c */
extern int device_count;
const struct card *card_of(CUdevice device);
bool driver_is_initialised(void);
CUresult begin_call(void);
void end_call(const CUresult *begun);
void run_beside_other_calls(void (*function)(void *), void *argument);
CUresult charge_device(CUdevice device, uint64_t bytes);
void refund_device(CUdevice device, uint64_t bytes);

/* Opens an entry point: waits while the process is locked, then excludes other threads until return. */
#define DRIVER_CALL() \
    __attribute__((cleanup(end_call))) const CUresult begun = begin_call(); \
    TRY(begun)

/* The same, and declares `context`, the calling thread's. */
#define CONTEXT_CALL() \
    DRIVER_CALL(); \
    struct context *context; \
    TRY(current_context(&context))

CUresult result_of(enum ledger_outcome outcome);
CUresult check_device(CUdevice device);
CUresult current_context(struct context **context);
CUresult check_stream(const struct stream *stream);
CUresult check_device_range(CUdeviceptr start, size_t bytes);
bool is_device_address(CUdeviceptr address);
CUresult context_of_stream(const struct stream *stream, struct context **context);
CUresult take_memory(CUdeviceptr *start, size_t bytes, enum place place, CUdevice device,
                     const struct context *ends_with);
CUresult give_memory_back(CUdeviceptr start, enum place place);
CUresult allocate(CUdeviceptr *start, size_t bytes, enum place place); /* a whole call */
CUresult free_at(CUdeviceptr start, enum place place);                 /* a whole call */
void free_memory_of(const struct context *context);
void destroy_streams_of(const struct context *context);
