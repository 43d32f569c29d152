/* A card's names and modes. */
#include "nvml/nvml.h"

EXPORT nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length)
{
    DEVICE_QUERY(device, name);
    return copy_text(name, length, card.model);
}

EXPORT nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length)
{
    DEVICE_QUERY(device, uuid);
    return copy_text(uuid, length, card.uuid);
}

EXPORT nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, unsigned *mode)
{
    DEVICE_QUERY(device, mode);
    *mode = card.compute_mode;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending)
{
    DEVICE_QUERY(device, current && pending);
    *current = *pending = card.mig;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetPersistenceMode(nvmlDevice_t device, unsigned *enabled)
{
    DEVICE_QUERY(device, enabled);
    *enabled = true;
    return NVML_SUCCESS;
}
