#pragma once

#include "cuda/driver.h"

/* How the properties of a pool and of a physical allocation both begin. */
struct properties {
    int type, handle_types, location;
    CUdevice device;
};

static inline CUresult check_properties(const struct properties *properties)
{
    enum { PINNED = 1, LOCATION_DEVICE = 1 };
    REQUIRE(properties && properties->type == PINNED, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(properties->location == LOCATION_DEVICE, CUDA_ERROR_NOT_SUPPORTED);
    return check_device(properties->device);
}
