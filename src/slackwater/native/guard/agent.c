#include "agent.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "files.h"

enum { RECONNECT_MS = 10, NO_ANSWER = -1 };

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static int left_ms(const struct conversation *conversation)
{
    int64_t left = conversation->deadline_ms - now_ms();
    return left < 0 ? 0 : left > INT_MAX ? INT_MAX : left;
}

/* Gives a socket, or minus the error. It never blocks. */
static int connect_to_agent(int type)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!path_of(SOCKET_NAME, address.sun_path, sizeof address.sun_path))
        return -ENAMETOOLONG;
    int connection = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connection >= 0 && connect(connection, (struct sockaddr *)&address, sizeof address) == 0)
        return connection;
    int error = errno;
    if (connection >= 0)
        close(connection);
    return -error;
}

/* A socket of the wrong type is refused in another way if someone listens, and that wakes nobody. */
bool agent_is_listening(void)
{
    int outcome = connect_to_agent(SOCK_DGRAM);
    if (outcome >= 0)
        close(outcome);
    return outcome == -EPROTOTYPE;
}

struct conversation begin_conversation(uint32_t max_stall_ms)
{
    return (struct conversation){.socket = -1, .deadline_ms = now_ms() + max_stall_ms};
}

void end_conversation(struct conversation *conversation)
{
    if (conversation->socket < 0)
        return;
    /* Closing would not end the stream if another thread has forked meanwhile. */
    shutdown(conversation->socket, SHUT_RDWR);
    close(conversation->socket);
    conversation->socket = -1;
}

static int exchange(const struct conversation *conversation, struct request *request)
{
    request->wait_ms = left_ms(conversation);
    /* An agent that refuses a stream may answer and close it before the request is sent. */
    if (send(conversation->socket, request, sizeof *request, MSG_NOSIGNAL) < 0 && errno != EPIPE)
        return NO_ANSWER;
    for (int left; (left = left_ms(conversation));) {
        unsigned char answer;
        poll(&(struct pollfd){conversation->socket, POLLIN, 0}, 1, left);
        ssize_t received = recv(conversation->socket, &answer, 1, 0);
        if (received == 1)
            return answer;
        if (received == 0 || (errno != EAGAIN && errno != EINTR))
            break;
    }
    return NO_ANSWER;
}

bool ask_for_room(struct conversation *conversation, struct request *request)
{
    for (; left_ms(conversation); poll(NULL, 0, RECONNECT_MS)) {
        if (conversation->socket < 0) {
            conversation->socket = connect_to_agent(SOCK_STREAM);
            /* EAGAIN is a full backlog. */
            conversation->has_met_agent |= conversation->socket >= 0 || conversation->socket == -EAGAIN;
            if (!conversation->has_met_agent)
                break;
            if (conversation->socket < 0)
                continue;
            /* A new agent has made no room yet that could have been too little. */
            request->attempt = request->attempt > 0;
        }
        int answer = exchange(conversation, request);
        if (answer != NO_ANSWER)
            return answer == ANSWER_ROOM_MADE;
        if (!left_ms(conversation))
            break;
        end_conversation(conversation);
    }
    return false;
}
