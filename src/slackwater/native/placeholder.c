/*
 * PID 1 of a pod that a flash job resumes in.
 *
 * The agent restores the job into a PID namespace nested in this container's. When CRIU exits, the kernel
 * makes the job our child. From then on we pass signals down and the exit code up, with no help from the
 * agent, and the job cannot outlive the container. Linked statically, to run in any image.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guard/protocol.h"

/* Tells the job from the orphans of `kubectl exec`: only the job is PID 1 of a nested namespace. */
static bool is_job(pid_t pid)
{
    char path[64], line[256];
    int parent = 0, outer = 0, inner = 0;

    snprintf(path, sizeof path, "/proc/%d/status", pid);
    FILE *status = fopen(path, "re");
    if (!status)
        return false;
    while (fgets(line, sizeof line, status)) {
        sscanf(line, "PPid: %d", &parent);
        sscanf(line, "NSpid: %d %d", &outer, &inner);
    }
    fclose(status);
    return parent == getpid() && inner == 1;
}

static pid_t find_job(void)
{
    pid_t job = 0;
    DIR *proc = opendir("/proc");
    if (!proc)
        return 0;
    for (struct dirent *entry; !job && (entry = readdir(proc));) {
        pid_t pid = atoi(entry->d_name);
        if (pid > 1 && is_job(pid))
            job = pid;
    }
    closedir(proc);
    return job;
}

static void reap_children(void)
{
    for (;;) {
        siginfo_t child = {0};
        /* WNOWAIT keeps the child's /proc entry for is_job. */
        if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) != 0 || child.si_pid == 0)
            return;
        if (is_job(child.si_pid))
            exit(child.si_code == CLD_EXITED ? child.si_status : 128 + child.si_status);
        waitpid(child.si_pid, NULL, 0);
    }
}

static int stand_in(void)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    for (;;) {
        int received = sigwaitinfo(&all, NULL);
        reap_children();
        if (received < 0 || received == SIGCHLD)
            continue;
        pid_t job = find_job();
        if (job)
            kill(job, received);
        else if (received == SIGTERM || received == SIGINT)
            return 128 + received;
    }
}

static int copy_file(const char *origin, const char *destination)
{
    ssize_t sent = -1;
    int source = open(origin, O_RDONLY);
    int copy = source < 0 ? -1 : open(destination, O_WRONLY | O_CREAT | O_TRUNC, 0755);
    if (copy >= 0)
        while ((sent = sendfile(copy, source, NULL, 1 << 20)) > 0) {}
    if (sent < 0 || fchmod(copy, 0755) != 0 || close(copy) != 0) {
        perror(source < 0 ? origin : destination);
        return 1;
    }
    return 0;
}

/* An init container copies this program to a volume, since the job's own image does not have it. */
static int install(const char *destination)
{
    return copy_file("/proc/self/exe", destination);
}

/* What an earlier run has written stays: it may be mapped, and the agent may have changed it. */
static int write_once(const char *path, const void *content, ssize_t size)
{
    int file = open(path, O_WRONLY | O_CREAT, 0644);
    if (file < 0 || (lseek(file, 0, SEEK_END) == 0 && write(file, content, size) != size) ||
        fchmod(file, 0644) != 0 || close(file) != 0) {
        perror(path);
        return 1;
    }
    return 0;
}

/* The GPU guard lies next to this program. */
static int install_guard(const char *directory)
{
    static const char preload[] = "/.slackwater-guard/guard.so\n";
    char program[PATH_MAX] = "", guard[PATH_MAX];
    int previous = open(".", O_PATH);
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0 || chdir(directory) != 0) {
        perror(directory);
        return 1;
    }
    snprintf(guard, sizeof guard, "%s/guard.so", dirname(program));
    return copy_file(guard, "guard.so") || write_once(GATE_NAME, &(gate_flag){0}, sizeof(gate_flag)) ||
           write_once("ld.so.preload", preload, strlen(preload)) || fchdir(previous) != 0;
}

/* PID 1 gets no signal that it neither blocks nor handles. */
static int await_signal(int expected)
{
    sigset_t awaited;
    int received;
    sigemptyset(&awaited);
    sigaddset(&awaited, expected);
    sigaddset(&awaited, SIGTERM);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    while ((received = sigwaitinfo(&awaited, NULL)) < 0) {}
    return received == expected ? 0 : 128 + received;
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "guard") == 0)
        return install_guard(argv[2]);
    if (argc == 5 && strcmp(argv[3], "guard") == 0) {
        if (install_guard(argv[4]) != 0)
            return 1;
        argc = 3;
    }
    if (argc == 3 && strcmp(argv[1], "install") == 0)
        return install(argv[2]);
    if (argc == 2 && strcmp(argv[1], "wait") == 0)
        return stand_in();
    /* An init container that lasts until the agent has brought back a saved directory. */
    if (argc == 3 && strcmp(argv[1], "receive") == 0)
        return install(argv[2]) || await_signal(SIGUSR1);
    /* A preStop hook, which keeps the kubelet's signals from the job while the agent saves it. */
    if (argc == 2 && strcmp(argv[1], "hold") == 0)
        return await_signal(SIGTERM);
    fputs("usage: placeholder {install | receive} DESTINATION [guard DIR] | guard DIR | wait | hold\n",
          stderr);
    return 2;
}
