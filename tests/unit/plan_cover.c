// The sanitizers' short list of cases must reach every tile, whatever the tables now hold.
#include <criterion/criterion.h>
#include <stdlib.h>

#include "packed/packed.h"
#include "padded/padded.h"
#include "plain/thin.h"
#include "plan/binding.h"
#include "plan/plan_candidates.h"
#include "support/hopper.h"
#include "support/plan_cover.h"
#include "support/trial_data.h"
#include "tma/tma.h"
#include "vocabulary/dtype.h"

TestSuite(cover, .timeout = 60);

struct seen {
    bool splits[PADDED_TILES][2];
    bool clusters[TMA_TILES][2], phases[TMA_TILES][2], outputs[TMA_TILES][2];
    bool partial[TMA_TILES];
    bool fed[2], slices[2];
    bool thin, fma, finish, repack, transpose, several_tiles;
};

static void see_copies(struct seen *seen, const struct product *product, const struct plan *plan)
{
    struct binding binding;
    binding_make(&binding, plan, product, 0);
    for (unsigned i = 0; plan->steps[i].kind != STEP_MULTIPLY; i++) {
        const struct copy *copy = &binding.copies[i];
        bool widens = copy->to.dtype != copy->from.dtype;
        seen->finish |= widens;
        seen->repack |= !widens && view_layout(&copy->to) == view_layout(&copy->from);
        seen->transpose |= view_layout(&copy->to) != view_layout(&copy->from);
    }
}

static void see(struct seen *seen, const struct covering_case *item)
{
    uint64_t size;
    struct product product = trial_data_layout(&item->trial, &size);
    const struct plan *plan = &item->plan;
    if (packing_is_present(&product.options.packing))
        return;
    if (plan->route == GEMMD_ROUTE_PADDED) {
        if (dtype_is_half(product.a.dtype))
            seen->splits[plan->tile][plan->splits > 1] = true;
        else if (plan->tile == THIN_TILE)
            seen->thin = true;
        else
            seen->fma = true;
        return;
    }
    cr_assert_eq(route_without_repack(plan->route), GEMMD_ROUTE_TMA);
    if (plan->steps[0].kind == STEP_FEED) {
        seen->fed[plan->cluster > 1] = true;
        return;
    }
    if (plan->steps[0].kind == STEP_SPLIT) {
        seen->slices[plan->steps[0].dtype == GEMMD_F16] = true;
        return;
    }
    if (plan->splits > 1) {
        seen->partial[plan->tile] = true;
        return;
    }
    seen->clusters[plan->tile][plan->cluster > 1] = true;
    seen->phases[plan->tile][plan->phases > 1] = true;
    seen->outputs[plan->tile][product.d.dtype == GEMMD_F32] = true;
    seen->several_tiles |= product.d.batch > hopper.processors;
    see_copies(seen, &product, plan);
}

Test(cover, reaches_every_form_of_every_tile)
{
    struct plan_cover *cover = plan_cover_make(&hopper);
    struct seen seen = {0};
    for (size_t i = 0; i < cover->count; i++) {
        cr_log_info("%s: %s", cover->cases[i].trial.name, cover->cases[i].plan.reason);
        see(&seen, &cover->cases[i]);
    }
    for (unsigned form = 0; form < 2; form++) {
        cr_expect(seen.fed[form] && seen.slices[form], "form %u", form);
        for (unsigned tile = 0; tile < PADDED_TILES; tile++)
            cr_expect(seen.splits[tile][form] || tile == PADDED_STAND_IN, "padded tile %u, form %u",
                      tile, form);
        for (unsigned tile = 0; tile < TMA_TILES; tile++)
            cr_expect(seen.clusters[tile][form] && seen.phases[tile][form] &&
                          seen.outputs[tile][form],
                      "tma tile %u, form %u", tile, form);
    }
    for (unsigned tile = 0; tile < TMA_TILES; tile++)
        cr_expect_eq(seen.partial[tile], tma_splits_tile(tile), "tma tile %u", tile);
    cr_expect(seen.fma);
    cr_expect(seen.thin);
    cr_expect(seen.finish);
    cr_expect(seen.repack);
    cr_expect(seen.transpose);
    cr_expect(seen.several_tiles);
    free(cover);
}

struct seen_packed {
    bool splits[PACKED_TILES][2], second_tile[PACKED_TILES];
    bool unpacked, read_back[2], reorder;
};

static void see_packed(struct seen_packed *seen, const struct covering_case *item)
{
    const struct product *product = &item->trial.product;
    const struct plan *plan = &item->plan;
    if (!view_is_present(&product->a)) {
        seen->read_back[product->options.packing.reordered] = true;
    } else if (plan->route == GEMMD_ROUTE_PADDED) {
        seen->unpacked = true;
    } else {
        seen->splits[plan->tile][plan->splits > 1] = true;
        seen->second_tile[plan->tile] |=
            product->d.batch > (uint64_t)packed_tile_at(plan->tile).blocks * hopper.processors;
        seen->reorder |= plan->steps[0].kind == STEP_REORDER;
    }
}

Test(cover, reaches_every_packed_tile_with_every_type)
{
    struct plan_cover *cover = plan_cover_make(&hopper);
    struct seen_packed seen[GEMMD_PACKED_FP8 + 1] = {0};
    for (const struct covering_case *item = cover->cases; item < cover->cases + cover->count;
         item++) {
        const struct packing *packing = &item->trial.product.options.packing;
        if (packing_is_present(packing))
            see_packed(&seen[packing->type], item);
    }
    for (gemmd_packing type = GEMMD_PACKED_INT4; type <= GEMMD_PACKED_FP8; type++) {
        const struct seen_packed *of = &seen[type];
        cr_expect(of->unpacked && of->read_back[0] && of->read_back[1], "%s", packing_name(type));
        for (unsigned tile = 0; tile < PACKED_TILES; tile++)
            cr_expect(of->splits[tile][0] && of->splits[tile][1], "%s, tile %u", packing_name(type),
                      tile);
    }
    cr_expect(seen[GEMMD_PACKED_INT4].reorder);
    for (unsigned tile = 0; tile < PACKED_TILES; tile++)
        cr_expect(packed_tile_at(tile).blocks > 1 || seen[GEMMD_PACKED_INT4].second_tile[tile],
                  "tile %u", tile);
    free(cover);
}

// Marks the layout and the shift of each input that the plan feeds.
static void see_fed(bool seen[2][2][2][8], const struct product *product, const struct plan *plan)
{
    for (const struct step *step = plan->steps; step->kind == STEP_FEED; step++) {
        const struct view *view = &product->operands[step->operand];
        bool is_few = view_lines(view) < 13;
        seen[step->operand][view_layout(view)][is_few][view->start / 2 % 8] = true;
    }
}

Test(cover, feeds_few_lines_and_ragged_cells_in_every_layout_and_shift)
{
    bool seen[2][2][2][8] = {0};
    for (unsigned i = 0; i < PLAN_COVER_FED_TRIALS; i++) {
        struct trial trial = plan_cover_fed_trial(i);
        uint64_t size;
        struct product product = trial_data_layout(&trial, &size);
        struct plan_candidates candidates;
        plan_candidates_list(&candidates, &product, &hopper);
        for (size_t j = 0; j < candidates.count; j++)
            see_fed(seen, &product, &candidates.plans[j]);
    }
    for (unsigned i = 0; i < 64; i++)
        cr_expect(seen[i / 32][i / 16 % 2][i / 8 % 2][i % 8],
                  "operand %u, layout %u, few lines %u, shift %u", i / 32, i / 16 % 2, i / 8 % 2,
                  i % 8);
}
