#include "policy/relay.h"

#include <criterion/criterion.h>
#include <semaphore.h>
#include <signal.h>

static sigset_t blocked;
static sem_t delivered;

static void note_blocked(const char *text)
{
    (void)text;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    sem_post(&delivered);
}

Test(relay, its_thread_leaves_signals_to_the_others, .timeout = 60)
{
    static struct relay relay = {.deliver = note_blocked};
    sem_init(&delivered, 0, 0);
    relay_start(&relay);
    cr_assert(relay_send(&relay, "anything"));
    sem_wait(&delivered);
    relay_stop(&relay);

    sigset_t own;
    pthread_sigmask(SIG_BLOCK, NULL, &own);
    const int awaited[] = {SIGHUP, SIGINT, SIGTERM, SIGCHLD};
    for (size_t i = 0; i < sizeof awaited / sizeof *awaited; i++) {
        cr_expect(sigismember(&blocked, awaited[i]), "signal %d", awaited[i]);
        cr_expect_not(sigismember(&own, awaited[i]), "signal %d", awaited[i]);
    }
    cr_expect_not(sigismember(&blocked, SIGBUS) || sigismember(&blocked, SIGSEGV));
}
