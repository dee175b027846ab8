// Which calls are worth the trip to the GPU. The answer depends on no timing, so that a program
// gives the same bits each time.
#pragma once

#include "call.h"
#include "tally.h"

struct policy {
    double min_flops;
    bool forced;    // min_flops is the user's, and the only rule
    unsigned cores; // that the program's BLAS can use
};

struct policy policy_from_environment(void);

// TALLY_OFFLOADED, or the reason against. For calls of at least min_flops.
enum tally_outcome policy_judge(const struct policy *policy, const struct call *call);
