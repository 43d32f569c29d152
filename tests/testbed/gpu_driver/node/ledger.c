#include "node/ledger.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "node/byte_lock.h"

/* In the file "locks", this byte excludes other writers. The rest are identities. */
#define WRITER_BYTE 0

struct row {
    _Atomic uint64_t identity;
    _Atomic uint64_t bytes[MAX_CARDS];
};

static struct row *rows;
static int ledger_fd = -1;
static int locks_fd = -1; /* never closed: closing any descriptor of a file drops the process's locks */
static pthread_mutex_t writer_mutex = PTHREAD_MUTEX_INITIALIZER;

bool ledger_open(void)
{
    const size_t size = LEDGER_ROWS * sizeof *rows;
    if (rows)
        return true;
    if (locks_fd < 0)
        locks_fd = open_state_file("locks", O_RDWR);
    if (ledger_fd < 0)
        ledger_fd = open_state_file("ledger", O_RDWR);
    /* The size never changes again: CRIU refuses to restore onto a file of another size. */
    if (locks_fd < 0 || ledger_fd < 0 || ftruncate(ledger_fd, size) < 0)
        return false;
    void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, ledger_fd, 0);
    if (mapping != MAP_FAILED)
        rows = mapping;
    return rows != NULL;
}

uint64_t ledger_row_bytes(int row, int card)
{
    if (rows[row].bytes[card] == 0 || !byte_is_locked(ledger_fd, row))
        return 0;
    /* A dying process loses its identity together with WRITER_BYTE, and its row only a moment later. */
    return byte_is_locked(locks_fd, rows[row].identity) ? rows[row].bytes[card] : 0;
}

bool ledger_row_belongs_to(int row, uint64_t identity)
{
    return byte_is_locked(ledger_fd, row) && rows[row].identity == identity;
}

pid_t ledger_row_pid(int row)
{
    /* The kernel translates the holder's PID into the caller's namespace. */
    struct flock lock = query_byte_lock(locks_fd, rows[row].identity);
    return lock.l_type == F_UNLCK ? 0 : lock.l_pid;
}

static uint64_t used_bytes(int card)
{
    uint64_t used = 0;
    for (int row = 0; row < LEDGER_ROWS; row++)
        used += ledger_row_bytes(row, card);
    return used;
}

uint64_t ledger_free_bytes(const struct card *card)
{
    uint64_t taken = DRIVER_RESERVE_BYTES + used_bytes(card->index);
    return taken < card->memory_bytes ? card->memory_bytes - taken : 0;
}

uint64_t ledger_new_identity(void)
{
    /* Random, so that it is still free whenever CRIU comes to take the lock again. */
    uint64_t random;
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        return 0;
    uint64_t identity = (random >> 2) | 2; /* a valid offset, and not next to WRITER_BYTE */
    return set_byte_lock(locks_fd, F_SETLK, F_WRLCK, identity) ? identity : 0;
}

int ledger_open_claim(void)
{
    return open_state_file("ledger", O_RDWR);
}

static bool begin_writing(void)
{
    pthread_mutex_lock(&writer_mutex);
    return set_byte_lock(locks_fd, F_SETLKW, F_WRLCK, WRITER_BYTE);
}

static void end_writing(void)
{
    set_byte_lock(locks_fd, F_SETLK, F_UNLCK, WRITER_BYTE);
    pthread_mutex_unlock(&writer_mutex);
}

static enum ledger_outcome admit(int index, uint64_t bytes, bool newcomer)
{
    struct card card;
    if (!read_card(index, &card))
        return LEDGER_FAILED;
    if (newcomer && card.compute_mode == COMPUTE_PROHIBITED)
        return LEDGER_CARD_REFUSES;
    if (newcomer && card.compute_mode == COMPUTE_EXCLUSIVE_PROCESS && used_bytes(index) > 0)
        return LEDGER_CARD_REFUSES;
    return bytes <= ledger_free_bytes(&card) ? LEDGER_DONE : LEDGER_NO_ROOM;
}

static enum ledger_outcome take_row(int claim_fd, uint64_t identity, const uint64_t bytes[MAX_CARDS],
                                    _Atomic int *taken)
{
    for (int row = 0; row < LEDGER_ROWS; row++) {
        if (byte_is_locked(ledger_fd, row))
            continue;
        rows[row].identity = identity;
        for (int card = 0; card < MAX_CARDS; card++)
            rows[row].bytes[card] = bytes[card];
        *taken = row;
        return set_byte_lock(claim_fd, F_OFD_SETLK, F_WRLCK, row) ? LEDGER_DONE : LEDGER_FAILED;
    }
    return LEDGER_FAILED;
}

enum ledger_outcome ledger_enter(int claim_fd, uint64_t identity, const uint64_t bytes[MAX_CARDS],
                                 _Atomic int *row)
{
    enum ledger_outcome outcome = begin_writing() ? LEDGER_DONE : LEDGER_FAILED;
    for (int card = 0; card < MAX_CARDS && outcome == LEDGER_DONE; card++)
        if (bytes[card] > 0)
            outcome = admit(card, bytes[card], true);
    if (outcome == LEDGER_DONE)
        outcome = take_row(claim_fd, identity, bytes, row);
    end_writing();
    return outcome;
}

void ledger_leave(int claim_fd, int row)
{
    set_byte_lock(claim_fd, F_OFD_SETLK, F_UNLCK, row);
}

enum ledger_outcome ledger_charge(int row, int card, uint64_t bytes)
{
    enum ledger_outcome outcome = LEDGER_FAILED;
    if (begin_writing())
        outcome = admit(card, bytes, rows[row].bytes[card] == 0);
    if (outcome == LEDGER_DONE)
        rows[row].bytes[card] += bytes;
    end_writing();
    return outcome;
}

void ledger_refund(int row, int card, uint64_t bytes)
{
    rows[row].bytes[card] -= bytes;
}
