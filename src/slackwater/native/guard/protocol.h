/*
 * What the guard and the agent say to each other. Integers are little-endian, and nothing is padded.
 *
 * A guard lives as long as its pod, so the agent must go on serving every version that was released.
 * The three files lie next to the library. The installer makes the gate, and the agent the other two.
 */
#pragma once

#include <stdint.h>

#define PROTOCOL_VERSION 1
#define STATE_NAME "state"
#define SOCKET_NAME "agent.sock"
#define GATE_NAME "gate"
#define MAX_LENT_CARDS 64

struct uuid {
    unsigned char bytes[16];
};

/* It lists each card with a loan, even one that is still empty. Figures change in place, the list by a rename. */
struct state {
    uint32_t version;
    uint32_t max_stall_ms;
    struct lent_card {
        struct uuid card;
        uint64_t bytes; /* that borrowers hold on it now */
    } lent[MAX_LENT_CARDS]; /* as many as the file has */
};

/*
 * The gate keeps an allocation from taking the room that a restore counts on. The file is mapped, so it is
 * never truncated or replaced. While it is not 0, an allocation holds a shared flock on it, and if the agent
 * holds the exclusive one, the allocation asks first.
 */
typedef uint32_t gate_flag;

/*
 * A call that must ask opens a stream, sends a request, reads an answer and is tried. If it runs out of
 * memory it repeats that. The agent keeps the room for it until the stream closes.
 */
struct request {
    uint16_t version;
    uint16_t attempt; /* failures so far: 0 at a locked gate; above 1, the room that was made did not do */
    uint32_t wait_ms; /* what is left of maxStall */
    struct uuid card;
    uint64_t bytes; /* of the whole allocation, not of the shortfall; 0 if unknown */
};

/* One byte. After anything but ANSWER_ROOM_MADE a call that has failed is tried for the last time. */
enum answer { ANSWER_ROOM_MADE = 'R', ANSWER_NO_MORE = 'N' };
