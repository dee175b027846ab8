// What a process has measured of the calls that the policy would keep. The policy's figures are
// those of a CPU at its best, and thin calls can take ten times as long: so where they do, the
// device is tried, and gets the calls while it is clearly faster. Any thread may use it.
#pragma once

#include <pthread.h>

#include "policy.h"

enum {
    EXPERIENCE_KINDS = 64,
};

struct experience {
    pthread_mutex_t lock;
    unsigned met; // kinds, of which the newest replaces the oldest
    struct experience_kind {
        uint64_t key;
        // The last two times on each side, as multiples of the forecast. 0 until measured.
        double host[2], device[2];
        uint64_t contests; // calls since the device was first tried
    } kinds[EXPERIENCE_KINDS];
};

#define EXPERIENCE_NONE                                                                            \
    {                                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER                                                          \
    }

bool experience_prefers_device(struct experience *experience, const struct solve *solve,
                               struct forecast forecast);
// `us` is INFINITY if the device did not do the work.
void experience_note(struct experience *experience, const struct solve *solve,
                     struct forecast forecast, bool on_device, double us);
