// The planner: a pure function from a validated product and a device to the way it will run. Of a
// view's `start` it uses only the alignment, so a plan made from offsets holds for addresses.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "traits.h"
#include "vocabulary/error.h"
#include "vocabulary/product.h"

enum step_kind {
    STEP_COPY,     // an input into the scratch, or D out of it. FP8 may be widened to f16
    STEP_FEED,     // a copy of an input that the `tma` kernel makes itself, while it multiplies
    STEP_SPLIT,    // an f32 or c64 input into slices of a 16-bit type, for the `tma` kernel
    STEP_MULTIPLY, // with the epilogue, unless a STEP_FINISH follows
    STEP_FINISH,   // the epilogue, from sums in the scratch to D
    STEP_SELECT,   // from the scores to the D of a top_k. The steps before it see the scores as D
    STEP_REORDER,  // A into the scratch, in the order in which a packed B keeps its columns
};

// All but a multiply and a select have a matrix in the scratch, of the operand's shape.
struct step {
    enum step_kind kind;
    enum operand operand;
    gemmd_dtype dtype;
    enum view_layout layout;
};

enum {
    PLAN_MAX_STEPS = OPERAND_COUNT + 2,
    PLAN_MOST_SCORES = 256 << 20, // bytes; whoever cuts or merges keeps `scores_size` to this
    PLAN_ALGORITHMS = 8,
    PLAN_SHORT_MICROSECONDS = 60, // beyond which the host's time to launch is of no account
};

// Extents that the multiply rounds up, into the zeros around its operands.
struct rounding {
    bool m, n, k;
};

// Plain data without addresses, which may be cached and sent to a worker. binding.h applies it to a
// product.
struct plan {
    struct step steps[PLAN_MAX_STEPS];
    unsigned step_count;
    uint64_t scratch_size; // device memory, on 256 bytes, that the caller lends to the back end
    uint64_t scores_size;  // at its end, for a STEP_SELECT; 0 if the multiply's kernel selects
    double microseconds;   // the predicted device time

    // How the multiply runs: see padded.h, tma.h and packed.h, in kernels/.
    gemmd_route route;
    unsigned tile, splits, cluster, phases;
    unsigned
        algorithm; // which of the sound ones that cuBLASLt proposes; its first, if it has fewer
    struct rounding rounding;
    unsigned alignment; // inputs with less are copied; 0 takes every operand as it is

    char reason[128];
};

// Fails with GEMMD_UNSUPPORTED if the product forces a route that cannot compute it, or asks for a
// `reproducible` that cannot be kept. A forced route gains `repack+` if it cannot read the operands
// as they lie, and loses it if there is nothing to copy. Only plans with that prefix need scratch,
// and those that store scores.
bool plan_choose(const struct product *product, const struct device_traits *device,
                 struct plan *plan, struct error *error);

struct tuning;

// The same with what has been measured, if `tuning` is not NULL; and with only its factors.
bool plan_choose_tuned(const struct product *product, const struct device_traits *device,
                       const struct tuning *tuning, struct plan *plan, struct error *error);
bool plan_choose_by_rates(const struct product *product, const struct device_traits *device,
                          const struct tuning *tuning, struct plan *plan, struct error *error);

// plan_choose among the routes that copy nothing, for when the pool has none to lend.
bool plan_choose_in_place(const struct product *product, const struct device_traits *device,
                          struct plan *plan, struct error *error);

// What a short job takes, counting the time that a worker's thread spends on launching it.
double plan_time_with_launches(const struct plan *plan);
