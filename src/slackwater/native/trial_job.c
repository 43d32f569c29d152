/*
 * The job that a node saves and restores to prove that it can. Linked statically, to run in an empty root.
 *
 * It has what most real jobs have: memory, an open file, a listening socket and a log. Each connection gets
 * the next number of a count that only its memory holds, and the file and the log get the same.
 */
#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: trial-job PORT FILE\n", stderr);
        return 2;
    }
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(atoi(argv[1])), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int file = open(argv[2], O_WRONLY | O_CREAT, 0600);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (file < 0 || listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener, 1) != 0) {
        perror("trial-job");
        return 1;
    }
    dprintf(STDOUT_FILENO, "ready\n");
    for (int count = 1;;) {
        int client = accept(listener, NULL, NULL);
        if (client < 0)
            continue;
        dprintf(file, "%d\n", count);
        dprintf(STDOUT_FILENO, "%d\n", count);
        dprintf(client, "%d\n", count++);
        close(client);
    }
}
