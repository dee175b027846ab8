// Whether the machine is crowded: it has no idle processor. The kernel then wakes a thread on the
// core of its waker, so a client, gemmd and a worker that spun for each other would only stand in
// each other's way. Each thread that spins has a struct of its own.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    CROWD_GLANCE_NS = 50000, // a pause within a stream of small jobs, too short to spend on asking
};

struct crowd {
    long processors;
    uint64_t asked_ns;
    bool was_found;
};

void crowd_init(struct crowd *crowd);
// It asks the kernel, unless it has done so lately or the thread has not waited for long. Where it
// last found a crowd, a glance is long enough.
bool crowd_is_there(struct crowd *crowd, uint64_t now_ns, uint64_t waited_ns);
