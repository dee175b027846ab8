#include "plan_cover.h"

#include <stdlib.h>

#include "packed/packed.h"
#include "packed/packed_table.h"
#include "padded/padded.h"
#include "plain/thin.h"
#include "plan/binding.h"
#include "plan/plan_candidates.h"
#include "tma/tma.h"
#include "tma/tma_feed.h"
#include "trial_data.h"
#include "vocabulary/dtype.h"

enum {
    // Both are deep enough for every tile to use a stage of its shared memory a second time.
    PADDED_DEPTH = 1101,
    TMA_DEPTH = 584,
};

// What a plan can reach. The padded and the tma kernel keep a set of these for each tile.
enum form {
    FORM_WHOLE_K = 1 << 0,
    FORM_SPLIT_K = 1 << 1,
    FORM_ALONE = 1 << 2,
    FORM_CLUSTER = 1 << 3,
    FORM_ONE_PHASE = 1 << 4,
    FORM_PHASES = 1 << 5,
    FORM_NARROW_D = 1 << 6,
    FORM_WIDE_D = 1 << 7,
    // The rest are kept once.
    FORM_FMA = 1 << 8,
    FORM_FINISH = 1 << 9,
    FORM_REPACK = 1 << 10,
    FORM_TRANSPOSE = 1 << 11,
    FORM_SEVERAL_TILES = 1 << 12,
    FORM_THIN = 1 << 13,
    FORM_BF16_SLICES = 1 << 14,
    FORM_F16_SLICES = 1 << 15,
    FORM_FED_ALONE = 1 << 16,
    FORM_FED_CLUSTER = 1 << 17,
    FORM_PADDED_LAYOUT = 1 << 18, // and three more: one for each order of A and of B
    FORMS_OF_A_TILE = FORM_FMA - 1,
};

struct reached {
    unsigned padded[PADDED_TILES], tma[TMA_TILES];
    unsigned anywhere;
};

static struct trial odd_trial(const char *name, gemmd_dtype dtype, uint64_t m, uint64_t n,
                              uint64_t k, const char *layout)
{
    struct trial trial = trial_make(name, dtype, 1, m, n, k, layout);
    trial_place(&trial.product.a, view_layout(&trial.product.a), 1, 0);
    trial_place(&trial.product.d, VIEW_ROW_MAJOR, 3, 0);
    return trial;
}

struct trial plan_cover_trial(unsigned index)
{
    struct trial wide = trial_make("aligned, to f32", GEMMD_BF16, 1, 200, 56, TMA_DEPTH, "nt");
    wide.product.d.dtype = GEMMD_F32;
    struct trial fused = odd_trial("misaligned", GEMMD_F16, 137, 43, TMA_DEPTH + 1, "nn");
    trial_add_bias(&fused, GEMMD_F16, 1);
    trial_add_c(&fused, 2, GEMMD_F16, VIEW_ROW_MAJOR);
    struct trial sliced = odd_trial("slices", GEMMD_C64, 37, 70, 161, "tn");
    sliced.product.options.precision = GEMMD_PRECISION_F16X3;
    struct trial trials[PLAN_COVER_TRIALS] = {
        odd_trial("few rows", GEMMD_BF16, 13, 27, PADDED_DEPTH, "nt"),
        fused,
        wide,
        odd_trial("across", GEMMD_F16, 19, 35, 131, "tn"),
        odd_trial("fp8", GEMMD_E4M3, 33, 41, 75, "nt"),
        odd_trial("few wide rows", GEMMD_F32, 3, 45, 2100, "nn"),
        sliced,
        odd_trial("fed", GEMMD_BF16, 141, 259, 291, "nn"),
        odd_trial("transposing", GEMMD_BF16, 261, 43, 71, "nt"),
    };
    return trials[index];
}

struct trial plan_cover_fed_trial(unsigned index)
{
    static const char *const layouts[] = {"nt", "nn", "tn", "tt"};
    static const uint64_t few[] = {1, 2, 5, 7, 8, 9, 11, 12};
    static const uint64_t ragged[] = {257, 263, 264, 265, 383, 385, 393, 511};
    const char *layout = layouts[index % 4];
    unsigned shift = index / 4 % 8, kind = index / 32;
    uint64_t m = ragged[shift], n = ragged[(shift + 3) % 8], k = ragged[(shift + 5) % 8];
    // The lines of A, or of B, are few. Those of the other stay long, or it stays aligned.
    if (kind == 1)
        *(layout[0] == 'n' ? &m : &k) = few[(shift + index % 4) % 8];
    if (kind == 2)
        *(layout[1] == 't' ? &n : &k) = few[(shift + index % 4) % 8];
    struct trial trial = trial_make("fed", index % 3 ? GEMMD_BF16 : GEMMD_F16, 1, m, n, k, layout);
    for (enum operand operand = OPERAND_A; operand <= OPERAND_B; operand++) {
        struct view *view = &trial.product.operands[operand];
        enum view_layout order = layout[operand] == 'n' ? VIEW_ROW_MAJOR : VIEW_COLUMN_MAJOR;
        uint64_t length = order == VIEW_ROW_MAJOR ? view->cols : view->rows;
        if (length < TMA_CELL)
            trial_pad(view, order);
        else // 16 bytes in, even a shift of 0 is copied for the sake of 128
            trial_place(view, order, 8 + shift, index % 3);
    }
    return trial;
}

void plan_cover_describe(struct plan *plan)
{
    snprintf(plan->reason, sizeof plan->reason,
             "%s, first step %d, alignment %u, tile %u, splits %u, cluster %u, phases %u",
             route_name(plan->route), (int)plan->steps[0].kind, plan->alignment, plan->tile,
             plan->splits, plan->cluster, plan->phases);
}

static unsigned forms_of_copies(const struct product *product, const struct plan *plan)
{
    struct binding binding;
    binding_make(&binding, plan, product, 0);
    unsigned forms = 0;
    for (unsigned i = 0; plan->steps[i].kind != STEP_MULTIPLY; i++) {
        const struct copy *copy = &binding.copies[i];
        if (copy->to.dtype != copy->from.dtype)
            forms |= FORM_FINISH;
        else
            forms |=
                view_layout(&copy->to) == view_layout(&copy->from) ? FORM_REPACK : FORM_TRANSPOSE;
    }
    return forms;
}

static unsigned forms_of(const struct product *product, const struct plan *plan,
                         const struct device_traits *device)
{
    if (route_without_repack(plan->route) == GEMMD_ROUTE_CUBLASLT)
        return 0;
    if (plan->route == GEMMD_ROUTE_PADDED) {
        if (!dtype_is_half(product->a.dtype))
            return plan->tile == THIN_TILE ? FORM_THIN : FORM_FMA;
        unsigned layout = 2 * view_layout(&product->a) + view_layout(&product->b);
        return (plan->splits > 1 ? FORM_SPLIT_K : FORM_WHOLE_K) | (unsigned)FORM_PADDED_LAYOUT
                                                                      << layout;
    }
    if (plan->steps[0].kind == STEP_SPLIT)
        return plan->steps[0].dtype == GEMMD_BF16 ? FORM_BF16_SLICES : FORM_F16_SLICES;
    if (plan->steps[0].kind == STEP_FEED)
        return plan->cluster > 1 ? FORM_FED_CLUSTER : FORM_FED_ALONE;
    if (plan->splits > 1) // a kernel of its own
        return FORM_SPLIT_K;
    unsigned forms = forms_of_copies(product, plan);
    forms |= plan->cluster > 1 ? FORM_CLUSTER : FORM_ALONE;
    forms |= plan->phases > 1 ? FORM_PHASES : FORM_ONE_PHASE;
    forms |= dtype_size(product->d.dtype) > 2 ? FORM_WIDE_D : FORM_NARROW_D;
    return forms | (product->d.batch > device->processors ? FORM_SEVERAL_TILES : 0);
}

static unsigned *forms_of_tile(struct reached *reached, const struct plan *plan)
{
    bool is_tma = route_without_repack(plan->route) == GEMMD_ROUTE_TMA;
    return is_tma ? &reached->tma[plan->tile] : &reached->padded[plan->tile];
}

static void add(struct plan_cover *cover, const struct trial *trial, struct plan plan)
{
    if (cover->count == PLAN_COVER_MAX_CASES)
        abort();
    plan_cover_describe(&plan);
    cover->cases[cover->count++] = (struct covering_case){*trial, plan};
}

static void list_candidates(struct plan_candidates *candidates, const struct trial *trial,
                            const struct device_traits *device)
{
    uint64_t size;
    struct product product = trial_data_layout(trial, &size);
    plan_candidates_list(candidates, &product, device);
}

// Adds the first candidate that reaches a wanted form anew. False if there is none.
static bool add_next(struct plan_cover *cover, struct reached *reached, const struct trial *trial,
                     const struct device_traits *device, unsigned wanted)
{
    uint64_t size;
    struct product product = trial_data_layout(trial, &size);
    struct plan_candidates candidates;
    plan_candidates_list(&candidates, &product, device);
    for (struct plan *plan = candidates.plans; plan < candidates.plans + candidates.count; plan++) {
        unsigned forms = forms_of(&product, plan, device);
        unsigned *of_tile = forms_of_tile(reached, plan);
        if (!(forms & wanted & ~(*of_tile | reached->anywhere)))
            continue;
        *of_tile |= forms & FORMS_OF_A_TILE;
        reached->anywhere |= forms & ~(unsigned)FORMS_OF_A_TILE;
        add(cover, trial, *plan);
        return true;
    }
    return false;
}

static bool are_alike(const struct plan *one, const struct plan *other)
{
    return one->route == other->route && one->steps[0].kind == other->steps[0].kind &&
           one->tile == other->tile && (one->splits > 1) == (other->splits > 1);
}

// Every type of code has its own loop in each tile, so each trial gets all its unlike candidates.
static void add_packed(struct plan_cover *cover, const struct device_traits *device)
{
    struct trial_list tiny = packed_table(PACKED_TINY);
    struct plan_candidates candidates;
    for (const struct trial *trial = tiny.trials; trial < tiny.trials + tiny.count; trial++) {
        list_candidates(&candidates, trial, device);
        for (size_t i = 0; i < candidates.count; i++) {
            size_t first = 0;
            while (!are_alike(&candidates.plans[first], &candidates.plans[i]))
                first++;
            if (first == i)
                add(cover, trial, candidates.plans[i]);
        }
    }
    free(tiny.trials);
}

// A block that goes on to a second tile takes its rings and its warpgroups' turns along.
static void add_packed_batch(struct plan_cover *cover, const struct device_traits *device)
{
    struct trial trial =
        trial_make("many packed", GEMMD_BF16, device->processors + 2, 2, 9, 40, "nt");
    trial_pack_b(&trial, (struct packing){40, GEMMD_PACKED_INT4, .group = 64}, 9, 0, 0);
    struct plan_candidates candidates;
    list_candidates(&candidates, &trial, device);
    for (struct plan *plan = candidates.plans; plan < candidates.plans + candidates.count; plan++) {
        if (plan->route == GEMMD_ROUTE_TMA && packed_tile_at(plan->tile).blocks == 1)
            add(cover, &trial, *plan);
    }
}

// The first of each type, as it lies and reordered.
static void add_read_backs(struct plan_cover *cover, const struct device_traits *device)
{
    struct trial_list list = packed_table(PACKED_READ_BACK);
    bool has[GEMMD_PACKED_FP8 + 1][2] = {0};
    for (const struct trial *trial = list.trials; trial < list.trials + list.count; trial++) {
        const struct packing *packing = &trial->product.options.packing;
        if (has[packing->type][packing->reordered])
            continue;
        has[packing->type][packing->reordered] = true;
        uint64_t size;
        struct product product = trial_data_layout(trial, &size);
        struct plan plan;
        if (!plan_choose(&product, device, &plan, &(struct error){0}))
            abort();
        add(cover, trial, plan);
    }
    free(list.trials);
}

struct plan_cover *plan_cover_make(const struct device_traits *device)
{
    // What each trial is for. The second and the third give a tma tile all its forms in two cases,
    // and the last takes whatever is left.
    const unsigned once = ~(unsigned)FORMS_OF_A_TILE;
    const unsigned wanted[PLAN_COVER_TRIALS] = {
        FORM_WHOLE_K | FORM_SPLIT_K,       FORM_PHASES, FORM_CLUSTER, once, once, FORM_THIN, once,
        FORM_FED_ALONE | FORM_FED_CLUSTER, ~0U,
    };
    struct plan_cover *cover = calloc(1, sizeof *cover);
    if (!cover)
        abort();
    struct reached reached = {0};
    for (unsigned i = 0; i < PLAN_COVER_TRIALS; i++) {
        struct trial trial = plan_cover_trial(i);
        while (add_next(cover, &reached, &trial, device, wanted[i]))
            continue;
    }
    // More matrices than SMs, so that some blocks go on to a second tile.
    struct trial batch =
        trial_make("many matrices", GEMMD_BF16, device->processors + 2, 8, 8, 16, "nt");
    add_next(cover, &reached, &batch, device, FORM_SEVERAL_TILES);
    add_packed(cover, device);
    add_packed_batch(cover, device);
    add_read_backs(cover, device);
    return cover;
}
