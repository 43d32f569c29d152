/* A card's memory, and the processes that hold it. */
#include "nvml/nvml.h"

struct memory {
    uint64_t total, free, used;
};

struct memory_v2 {
    unsigned version;
    uint64_t total, reserved, free, used;
};

struct process {
    unsigned pid;
    uint64_t bytes;
    unsigned gpu_instance, compute_instance;
};

#define MEMORY_V2 (sizeof(struct memory_v2) | 2 << 24)
#define NO_MIG_INSTANCE UINT32_MAX

EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, struct memory *memory)
{
    DEVICE_QUERY(device, memory);
    memory->total = card.memory_bytes;
    memory->free = ledger_free_bytes(&card);
    memory->used = memory->total - memory->free;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, struct memory_v2 *memory)
{
    DEVICE_QUERY(device, memory);
    REQUIRE(memory->version == MEMORY_V2, NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
    memory->total = card.memory_bytes;
    memory->reserved = DRIVER_RESERVE_BYTES;
    memory->free = ledger_free_bytes(&card);
    memory->used = memory->total - memory->reserved - memory->free;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                            struct process *processes)
{
    DEVICE_QUERY(device, count && (processes || *count == 0));
    unsigned capacity = *count;
    *count = 0;
    for (int row = 0; row < LEDGER_ROWS; row++) {
        uint64_t bytes = ledger_row_bytes(row, card.index);
        pid_t pid = bytes > 0 ? ledger_row_pid(row) : 0;
        if (pid <= 0)
            continue;
        if (*count < capacity)
            processes[*count] = (struct process){pid, bytes, NO_MIG_INSTANCE, NO_MIG_INSTANCE};
        ++*count;
    }
    return *count <= capacity ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

EXPORT nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                               struct process *processes)
{
    (void)processes;
    DEVICE_QUERY(device, count);
    *count = 0;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                             struct process *processes)
{
    return nvmlDeviceGetMPSComputeRunningProcesses_v3(device, count, processes);
}
