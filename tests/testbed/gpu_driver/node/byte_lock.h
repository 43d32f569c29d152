/* Locks on single bytes of a file. The kernel drops them when their holder dies, in any namespace. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>

/* command is F_SETLK(W) for a lock held by the process, F_OFD_SETLK(W) for one held by the open file. */
static inline bool set_byte_lock(int fd, int command, short type, off_t byte)
{
    struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};
    int result;
    do
        result = fcntl(fd, command, &lock);
    while (result < 0 && errno == EINTR);
    return result == 0;
}

/* Unlike F_GETLK, this reports the calling process's own locks too: all but those held by fd. */
static inline struct flock query_byte_lock(int fd, off_t byte)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    if (fcntl(fd, F_OFD_GETLK, &lock) < 0)
        lock.l_type = F_UNLCK;
    return lock;
}

static inline bool byte_is_locked(int fd, off_t byte)
{
    return query_byte_lock(fd, byte).l_type != F_UNLCK;
}
