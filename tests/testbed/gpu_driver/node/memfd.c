#include "node/memfd.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int open_memfd_of(int pid, const char *name)
{
    char path[32], wanted[64];
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    snprintf(wanted, sizeof wanted, "/memfd:%s (deleted)", name);
    DIR *descriptors = opendir(path);
    if (!descriptors) {
        errno = errno == ENOENT ? ESRCH : errno;
        return -1;
    }
    int fd = -1, error = ENODATA;
    for (struct dirent *entry; error == ENODATA && (entry = readdir(descriptors));) {
        char link[64] = "";
        if (readlinkat(dirfd(descriptors), entry->d_name, link, sizeof link - 1) < 0 && errno == EACCES) {
            error = EACCES;
        } else if (strcmp(link, wanted) == 0) {
            fd = openat(dirfd(descriptors), entry->d_name, O_RDWR | O_CLOEXEC);
            error = fd < 0 ? errno : 0;
        }
    }
    closedir(descriptors);
    errno = error;
    return fd;
}
