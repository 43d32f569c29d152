/* What a call asks of which card, read from its arguments. */
#pragma once

#include "records.h"

struct need {
    int device;     /* NO_DEVICE if it wants host memory, or names no card */
    uint64_t bytes; /* 0 if unknown */
    enum kind kind; /* of what its first argument receives, if bytes is known */
    bool ends_with_context;
};

/* Where a pool's or a physical allocation's properties put it. */
int device_in_properties(word properties);

typedef struct need need_function(const struct call *call);
need_function need_plain, need_pitched, need_async, need_from_pool, need_physical;
need_function need_array, need_array_3d, need_mipmaps;

/* An unknown amount: on the current card, or on the one that this argument names. */
need_function need_some, need_on_device_1, need_on_device_2, need_on_device_3, need_on_device_4;
