/* A card's names, modes and load. */
#include "nvml/nvml.h"

#define IDLE_MILLIWATTS 70000
#define LIMIT_MILLIWATTS 700000

struct utilisation {
    unsigned gpu, memory;
};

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

EXPORT nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, struct utilisation *utilisation)
{
    DEVICE_QUERY(device, utilisation);
    REQUIRE(!card.mig, NVML_ERROR_NOT_SUPPORTED);
    *utilisation = (struct utilisation){.gpu = card.utilisation};
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts)
{
    DEVICE_QUERY(device, milliwatts);
    *milliwatts = IDLE_MILLIWATTS + (LIMIT_MILLIWATTS - IDLE_MILLIWATTS) / 100 * card.utilisation;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *milliwatts)
{
    DEVICE_QUERY(device, milliwatts);
    *milliwatts = LIMIT_MILLIWATTS;
    return NVML_SUCCESS;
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
