/* In an owner the guard turns running out of memory into waiting. */
#pragma once

#include "call.h"

int allocate_through_gate(const struct call *call);

/* For a call that has just run out of memory. Gives the result of its last try. */
int retry_with_room(const struct call *call);
