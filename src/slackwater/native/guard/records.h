/* What this process has, by handle: pools, uploaded graphs, and in a borrower all that counts as its loan. */
#pragma once

#include "call.h"

enum kind { POINTER, ARRAY, PHYSICAL, POOL, PRIMARY_CONTEXT, UPLOADED_GRAPH };

struct record {
    enum kind kind;
    word handle; /* of a primary context, the device */
    int device;
    uint64_t bytes;
    word context;   /* whose end frees it, or 0 */
    word mapped_at; /* physical memory lasts until it is both released and unmapped */
    bool released;
};

/* Bytes are reserved before the driver is called, so that threads cannot pass the limit together. */
bool reserve_bytes(uint64_t bytes, uint64_t limit);
void return_bytes(uint64_t bytes);
uint64_t reserved_bytes(void);

/* A record that is replaced or dropped returns its bytes. One that is taken does not. */
void put_record(struct record record);
bool find_record(enum kind kind, word handle, struct record *found);
bool take_record(enum kind kind, word handle, struct record *taken);
void drop_records_of(word context);
void unmap_records(word start, uint64_t bytes);
