/* The files next to the library. No descriptor outlives a call, so a program may close what it likes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "protocol.h"

struct loans {
    bool any;
    uint64_t bytes;
    uint32_t max_stall_ms;
};

enum { GATE_UNWATCHED = -1, GATE_LOCKED = -2 };

bool path_of(const char *name, char *path, size_t size);

/* False if no agent has written a state that this guard can read. */
bool read_loans(const struct uuid *card, struct loans *loans);

/* Gives one of the two constants, or a descriptor that holds the shared lock. */
int enter_gate(void);
void leave_gate(int pass);
