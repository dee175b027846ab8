#include "selection.h"

#include "library_rules.h"
#include "plan_candidates.h"
#include "plan_cost.h"
#include "repacking.h"
#include "tma/tma.h"
#include "vocabulary/dtype.h"

static const double select_microseconds = 5;
static const double select_memory = 1.3; // times the time that the scores take at full bandwidth

static void add_select(struct plan *plan, uint64_t scores_size, const struct device_traits *device)
{
    plan->steps[plan->step_count++] = (struct step){.kind = STEP_SELECT};
    plan->scores_size = scores_size;
    plan->scratch_size += scores_size;
    plan->microseconds +=
        select_microseconds + select_memory * (double)scores_size / device->bandwidth;
}

static bool tma_can_select(const struct product *scores, unsigned k,
                           const struct device_traits *device)
{
    gemmd_route route = route_without_repack(scores->options.route);
    return k <= TMA_MOST_SELECTED && scores->d.batch == 1 && dtype_is_half(scores->a.dtype) &&
           !packing_is_present(&scores->options.packing) && product_reads(scores, OPERAND_A) &&
           plan_candidates_has_tma(scores, device) &&
           (route == GEMMD_ROUTE_AUTO || route == GEMMD_ROUTE_TMA);
}

static struct plan plan_in_tma(const struct product *scores, const struct device_traits *device)
{
    struct tma_options options = tma_selecting_options(scores->d.rows);
    struct plan plan = {
        .route = GEMMD_ROUTE_TMA,
        .tile = options.tile,
        .cluster = options.cluster,
        .phases = options.phases,
        .splits = options.splits,
        .alignment = LIBRARY_ALIGNMENT,
        .reason = "our kernel selects as it multiplies",
    };
    struct binding binding;
    repacking_list_steps(&plan, scores, device);
    binding_make(&binding, &plan, scores, 0);
    binding.inner.d.dtype = GEMMD_DTYPE_NONE; // it is not stored
    plan.microseconds = plan_cost(&plan, &binding, device);
    plan.scratch_size = binding.scratch_size;
    plan.route = plan.scratch_size > 0 ? GEMMD_ROUTE_REPACK_TMA : GEMMD_ROUTE_TMA;
    add_select(&plan, 0, device);
    return plan;
}

// With a tile for every SM, that is the way which needs no memory and lets most searches merge.
static bool streams_table(const struct plan *plan, const struct product *scores,
                          const struct device_traits *device)
{
    for (unsigned i = 0; plan->steps[i].kind == STEP_COPY; i++) {
        if (plan->steps[i].operand == OPERAND_B)
            return false;
    }
    return scores->d.cols >= (uint64_t)device->processors * tma_tile_at(plan->tile).n;
}

void selection_complete(struct plan *plan, const struct product *product,
                        const struct device_traits *device, bool may_repack)
{
    struct product scores = product_scores(product);
    add_select(plan, round_up(view_span(&scores.d), VIEW_MAX_ALIGNMENT), device);
    if (!tma_can_select(&scores, product->options.top_k, device))
        return;
    struct plan inside = plan_in_tma(&scores, device);
    if ((may_repack || inside.scratch_size == 0) &&
        (product->options.route != GEMMD_ROUTE_AUTO || streams_table(&inside, &scores, device) ||
         inside.microseconds < plan->microseconds))
        *plan = inside;
}
