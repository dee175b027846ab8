// A call lasts about 100 µs, in which no sleeping thread could be woken to any gain. So helpers are
// started once a run of such calls has gone on for a while, never sleep, and end with the run. Each
// has the same share of every call, and so finds in its own cache the lines that the last one read.
#include "gather.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

#include "policy.h"
#include "vocabulary/dtype.h"

enum {
    CACHE_LINE = 64,
    MOST_THREADS = 12,
    LEAST_COUNT = 1024,          // elements of a call
    LEAST_SHARE = 256,           // and of a share
    SLOW_CALL_NS = 20000,        // a quicker one is not worth sharing
    LONG_RUN = 64,               // slow calls, which repay starting a thread many times
    PAUSE_NS = 1000000,          // between two calls, which ends a run
    SPIN_NS = 50000,             // before a waiting thread offers its core to others
    MOST_LOSS_NS = 5000000,      // on a busy machine, after which the helpers leave
    REST_NS = 40 * MOST_LOSS_NS, // and stay away
};

typedef void copy_function(const void *count, const void *from, const void *from_step, void *to,
                           const void *to_step);

// A library that expects integers of 32 bits reads the low halves.
struct copy {
    copy_function *function;
    int64_t count, from_step, to_step;
    const char *from;
    char *to;
};

enum share_state {
    SHARE_DONE,
    SHARE_OFFERED,
    SHARE_TAKEN,
};

static struct gather {
    atomic_bool is_taken; // by a caller, who then has this paragraph and the shares that are done
    unsigned slow_calls;  // in this run, while it has no helpers
    unsigned threads;     // with the caller
    double element_ns;    // in the last call without helpers
    int64_t loss_ns;      // against that
    int64_t rest_end_ns;

    _Alignas(CACHE_LINE) _Atomic int64_t active_ns; // when a call last began or ended
    atomic_uint shift; // odd while there are helpers, who leave when it changes
    struct share {
        _Alignas(CACHE_LINE) _Atomic enum share_state state;
        struct copy copy;
    } shares[MOST_THREADS];
} gather;

static int64_t gather_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void gather_run(const struct copy *copy)
{
    copy->function(&copy->count, copy->from, &copy->from_step, copy->to, &copy->to_step);
}

static bool gather_take(struct share *share)
{
    enum share_state offered = SHARE_OFFERED;
    if (share->state != offered ||
        !atomic_compare_exchange_strong(&share->state, &offered, SHARE_TAKEN))
        return false;
    gather_run(&share->copy);
    share->state = SHARE_DONE;
    return true;
}

// Helpers

static void *gather_help(void *post);

static void gather_dismiss(unsigned shift)
{
    atomic_compare_exchange_strong(&gather.shift, &shift, shift + 1);
}

// Each helper starts the next, so that the caller pays for one.
static void gather_start_helper(unsigned shift, unsigned place, unsigned threads)
{
    int saved_errno = errno;
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV); // A fault in the program's memory is for its handler, if it has one.
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t helper;
    uintptr_t post = (uintptr_t)shift << 16 | threads << 8 | place;
    if (pthread_create(&helper, NULL, gather_help, (void *)post) == 0)
        pthread_detach(helper);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = saved_errno;
}

// A call that touches new pages outlasts a pause. One that was left by longjmp never ends.
static bool gather_run_goes_on(int64_t now_ns)
{
    if (now_ns - gather.active_ns < PAUSE_NS)
        return true;
    int64_t patience_ns = gather.is_taken ? REST_NS : PAUSE_NS;
    return now_ns - gather.active_ns < patience_ns;
}

static void *gather_help(void *post)
{
    unsigned shift = (unsigned)((uintptr_t)post >> 16);
    unsigned threads = (uint8_t)((uintptr_t)post >> 8), place = (uint8_t)(uintptr_t)post;
    if (place + 1 < threads)
        gather_start_helper(shift, place + 1, threads);
    for (int64_t now = gather_now_ns(), worked = now;
         gather.shift == shift && gather_run_goes_on(now); now = gather_now_ns()) {
        if (gather_take(&gather.shares[place]))
            worked = gather_now_ns();
        else if (now - worked > SPIN_NS)
            sched_yield();
    }
    gather_dismiss(shift);
    return NULL;
}

// No more threads than the program's BLAS would use, and a quarter of the cores stay free.
static void gather_hire(void)
{
    struct policy policy;
    policy_count_cores(&policy);
    unsigned threads = policy.cores - policy.cores / 4;
    threads = threads < policy.threads ? threads : policy.threads;
    gather.threads = threads < MOST_THREADS ? threads : MOST_THREADS;
    if (gather.threads > 1)
        gather_start_helper(++gather.shift, 1, gather.threads);
}

// Calls

// The caller does any share that its helper has not taken, so none needs to have run.
static void gather_share(const struct copy *whole, int64_t size)
{
    int64_t most = whole->count / LEAST_SHARE;
    int64_t count = most < gather.threads ? most : gather.threads;
    for (int64_t i = count - 1; i >= 0; i--) {
        int64_t first = whole->count * i / count;
        struct share *share = &gather.shares[i];
        share->copy = *whole;
        share->copy.count = whole->count * (i + 1) / count - first;
        share->copy.from += first * whole->from_step * size;
        share->copy.to += first * whole->to_step * size;
        share->state = SHARE_OFFERED;
    }
    for (int64_t i = 0; i < count; i++)
        gather_take(&gather.shares[i]);
    for (int64_t i = 0, since = gather_now_ns(); i < count; i++) {
        while (gather.shares[i].state != SHARE_DONE) {
            if (gather_now_ns() - since > SPIN_NS)
                sched_yield();
        }
    }
}

static void gather_note_alone(int64_t count, int64_t ns, int64_t now_ns)
{
    if (ns < SLOW_CALL_NS || now_ns < gather.rest_end_ns || ++gather.slow_calls < LONG_RUN)
        return;
    gather.element_ns = (double)ns / (double)count;
    gather.loss_ns = gather.slow_calls = 0;
    gather_hire();
}

static void gather_note_shared(unsigned shift, int64_t count, int64_t ns, int64_t now_ns)
{
    gather.loss_ns += ns - (int64_t)(gather.element_ns * (double)count);
    if (gather.loss_ns < -REST_NS) // Gains pay for page faults, but only so far.
        gather.loss_ns = -REST_NS;
    if (gather.loss_ns > MOST_LOSS_NS) {
        gather.rest_end_ns = now_ns + REST_NS;
        gather_dismiss(shift);
    }
}

// What a copy does to vectors that overlap depends on its order.
static bool gather_may_share(const struct copy *copy, int64_t size)
{
    if (copy->count < LEAST_COUNT || copy->from_step < 1 || copy->to_step < 1 ||
        (copy->from_step < CACHE_LINE / size && copy->to_step < CACHE_LINE / size))
        return false;
    return copy->from + ((copy->count - 1) * copy->from_step + 1) * size <= copy->to ||
           copy->to + ((copy->count - 1) * copy->to_step + 1) * size <= copy->from;
}

static void gather_reset_in_child(void)
{
    gather = (struct gather){0};
}

static void gather_prepare_process(void)
{
    pthread_atfork(NULL, NULL, gather_reset_in_child);
}

static void gather_prepare(struct host *host)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int saved_errno = errno;
    pthread_once(&once, gather_prepare_process);
    if (!host->function)
        host_find(host);
    errno = saved_errno;
}

static __attribute__((noinline)) void gather_consider(const void *count, const void *from,
                                                      const void *from_step, void *to,
                                                      const void *to_step, struct host *host)
{
    gather_prepare(host);
    int64_t size = dtype_size(host->dtype);
    struct copy copy = {(copy_function *)host_require(host),
                        host_load(host, count, 0),
                        host_load(host, from_step, 0),
                        host_load(host, to_step, 0),
                        from,
                        to};
    if (!gather_may_share(&copy, size) || atomic_exchange(&gather.is_taken, true)) {
        copy.function(count, from, from_step, to, to_step);
        return;
    }
    int64_t start = gather_now_ns();
    if (start - gather.active_ns >= PAUSE_NS)
        gather.slow_calls = 0;
    gather.active_ns = start;

    unsigned shift = gather.shift;
    if (shift % 2)
        gather_share(&copy, size);
    else
        gather_run(&copy);

    int64_t end = gather_now_ns();
    gather.active_ns = end;
    if (shift % 2)
        gather_note_shared(shift, copy.count, end - start, end);
    else
        gather_note_alone(copy.count, end - start, end);
    gather.is_taken = false;
}

void gather_copy(const void *count, const void *from, const void *from_step, void *to,
                 const void *to_step, struct host *host)
{
    copy_function *function = (copy_function *)host->function;
    if (function && host_load(host, count, 0) < LEAST_COUNT)
        function(count, from, from_step, to, to_step);
    else
        gather_consider(count, from, from_step, to, to_step, host);
}
