/* Which cards a restore may put a process onto. */
#pragma once

#include "cuda/control.h"
#include "cuda/driver.h"

struct gpu_pair {
    unsigned char old_uuid[16], new_uuid[16];
};

/* Gives the successor of each of control->cards. Without pairs, each is its own. */
CUresult choose_cards(int pid, const struct control *control, const struct gpu_pair *pairs, unsigned count,
                      struct cards *chosen);
