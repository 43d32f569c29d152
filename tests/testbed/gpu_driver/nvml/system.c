/* Initialisation, versions and handles. */
#include <pthread.h>
#include <string.h>

#include "nvml/nvml.h"

static struct cards devices; /* a handle points into this */
static _Atomic unsigned initialisations;
static pthread_mutex_t initialisation_mutex = PTHREAD_MUTEX_INITIALIZER;

EXPORT nvmlReturn_t nvmlInitWithFlags(unsigned flags)
{
    (void)flags;
    pthread_mutex_lock(&initialisation_mutex);
    bool ready = initialisations > 0 || (read_container_cards(&devices, own_device_dir()) && ledger_open());
    initialisations += ready;
    pthread_mutex_unlock(&initialisation_mutex);
    return ready ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

EXPORT nvmlReturn_t nvmlInit_v2(void)
{
    return nvmlInitWithFlags(0);
}

EXPORT nvmlReturn_t nvmlShutdown(void)
{
    pthread_mutex_lock(&initialisation_mutex);
    bool was_ready = initialisations > 0;
    initialisations -= was_ready;
    pthread_mutex_unlock(&initialisation_mutex);
    return was_ready ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

EXPORT const char *nvmlErrorString(nvmlReturn_t result)
{
    switch (result) {
    case NVML_SUCCESS: return "Success";
    case NVML_ERROR_UNINITIALIZED: return "Uninitialized";
    case NVML_ERROR_INVALID_ARGUMENT: return "Invalid Argument";
    case NVML_ERROR_NOT_SUPPORTED: return "Not Supported";
    case NVML_ERROR_NOT_FOUND: return "Not Found";
    case NVML_ERROR_INSUFFICIENT_SIZE: return "Insufficient Size";
    case NVML_ERROR_DRIVER_NOT_LOADED: return "Driver Not Loaded";
    case NVML_ERROR_GPU_IS_LOST: return "GPU is lost";
    case NVML_ERROR_ARGUMENT_VERSION_MISMATCH: return "Argument Version Mismatch";
    }
    return "Unknown Error";
}

nvmlReturn_t copy_text(char *buffer, unsigned length, const char *text)
{
    REQUIRE(buffer, NVML_ERROR_INVALID_ARGUMENT);
    REQUIRE(strlen(text) < length, NVML_ERROR_INSUFFICIENT_SIZE);
    strcpy(buffer, text);
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length)
{
    REQUIRE(initialisations > 0, NVML_ERROR_UNINITIALIZED);
    return copy_text(version, length, DRIVER_VERSION);
}

EXPORT nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version)
{
    REQUIRE(version, NVML_ERROR_INVALID_ARGUMENT);
    *version = CUDA_VERSION;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version)
{
    return nvmlSystemGetCudaDriverVersion(version);
}

EXPORT nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
    REQUIRE(initialisations > 0, NVML_ERROR_UNINITIALIZED);
    REQUIRE(count, NVML_ERROR_INVALID_ARGUMENT);
    *count = devices.count;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
    REQUIRE(initialisations > 0, NVML_ERROR_UNINITIALIZED);
    REQUIRE(device && index < (unsigned)devices.count, NVML_ERROR_INVALID_ARGUMENT);
    *device = &devices.at[index];
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    REQUIRE(initialisations > 0, NVML_ERROR_UNINITIALIZED);
    REQUIRE(uuid && device, NVML_ERROR_INVALID_ARGUMENT);
    for (int i = 0; i < devices.count; i++)
        if (strcmp(devices.at[i].uuid, uuid) == 0)
            return nvmlDeviceGetHandleByIndex_v2(i, device);
    return NVML_ERROR_NOT_FOUND;
}

EXPORT nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index)
{
    DEVICE_QUERY(device, index);
    *index = device - devices.at;
    return NVML_SUCCESS;
}

nvmlReturn_t read_device(nvmlDevice_t device, struct card *card)
{
    REQUIRE(initialisations > 0, NVML_ERROR_UNINITIALIZED);
    for (int i = 0; i < devices.count; i++)
        if (device == &devices.at[i])
            return read_card(device->index, card) ? NVML_SUCCESS : NVML_ERROR_GPU_IS_LOST;
    return NVML_ERROR_INVALID_ARGUMENT;
}
