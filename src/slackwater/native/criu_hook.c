/*
 * CRIU's action script. It runs at each stage of a dump or a restore, and CRIU gives up if it fails.
 *
 * At a restore it needs nothing from the agent, which may have died by then.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* One number on every architecture, and missing from older headers. */
enum { MOUNT_SETATTR = 442, RECURSIVE = 0x8000, NO_SYMLINKS = 0x200000 };

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

/* The job stays frozen until the agent has saved its files. Both are pipes, so a dead agent says no. */
static bool await_files(void)
{
    char byte = 1;
    int saved = open(variable("SLACKWATER_SAVED"), O_RDONLY);
    int frozen = open(variable("SLACKWATER_FROZEN"), O_WRONLY);
    return saved >= 0 && frozen >= 0 && write(frozen, &byte, 1) == 1 && read(saved, &byte, 1) == 1;
}

/* CRIU has reopened the job's files, on mounts that follow no symlink. The job itself may follow them. */
static bool allow_symlinks(void)
{
    char path[64];
    uint64_t attributes[4] = {0, NO_SYMLINKS, 0, 0};
    if (!getenv("SLACKWATER_NO_SYMLINKS"))
        return true;
    snprintf(path, sizeof path, "/proc/%s/ns/mnt", variable("CRTOOLS_INIT_PID"));
    return setns(open(path, O_RDONLY), CLONE_NEWNS) == 0 &&
           syscall(MOUNT_SETATTR, AT_FDCWD, "/", RECURSIVE, attributes, sizeof attributes) == 0;
}

/* A killed CRIU leaves a half-made process, which looks like the job to the next agent. */
static bool mark_done(void)
{
    return creat(variable("SLACKWATER_DONE"), 0600) >= 0;
}

int main(void)
{
    const char *stage = variable("CRTOOLS_SCRIPT_ACTION");
    bool done = strcmp(stage, "post-dump") == 0      ? await_files()
                : strcmp(stage, "post-restore") == 0 ? allow_symlinks()
                : strcmp(stage, "post-resume") == 0  ? mark_done()
                                                     : true;
    if (!done && errno)
        fprintf(stderr, "Error (hook): %s: %s\n", stage, strerror(errno));
    return !done;
}
