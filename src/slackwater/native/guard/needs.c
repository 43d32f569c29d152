#include "needs.h"

#include "driver.h"

enum { PITCH_ALIGNMENT = 512, MAX_MIPMAP_LEVELS = 32 };
enum { ON_DEVICE = 1, ON_HOST = 2, ON_CURRENT_HOST_NODE = 4 };
enum { LAYERED = 0x1, CUBEMAP = 0x4, SPARSE = 0x40, MAPPED_LATER = 0x80 };

/* How the properties of a pool and of a physical allocation both begin. */
struct properties {
    int type, handle_types, location, device;
};

struct array_2d {
    size_t width, height;
    unsigned format, channels;
};

struct array_3d {
    size_t width, height, depth;
    unsigned format, channels, flags;
};

static uint64_t times(uint64_t one, uint64_t other)
{
    uint64_t product;
    return __builtin_mul_overflow(one, other, &product) ? UINT64_MAX : product;
}

static uint64_t plus(uint64_t one, uint64_t other)
{
    return one > UINT64_MAX - other ? UINT64_MAX : one + other;
}

struct need need_plain(const struct call *call)
{
    return (struct need){current_device(), call->argument[1], POINTER, true};
}

struct need need_pitched(const struct call *call)
{
    uint64_t pitch = plus(call->argument[2], PITCH_ALIGNMENT - 1) / PITCH_ALIGNMENT * PITCH_ALIGNMENT;
    return (struct need){current_device(), times(pitch, call->argument[3]), POINTER, true};
}

struct need need_async(const struct call *call)
{
    return (struct need){device_of_stream(call->argument[2]), call->argument[1], POINTER, false};
}

struct need need_from_pool(const struct call *call)
{
    struct record pool;
    int device =
        find_record(POOL, call->argument[2], &pool) ? pool.device : device_of_stream(call->argument[3]);
    return (struct need){device, call->argument[1], POINTER, false};
}

int device_in_properties(word properties)
{
    const struct properties *given = (const struct properties *)properties;
    if (!given || (given->location >= ON_HOST && given->location <= ON_CURRENT_HOST_NODE))
        return NO_DEVICE;
    return given->location == ON_DEVICE ? given->device : current_device();
}

struct need need_physical(const struct call *call)
{
    return (struct need){device_in_properties(call->argument[2]), call->argument[1], PHYSICAL, false};
}

/* 0 for the compressed and video formats. */
static unsigned channel_bytes(unsigned format)
{
    switch (format) {
    case 0x01: case 0x08: return 1;
    case 0x02: case 0x09: case 0x10: return 2;
    case 0x03: case 0x0a: case 0x20: return 4;
    default: return 0;
    }
}

static uint64_t extent(size_t full, unsigned level)
{
    return full >> level ? full >> level : 1;
}

static struct need need_levels(const struct array_3d *array, unsigned levels)
{
    uint64_t bytes = 0;
    if (!array || array->flags & (SPARSE | MAPPED_LATER))
        levels = 0;
    for (unsigned level = 0; level < levels && level < MAX_MIPMAP_LEVELS; level++) {
        uint64_t plane = times(extent(array->width, level), extent(array->height, level));
        bool keeps_depth = array->flags & (LAYERED | CUBEMAP);
        uint64_t elements = times(plane, extent(array->depth, keeps_depth ? 0 : level));
        bytes = plus(bytes, times(elements, times(array->channels, channel_bytes(array->format))));
    }
    return (struct need){current_device(), bytes, ARRAY, true};
}

struct need need_array(const struct call *call)
{
    const struct array_2d *flat = (const struct array_2d *)call->argument[1];
    if (!flat)
        return need_some(call);
    return need_levels(&(struct array_3d){flat->width, flat->height, 0, flat->format, flat->channels, 0}, 1);
}

struct need need_array_3d(const struct call *call)
{
    return need_levels((const struct array_3d *)call->argument[1], 1);
}

struct need need_mipmaps(const struct call *call)
{
    unsigned levels = call->argument[2];
    return need_levels((const struct array_3d *)call->argument[1], levels ? levels : 1);
}

struct need need_some(const struct call *call)
{
    (void)call;
    return (struct need){.device = current_device()};
}

#define DEFINE_NEED_ON_DEVICE(position) \
    struct need need_on_device_##position(const struct call *call) \
    { \
        return (struct need){.device = (int)call->argument[position]}; \
    }
DEFINE_NEED_ON_DEVICE(1)
DEFINE_NEED_ON_DEVICE(2)
DEFINE_NEED_ON_DEVICE(3)
DEFINE_NEED_ON_DEVICE(4)
