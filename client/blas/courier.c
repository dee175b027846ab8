#include "courier.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

struct courier {
    pthread_mutex_t turn; // held by the thread whose errand it is
    pthread_mutex_t lock;
    pthread_cond_t changed;
    const struct courier_errand *errand;
    bool running;
    int failure; // an errno, if the errand was dropped
};

#define COURIER_AT_REST                                                                            \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER  \
    }

static struct courier courier = COURIER_AT_REST;

static void courier_end_errand(int failure)
{
    courier.errand = NULL;
    courier.failure = failure;
    pthread_cond_signal(&courier.changed);
}

static bool courier_await_errand(unsigned idle_ms)
{
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    long ns = end.tv_nsec + idle_ms * 1000000L;
    end = (struct timespec){end.tv_sec + ns / 1000000000, ns % 1000000000};
    while (!courier.errand &&
           pthread_cond_clockwait(&courier.changed, &courier.lock, CLOCK_MONOTONIC, &end) == 0)
        continue;
    return courier.errand != NULL;
}

static void *courier_serve(void *unused)
{
    int failure = close_range(0, ~0U, CLOSE_RANGE_UNSHARE) == 0 ? 0 : errno;
    pthread_mutex_lock(&courier.lock);
    if (failure) {
        courier_end_errand(failure);
    } else {
        struct courier_errand errand;
        do {
            errand = *courier.errand;
            errand.run(errand.context);
            courier_end_errand(0);
        } while (courier_await_errand(errand.idle_ms()));
        errand.leave();
    }
    courier.running = false;
    pthread_mutex_unlock(&courier.lock);
    return unused;
}

// A process's last thread calls exit, which flushes the program's files. So that must not be the
// courier: this thread has the program's descriptors, and outlives it.
static void *courier_escort(void *unused)
{
    pthread_t thread;
    int failure = pthread_create(&thread, NULL, courier_serve, NULL);
    if (!failure) {
        pthread_join(thread, NULL);
        return unused;
    }
    pthread_mutex_lock(&courier.lock);
    courier.running = false;
    courier_end_errand(failure);
    pthread_mutex_unlock(&courier.lock);
    return unused;
}

static void courier_start(void)
{
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV); // A fault in the program's memory is for its handler, if it has one.
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t escort;
    int failure = pthread_create(&escort, NULL, courier_escort, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    courier.running = !failure;
    if (failure)
        courier_end_errand(failure);
    else
        pthread_detach(escort);
}

bool courier_send(const struct courier_errand *errand, struct error *error)
{
    pthread_mutex_lock(&courier.turn);
    pthread_mutex_lock(&courier.lock);
    courier.errand = errand;
    if (!courier.running)
        courier_start();
    pthread_cond_signal(&courier.changed);
    while (courier.errand)
        pthread_cond_wait(&courier.changed, &courier.lock);
    int failure = courier.failure;
    pthread_mutex_unlock(&courier.lock);
    pthread_mutex_unlock(&courier.turn);
    errno = failure;
    return !failure || error_from_errno(error, "cannot start a thread with descriptors of its own");
}

void courier_forget(void)
{
    courier = (struct courier)COURIER_AT_REST;
}
