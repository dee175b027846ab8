#include "crew.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    SHARE_BYTES = 256 << 10, // about 25 µs of work, which repays waking a thread
    USUAL_MAX_THREADS = 12,  // more add no bandwidth
    LINGER_NS = 300000,      // in which a job's next copy usually comes
    STREAM_BYTES = 2 << 20,  // from which a copy would only push itself out of the caches
};

static void wake(_Atomic uint32_t *counter, unsigned threads)
{
    syscall(SYS_futex, counter, FUTEX_WAKE_PRIVATE, threads, NULL, NULL, 0);
}

// A helper yields as it spins. Its core may also be gemmd's or the worker's, which between two
// copies have to move the first over the bus.
static void await_change(_Atomic uint32_t *counter, uint32_t value, uint64_t spin_ns, bool yields)
{
    for (uint64_t end = thread_now_ns() + spin_ns; *counter == value && thread_now_ns() < end;) {
        if (yields)
            sched_yield();
    }
    while (*counter == value)
        syscall(SYS_futex, counter, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
}

void crew_init(struct crew *crew, unsigned threads)
{
    if (threads == 0) {
        unsigned cores = thread_cores();
        threads = cores - cores / 4; // the daemon and its worker need some
        threads = threads < USUAL_MAX_THREADS ? threads : USUAL_MAX_THREADS;
    }
    *crew = (struct crew){.wanted = (threads < CREW_MAX_THREADS ? threads : CREW_MAX_THREADS) - 1};
    pthread_mutex_init(&crew->turn, NULL);
    crowd_init(&crew->crowd);
}

void crew_destroy(struct crew *crew)
{
    crew->dismissed = true;
    crew->offered--; // which offers nothing
    wake(&crew->offered, INT_MAX);
    for (unsigned i = 0; i < crew->started; i++)
        pthread_join(crew->helpers[i], NULL);
}

// The copy cannot end, and so stays as it is, while a share of it is taken and not finished.
static void take_shares(struct crew *crew, uint32_t offered)
{
    for (uint32_t share = crew->taken; (int32_t)(offered - share) > 0;) {
        if (!atomic_compare_exchange_weak(&crew->taken, &share, share + 1))
            continue;
        uint64_t count = SHARE_BYTES / crew->copy.element_size;
        uint64_t first = (share - crew->first) * count;
        array_copy_range(&crew->copy, first, smaller(crew->copy.elements - first, count));
        if (++crew->finished == offered)
            wake(&crew->finished, 1);
        share = crew->taken;
    }
}

static void *help(void *argument)
{
    struct crew *crew = argument;
    for (uint32_t offered; offered = crew->offered, !crew->dismissed;) {
        take_shares(crew, offered);
        await_change(&crew->offered, offered, crew->lingers ? LINGER_NS : 0, true);
    }
    return NULL;
}

// Where no core is idle, the kernel wakes a thread on the core of its waker, and the whole crew
// would share one. So each helper has cores of its own.
static void spread(pthread_t helper, unsigned index, unsigned count)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0 || (unsigned)CPU_COUNT(&cores) < count)
        return;
    for (unsigned core = 0, seen = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &cores) && seen++ % count != index)
            CPU_CLR(core, &cores);
    }
    pthread_setaffinity_np(helper, sizeof cores, &cores);
}

void crew_run(struct crew *crew, struct array_copy copy)
{
    uint64_t bytes = copy.elements * copy.element_size, shares = divide_up(bytes, SHARE_BYTES);
    unsigned helpers = (unsigned)smaller(bytes / SHARE_BYTES / 2, crew->wanted);
    if (helpers == 0) {
        array_copy_range(&copy, 0, copy.elements);
        return;
    }
    pthread_mutex_lock(&crew->turn);
    for (; crew->started < helpers && thread_start(&crew->helpers[crew->started], help, crew);
         crew->started++)
        spread(crew->helpers[crew->started], crew->started, crew->wanted);

    crew->copy = copy;
    crew->copy.streams = bytes >= STREAM_BYTES;
    crew->lingers = !crowd_is_there(&crew->crowd, thread_now_ns(), THREAD_FOREVER);
    crew->first = crew->offered;
    uint32_t offered = crew->first + (uint32_t)shares;
    crew->offered = offered;
    wake(&crew->offered, helpers);
    take_shares(crew, offered);
    for (uint32_t finished; (finished = crew->finished) != offered;)
        await_change(&crew->finished, finished, 2 * CROWD_GLANCE_NS, false);
    pthread_mutex_unlock(&crew->turn);
}

void crew_copy(struct crew *crew, const struct array *to, const struct array *from)
{
    crew_run(crew, array_copy_plan(to, from));
}
