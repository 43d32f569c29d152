#include "cuda/control.h"

#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "node/byte_lock.h"

struct control *control_map(int fd)
{
    struct stat file;
    if (fstat(fd, &file) < 0 || file.st_size != sizeof(struct control))
        return NULL;
    void *mapping = mmap(NULL, sizeof(struct control), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return mapping == MAP_FAILED ? NULL : mapping;
}

void control_unmap(struct control *control)
{
    munmap(control, sizeof *control);
}

void gate_enter(struct control *control, int fd)
{
    /* Bounded, in case the caller dies between opening the gate and waking us. */
    const struct timespec recheck = {.tv_nsec = 200 * 1000 * 1000};
    for (;;) {
        uint32_t gate = control->gate;
        if (gate == GATE_CLOSED)
            syscall(SYS_futex, &control->gate, FUTEX_WAIT, gate, &recheck);
        else if (control->may_be_closing && byte_is_locked(fd, CALLER_IS_CLOSING))
            usleep(1000); /* or busy threads could keep the gate from ever emptying */
        else if (atomic_compare_exchange_weak(&control->gate, &gate, gate + 1))
            return;
    }
}

void gate_leave(struct control *control)
{
    control->gate--;
}

bool gate_close(struct control *control, int fd, int pidfd, double deadline)
{
    set_byte_lock(fd, F_OFD_SETLK, F_WRLCK, CALLER_IS_CLOSING);
    control->may_be_closing = true;
    bool closed;
    do
        closed = atomic_compare_exchange_strong(&control->gate, &(uint32_t){0}, GATE_CLOSED);
    while (!closed && seconds_now() < deadline && process_outlives(pidfd, 0.001));
    control->may_be_closing = false;
    set_byte_lock(fd, F_OFD_SETLK, F_UNLCK, CALLER_IS_CLOSING);
    return closed;
}

void gate_open(struct control *control)
{
    control->gate = 0;
    syscall(SYS_futex, &control->gate, FUTEX_WAKE, INT_MAX);
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

bool process_outlives(int pidfd, double seconds)
{
    struct pollfd exit_notice = {.fd = pidfd, .events = POLLIN};
    double end = seconds_now() + seconds;
    do {
        struct timespec wait = {.tv_sec = seconds, .tv_nsec = (seconds - (time_t)seconds) * 1e9};
        if (ppoll(&exit_notice, 1, &wait, NULL) > 0)
            return false;
        seconds = end - seconds_now();
    } while (seconds > 0);
    return true;
}
