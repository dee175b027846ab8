#include "parallel.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "vocabulary/view.h"

enum {
    MOST_THREADS = 64,
    OPERATIONS_PER_CALL = 1 << 20,
};

struct loop {
    uint64_t count, step;
    parallel_body *body;
    void *context;
    atomic_uint_fast64_t next;
    atomic_bool stopped;
};

static void *work(void *argument)
{
    struct loop *loop = argument;
    while (!loop->stopped) {
        uint64_t first = atomic_fetch_add(&loop->next, loop->step);
        if (first >= loop->count)
            break;
        uint64_t end = loop->count - first < loop->step ? loop->count : first + loop->step;
        if (!loop->body(loop->context, first, end))
            loop->stopped = true;
    }
    return NULL;
}

static unsigned count_threads(uint64_t calls)
{
    cpu_set_t cores;
    if (calls <= 1 || sched_getaffinity(0, sizeof cores, &cores) != 0)
        return 1;
    return (unsigned)fmin(fmin((double)calls, CPU_COUNT(&cores)), MOST_THREADS);
}

bool parallel_for(uint64_t count, double cost, parallel_body *body, void *context)
{
    struct loop loop = {
        .count = count,
        .step = (uint64_t)ceil(OPERATIONS_PER_CALL / (cost + 1)),
        .body = body,
        .context = context,
    };
    pthread_t threads[MOST_THREADS];
    unsigned started = 0, wanted = count_threads(divide_up(count, loop.step));
    while (started + 1 < wanted && pthread_create(&threads[started], NULL, work, &loop) == 0)
        started++;
    work(&loop);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    return !loop.stopped;
}
