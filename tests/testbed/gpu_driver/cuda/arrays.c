/* Arrays of the plain formats. They take room and hold no data. */
#include "cuda/driver.h"

struct flat_shape {
    size_t width, height;
    unsigned format, channels;
};

struct shape {
    size_t width, height, depth;
    unsigned format, channels, flags;
};

static const unsigned char bytes_of_format[] = {[1] = 1, [2] = 2,  [3] = 4,  [8] = 1,
                                                [9] = 2, [10] = 4, [16] = 2, [32] = 4};

EXPORT CUresult cuMipmappedArrayCreate(CUdeviceptr *handle, const struct shape *shape, unsigned levels)
{
    REQUIRE(shape && shape->width && shape->format < LENGTH(bytes_of_format), CUDA_ERROR_INVALID_VALUE);
    REQUIRE(shape->flags == 0, CUDA_ERROR_NOT_SUPPORTED);
    size_t elements = 0;
    for (struct shape level = *shape; levels-- > 0; level.width /= 2, level.height /= 2, level.depth /= 2)
        elements += (level.width ?: 1) * (level.height ?: 1) * (level.depth ?: 1);
    return allocate(handle, elements * shape->channels * bytes_of_format[shape->format], IN_ARRAY);
}

EXPORT CUresult cuArray3DCreate_v2(CUdeviceptr *handle, const struct shape *shape)
{
    return cuMipmappedArrayCreate(handle, shape, 1);
}

EXPORT CUresult cuArrayCreate_v2(CUdeviceptr *handle, const struct flat_shape *flat)
{
    REQUIRE(flat, CUDA_ERROR_INVALID_VALUE);
    return cuArray3DCreate_v2(handle,
                              &(struct shape){flat->width, flat->height, 0, flat->format, flat->channels, 0});
}

EXPORT CUresult cuArrayDestroy(CUdeviceptr handle)
{
    return free_at(handle, IN_ARRAY);
}

EXPORT CUresult cuMipmappedArrayDestroy(CUdeviceptr handle)
{
    return free_at(handle, IN_ARRAY);
}
