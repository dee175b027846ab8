// Chooses the size of the parts, first for time and then for memory, and lays out the workspace.
#include "tiling.h"

#include <inttypes.h>
#include <string.h>

#include "pool.h"
#include "vocabulary/dtype.h"

enum {
    GPU_SLICE_MICROSECONDS = 1000,
    CPU_SLICE_MICROSECONDS = 10000,
    GPU_ELEMENTS_A_PROCESSOR = 2 * 128 * 128, // of D: a smaller tile leaves processors idle
    CPU_LEAST_TILE = 256 * 256,
    ROUND_SIZE = 256, // cuts fall on multiples of this, unless memory forces smaller ones
    LARGEST_PANEL = 256 << 20,
    LONG_PART_SLICES = 100,      // a part that would take longer is cut along k
    LONGEST_PART_SLICES = 10000, // and if it cannot be, this is the most that it may take
    LONGEST_SUM = 1 << 24,  // beyond which k is cut whatever the prediction, which is then poor
    BATCH_SAMPLES = 16 + 1, // a batch's offsets from 16 bytes repeat after as many matrices
    EDGE_SAMPLES = 2 + 1,
    SAMPLES = BATCH_SAMPLES * EDGE_SAMPLES * EDGE_SAMPLES * EDGE_SAMPLES,
    PADDING_ALLOWANCE = 32 << 10, // bytes; beyond them padding may add a quarter to a panel
    ROOMY_DEPTH = 4,              // slots for C and D, so that copies can run ahead and behind
    TIGHT_DEPTH = 2,
    LEAST_K_FOR_PASSES = 4 * ROUND_SIZE,
};

#define FORECAST_MARGIN 1.05 // forecasts that are nearer each other are a tie

// Which panels of A and B stay in the workspace.
struct arrangement {
    uint64_t band;
    bool keeps_b;
    uint64_t depth;
};

double tiling_slice_microseconds(const struct device_traits *device)
{
    return device->kind == DEVICE_CPU ? CPU_SLICE_MICROSECONDS : GPU_SLICE_MICROSECONDS;
}

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static bool is_staged(const struct tiling *tiling, enum operand operand)
{
    return tiling->stages[operand].slots > 0;
}

static void size_slot(struct tiling_stage *stage, gemmd_dtype dtype, const struct view *shape,
                      enum view_order order, bool may_pad)
{
    struct view packed = view_packed(dtype, shape->batch, shape->rows, shape->cols, order);
    struct view padded = view_padded(dtype, shape->batch, shape->rows, shape->cols, order);
    uint64_t least = view_span(&packed);
    stage->padded = may_pad && view_span(&padded) <= least + least / 4 + PADDING_ALLOWANCE;
    stage->slot_size = round_up(stage->padded ? view_span(&padded) : least, POOL_ALIGNMENT);
}

// Brings everything that follows from the size of a part up to date.
static void measure(struct tiling *tiling)
{
    const struct product *product = &tiling->product;
    tiling->parts = 1;
    for (enum axis axis = 0; axis < AXIS_COUNT; axis++) {
        tiling->count[axis] = tiling_count(tiling, axis);
        if (__builtin_mul_overflow(tiling->parts, tiling->count[axis], &tiling->parts))
            tiling->parts = UINT64_MAX;
    }
    struct tiling_part part = {0}; // a full one
    memcpy(part.size, tiling->size, sizeof part.size);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (!is_staged(tiling, operand))
            continue;
        struct view source = tiling_source(tiling, &part, operand);
        size_slot(&tiling->stages[operand], source.dtype, &source,
                  view_order(&product->operands[operand]), operand <= OPERAND_D);
    }
    if (tiling->count[AXIS_K] > 1) {
        struct view tile = tiling_source(tiling, &part, OPERAND_D);
        tiling->sums.slots = 1;
        size_slot(&tiling->sums, dtype_accumulator(product->a.dtype), &tile,
                  view_order(&product->d), true);
    }
}

// Sizes are powers of two, whose counts of the kernels' own tiles fill a GPU evenly.
static void halve(struct tiling *tiling, enum axis axis)
{
    tiling->size[axis] = UINT64_C(1) << (63 - __builtin_clzll(tiling->size[axis] - 1));
    measure(tiling);
}

static enum axis longer_side(const struct tiling *tiling)
{
    return tiling->size[AXIS_N] >= tiling->size[AXIS_M] ? AXIS_N : AXIS_M;
}

static bool plan_part(const struct tiling *tiling, uint64_t number,
                      const struct tiling_terms *terms, struct plan *plan, struct error *error)
{
    struct tiling_part part = tiling_part(tiling, number);
    struct tiling_piece piece;
    tiling_piece(tiling, &part, &piece);
    return tiling_plan(tiling, &piece, terms, plan, error);
}

// Slicing for time

static double tile_elements(const struct tiling *tiling)
{
    const uint64_t *size = tiling->size;
    return (double)size[AXIS_BATCH] * (double)size[AXIS_M] * (double)size[AXIS_N];
}

// A job that the bus binds is sliced too, so that its copies overlap each other.
static void slice(struct tiling *tiling, const struct tiling_terms *terms)
{
    const struct device_traits *device = terms->device;
    double least = device->kind == DEVICE_CPU
                       ? CPU_LEAST_TILE
                       : (double)device->processors * GPU_ELEMENTS_A_PROCESSOR;
    double slices =
        (tiling->plan.microseconds + tiling->bus_microseconds) / tiling_slice_microseconds(device);
    double wanted = tile_elements(tiling) / slices;
    while (tile_elements(tiling) > wanted && tile_elements(tiling) > least) {
        enum axis axis = tiling->size[AXIS_BATCH] > 1 ? AXIS_BATCH : longer_side(tiling);
        if (axis != AXIS_BATCH && tiling->size[axis] <= ROUND_SIZE)
            break;
        halve(tiling, axis);
    }
}

// Fitting into memory

static uint64_t slots_for(const struct tiling *tiling, enum operand operand,
                          const struct arrangement *arrangement)
{
    const uint64_t *count = tiling->count;
    bool repeats = tiling->product.operands[operand].batch_stride == 0;
    uint64_t batches = repeats ? 1 : count[AXIS_BATCH];
    uint64_t rows = count[AXIS_M], cols = count[AXIS_N];
    uint64_t height = arrangement->band == 0 ? rows : arrangement->band;
    // With k cut, there is room for the panels in use and for as many that come next.
    bool streams = count[AXIS_K] > 1;
    switch (operand) {
    case OPERAND_A:
        if (streams)
            return tiling->in_passes ? 2 * height : 2;
        return smaller(batches * rows, height + 1);
    case OPERAND_B:
        if (streams)
            return tiling->in_passes && arrangement->keeps_b ? 2 * cols : 2;
        return smaller(batches * cols, arrangement->keeps_b ? cols + 1 : 2);
    case OPERAND_C:
    case OPERAND_D:
        return smaller(count[AXIS_BATCH] * rows * cols, arrangement->depth);
    default:
        return smaller(operand == OPERAND_SCALE_A ? rows : cols,
                       arrangement->depth * arrangement->depth);
    }
}

static bool claim(struct tiling_stage *stage, uint64_t *end, uint64_t limit)
{
    if (stage->slots > TILING_MOST_SLOTS || stage->slots * stage->slot_size > limit - *end ||
        (stage->slot_size > LARGEST_PANEL && stage->slots > 0))
        return false;
    stage->offset = *end;
    *end += stage->slots * stage->slot_size;
    return true;
}

static bool try_arrangement(struct tiling *tiling, struct arrangement arrangement, uint64_t limit)
{
    uint64_t end = tiling->scratch_size;
    if (end > limit || !claim(&tiling->sums, &end, limit))
        return false;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (!is_staged(tiling, operand))
            continue;
        tiling->stages[operand].slots = slots_for(tiling, operand, &arrangement);
        if (!claim(&tiling->stages[operand], &end, limit))
            return false;
    }
    tiling->band = arrangement.band;
    tiling->workspace_size = end;
    return true;
}

// Best first: keep both inputs; keep one and stream the other past it, which still uploads each
// once; keep as tall a band of A as fits, and upload B once for each band.
static bool arrange(struct tiling *tiling, uint64_t depth, uint64_t limit)
{
    uint64_t rows = tiling->count[AXIS_M], cols = tiling->count[AXIS_N];
    uint64_t a_size = rows * tiling->stages[OPERAND_A].slot_size;
    uint64_t b_size = cols * tiling->stages[OPERAND_B].slot_size;
    if (a_size > 0 && b_size > 0 && rows > 1 && cols > 1 &&
        try_arrangement(tiling, (struct arrangement){0, true, depth}, limit))
        return true;
    if (b_size <= a_size && try_arrangement(tiling, (struct arrangement){1, true, depth}, limit))
        return true;
    uint64_t lowest = depth == TIGHT_DEPTH ? 1 : rows;
    for (uint64_t band = rows; band >= lowest; band /= 2) {
        if (try_arrangement(tiling, (struct arrangement){band, false, depth}, limit))
            return true;
    }
    return false;
}

// Parts differ in shape at the far edges and in alignment from one to the next, so the samples are
// every combination of the first few and the last along each axis. False if there is no such part.
static bool find_sample(const struct tiling *tiling, unsigned sample, uint64_t *number)
{
    uint64_t place = 0, stretches = tiling->count[AXIS_K];
    for (unsigned axis = 0; axis < AXIS_COUNT; axis++) {
        unsigned choices = axis == AXIS_BATCH ? BATCH_SAMPLES : EDGE_SAMPLES;
        uint64_t choice = sample % choices, count = tiling->count[axis];
        if (choice >= count)
            return false;
        place = place * count + (choice == choices - 1 ? count - 1 : choice);
        sample /= choices;
    }
    *number = tiling_number(tiling, place / stretches, place % stretches);
    return true;
}

// Plans with no more scratch than `most`, and keeps as much as any sample wants.
static bool size_scratch(struct tiling *tiling, const struct tiling_terms *terms, uint64_t most,
                         struct error *error)
{
    tiling->band = 1;
    tiling->scratch_size = most;
    if (!plan_part(tiling, 0, terms, &tiling->plan, error))
        return false;
    uint64_t wanted = tiling->plan.scratch_size, number;
    for (unsigned sample = 1; sample < SAMPLES && tiling->parts > 1; sample++) {
        struct plan plan;
        if (!find_sample(tiling, sample, &number))
            continue;
        if (!plan_part(tiling, number, terms, &plan, error))
            return false;
        wanted = plan.scratch_size > wanted ? plan.scratch_size : wanted;
    }
    tiling->scratch_size = round_up(wanted, POOL_ALIGNMENT);
    return true;
}

// Cutting k costs a pass over the partial sums, so k may stay some times longer than m and n.
static bool shrink(struct tiling *tiling)
{
    const uint64_t *size = tiling->size;
    enum axis side = longer_side(tiling);
    bool stages_inputs = is_staged(tiling, OPERAND_A) || is_staged(tiling, OPERAND_B);
    bool can_cut_k = stages_inputs && !tiling->product.reproducible && size[AXIS_K] > ROUND_SIZE;
    if (size[AXIS_BATCH] > 1)
        halve(tiling, AXIS_BATCH);
    else if (can_cut_k && (size[AXIS_K] / 16 > size[side] || size[side] <= ROUND_SIZE))
        halve(tiling, AXIS_K);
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
        if (tiling->parts > 1 && !size_scratch(tiling, terms, UINT64_MAX, error))
            return false;
        if (arrange(tiling, ROOMY_DEPTH, limit) || arrange(tiling, TIGHT_DEPTH, limit))
            return true;
        // Rather than make the tiles tiny for the sake of scratch, go without it.
        bool is_small =
            tiling->size[AXIS_BATCH] == 1 && tiling->size[longer_side(tiling)] <= ROUND_SIZE;
        if (is_small && tiling->scratch_size > 0 && size_scratch(tiling, terms, 0, error) &&
            arrange(tiling, TIGHT_DEPTH, limit))
            return true;
    } while (shrink(tiling));
    return error_set(error, GEMMD_OUT_OF_MEMORY,
                     "%sone row of a and one column of b, of %" PRIu64
                     " elements each, do not fit the %" PRIu64 " bytes of device memory at hand",
                     tiling->product.reproducible ? "reproducible: k cannot be cut, and " : "",
                     tiling->size[AXIS_K], limit);
}

// A launch cannot be stopped, so neither a cancel nor another client would get past a long one.
static bool slice_along_k(struct tiling *tiling, const struct tiling_terms *terms,
                          struct error *error)
{
    double slice_time = tiling_slice_microseconds(terms->device);
    bool reproducible = tiling->product.reproducible;
    while (!reproducible && tiling->size[AXIS_K] > ROUND_SIZE &&
           (tiling->size[AXIS_K] > LONGEST_SUM ||
            tiling->plan.microseconds > LONG_PART_SLICES * slice_time)) {
        halve(tiling, AXIS_K);
        if (!fit(tiling, terms, error))
            return false;
    }
    return tiling->plan.microseconds <= LONGEST_PART_SLICES * slice_time ||
           error_set(error, GEMMD_UNSUPPORTED,
                     "%ssums of %" PRIu64 " terms would hold the device for %.0f seconds, and the "
                     "most is %.0f",
                     reproducible ? "reproducible: k cannot be cut, and " : "",
                     tiling->size[AXIS_K], tiling->plan.microseconds / 1e6,
                     LONGEST_PART_SLICES * slice_time / 1e6);
}

// Passes

// As few as fit. The last is about a full one, so that it has the time to download D.
static bool cut_into_passes(struct tiling *tiling, const struct tiling_terms *terms,
                            struct arrangement arrangement, uint64_t summed_tiles)
{
    double longest = LONG_PART_SLICES * tiling_slice_microseconds(terms->device);
    uint64_t limit = terms->workspace_size, stretch = UINT64_MAX;
    for (uint64_t full = 1; stretch > ROUND_SIZE; full += (full + 1) / 2) {
        uint64_t quarter = divide_up(tiling->product.a.cols, 1 + 2 + 4 * full);
        tiling->size[AXIS_K] = stretch = round_up(4 * quarter, ROUND_SIZE);
        measure(tiling);
        tiling->sums.slots = summed_tiles;
        tiling->scratch_size = 0; // at first, to spare the planner
        if (stretch <= LONGEST_SUM && try_arrangement(tiling, arrangement, limit) &&
            size_scratch(tiling, terms, UINT64_MAX, &(struct error){0}) &&
            4 * tiling->plan.microseconds <= longest && try_arrangement(tiling, arrangement, limit))
            return true;
    }
    return false;
}

// The sums of the whole matrix if they fit, or else those of as tall a band as does.
static bool fit_passes(struct tiling *tiling, const struct tiling_terms *terms)
{
    uint64_t rows = tiling->count[AXIS_M], cols = tiling->count[AXIS_N];
    tiling->in_passes = true;
    for (uint64_t height = rows;; height = divide_up(height, 2)) {
        bool is_whole = height == rows;
        struct arrangement arrangement = {is_whole ? 0 : height, is_whole, ROOMY_DEPTH};
        if (cut_into_passes(tiling, terms, arrangement, height * cols))
            return true;
        if (height == 1)
            return false;
    }
}

// On a tie they must spare the bus, since they need more memory and announce no tile until the
// last.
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

static bool may_run_in_passes(const struct tiling *tiling)
{
    return (is_staged(tiling, OPERAND_A) || is_staged(tiling, OPERAND_B)) &&
           !tiling->product.reproducible && tiling->size[AXIS_K] >= LEAST_K_FOR_PASSES &&
           tiling->count[AXIS_M] * tiling->count[AXIS_N] > 1;
}

bool tiling_cut(struct tiling *tiling, const struct product *product,
                const struct tiling_terms *terms, struct error *error)
{
    *tiling = (struct tiling){
        .product = *product,
        .size = {product->d.batch, product->d.rows, product->d.cols, product->a.cols},
        .band = 1,
    };
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        bool used = operand == OPERAND_D || product_reads(product, operand);
        tiling->stages[operand].slots = terms->on_host[operand] && used;
    }
    measure(tiling);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        tiling->bus_microseconds +=
            (double)tiling->stages[operand].slot_size / BUS_BYTES_A_MICROSECOND;
    if (!size_scratch(tiling, terms, UINT64_MAX, error))
        return false;
    slice(tiling, terms);
    if (!may_run_in_passes(tiling))
        return fit(tiling, terms, error) && slice_along_k(tiling, terms, error);

    struct tiling passes = *tiling;
    if (!fit(tiling, terms, error) || !slice_along_k(tiling, terms, error))
        return false;
    if (fit_passes(&passes, terms) && passes_are_better(&passes, tiling, terms))
        *tiling = passes;
    return true;
}

void tiling_cut_in_order(struct tiling *tiling, const struct product *product, uint64_t bytes)
{
    const struct view *d = &product->d;
    uint64_t elements = bytes / dtype_size(d->dtype);
    uint64_t cols = smaller(d->cols, elements);
    uint64_t rows = smaller(d->rows, elements / cols);
    if (rows < d->rows && rows > ROUND_SIZE)
        rows -= rows % ROUND_SIZE;
    uint64_t batch = rows < d->rows ? 1 : smaller(d->batch, elements / (rows * cols));
    *tiling = (struct tiling){
        .product = *product,
        .size = {batch, rows, cols, product->a.cols},
        .band = 1,
    };
    measure(tiling);
}
