#include "borrower.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "driver.h"
#include "needs.h"

#define LOAN_VARIABLE "SLACKWATER_GPU_LOAN"
#define UNREAD UINT64_MAX

/* No call tells what a context takes. This is the least, and the agent's tolerance covers the rest. */
#define CONTEXT_BYTES (UINT64_C(256) << 20)

/* Five minutes. Tries are counted and not time, since the job may be suspended for hours between two. */
enum { RETRY_MS = 20, MAX_TRIES = 15000 };

/* Not strtoull, which new headers rename to a function that old libraries lack. */
static uint64_t read_loan(void)
{
    const char *text = getenv(LOAN_VARIABLE), *at = text;
    uint64_t bytes = 0;
    if (!text)
        return 0;
    for (; *at >= '0' && *at <= '9' && bytes < UINT64_MAX / 100; at++)
        bytes = bytes * 10 + (*at - '0');
    if (bytes && !*at)
        return bytes;
    dprintf(STDERR_FILENO, "slackwater guard: ignoring " LOAN_VARIABLE "=%s: not a size in bytes\n", text);
    return 0;
}

uint64_t loan_bytes(void)
{
    static _Atomic uint64_t loan = UNREAD;
    if (loan == UNREAD)
        loan = read_loan();
    return loan;
}

static uint64_t allocatable(void)
{
    return loan_bytes() > CONTEXT_BYTES ? loan_bytes() - CONTEXT_BYTES : 0;
}

uint64_t loan_left(void)
{
    return allocatable() - reserved_bytes();
}

static bool loan_is_free(uint64_t reserved)
{
    uint64_t free;
    return free_on_current_device(&free) && free >= loan_left() + reserved;
}

/*
 * If the owner has grown into the unfilled part of the loan, the agent is about to suspend the job, which
 * must not fail first. The error stands only if the room was there both before and after a try.
 */
int retry_when_loan_is_free(const struct call *call, uint64_t reserved)
{
    int error = errno, result = OUT_OF_MEMORY;
    for (int tries = 0; result == OUT_OF_MEMORY && tries < MAX_TRIES; tries++) {
        bool was_free = loan_is_free(reserved);
        result = forward(call);
        if (result != OUT_OF_MEMORY || (was_free && loan_is_free(reserved)))
            break;
        poll(NULL, 0, RETRY_MS);
    }
    errno = error;
    return result;
}

int allocate_within_loan(const struct call *call)
{
    struct need need = call->hook->need(call);
    if (need.device == NO_DEVICE)
        return forward(call);
    if (!reserve_bytes(need.bytes, allocatable()))
        return OUT_OF_MEMORY;
    word context = need.ends_with_context ? current_context() : 0;
    int result = forward(call);
    if (result == OUT_OF_MEMORY)
        result = retry_when_loan_is_free(call, need.bytes);
    if (result == SUCCESS && need.bytes)
        put_record(
            (struct record){need.kind, *(word *)call->argument[0], .bytes = need.bytes, .context = context});
    else
        return_bytes(need.bytes);
    return result;
}
