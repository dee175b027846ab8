// A few tiny products with plans that, between them, reach every form of our kernels: for tools too
// slow for more. They are picked from the planner's candidates, so they follow the tables of tiles.
#pragma once

#include "plan/plan.h"
#include "trial.h"

enum {
    PLAN_COVER_TRIALS = 9,
    PLAN_COVER_FED_TRIALS = 4 * 8 * 3,
    PLAN_COVER_MAX_CASES = 160,
};

struct covering_case {
    struct trial trial;
    struct plan plan;
};

struct plan_cover {
    struct covering_case cases[PLAN_COVER_MAX_CASES];
    size_t count;
};

// The products whose candidates it picks from.
struct trial plan_cover_trial(unsigned index);
// The caller frees it.
struct plan_cover *plan_cover_make(const struct device_traits *device);

// Products for the tma kernel to feed: in each layout, with each of the eight shifts, inputs of a
// few lines and inputs whose last cells are ragged both ways.
struct trial plan_cover_fed_trial(unsigned index);

// Gives a candidate a reason that lists its choices.
void plan_cover_describe(struct plan *plan);
