#include "spin.h"

#include <sched.h>
#include <time.h>

enum {
    REACH_NS = 500000,
    LEAST_CORES = 4,
    MOST_CREDIT = 8,
    MISS_PENALTY = 4, // one request makes a few events in a row, which must not pay for a miss
    LEAST_PAUSES = 2, // one alone may lie between two jobs that come together, but seldom
};

uint64_t spin_clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

void spin_init(struct spin *spin, uint64_t longest_ns)
{
    cpu_set_t cores;
    bool known = sched_getaffinity(0, sizeof cores, &cores) == 0;
    *spin = (struct spin){
        .longest_ns = longest_ns,
        .has_cores = !known || CPU_COUNT(&cores) >= LEAST_CORES,
    };
    crowd_init(&spin->crowd);
}

bool spin_is_allowed(const struct spin *spin)
{
    return spin->has_cores && spin->longest_ns > 0;
}

void spin_note_work(struct spin *spin, uint64_t now_ns)
{
    uint64_t pause_ns = now_ns - spin->worked_ns;
    if (pause_ns > REACH_NS && !spin->expected) { // a task's own time says nothing of its client
        spin->credit = spin->credit > MISS_PENALTY ? spin->credit - MISS_PENALTY : 0;
        spin->pauses = pause_ns > spin->longest_ns ? 0 : spin->pauses + 1;
    } else if (spin->credit < MOST_CREDIT) {
        spin->credit++;
    }
    spin->worked_ns = now_ns;
    spin->expected = false;
}

bool spin_goes_on(struct spin *spin, uint64_t now_ns, bool expects)
{
    uint64_t pause_ns = now_ns - spin->worked_ns;
    spin->expected = expects;
    if (!spin->has_cores || pause_ns >= spin->longest_ns)
        return false;
    bool pays =
        expects || spin->pauses >= LEAST_PAUSES || (pause_ns < REACH_NS && spin->credit > 0);
    return pays && !crowd_is_there(&spin->crowd, now_ns, pause_ns);
}
