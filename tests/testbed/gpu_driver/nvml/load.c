/* How busy a card and its processes are, and the power that follows from it. */
#include <time.h>
#include <unistd.h>

#include "cuda/control.h"
#include "node/memfd.h"
#include "nvml/nvml.h"

#define IDLE_MILLIWATTS 70000
#define LIMIT_MILLIWATTS 700000

struct utilisation {
    unsigned gpu, memory;
};

struct sample {
    unsigned pid;
    uint64_t microseconds;
    unsigned compute, memory, encoder, decoder;
};

/* A locked process runs nothing. */
static struct sample sample_of(int row, const struct card *card)
{
    struct control control;
    pid_t pid = ledger_row_bytes(row, card->index) > 0 ? ledger_row_pid(row) : 0;
    int fd = pid > 0 ? open_memfd_of(pid, CONTROL_NAME) : -1;
    if (fd < 0)
        return (struct sample){0};
    bool runs = read(fd, &control, sizeof control) == sizeof control && control.gate != GATE_CLOSED;
    close(fd);
    return (struct sample){pid, .compute = runs ? control.load : 0};
}

static unsigned load_of_card(const struct card *card)
{
    unsigned load = card->utilisation;
    for (int row = 0; row < LEDGER_ROWS; row++)
        load += sample_of(row, card).compute;
    return load < 100 ? load : 100;
}

/* As on a real card, an idle process has no sample, and no sample at all is an error. */
EXPORT nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, struct sample *samples,
                                                    unsigned *count, uint64_t last_seen)
{
    DEVICE_QUERY(device, count);
    REQUIRE(!card.mig, NVML_ERROR_NOT_SUPPORTED);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t microseconds = now.tv_sec * UINT64_C(1000000) + now.tv_nsec / 1000;
    unsigned capacity = samples ? *count : 0;
    *count = 0;
    for (int row = 0; row < LEDGER_ROWS && microseconds > last_seen; row++) {
        struct sample sample = sample_of(row, &card);
        sample.microseconds = microseconds;
        if (sample.compute > 0 && ++*count <= capacity)
            samples[*count - 1] = sample;
    }
    REQUIRE(*count > 0, NVML_ERROR_NOT_FOUND);
    return *count <= capacity ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

EXPORT nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, struct utilisation *utilisation)
{
    DEVICE_QUERY(device, utilisation);
    REQUIRE(!card.mig, NVML_ERROR_NOT_SUPPORTED);
    *utilisation = (struct utilisation){.gpu = load_of_card(&card)};
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts)
{
    DEVICE_QUERY(device, milliwatts);
    *milliwatts = IDLE_MILLIWATTS + (LIMIT_MILLIWATTS - IDLE_MILLIWATTS) / 100 * load_of_card(&card);
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *milliwatts)
{
    DEVICE_QUERY(device, milliwatts);
    *milliwatts = LIMIT_MILLIWATTS;
    return NVML_SUCCESS;
}
