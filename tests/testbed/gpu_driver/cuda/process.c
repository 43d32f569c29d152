/* This process as a user of the node's cards: initialisation, fork, and the way into every call. */
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda/control.h"
#include "cuda/driver.h"

int device_count;

static int positions[MAX_CARDS]; /* of CUDA's ordinals in control->cards */
static _Atomic enum { UNINITIALISED, INITIALISED, FORKED } stage;
static pthread_mutex_t call_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct control *control;
static int control_fd = -1, claim_fd = -1;

static void release_control(void)
{
    if (control)
        control_unmap(control);
    close(control_fd);
    close(claim_fd);
    control = NULL;
    control_fd = claim_fd = -1;
}

/* CUDA does not survive a fork, and a child must not keep its parent's row alive. */
static void abandon_in_child(void)
{
    stage = FORKED;
    release_control();
}

static bool join_node(const struct cards *cards)
{
    control_fd = memfd_create(CONTROL_NAME, MFD_CLOEXEC);
    if (control_fd < 0 || ftruncate(control_fd, sizeof *control) < 0)
        return false;
    control = control_map(control_fd);
    claim_fd = ledger_open_claim();
    uint64_t identity = ledger_new_identity(), nothing[MAX_CARDS] = {0};
    if (!control || claim_fd < 0 || !identity)
        return false;
    if (ledger_enter(claim_fd, identity, nothing, &control->row) != LEDGER_DONE)
        return false;
    snprintf(control->device_dir, sizeof control->device_dir, "%s", own_device_dir());
    control->cards = *cards;
    control->claim_fd = claim_fd;
    control->identity = identity;
    return true;
}

static void number_devices(const struct cards *cards)
{
    struct cards visible = *cards;
    apply_cuda_visible_devices(&visible);
    device_count = visible.count;
    for (int device = 0; device < visible.count; device++)
        for (int position = 0; position < cards->count; position++)
            if (cards->at[position].index == visible.at[device].index)
                positions[device] = position;
}

static CUresult initialise(void)
{
    struct cards cards;
    REQUIRE(read_container_cards(&cards, own_device_dir()), CUDA_ERROR_NO_DEVICE);
    number_devices(&cards);
    REQUIRE(device_count > 0, CUDA_ERROR_NO_DEVICE);
    REQUIRE(ledger_open(), CUDA_ERROR_OPERATING_SYSTEM);
    if (!join_node(&cards)) {
        release_control();
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    pthread_atfork(NULL, NULL, abandon_in_child);
    stage = INITIALISED;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuInit(unsigned flags)
{
    REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(stage != FORKED, CUDA_ERROR_NOT_INITIALIZED);
    pthread_mutex_lock(&call_mutex);
    CUresult result = stage == INITIALISED ? CUDA_SUCCESS : initialise();
    pthread_mutex_unlock(&call_mutex);
    return result;
}

bool driver_is_initialised(void)
{
    return stage == INITIALISED;
}

CUresult begin_call(void)
{
    REQUIRE(driver_is_initialised(), CUDA_ERROR_NOT_INITIALIZED);
    gate_enter(control, control_fd);
    pthread_mutex_lock(&call_mutex);
    return CUDA_SUCCESS;
}

void end_call(const CUresult *begun)
{
    if (*begun != CUDA_SUCCESS)
        return;
    pthread_mutex_unlock(&call_mutex);
    gate_leave(control);
}

void run_beside_other_calls(void (*function)(void *), void *argument)
{
    pthread_mutex_unlock(&call_mutex);
    function(argument);
    pthread_mutex_lock(&call_mutex);
}

/* With no kernels, this is how a program is busy: on every card that it is on, until it says otherwise. */
EXPORT CUresult emulated_gpu_set_load(unsigned percent)
{
    REQUIRE(driver_is_initialised(), CUDA_ERROR_NOT_INITIALIZED);
    control->load = percent;
    return CUDA_SUCCESS;
}

const struct card *card_of(CUdevice device)
{
    return &control->cards.at[positions[device]];
}

CUresult charge_device(CUdevice device, uint64_t bytes)
{
    return result_of(ledger_charge(control->row, card_of(device)->index, bytes));
}

void refund_device(CUdevice device, uint64_t bytes)
{
    ledger_refund(control->row, card_of(device)->index, bytes);
}
