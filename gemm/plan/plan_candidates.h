// Every sensible way to run a product, each with its scratch and its predicted time.
#pragma once

#include <stddef.h>

#include "plan.h"

enum {
    PLAN_MAX_CANDIDATES = 245,
    PLAN_NAME_SIZE = 128,
};

struct plan_candidates {
    struct plan plans[PLAN_MAX_CANDIDATES]; // without reasons
    size_t count;
};

// On a GPU the product must read A and B. Its forced route and `reproducible` are not looked at.
void plan_candidates_list(struct plan_candidates *candidates, const struct product *product,
                          const struct device_traits *device);

// A plan that is a multiply alone.
struct plan plan_candidates_bare(gemmd_route route, double microseconds);
// Tells a candidate from the product's others, in words that a file can keep.
void plan_candidates_name(const struct plan *plan, char name[PLAN_NAME_SIZE]);

// Whether the device can run the `tma` kernel on this type and these extents.
bool plan_candidates_has_tma(const struct product *product, const struct device_traits *device);
