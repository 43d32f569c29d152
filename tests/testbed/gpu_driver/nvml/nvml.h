/* What the files of libnvidia-ml share. */
#pragma once

#include "node/ledger.h"

typedef enum {
    NVML_SUCCESS = 0,
    NVML_ERROR_UNINITIALIZED = 1,
    NVML_ERROR_INVALID_ARGUMENT = 2,
    NVML_ERROR_NOT_SUPPORTED = 3,
    NVML_ERROR_NOT_FOUND = 6,
    NVML_ERROR_INSUFFICIENT_SIZE = 7,
    NVML_ERROR_DRIVER_NOT_LOADED = 9,
    NVML_ERROR_GPU_IS_LOST = 15,
    NVML_ERROR_ARGUMENT_VERSION_MISMATCH = 25,
} nvmlReturn_t;

typedef const struct card *nvmlDevice_t;

#define TRY(call) \
    do { \
        nvmlReturn_t tried = (call); \
        if (tried != NVML_SUCCESS) \
            return tried; \
    } while (0)

#define REQUIRE(condition, error) TRY((condition) ? NVML_SUCCESS : (error))

/* Opens a query: checks the handle and the output, and declares `card`, as it is now. */
#define DEVICE_QUERY(device, output) \
    struct card card; \
    TRY(read_device(device, &card)); \
    REQUIRE(output, NVML_ERROR_INVALID_ARGUMENT)

nvmlReturn_t read_device(nvmlDevice_t device, struct card *card);
nvmlReturn_t copy_text(char *buffer, unsigned length, const char *text);
