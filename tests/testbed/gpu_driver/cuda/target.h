/* Another CUDA process, opened by the PID that the caller sees. This takes the right to ptrace it. */
#pragma once

#include "cuda/control.h"
#include "cuda/driver.h"

struct target {
    int pidfd, control_fd;
    struct control *control;
};

/* Declares `target`, and closes it on return. */
#define OPEN_TARGET(pid) \
    __attribute__((cleanup(target_close))) struct target target = {-1, -1, NULL}; \
    TRY(target_open(&target, pid))

CUresult target_open(struct target *target, int pid);
void target_close(struct target *target);

/* Waits until no other caller is changing the target. The turn lasts until target_close. */
CUresult target_take_turn(struct target *target, double deadline);

/* A copy of the target's claim descriptor, or -1. A lock taken through it is the target's own. */
int target_borrow_claim(const struct target *target);
