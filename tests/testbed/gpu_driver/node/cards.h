/* A node's cards, as create_cards() described them, and which of them a process may see. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

#define MAX_CARDS 8
#define DRIVER_VERSION "580.95.05"
#define CUDA_VERSION 13000
#define DRIVER_RESERVE_BYTES (UINT64_C(256) << 20)

enum compute_mode { COMPUTE_DEFAULT = 0, COMPUTE_PROHIBITED = 2, COMPUTE_EXCLUSIVE_PROCESS = 3 };

struct card {
    int index; /* on the node, whatever a process sees */
    char uuid[41], model[64];
    uint64_t memory_bytes;
    double seconds_per_gib;
    unsigned compute_mode, mig, utilisation;
};

struct cards {
    int count;
    struct card at[MAX_CARDS];
};

int open_state_file(const char *name, int flags);

/* Each reads the node's description afresh, and is false if there is none. */
bool read_node_cards(struct cards *cards);
bool read_container_cards(struct cards *cards, const char *device_dir); /* those with a device file */
bool read_card(int index, struct card *card);

const char *own_device_dir(void);
void apply_cuda_visible_devices(struct cards *cards);
void uuid_bytes(const struct card *card, unsigned char bytes[16]);
