#include "binding.h"

#include "library_rules.h"
#include "split/split.h"
#include "tma/tma.h"
#include "vocabulary/dtype.h"

// A place in the scratch, in the service's layout, for a matrix of that view's shape.
static struct view reserve(struct binding *binding, const struct step *step,
                           const struct view *like, uint64_t scratch)
{
    struct view view = view_rounded(step->dtype, like->batch, like->rows, like->cols, step->layout);
    view.start = scratch + binding->scratch_size;
    binding->scratch_size += round_up(view_span(&view), VIEW_MAX_ALIGNMENT);
    return view;
}

// The library takes one scale beside a vector of them only as a vector, so the copy repeats it.
static void spread_scale(struct product *inner, enum operand operand)
{
    struct view *scale = &inner->operands[operand];
    uint64_t length = operand == OPERAND_SCALE_A ? inner->d.rows : inner->d.cols;
    if (library_scales_by_vector(inner) && scale->cols != length) {
        scale->cols = length;
        scale->row_stride = 1;
        scale->col_stride = 0;
    }
}

static struct copy bind_input(struct binding *binding, const struct step *step, uint64_t scratch)
{
    if (operand_is_scale(step->operand))
        spread_scale(&binding->inner, step->operand);
    struct view *view = &binding->inner.operands[step->operand];
    bool repeats = view->batch_stride == 0;
    struct view from = view_batches(view, 0, repeats ? 1 : view->batch);
    struct view like = from;
    if (step->kind == STEP_REORDER) // even a part of k is scattered over all of it
        like.cols = binding->inner.options.packing.cols;
    struct view to = reserve(binding, step, &like, scratch);

    struct view used = to;
    used.conjugate = view->conjugate;
    used.batch = view->batch;
    used.batch_stride = repeats ? 0 : to.batch_stride;
    *view = used;
    return (struct copy){.to = to, .from = from};
}

// The multiply keeps the input too, for what slices cannot hold.
static struct copy bind_slices(struct binding *binding, const struct step *step, uint64_t scratch)
{
    const struct product *inner = &binding->inner;
    const struct view *input = &inner->operands[step->operand];
    bool is_a = step->operand == OPERAND_A;
    bool runs_along_d = is_a != (view_layout(&inner->d) == VIEW_ROW_MAJOR);
    unsigned copies = runs_along_d && dtype_is_complex(input->dtype) ? 2 : 1;
    struct view slices = {
        .batch = input->batch_stride == 0 ? 1 : input->batch,
        .rows = copies * (is_a ? input->rows : input->cols),
        .cols = split_length(inner->a.cols, input->dtype, step->dtype),
    };
    return (struct copy){.to = reserve(binding, step, &slices, scratch), .from = *input};
}

static struct copy bind_output(struct binding *binding, const struct step *step, uint64_t scratch)
{
    struct view d = binding->inner.d;
    if (step->kind == STEP_FINISH)
        binding->inner = binding_without_epilogue(&binding->inner);
    binding->inner.d = reserve(binding, step, &d, scratch);
    return (struct copy){.to = d, .from = binding->inner.d};
}

static void round_view(struct view *view, bool rows, bool cols)
{
    if (rows)
        view->rows = round_up(view->rows, VIEW_EXTENT_MULTIPLE);
    if (cols)
        view->cols = round_up(view->cols, VIEW_EXTENT_MULTIPLE);
}

static void round_extents(struct product *inner, struct rounding round)
{
    bool by_vector = library_scales_by_vector(inner);
    round_view(&inner->a, round.m, round.k);
    round_view(&inner->b, round.k, round.n);
    round_view(&inner->c, round.m, round.n);
    round_view(&inner->d, round.m, round.n);
    round_view(&inner->bias, false, round.n);
    round_view(&inner->scale_a, false, by_vector && round.m);
    round_view(&inner->scale_b, false, by_vector && round.n);
}

void binding_make(struct binding *binding, const struct plan *plan, const struct product *product,
                  uint64_t scratch)
{
    binding->inner = *product;
    binding->scratch_size = 0;
    for (unsigned i = 0; i < plan->step_count; i++) {
        const struct step *step = &plan->steps[i];
        if (step->kind == STEP_MULTIPLY || step->kind == STEP_SELECT)
            continue;
        if (step->kind == STEP_SPLIT)
            binding->copies[i] = bind_slices(binding, step, scratch);
        else if (step->operand == OPERAND_D)
            binding->copies[i] = bind_output(binding, step, scratch);
        else
            binding->copies[i] = bind_input(binding, step, scratch);
    }
    round_extents(&binding->inner, plan->rounding);
}

struct product binding_without_epilogue(const struct product *product)
{
    struct product bare = {
        .a = product->a,
        .b = product->b,
        .d = product->d,
        .options = {.alpha = {1, 0}, .precision = product->options.precision},
    };
    bare.d.dtype = dtype_accumulator(product->a.dtype);
    return bare;
}

struct tma_options binding_tma_options(const struct plan *plan)
{
    return (struct tma_options){plan->tile, plan->cluster, plan->phases, plan->splits};
}
