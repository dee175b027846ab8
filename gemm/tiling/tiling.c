// Chooses the size of the parts, first for time and then for memory, and whether to run in passes.
#include "tiling.h"

#include <inttypes.h>
#include <stddef.h>

#include "tiling_forecast.h"
#include "tiling_layout.h"
#include "tiling_waves.h"
#include "vocabulary/dtype.h"

enum {
    GPU_SLICE_MICROSECONDS = 1000,
    CPU_SLICE_MICROSECONDS = 10000,
    LONE_SLICES = 4,  // in a part of a job that has the device to itself, as far as anyone knows
    ROUND_SIZE = 256, // cuts fall on multiples of this, unless memory forces smaller ones
    LONG_LINE = 32 << 10,        // bytes: see side_to_slice
    MOST_OBLONG = 4,             // a tile that keeps its lines long
    LONG_PART_SLICES = 100,      // a part that would take longer is cut along k
    LONGEST_PART_SLICES = 10000, // and if it cannot be, this is the most that it may take
    LONGEST_SUM = 1 << 24, // beyond which k is cut whatever the prediction, which is then poor
    ROOMY_DEPTH = 4,       // slots for C and D, so that copies can run ahead and behind
    TIGHT_DEPTH = 2,
    LEAST_K_FOR_PASSES = 4 * ROUND_SIZE,
    SEARCH_ROWS = 64,
    SEARCH_SLICES = 8,
};

#define REPACK_TRAFFIC 2.3   // bytes read and written for each one, and the copy's loss
#define REPACK_MARGIN 1.25   // so that a panel which only one part uses is left to that part
#define FORECAST_MARGIN 1.05 // forecasts that are nearer each other are a tie

double tiling_slice_microseconds(const struct device_traits *device)
{
    return device->kind == DEVICE_CPU ? CPU_SLICE_MICROSECONDS : GPU_SLICE_MICROSECONDS;
}

static bool stages_inputs(const struct tiling *tiling)
{
    return tiling_layout_is_staged(tiling, OPERAND_A) || tiling_layout_is_staged(tiling, OPERAND_B);
}

// Sizes are powers of two, whose counts of the kernels' own tiles fill a GPU evenly.
static void halve(struct tiling *tiling, enum dimension dimension)
{
    tiling->size[dimension] = UINT64_C(1) << (63 - __builtin_clzll(tiling->size[dimension] - 1));
    tiling_layout_measure(tiling);
}

static enum dimension longer_side(const struct tiling *tiling)
{
    return tiling->size[DIMENSION_N] >= tiling->size[DIMENSION_M] ? DIMENSION_N : DIMENSION_M;
}

// Slicing for time

static double tile_elements(const struct tiling *tiling)
{
    const uint64_t *size = tiling->size;
    return (double)size[DIMENSION_BATCH] * (double)size[DIMENSION_M] * (double)size[DIMENSION_N];
}

// Beside a running product, the bus copies long lines at about 45 GB/s, and lines of 8 or 16 KiB at
// 32. So a tile of a D on the host is made oblong if that keeps its lines long.
static enum dimension side_to_slice(const struct tiling *tiling, bool keeps_lines)
{
    const struct view *d = &tiling->product.d;
    enum dimension along = view_layout(d) == VIEW_ROW_MAJOR ? DIMENSION_N : DIMENSION_M;
    enum dimension across = along == DIMENSION_N ? DIMENSION_M : DIMENSION_N;
    if (keeps_lines && tiling_layout_is_staged(tiling, OPERAND_D) &&
        tiling->size[along] * dtype_size(d->dtype) == LONG_LINE &&
        tiling->size[along] < MOST_OBLONG * tiling->size[across])
        return across;
    return longer_side(tiling);
}

// Only jobs of one part merge. Searches of a large table gain so much by that, that they may hold
// the device for longer than other jobs.
static bool is_search(const struct tiling *tiling, double slices)
{
    return tiling->product.options.top_k && tiling->product.d.rows <= SEARCH_ROWS &&
           !tiling_layout_is_staged(tiling, OPERAND_B) && slices <= SEARCH_SLICES;
}

static void slice_by_waves(struct tiling *tiling, const struct tiling_terms *terms)
{
    double longest = tiling_slice_microseconds(terms->device) * (terms->is_alone ? LONE_SLICES : 1);
    if (tiling->plan.microseconds <= longest)
        return;
    tiling_waves_cut(tiling, terms->device, longest);
    tiling_layout_measure(tiling);
}

// Where matrices cross the bus, the overlap of copies matters more than full waves, and the parts
// are found by halving. A job that the bus binds is sliced too, so that its copies overlap.
static void slice(struct tiling *tiling, const struct tiling_terms *terms, bool keeps_lines)
{
    const struct device_traits *device = terms->device;
    double least = tiling_waves_elements(device);
    double slices =
        (tiling->plan.microseconds + tiling->bus_microseconds) / tiling_slice_microseconds(device);
    if (is_search(tiling, slices))
        return;
    if (!stages_inputs(tiling) && !tiling_layout_is_staged(tiling, OPERAND_C) &&
        !tiling_layout_is_staged(tiling, OPERAND_GATE) &&
        !tiling_layout_is_staged(tiling, OPERAND_D)) {
        slice_by_waves(tiling, terms);
        return;
    }
    double wanted = tile_elements(tiling) / slices;
    while (tile_elements(tiling) > wanted && tile_elements(tiling) > least) {
        enum dimension dimension = tiling->size[DIMENSION_BATCH] > 1
                                       ? DIMENSION_BATCH
                                       : side_to_slice(tiling, keeps_lines);
        if (dimension != DIMENSION_BATCH && tiling->size[dimension] <= ROUND_SIZE)
            break;
        halve(tiling, dimension);
    }
}

// Fitting into memory

// Best first: keep both inputs; keep one and stream the other past it, which still uploads each
// once; keep as tall a band of A as fits, and upload B once for each band.
static bool arrange(struct tiling *tiling, uint64_t depth, uint64_t limit)
{
    uint64_t rows = tiling->count[DIMENSION_M], cols = tiling->count[DIMENSION_N];
    uint64_t a_size = rows * tiling->stages[OPERAND_A].slot_size;
    uint64_t b_size = cols * tiling->stages[OPERAND_B].slot_size;
    if (a_size > 0 && b_size > 0 && rows > 1 && cols > 1 &&
        tiling_layout_arrange(tiling, (struct tiling_arrangement){0, true, depth}, limit))
        return true;
    if (b_size <= a_size &&
        tiling_layout_arrange(tiling, (struct tiling_arrangement){1, true, depth}, limit))
        return true;
    uint64_t lowest = depth == TIGHT_DEPTH ? 1 : rows;
    for (uint64_t band = rows; band >= lowest; band /= 2) {
        if (tiling_layout_arrange(tiling, (struct tiling_arrangement){band, false, depth}, limit))
            return true;
    }
    return false;
}

// Against a packed B the scratch holds rows of A, and without it a GPU is a hundred times slower.
// A dense product's scratch follows both sides, and halving for its sake ends in thin parts.
static bool wants_fewer_rows(const struct tiling *tiling, uint64_t limit)
{
    const struct packing *packing = &tiling->product.options.packing;
    bool needs_all_of_k = packing->reordered || !stages_inputs(tiling);
    return packing_is_present(packing) && needs_all_of_k && tiling->size[DIMENSION_M] > 1 &&
           tiling->scratch_size - tiling->plan.scores_size > limit / 4;
}

// Cutting k costs a pass over the partial sums, so k may stay some times longer than m and n.
static bool shrink(struct tiling *tiling, uint64_t limit)
{
    const uint64_t *size = tiling->size;
    enum dimension side = longer_side(tiling);
    bool can_cut_k = stages_inputs(tiling) && !tiling->product.options.reproducible &&
                     size[DIMENSION_K] > ROUND_SIZE;
    if (size[DIMENSION_BATCH] > 1)
        halve(tiling, DIMENSION_BATCH);
    else if (wants_fewer_rows(tiling, limit))
        halve(tiling, DIMENSION_M);
    else if (can_cut_k && (size[DIMENSION_K] / 16 > size[side] || size[side] <= ROUND_SIZE))
        halve(tiling, DIMENSION_K);
    else if (size[side] > 1)
        halve(tiling, side);
    else
        return false;
    return true;
}

static bool fit(struct tiling *tiling, const struct tiling_terms *terms, struct error *error)
{
    uint64_t limit = terms->workspace_size;
    do {
        if (tiling->parts > 1 && !tiling_layout_size_scratch(tiling, terms, UINT64_MAX, error))
            return false;
        if (tiling->plan.scores_size > PLAN_MOST_SCORES)
            continue;
        if (arrange(tiling, ROOMY_DEPTH, limit) || arrange(tiling, TIGHT_DEPTH, limit))
            return true;
        // Rather than make the tiles tiny for the sake of scratch, go without it.
        bool is_small =
            tiling->size[DIMENSION_BATCH] == 1 && tiling->size[longer_side(tiling)] <= ROUND_SIZE;
        if (is_small && tiling->scratch_size > 0 && !wants_fewer_rows(tiling, limit) &&
            tiling_layout_size_scratch(tiling, terms, 0, error) &&
            arrange(tiling, TIGHT_DEPTH, limit))
            return true;
    } while (shrink(tiling, limit));
    return error_set(error, GEMMD_OUT_OF_MEMORY,
                     "%sone row of a and one column of b, of %" PRIu64
                     " elements each, do not fit the %" PRIu64 " bytes of device memory at hand",
                     tiling->product.options.reproducible ? "reproducible: k cannot be cut, and "
                                                          : "",
                     tiling->size[DIMENSION_K], limit);
}

// A launch cannot be stopped, so neither a cancel nor another client would get past a long one.
static bool slice_along_k(struct tiling *tiling, const struct tiling_terms *terms,
                          struct error *error)
{
    double slice_time = tiling_slice_microseconds(terms->device);
    bool reproducible = tiling->product.options.reproducible;
    while (!reproducible && tiling->size[DIMENSION_K] > ROUND_SIZE &&
           (tiling->size[DIMENSION_K] > LONGEST_SUM ||
            tiling->plan.microseconds > LONG_PART_SLICES * slice_time)) {
        halve(tiling, DIMENSION_K);
        if (!fit(tiling, terms, error))
            return false;
    }
    return tiling->plan.microseconds <= LONGEST_PART_SLICES * slice_time ||
           error_set(error, GEMMD_UNSUPPORTED,
                     "%ssums of %" PRIu64 " terms would hold the device for %.0f seconds, and the "
                     "most is %.0f",
                     reproducible ? "reproducible: k cannot be cut, and " : "",
                     tiling->size[DIMENSION_K], tiling->plan.microseconds / 1e6,
                     LONGEST_PART_SLICES * slice_time / 1e6);
}

// Passes

// As few as fit. Rounding apart, the last is a full one, which has the time to download D.
static bool cut_into_passes(struct tiling *tiling, const struct tiling_terms *terms,
                            struct tiling_arrangement arrangement)
{
    double longest = LONG_PART_SLICES * tiling_slice_microseconds(terms->device);
    uint64_t limit = terms->workspace_size, length = UINT64_MAX;
    for (uint64_t full = 1; length > ROUND_SIZE; full += (full + 1) / 2) {
        // A quarter and a half of a pass come before the full ones.
        uint64_t quarter = divide_up(tiling->product.a.cols, 1 + 2 + 4 * full);
        tiling->size[DIMENSION_K] = length = round_up(4 * quarter, ROUND_SIZE);
        tiling_layout_measure(tiling);
        tiling->scratch_size = 0; // at first, to spare the planner
        if (length <= LONGEST_SUM && tiling_layout_arrange(tiling, arrangement, limit) &&
            tiling_layout_size_scratch(tiling, terms, UINT64_MAX, &(struct error){0}) &&
            4 * tiling->plan.microseconds <= longest &&
            tiling_layout_arrange(tiling, arrangement, limit))
            return true;
    }
    return false;
}

// The sums of the whole matrix if they fit, or else those of as tall a band as does.
static bool fit_passes(struct tiling *tiling, const struct tiling_terms *terms)
{
    uint64_t rows = tiling->count[DIMENSION_M];
    tiling->in_passes = true;
    for (uint64_t height = rows;; height = divide_up(height, 2)) {
        bool is_whole = height == rows;
        struct tiling_arrangement arrangement = {is_whole ? 0 : height, is_whole, ROOMY_DEPTH};
        if (cut_into_passes(tiling, terms, arrangement))
            return true;
        if (height == 1)
            return false;
    }
}

// Passes need more memory, and only the last finishes any tile. So they win a tie only if they
// upload less.
static bool passes_are_better(const struct tiling *passes, const struct tiling *plain,
                              const struct tiling_terms *terms)
{
    struct tiling_forecast with, without;
    struct error ignored;
    if (!tiling_forecast(passes, terms, &with, &ignored) ||
        !tiling_forecast(plain, terms, &without, &ignored))
        return false;
    if (with.uploaded * FORECAST_MARGIN < without.uploaded)
        return with.microseconds < without.microseconds * FORECAST_MARGIN;
    return with.microseconds * FORECAST_MARGIN < without.microseconds;
}

static void consider_passes(struct tiling *tiling, const struct tiling *whole,
                            const struct tiling_terms *terms)
{
    if (!stages_inputs(whole) || whole->product.options.reproducible || tiling->parts == 1 ||
        whole->size[DIMENSION_K] < LEAST_K_FOR_PASSES)
        return;
    struct tiling passes = *whole;
    slice(&passes, terms, true);
    if (passes.count[DIMENSION_M] * passes.count[DIMENSION_N] > 1 && fit_passes(&passes, terms) &&
        passes_are_better(&passes, tiling, terms))
        *tiling = passes;
}

// Repacking once

double tiling_repack_microseconds(const struct device_traits *device, const struct view *view)
{
    return REPACK_TRAFFIC * view_bytes(view) / device->bandwidth;
}

// A step that changes the type stays with each part, since a copy could not stand in for it.
static const struct step *find_repack(const struct tiling *tiling, enum operand operand)
{
    const struct plan *plan = &tiling->plan;
    for (const struct step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step->kind != STEP_MULTIPLY && step->operand == operand &&
            step->dtype == tiling->product.operands[operand].dtype)
            return step;
    }
    return NULL;
}

static bool keeps_slots(const struct tiling *trial, const struct tiling *tiling)
{
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (trial->stages[operand].slots < tiling->stages[operand].slots)
            return false;
    }
    return true;
}

// An input that every part would repack for itself is staged instead, if that saves time.
static void consider_repack(struct tiling *tiling, const struct tiling_terms *terms,
                            enum operand operand)
{
    const struct step *step = tiling->parts > 1 ? find_repack(tiling, operand) : NULL;
    if (!step || tiling->count[DIMENSION_K] > 1 || tiling_layout_is_staged(tiling, operand))
        return;
    struct tiling trial = *tiling;
    trial.stages[operand] =
        (struct tiling_stage){.slots = 1, .layout = step->layout, .is_repack = true};
    tiling_layout_measure(&trial);
    if (!tiling_layout_size_scratch(&trial, terms, UINT64_MAX, &(struct error){0}) ||
        !arrange(&trial, ROOMY_DEPTH, terms->workspace_size) || !keeps_slots(&trial, tiling) ||
        !tiling_layout_copies_once(&trial, operand))
        return;
    struct tiling_part first = tiling_part(tiling, 0);
    struct view whole = tiling->product.operands[operand];
    whole.batch = whole.batch_stride == 0 ? 1 : whole.batch;
    double saved = (tiling->plan.microseconds - trial.plan.microseconds) *
                   tiling_times_in(&first, &tiling->product);
    if (saved > REPACK_MARGIN * tiling_repack_microseconds(terms->device, &whole))
        *tiling = trial;
}

bool tiling_cut(struct tiling *tiling, const struct product *product,
                const struct tiling_terms *terms, struct error *error)
{
    *tiling = (struct tiling){
        .size = {product->d.batch, product->d.rows, product->b.cols, product->a.cols},
        .band = 1,
    };
    tiling->product = *product;
    if (product->options.top_k) {
        tiling->rankings = product->d;
        tiling->product.d = product_scores(product).d;
    }
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (!view_is_present(&product->operands[operand]))
            continue;
        bool used =
            operand == OPERAND_D ? !product->options.top_k : product_reads(product, operand);
        tiling->stages[operand].slots = terms->on_host[operand] && used;
        tiling->stages[operand].layout = view_layout(&product->operands[operand]);
    }
    tiling_layout_measure(tiling);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        tiling->bus_microseconds +=
            (double)tiling->stages[operand].slot_size / BUS_BYTES_A_MICROSECOND;
    if (!tiling_layout_size_scratch(tiling, terms, UINT64_MAX, error))
        return false;
    const struct tiling whole = *tiling;
    // Without passes, a panel as wide as a long line has all of k, and may be too large.
    slice(tiling, terms, product->a.cols <= TILING_LARGEST_PANEL / LONG_LINE);
    if (!fit(tiling, terms, error) || !slice_along_k(tiling, terms, error))
        return false;
    consider_passes(tiling, &whole, terms);
    consider_repack(tiling, terms, OPERAND_A);
    consider_repack(tiling, terms, OPERAND_B);
    return true;
}

struct part tiling_chunk(const struct view *d, uint64_t bytes, uint64_t number, uint64_t *count)
{
    uint64_t elements = bytes / dtype_size(d->dtype);
    uint64_t cols = smaller(d->cols, elements);
    uint64_t rows = smaller(d->rows, elements / cols);
    if (rows < d->rows && rows > ROUND_SIZE)
        rows -= rows % ROUND_SIZE;
    uint64_t batch = rows < d->rows ? 1 : smaller(d->batch, elements / (rows * cols));
    struct tiling tiling = {.product.d = *d, .size = {batch, rows, cols}, .band = 1};
    tiling_layout_measure(&tiling);
    *count = tiling.parts;
    return tiling_part(&tiling, number).box;
}
