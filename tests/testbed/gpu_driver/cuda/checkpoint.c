/*
 * The checkpoint API. A process's state is not stored but follows from two facts: whether its gate is
 * closed, and whether it has a row in the ledger. Each call changes one of them in one atomic step, so
 * a caller that is killed leaves the state before its call or the state after it.
 */
#include <math.h>
#include <unistd.h>

#include "cuda/migration.h"
#include "cuda/target.h"
#include "node/byte_lock.h"

enum process_state { RUNNING, LOCKED, CHECKPOINTED };

struct lock_arguments {
    unsigned timeout_ms;
};

struct checkpoint_arguments {
    uint32_t reserved[16];
};

struct restore_arguments {
    const struct gpu_pair *pairs;
    unsigned pair_count;
    uint32_t reserved[13];
};

/* Anything but zeroes asks for custom storage, which is not modelled. */
static CUresult check_unused(const uint32_t *reserved, size_t words)
{
    for (size_t i = 0; i < words; i++)
        REQUIRE(reserved[i] == 0, CUDA_ERROR_NOT_SUPPORTED);
    return CUDA_SUCCESS;
}

static enum process_state state_of(const struct target *target)
{
    const struct control *control = target->control;
    if (control->gate != GATE_CLOSED)
        return RUNNING;
    if (!ledger_row_belongs_to(control->row, control->identity))
        return CHECKPOINTED;
    return byte_is_locked(target->control_fd, CALLER_IS_RESTORING) ? CHECKPOINTED : LOCKED;
}

static CUresult begin_change(struct target *target, enum process_state from, double deadline)
{
    TRY(target_take_turn(target, deadline));
    return state_of(target) == from ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
}

static CUresult check_no_mig(const struct target *target)
{
    struct cards cards;
    REQUIRE(read_node_cards(&cards), CUDA_ERROR_OPERATING_SYSTEM);
    for (int card = 0; card < cards.count; card++)
        if (cards.at[card].mig && ledger_row_bytes(target->control->row, card) > 0)
            return CUDA_ERROR_NOT_SUPPORTED;
    return CUDA_SUCCESS;
}

static CUresult spend_transfer_time(const struct target *target)
{
    const struct control *control = target->control;
    double seconds = 0;
    for (int i = 0; i < control->cards.count; i++) {
        struct card card;
        REQUIRE(read_card(control->cards.at[i].index, &card), CUDA_ERROR_OPERATING_SYSTEM);
        seconds += card.seconds_per_gib * control->checkpointed_bytes[i] / (1 << 30);
    }
    return process_outlives(target->pidfd, seconds) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

EXPORT CUresult cuCheckpointProcessGetState(int pid, enum process_state *state)
{
    OPEN_TARGET(pid);
    REQUIRE(state, CUDA_ERROR_INVALID_VALUE);
    *state = state_of(&target);
    return CUDA_SUCCESS;
}

EXPORT CUresult cuCheckpointProcessGetRestoreThreadId(int pid, int *thread)
{
    OPEN_TARGET(pid);
    REQUIRE(thread, CUDA_ERROR_INVALID_VALUE);
    *thread = pid; /* no thread of the target takes part, so its main thread stands in */
    return CUDA_SUCCESS;
}

EXPORT CUresult cuCheckpointProcessLock(int pid, const struct lock_arguments *arguments)
{
    OPEN_TARGET(pid);
    unsigned timeout_ms = arguments ? arguments->timeout_ms : 0;
    double deadline = timeout_ms ? seconds_now() + timeout_ms / 1e3 : INFINITY;
    TRY(begin_change(&target, RUNNING, deadline));
    TRY(check_no_mig(&target));
    if (gate_close(target.control, target.control_fd, target.pidfd, deadline))
        return CUDA_SUCCESS;
    return process_outlives(target.pidfd, 0) ? CUDA_ERROR_NOT_READY : CUDA_ERROR_INVALID_VALUE;
}

EXPORT CUresult cuCheckpointProcessCheckpoint(int pid, const struct checkpoint_arguments *arguments)
{
    OPEN_TARGET(pid);
    if (arguments)
        TRY(check_unused(arguments->reserved, LENGTH(arguments->reserved)));
    TRY(begin_change(&target, LOCKED, INFINITY));
    struct control *control = target.control;
    for (int i = 0; i < control->cards.count; i++)
        control->checkpointed_bytes[i] = ledger_row_bytes(control->row, control->cards.at[i].index);
    TRY(spend_transfer_time(&target));

    int claim_fd = target_borrow_claim(&target);
    REQUIRE(claim_fd >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    ledger_leave(claim_fd, control->row);
    close(claim_fd);
    return CUDA_SUCCESS;
}

EXPORT CUresult cuCheckpointProcessRestore(int pid, const struct restore_arguments *arguments)
{
    OPEN_TARGET(pid);
    const struct restore_arguments given = arguments ? *arguments : (struct restore_arguments){0};
    TRY(check_unused(given.reserved, LENGTH(given.reserved)));
    TRY(begin_change(&target, CHECKPOINTED, INFINITY));
    struct control *control = target.control;
    REQUIRE(!control->restore_failed, CUDA_ERROR_OPERATING_SYSTEM);
    struct cards before = control->cards, after;
    TRY(choose_cards(pid, control, given.pairs, given.pair_count, &after));
    uint64_t bytes[MAX_CARDS] = {0};
    for (int i = 0; i < after.count; i++)
        bytes[after.at[i].index] = control->checkpointed_bytes[i];

    /* The room is taken first and the time spent after, as the data needs somewhere to go. */
    int claim_fd = target_borrow_claim(&target);
    REQUIRE(claim_fd >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    set_byte_lock(target.control_fd, F_OFD_SETLK, F_WRLCK, CALLER_IS_RESTORING);
    control->cards = after;
    enum ledger_outcome outcome = ledger_enter(claim_fd, control->identity, bytes, &control->row);
    close(claim_fd);
    if (outcome != LEDGER_DONE)
        control->cards = before;
    control->restore_failed = outcome == LEDGER_NO_ROOM;
    TRY(result_of(outcome));
    return spend_transfer_time(&target);
}

EXPORT CUresult cuCheckpointProcessUnlock(int pid, const void *reserved)
{
    (void)reserved;
    OPEN_TARGET(pid);
    TRY(begin_change(&target, LOCKED, INFINITY));
    gate_open(target.control);
    return CUDA_SUCCESS;
}
