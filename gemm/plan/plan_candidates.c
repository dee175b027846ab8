#include "plan_candidates.h"

#include <assert.h>
#include <stdio.h>

#include "library_rules.h"
#include "packed/packed.h"
#include "padded/padded.h"
#include "plain/thin.h"
#include "plan_cost.h"
#include "repacking.h"
#include "split/split.h"
#include "tma/tma.h"
#include "tma/tma_feed.h"
#include "vocabulary/dtype.h"

enum {
    CPU_FLOPS_PER_MICROSECOND = 20000, // for each thread
    LEAST_TMA_SPLIT = 4 * TMA_STEP,
    MOST_TMA_SPLITS = 32,
};

// TMA needs 16 bytes, but is at its fastest only on lines that start on 128.
static const unsigned alignments[] = {LIBRARY_ALIGNMENT, VIEW_PITCH_ALIGNMENT};

struct listing {
    struct plan_candidates *candidates;
    const struct product *product;
    const struct device_traits *device;
};

static void add(const struct listing *listing, struct plan plan, const struct binding *binding)
{
    assert(listing->candidates->count < PLAN_MAX_CANDIDATES);
    plan.scratch_size = binding->scratch_size;
    plan.microseconds = plan_cost(&plan, binding, listing->device);
    if (plan.scratch_size > 0)
        plan.route =
            plan.route == GEMMD_ROUTE_TMA ? GEMMD_ROUTE_REPACK_TMA : GEMMD_ROUTE_REPACK_CUBLASLT;
    listing->candidates->plans[listing->candidates->count++] = plan;
}

static void arrange(const struct listing *listing, struct plan *plan, struct binding *binding)
{
    repacking_list_steps(plan, listing->product, listing->device);
    binding_make(binding, plan, listing->product, 0);
}

// Tries the next alignment. Returns false if it copies no more than the one before did.
static bool arrange_more(const struct listing *listing, struct plan *plan, size_t step,
                         struct binding *binding)
{
    uint64_t before = step > 0 ? binding->scratch_size : UINT64_MAX;
    plan->alignment = alignments[step];
    arrange(listing, plan, binding);
    return binding->scratch_size != before;
}

static void list_library(const struct listing *listing)
{
    struct plan plan = {.route = GEMMD_ROUTE_CUBLASLT};
    struct binding binding;
    bool is_ready = false;
    for (size_t step = 0; step < sizeof alignments / sizeof *alignments; step++) {
        if (arrange_more(listing, &plan, step, &binding) &&
            !library_refusal(&binding.inner, listing->device)) {
            add(listing, plan, &binding);
            is_ready |= binding.scratch_size == 0;
        }
    }
    if (!is_ready && !library_refusal(listing->product, listing->device)) {
        plan.alignment = 0;
        arrange(listing, &plan, &binding);
        add(listing, plan, &binding);
    }
}

// Splits k so that there is about a block for each SM, or a few. A part has at least two steps, and
// there are at most `room` of them.
static void list_splits(const struct listing *listing, struct plan plan,
                        const struct binding *binding, uint64_t tiles, uint64_t steps,
                        unsigned room)
{
    plan.splits = 1;
    add(listing, plan, binding);
    for (uint64_t depth = 1; depth <= 8; depth *= 2) {
        uint64_t splits = smaller(depth * listing->device->processors / tiles, steps / 2);
        if (splits > plan.splits && splits <= room) {
            plan.splits = (unsigned)splits;
            add(listing, plan, binding);
        }
    }
}

// False if the tile does not fit the device.
static bool list_padded_tile(const struct listing *listing, const struct kernel_product *turned,
                             struct plan plan, const struct binding *binding)
{
    struct padded_tile tile = padded_tile_at(plan.tile);
    if (padded_shared_size(tile, turned->a.k_major, turned->b.k_major) >
        listing->device->shared_memory)
        return false;
    uint64_t tiles =
        turned->batch * launch_tiles(turned->m, tile.m) * launch_tiles(turned->n, tile.n);
    list_splits(listing, plan, binding, tiles, launch_tiles(turned->k, tile.k),
                padded_most_splits(tile, tiles));
    return true;
}

static void list_padded(const struct listing *listing)
{
    struct plan plan = {.route = GEMMD_ROUTE_PADDED, .splits = 1};
    struct binding binding;
    arrange(listing, &plan, &binding);
    struct kernel_product turned = kernel_product_wide(listing->product);
    if (!dtype_is_half(listing->product->a.dtype)) {
        add(listing, plan, &binding);
        plan.tile = THIN_TILE;
        if (turned.m <= THIN_MOST_ROWS)
            add(listing, plan, &binding);
        return;
    }
    bool all_fit = true;
    for (plan.tile = 0; plan.tile < PADDED_TILES; plan.tile++) {
        if (plan.tile != PADDED_STAND_IN || !all_fit)
            all_fit &= list_padded_tile(listing, &turned, plan, &binding);
    }
}

// A block has an SM to itself, so these fill them once, or half of them.
static void list_tma_splits(const struct listing *listing, struct plan plan,
                            const struct binding *binding)
{
    struct kernel_product turned = kernel_product_row_major(&binding->inner);
    struct tma_tile tile = tma_tile_at(plan.tile);
    uint64_t tiles = turned.batch * plan.cluster * launch_tiles(turned.m, plan.cluster * tile.m) *
                     launch_tiles(turned.n, tile.n);
    uint64_t most =
        smaller(smaller(listing->device->processors / tiles, tma_most_splits(tile, tiles)),
                smaller(turned.k / LEAST_TMA_SPLIT, MOST_TMA_SPLITS));
    for (plan.splits = (unsigned)most; plan.splits > 1 && plan.splits >= most / 2; plan.splits /= 2)
        add(listing, plan, binding);
}

// Feeding gains little without a cluster, and may lose a fifth. With phases, the smallest tile
// gains nothing by one.
static void list_clusters(const struct listing *listing, struct plan plan,
                          const struct binding *binding, uint64_t rows)
{
    bool shares = plan.phases == 1 || plan.tile != TMA_SMALLEST_TILE;
    unsigned clusters = shares && rows > (uint64_t)plan.phases * tma_tile_at(plan.tile).m ? 2 : 1;
    unsigned least = plan.steps[0].kind == STEP_FEED ? clusters : 1;
    bool may_split =
        plan.phases == 1 && plan.steps[0].kind != STEP_SPLIT && tma_splits_tile(plan.tile);
    for (plan.cluster = least; plan.cluster <= clusters; plan.cluster++) {
        add(listing, plan, binding);
        if (may_split)
            list_tma_splits(listing, plan, binding);
    }
}

static void list_tma_tiles(const struct listing *listing, struct plan plan,
                           const struct binding *binding, uint64_t rows)
{
    for (plan.tile = 0; plan.tile < TMA_TILES; plan.tile++) {
        if (plan.steps[0].kind != STEP_FEED || tma_feeds_tile(plan.tile))
            list_clusters(listing, plan, binding, rows);
    }
}

// Turns the plan's copies into ones that the kernel makes itself, if it can.
static bool make_fed(struct plan *plan, const struct binding *binding)
{
    uint64_t cells = 0;
    for (unsigned i = 0; plan->steps[i].kind == STEP_COPY; i++) {
        const struct view *to = &binding->copies[i].to, *from = &binding->copies[i].from;
        if (to->dtype != from->dtype || view_layout(to) != view_layout(from) ||
            view_line_length(from) < TMA_CELL || view_pitch(from) > TMA_MAX_FED_PITCH ||
            view_pitch(to) > TMA_MAX_FED_PITCH)
            return false;
        cells += tma_cells_in(to->rows, to->cols);
        plan->steps[i].kind = STEP_FEED;
    }
    return cells > 0 && cells <= TMA_MAX_CELLS && binding->inner.d.batch == 1;
}

static void list_tma(const struct listing *listing, unsigned phases)
{
    struct kernel_product turned = kernel_product_row_major(listing->product);
    if (phases > 1) {
        bool is_misaligned = (turned.a.address | 2 * turned.a.pitch) % LAUNCH_CHUNK != 0;
        bool fills_phases = turned.m > (uint64_t)phases * TMA_WARP_ROWS;
        if (!dtype_is_half(turned.a.dtype) || !turned.a.k_major || !is_misaligned || !fills_phases)
            return;
    }
    struct plan plan = {.route = GEMMD_ROUTE_TMA, .splits = 1, .phases = phases};
    struct binding binding;
    for (size_t step = 0; step < sizeof alignments / sizeof *alignments; step++) {
        if (!arrange_more(listing, &plan, step, &binding))
            continue;
        list_tma_tiles(listing, plan, &binding, turned.m);
        if (make_fed(&plan, &binding))
            list_tma_tiles(listing, plan, &binding, turned.m);
    }
}

static void list_slices(const struct listing *listing, gemmd_dtype slice)
{
    const struct product *product = listing->product;
    const struct view *d = &product->d;
    if (slice == GEMMD_F16 &&
        smaller(d->batch, LAUNCH_MAX_BATCH) * (d->rows + d->cols) > SPLIT_MAX_ROWS)
        return;
    struct plan plan = {
        .route = GEMMD_ROUTE_TMA, .tile = TMA_SLICED_TILE, .splits = 1, .phases = 1};
    repacking_list_slices(&plan, product, slice);
    struct binding binding;
    binding_make(&binding, &plan, product, 0);
    list_clusters(listing, plan, &binding, view_lines(d));
}

static void list_packed(const struct listing *listing)
{
    const struct product *product = listing->product;
    struct plan plan = {.route = GEMMD_ROUTE_PADDED, .splits = 1};
    struct binding binding;
    arrange(listing, &plan, &binding);
    add(listing, plan, &binding);
    if (!plan_candidates_has_tma(product, listing->device))
        return;
    plan.route = GEMMD_ROUTE_TMA;
    for (size_t step = 0; step < sizeof alignments / sizeof *alignments; step++) {
        if (!arrange_more(listing, &plan, step, &binding))
            continue;
        for (plan.tile = 0; plan.tile < PACKED_TILES; plan.tile++) {
            struct packed_tile tile = packed_tile_at(plan.tile);
            uint64_t tiles =
                packed_tiles_in(tile, product->d.batch, product->d.rows, product->d.cols);
            list_splits(listing, plan, &binding, tiles,
                        launch_tiles(binding.inner.a.cols, PACKED_STEP),
                        packed_most_splits(tile, tiles));
        }
    }
}

static bool can_be_split(const struct product *product)
{
    return (product->a.dtype == GEMMD_F32 || product->a.dtype == GEMMD_C64) &&
           product->options.precision != GEMMD_PRECISION_IEEE && product->a.cols >= SPLIT_LEAST_K;
}

bool plan_candidates_has_tma(const struct product *product, const struct device_traits *device)
{
    gemmd_dtype dtype = product->a.dtype;
    bool is_split = can_be_split(product);
    // Coordinates are ints, and slices make k up to six times as long.
    uint64_t max_extent = (INT32_MAX - TMA_MAX_PHASES * TMA_MAX_BOX) / (is_split ? 6U : 1U);
    const double max_elements = 0x1p40; // tiles are counted in 32 bits
    return (double)product->d.rows * (double)product->d.cols < max_elements &&
           device->capability == 90 && (dtype_is_half(dtype) || dtype_is_fp8(dtype) || is_split) &&
           product->d.rows < max_extent && product->d.cols < max_extent &&
           product->a.cols < max_extent && product->options.packing.cols < max_extent;
}

void plan_candidates_list(struct plan_candidates *candidates, const struct product *product,
                          const struct device_traits *device)
{
    struct listing listing = {candidates, product, device};
    candidates->count = 0;
    if (device->kind == DEVICE_CPU) {
        double time = 1 + product_flops(product) / CPU_FLOPS_PER_MICROSECOND / device->processors;
        candidates->plans[candidates->count++] = plan_candidates_bare(GEMMD_ROUTE_CPU, time);
        return;
    }
    if (packing_is_present(&product->options.packing)) {
        list_packed(&listing);
        return;
    }
    list_library(&listing);
    list_padded(&listing);
    if (!plan_candidates_has_tma(product, device))
        return;
    if (can_be_split(product)) {
        list_slices(&listing, GEMMD_BF16);
        if (product->options.precision == GEMMD_PRECISION_F16X3)
            list_slices(&listing, GEMMD_F16);
        return;
    }
    list_tma(&listing, 1);
    list_tma(&listing, 8);
    list_tma(&listing, 16);
}

struct plan plan_candidates_bare(gemmd_route route, double microseconds)
{
    return (struct plan){
        .steps = {{.kind = STEP_MULTIPLY}},
        .step_count = 1,
        .route = route,
        .microseconds = microseconds,
    };
}

void plan_candidates_name(const struct plan *plan, char name[PLAN_NAME_SIZE])
{
    static const char *const verbs[] = {[STEP_COPY] = "copy",
                                        [STEP_FEED] = "feed",
                                        [STEP_FINISH] = "finish",
                                        [STEP_REORDER] = "reorder"};
    const struct {
        const char *word;
        unsigned value, usual;
    } settings[] = {{"align", plan->alignment, 0},
                    {"tile", plan->tile, 0},
                    {"splits", plan->splits, 1},
                    {"cluster", plan->cluster, 1},
                    {"phases", plan->phases, 1}};
    int length = snprintf(name, PLAN_NAME_SIZE, "%s", route_name(plan->route));
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        if (settings[i].value > settings[i].usual && length < PLAN_NAME_SIZE)
            length += snprintf(name + length, (size_t)(PLAN_NAME_SIZE - length), " %s=%u",
                               settings[i].word, settings[i].value);
    }
    for (const struct step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const char *verb = step->kind == STEP_SPLIT                    ? dtype_name(step->dtype)
                           : step->kind < sizeof verbs / sizeof *verbs ? verbs[step->kind]
                                                                       : NULL;
        if (verb && length < PLAN_NAME_SIZE)
            length += snprintf(name + length, (size_t)(PLAN_NAME_SIZE - length), " %s:%s", verb,
                               operand_name(step->operand));
    }
}
