/* Memory queries. For an owner what is lent is free, and a borrower's card is its loan. */
#include <errno.h>

#include "agent.h"
#include "borrower.h"
#include "driver.h"
#include "files.h"
#include "hooks.h"

struct nvml_memory {
    uint64_t total, free, used;
};

struct nvml_memory_v2 {
    unsigned version;
    uint64_t total, reserved, free, used;
};

static uint64_t smaller(uint64_t one, uint64_t other)
{
    return one < other ? one : other;
}

/* Memory that no agent would give back is not free. */
static uint64_t lent_bytes(const struct uuid *card)
{
    struct loans loans;
    int error = errno;
    bool lent = read_loans(card, &loans) && loans.bytes && agent_is_listening();
    errno = error;
    return lent ? loans.bytes : 0;
}

int report_cuda_memory(const struct call *call)
{
    /* The program may want only one of the two. */
    uint64_t spare_free, spare_total;
    uint64_t *free = call->argument[0] ? (uint64_t *)call->argument[0] : &spare_free;
    uint64_t *total = call->argument[1] ? (uint64_t *)call->argument[1] : &spare_total;
    int result = forward(&(struct call){call->hook, call->target, {(word)free, (word)total}});
    struct uuid card;
    if (result == SUCCESS && loan_bytes()) {
        *free = smaller(*free, loan_left());
        *total = smaller(*total, loan_bytes());
    } else if (result == SUCCESS && uuid_of_device(current_device(), &card)) {
        *free += smaller(lent_bytes(&card), *total - *free);
    }
    return result;
}

int report_card_size(const struct call *call)
{
    uint64_t *total = (uint64_t *)call->argument[0];
    int result = forward(call);
    if (result == SUCCESS && loan_bytes())
        *total = smaller(*total, loan_bytes());
    return result;
}

static void adjust_nvml(word device, uint64_t *total, uint64_t *free, uint64_t *used)
{
    struct uuid card;
    if (loan_bytes()) {
        *total = smaller(*total, loan_bytes());
        *free = smaller(*free, loan_left());
        *used = *total - *free;
    } else if (uuid_of_nvml_device(device, &card)) {
        uint64_t lent = smaller(lent_bytes(&card), *used);
        *free += lent;
        *used -= lent;
    }
}

int report_nvml_memory(const struct call *call)
{
    struct nvml_memory *memory = (struct nvml_memory *)call->argument[1];
    int result = forward(call);
    if (result == SUCCESS)
        adjust_nvml(call->argument[0], &memory->total, &memory->free, &memory->used);
    return result;
}

int report_nvml_memory_v2(const struct call *call)
{
    struct nvml_memory_v2 *memory = (struct nvml_memory_v2 *)call->argument[1];
    int result = forward(call);
    if (result == SUCCESS)
        adjust_nvml(call->argument[0], &memory->total, &memory->free, &memory->used);
    if (result == SUCCESS && loan_bytes())
        memory->reserved = 0;
    return result;
}
