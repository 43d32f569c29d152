#include "records.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { BUCKET_BITS = 12 };

static struct entry {
    struct record record;
    struct entry *next;
} *buckets[1 << BUCKET_BITS];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint64_t reserved;

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

/* What pthread_atfork calls. That itself is in no shared library of glibc. */
extern int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *) __attribute__((weak));

__attribute__((constructor)) static void survive_forks(void)
{
    if (__register_atfork)
        __register_atfork(lock, unlock, unlock, NULL);
}

bool reserve_bytes(uint64_t bytes, uint64_t limit)
{
    uint64_t before = reserved;
    while (bytes <= limit && before <= limit - bytes)
        if (atomic_compare_exchange_weak(&reserved, &before, before + bytes))
            return true;
    return false;
}

void return_bytes(uint64_t bytes)
{
    reserved -= bytes;
}

uint64_t reserved_bytes(void)
{
    return reserved;
}

static struct entry **link_to(enum kind kind, word handle)
{
    /* Handles are aligned, so their low bits say nothing. Multiplying brings the rest to the top. */
    struct entry **link = &buckets[handle * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
    while (*link && ((*link)->record.kind != kind || (*link)->record.handle != handle))
        link = &(*link)->next;
    return link;
}

static struct record unlink_entry(struct entry **link)
{
    struct entry *entry = *link, copy = *entry;
    *link = copy.next;
    free(entry);
    return copy.record;
}

void put_record(struct record record)
{
    struct entry *entry = malloc(sizeof *entry);
    if (!entry) {
        return_bytes(record.bytes);
        return;
    }
    lock();
    struct entry **link = link_to(record.kind, record.handle);
    /* The driver may give a released handle out again while its memory is still mapped. */
    if (*link && !(*link)->record.released)
        return_bytes(unlink_entry(link).bytes);
    *entry = (struct entry){record, *link};
    *link = entry;
    unlock();
}

bool find_record(enum kind kind, word handle, struct record *found)
{
    lock();
    const struct entry *entry = *link_to(kind, handle);
    if (entry)
        *found = entry->record;
    unlock();
    return entry;
}

bool take_record(enum kind kind, word handle, struct record *taken)
{
    lock();
    struct entry **link = link_to(kind, handle);
    bool found = *link;
    if (found)
        *taken = unlink_entry(link);
    unlock();
    return found;
}

static void drop_where(bool (*ends)(struct record *, word, uint64_t), word value, uint64_t bytes)
{
    lock();
    for (size_t bucket = 0; bucket < LENGTH(buckets); bucket++) {
        for (struct entry **link = &buckets[bucket]; *link;) {
            if (ends(&(*link)->record, value, bytes))
                return_bytes(unlink_entry(link).bytes);
            else
                link = &(*link)->next;
        }
    }
    unlock();
}

static bool ends_with_context(struct record *record, word context, uint64_t unused)
{
    (void)unused;
    return context && record->context == context;
}

void drop_records_of(word context)
{
    drop_where(ends_with_context, context, 0);
}

static bool ends_when_unmapped(struct record *record, word start, uint64_t bytes)
{
    if (record->mapped_at - start < bytes)
        record->mapped_at = 0;
    return record->released && !record->mapped_at;
}

void unmap_records(word start, uint64_t bytes)
{
    drop_where(ends_when_unmapped, start, bytes);
}
