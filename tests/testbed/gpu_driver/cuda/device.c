#include <string.h>

#include "cuda/driver.h"

enum { ATTRIBUTE_COMPUTE_MODE = 20, ATTRIBUTE_PCI_BUS_ID = 33, ATTRIBUTE_LIMIT = 148 };

/* Roughly an H100. The rest read 0, which for a feature means that it is absent. */
static const int fixed_attributes[ATTRIBUTE_LIMIT] = {
    [1] = 1024,       /* threads per block */
    [2] = 1024,       /* block x */
    [3] = 1024,       /* block y */
    [4] = 64,         /* block z */
    [5] = INT32_MAX,  /* grid x */
    [6] = 65535,      /* grid y */
    [7] = 65535,      /* grid z */
    [8] = 48 << 10,   /* shared memory per block */
    [9] = 64 << 10,   /* constant memory */
    [10] = 32,        /* warp size */
    [11] = INT32_MAX, /* pitch */
    [12] = 65536,     /* registers per block */
    [13] = 1980000,   /* clock, kHz */
    [16] = 132,       /* multiprocessors */
    [36] = 2619000,   /* memory clock, kHz */
    [37] = 5120,      /* memory bus width */
    [38] = 50 << 20,  /* L2 cache */
    [39] = 2048,      /* threads per multiprocessor */
    [41] = 1,         /* unified addressing */
    [75] = 9,         /* compute capability, major */
    [83] = 1,         /* managed memory */
    [102] = 1,        /* virtual memory management */
    [115] = 1,        /* memory pools */
};

CUresult check_device(CUdevice device)
{
    return device >= 0 && device < device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

EXPORT CUresult cuDriverGetVersion(int *version)
{
    REQUIRE(version, CUDA_ERROR_INVALID_VALUE);
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDeviceGetCount(int *count)
{
    DRIVER_CALL();
    REQUIRE(count, CUDA_ERROR_INVALID_VALUE);
    *count = device_count;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    DRIVER_CALL();
    REQUIRE(device, CUDA_ERROR_INVALID_VALUE);
    TRY(check_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
    DRIVER_CALL();
    REQUIRE(name && length > 0, CUDA_ERROR_INVALID_VALUE);
    TRY(check_device(device));
    strncpy(name, card_of(device)->model, length - 1);
    name[length - 1] = '\0';
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDeviceGetUuid_v2(unsigned char uuid[16], CUdevice device)
{
    DRIVER_CALL();
    REQUIRE(uuid, CUDA_ERROR_INVALID_VALUE);
    TRY(check_device(device));
    uuid_bytes(card_of(device), uuid);
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
    DRIVER_CALL();
    REQUIRE(bytes, CUDA_ERROR_INVALID_VALUE);
    TRY(check_device(device));
    *bytes = card_of(device)->memory_bytes;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice device)
{
    DRIVER_CALL();
    REQUIRE(value && attribute > 0 && attribute < ATTRIBUTE_LIMIT, CUDA_ERROR_INVALID_VALUE);
    TRY(check_device(device));
    struct card card;
    REQUIRE(read_card(card_of(device)->index, &card), CUDA_ERROR_OPERATING_SYSTEM);
    if (attribute == ATTRIBUTE_COMPUTE_MODE)
        *value = card.compute_mode;
    else if (attribute == ATTRIBUTE_PCI_BUS_ID)
        *value = card.index + 1;
    else
        *value = fixed_attributes[attribute];
    return CUDA_SUCCESS;
}
