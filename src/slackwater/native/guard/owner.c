#include "owner.h"

#include <errno.h>
#include <pthread.h>

#include "agent.h"
#include "driver.h"
#include "files.h"
#include "needs.h"

static int ask_and_try(const struct call *call, bool has_failed)
{
    struct need need = call->hook->need(call);
    struct request request = {PROTOCOL_VERSION, .attempt = has_failed, .bytes = need.bytes};
    struct loans loans;
    if (!uuid_of_device(need.device, &request.card) || !read_loans(&request.card, &loans))
        return has_failed ? OUT_OF_MEMORY : forward(call);
    /* The last borrower may have left since the call failed. */
    if (!loans.any)
        return forward(call);

    struct conversation conversation = begin_conversation(loans.max_stall_ms);
    int result;
    bool may_ask_again;
    do {
        may_ask_again = ask_for_room(&conversation, &request) || request.attempt == 0;
        result = forward(call);
    } while (result == OUT_OF_MEMORY && may_ask_again && ++request.attempt < UINT16_MAX);
    end_conversation(&conversation);
    return result;
}

/* The program sees no trace of the wait. A cancelled thread would leave the agent holding the room. */
static int wait_unseen(const struct call *call, bool has_failed)
{
    int error = errno, cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    int result = ask_and_try(call, has_failed);
    pthread_setcancelstate(cancellation, NULL);
    errno = error;
    return result;
}

int retry_with_room(const struct call *call)
{
    return wait_unseen(call, true);
}

int allocate_through_gate(const struct call *call)
{
    int pass = enter_gate();
    if (pass == GATE_LOCKED)
        return wait_unseen(call, false);
    int result = forward(call);
    leave_gate(pass);
    return result == OUT_OF_MEMORY ? retry_with_room(call) : result;
}
