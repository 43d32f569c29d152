#include "files.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* dladdr takes the loader's lock, which a slow dlopen may hold for seconds, so it is asked once. */
static const char *own_path(void)
{
    static const char *_Atomic path;
    Dl_info library;
    if (!path && dladdr(own_path, &library))
        path = library.dli_fname;
    return path ? path : "";
}

bool path_of(const char *name, char *path, size_t size)
{
    const char *library = own_path(), *slash = strrchr(library, '/');
    return slash && (size_t)snprintf(path, size, "%.*s/%s", (int)(slash - library), library, name) < size;
}

/* Plain system calls, because libc's are cancellation points and other libraries hook them. */
static int open_file(const char *name)
{
    char path[256];
    if (!path_of(name, path, sizeof path))
        return -1;
    return syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

bool read_loans(const struct uuid *card, struct loans *loans)
{
    struct state state;
    int file = open_file(STATE_NAME);
    if (file < 0)
        return false;
    long length = syscall(SYS_read, file, &state, sizeof state) - (long)offsetof(struct state, lent);
    syscall(SYS_close, file);
    if (length < 0 || state.version != PROTOCOL_VERSION)
        return false;
    *loans = (struct loans){.max_stall_ms = state.max_stall_ms};
    for (size_t index = 0; index < length / sizeof *state.lent; index++)
        if (memcmp(&state.lent[index].card, card, sizeof *card) == 0)
            *loans = (struct loans){true, state.lent[index].bytes, state.max_stall_ms};
    return true;
}

static const _Atomic gate_flag *map_gate(void)
{
    static const _Atomic gate_flag absent;
    int error = errno, file = open_file(GATE_NAME);
    void *mapping = MAP_FAILED;
    if (file >= 0) {
        if (lseek(file, 0, SEEK_END) >= (off_t)sizeof absent)
            mapping = mmap(NULL, sizeof absent, PROT_READ, MAP_SHARED, file, 0);
        syscall(SYS_close, file);
    }
    errno = error;
    return mapping == MAP_FAILED ? &absent : mapping;
}

int enter_gate(void)
{
    static const _Atomic gate_flag *_Atomic watched;
    if (!watched)
        watched = map_gate();
    if (!*watched)
        return GATE_UNWATCHED;
    /* Opened for each call, since threads that share a descriptor share its lock. */
    int error = errno, pass = open_file(GATE_NAME);
    if (pass >= 0 && flock(pass, LOCK_SH | LOCK_NB) != 0) {
        bool locked = errno == EWOULDBLOCK;
        syscall(SYS_close, pass);
        pass = locked ? GATE_LOCKED : GATE_UNWATCHED;
    }
    errno = error;
    return pass;
}

void leave_gate(int pass)
{
    if (pass < 0)
        return;
    /* Closing would not unlock it if another thread has forked meanwhile. */
    flock(pass, LOCK_UN);
    syscall(SYS_close, pass);
}
