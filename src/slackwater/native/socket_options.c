/*
 * Preloaded into CRIU, and into nothing else.
 *
 * CRIU 4.1 asks every socket for SO_PASSCRED and SO_PASSSEC. Since Linux 6.16 a socket that cannot pass
 * credentials, such as a TCP or UDP one, refuses both. There they never had any effect, so they count as unset.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_refused_as_meaningless(long result, int level, int option)
{
    return result < 0 && errno == EOPNOTSUPP && level == SOL_SOCKET &&
           (option == SO_PASSCRED || option == SO_PASSSEC);
}

int getsockopt(int socket, int level, int option, void *value, socklen_t *length)
{
    long result = syscall(SYS_getsockopt, socket, level, option, value, length);
    if (!is_refused_as_meaningless(result, level, option))
        return result;
    if (*length > sizeof(int))
        *length = sizeof(int);
    memset(value, 0, *length);
    return 0;
}

/* An image from an older kernel may have them set. */
int setsockopt(int socket, int level, int option, const void *value, socklen_t length)
{
    long result = syscall(SYS_setsockopt, socket, level, option, value, length);
    return is_refused_as_meaningless(result, level, option) ? 0 : result;
}
