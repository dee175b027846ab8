#include "relay.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

// ThreadSanitizer would hold back a signal that this thread took, until its recv returned.
static void block_signals(void)
{
    sigset_t all;
    sigfillset(&all);
    sigdelset(&all, SIGBUS); // a fault that is blocked kills without a sanitizer's report
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
}

static void *deliver_all(void *argument)
{
    const struct relay *relay = argument;
    char text[RELAY_TEXT_SIZE];
    block_signals();
    while (TEMP_FAILURE_RETRY(recv(relay->ends[1], text, sizeof text, 0)) > 0)
        relay->deliver(text);
    return NULL;
}

void relay_start(struct relay *relay)
{
    relay->running = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, relay->ends) == 0 &&
                     pthread_create(&relay->thread, NULL, deliver_all, relay) == 0;
}

bool relay_send(struct relay *relay, const char *text)
{
    if (relay->running)
        return send(relay->ends[0], text, strlen(text) + 1, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
    relay->deliver(text);
    return true;
}

void relay_stop(struct relay *relay)
{
    struct timespec limit;
    if (!relay->running)
        return;
    shutdown(relay->ends[0], SHUT_WR);
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec++;
    if (pthread_timedjoin_np(relay->thread, NULL, &limit) != 0)
        pthread_detach(relay->thread);
}
