// A plan applied to one product and one scratch: the views on which each step works. The planner
// takes the scratch's size and the plan's cost from this, and the CUDA back end carries it out.
#pragma once

#include "plan.h"

struct binding {
    struct copy copies[PLAN_MAX_STEPS]; // what each step but the multiply writes and reads
    struct product inner;               // what is multiplied
    uint64_t scratch_size;
};

// The scratch starts at `scratch`. The product may have fewer matrices than the one planned.
void binding_make(struct binding *binding, const struct plan *plan, const struct product *product,
                  uint64_t scratch);

// The product whose D is the bare sums, as a multiply leaves them for a STEP_FINISH.
struct product binding_without_epilogue(const struct product *product);

// What a plan on a `tma` route asks of that kernel. tma.h defines the struct.
struct tma_options binding_tma_options(const struct plan *plan);
