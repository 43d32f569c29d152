/* The guard's end of the agent's socket. */
#pragma once

#include <stdbool.h>

#include "protocol.h"

struct conversation {
    int socket;
    int64_t deadline_ms;
    bool has_met_agent;
};

struct conversation begin_conversation(uint32_t max_stall_ms);

/* True if the agent has made room. It returns by the deadline, and at once if there is no agent. */
bool ask_for_room(struct conversation *conversation, struct request *request);
void end_conversation(struct conversation *conversation);

bool agent_is_listening(void);
