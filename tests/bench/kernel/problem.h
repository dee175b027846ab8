// A shape with random operands on the device, in enough copies to rotate through several times the
// cache, and the contenders that multiply it. Each contender's result is checked as it enters.
#pragma once

#include "cases.h"
#include "rig.h"

// It borrows the rig's memory.
struct problem {
    struct rig *rig;
    struct product product;               // the first copy
    uint64_t input_stride, output_stride; // in bytes, from one copy to the next
    uint64_t copies;
    struct view kinds; // of a packed B: its values, with a column for each kind of row
};

bool problem_place(struct problem *problem, struct rig *rig, struct rig_memory *memory,
                   const struct kernel_case *item, struct error *error);

// gemmd with this plan, whose scratch the rig already has. `*route` is the one that it took.
bool problem_enter_plan(const struct problem *problem, const struct plan *plan,
                        struct contender *contender, gemmd_route *route, struct error *error);

// The fastest of cuBLASLt's candidates and, unless `first` is NULL or that is the fastest, its
// first. Neither takes part if the library refuses the product. False if its result is wrong.
bool problem_enter_peer(const struct problem *problem, struct contender *fastest,
                        struct contender *first, struct error *error);

// The same around the copies of a caller who pads by hand, in the rig's memory for that.
bool problem_enter_padding(const struct problem *problem, struct contender *fastest,
                           struct error *error);

// Checks and times one plan on its own.
bool problem_time_plan(const struct problem *problem, const struct plan *plan, double *microseconds,
                       struct error *error);
