// Which calls are worth the trip to the GPU. The answer comes from predicted times, and so is the
// same on every run. experience.h has the second opinion, from measured ones.
#pragma once

#include "vocabulary/routine.h"

struct policy {
    double min_flops;
    bool forced;      // min_flops is the user's, and the only rule
    bool learns;      // from measured times
    unsigned cores;   // that the process may run on
    unsigned threads; // of those, how many the program's BLAS uses
};

struct policy policy_from_environment(void);
void policy_count_cores(struct policy *policy); // sets the last two alone, for the calling thread

struct forecast {
    double host_us, device_us; // the latter with the trip there and back
    double caution_us;         // of device_us, which a good host would not need
};

// For a device that multiplies at `rate` operations a microsecond, with `bytes` to move.
struct forecast policy_forecast(const struct policy *policy, const struct solve *solve,
                                double bytes, double rate);
// Whether it would be done sooner than the program's BLAS. A rate of INFINITY asks whether any
// device could be.
bool policy_prefers_device(const struct policy *policy, const struct solve *solve, double bytes,
                           double rate);
