/*
 * The part of a CUDA process that a checkpoint caller reads and writes, with no help from that process.
 *
 * It lives in a memfd, which CRIU saves with the process, so an image carries its own state and can be
 * restored more than once.
 */
#pragma once

#include "node/cards.h"

#define CONTROL_NAME "emulated-gpu-control"
#define GATE_CLOSED (UINT32_C(1) << 31)

struct control {
    _Atomic uint32_t load;       /* in percent. First, where set_process_load() writes it */
    _Atomic uint32_t gate;       /* GATE_CLOSED, or the number of calls in progress */
    _Atomic bool may_be_closing; /* a hint that spares ordinary calls a look at CALLER_IS_CLOSING */
    _Atomic uint64_t identity;   /* 0 until cuInit has finished */
    _Atomic int row;
    int claim_fd;
    bool restore_failed;
    char device_dir[256];
    struct cards cards;                     /* its container's at cuInit, until a restore replaces them */
    uint64_t checkpointed_bytes[MAX_CARDS]; /* in the order of those */
};

/* Bytes of the memfd that a caller locks. Being locks, these marks vanish if it is killed. */
enum caller_mark { CALLER_HAS_TURN, CALLER_IS_CLOSING, CALLER_IS_RESTORING };

struct control *control_map(int fd); /* NULL on failure */
void control_unmap(struct control *control);

/* The process's side: each CUDA call passes through the gate. */
void gate_enter(struct control *control, int fd);
void gate_leave(struct control *control);

/* The caller's side. Closing waits for calls in progress, and is false if the deadline comes first. */
bool gate_close(struct control *control, int fd, int pidfd, double deadline);
void gate_open(struct control *control);

double seconds_now(void);
bool process_outlives(int pidfd, double seconds);
