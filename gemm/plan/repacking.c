#include "repacking.h"

#include "binding.h"
#include "library_rules.h"
#include "vocabulary/dtype.h"

static void add(struct plan *plan, enum step_kind kind, enum operand operand, gemmd_dtype dtype,
                enum view_layout layout)
{
    plan->steps[plan->step_count++] = (struct step){kind, operand, dtype, layout};
}

static void add_multiply(struct plan *plan)
{
    plan->steps[plan->step_count++] = (struct step){.kind = STEP_MULTIPLY};
}

// Our TMA kernel

static bool tma_takes_strides(const struct view *view)
{
    const uint64_t max_stride = (uint64_t)1
                                << 34; // elements; even times the phases, under 2^40 bytes
    return view_pitch(view) >= view_line_length(view) && view_pitch(view) < max_stride &&
           (view->batch == 1 || view->batch_stride < max_stride);
}

// The kernel turns the product so that D is row-major, and phases are for what is then its A. Both
// inputs must then run as D does.
static void list_for_tma(struct plan *plan, const struct product *product)
{
    enum view_layout d_layout = view_layout(&product->d);
    enum operand phased = d_layout == VIEW_ROW_MAJOR ? OPERAND_A : OPERAND_B;
    for (enum operand operand = OPERAND_A; operand <= OPERAND_B; operand++) {
        const struct view *view = &product->operands[operand];
        enum view_layout layout = plan->phases > 1 ? d_layout : view_layout(view);
        bool is_aligned = plan->phases > 1 && operand == phased
                              ? view->batch == 1 || view->batch_stride % plan->phases == 0
                              : view_alignment(view) >= plan->alignment;
        if (dtype_is_fp8(view->dtype))
            add(plan, STEP_COPY, operand, GEMMD_F16, layout);
        else if (!is_aligned || view_layout(view) != layout || !tma_takes_strides(view))
            add(plan, STEP_COPY, operand, view->dtype, layout);
    }
    add_multiply(plan);
}

// The `packed` kernel reads A as the `tma` kernel does, but only along k.
static void list_for_packed(struct plan *plan, const struct product *product)
{
    const struct view *a = &product->a;
    if (product->options.packing.reordered)
        add(plan, STEP_REORDER, OPERAND_A, a->dtype, VIEW_ROW_MAJOR);
    else if (view_alignment(a) < plan->alignment || view_layout(a) != VIEW_ROW_MAJOR ||
             !tma_takes_strides(a))
        add(plan, STEP_COPY, OPERAND_A, a->dtype, VIEW_ROW_MAJOR);
    add_multiply(plan);
}

// The kernel sees complex values as pairs of real ones, which it can only scale and add alike.
static bool slices_take_epilogue(const struct product *product)
{
    return !dtype_is_complex(product->d.dtype) ||
           (product->options.alpha.imaginary == 0 && product->options.beta.imaginary == 0 &&
            !product_reads(product, OPERAND_BIAS) && !product_reads(product, OPERAND_GATE) &&
            (!product_reads(product, OPERAND_C) ||
             view_layout(&product->c) == view_layout(&product->d)));
}

void repacking_list_slices(struct plan *plan, const struct product *product, gemmd_dtype slice)
{
    add(plan, STEP_SPLIT, OPERAND_A, slice, VIEW_ROW_MAJOR);
    add(plan, STEP_SPLIT, OPERAND_B, slice, VIEW_ROW_MAJOR);
    add_multiply(plan);
    if (!slices_take_epilogue(product))
        add(plan, STEP_FINISH, OPERAND_D, product->d.dtype, view_layout(&product->d));
}

// cuBLASLt

// It is fast only if each extent along which some operand's lines run is aligned too. Such extents
// are rounded up, and then every operand that has one must have zeros around it.
static struct rounding rounding_of(const struct product *product, enum view_layout d_layout)
{
    unsigned multiple = LIBRARY_ALIGNMENT / dtype_size(product->a.dtype);
    bool a_by_rows = library_layout(product, OPERAND_A, d_layout) == VIEW_ROW_MAJOR;
    bool b_by_rows = library_layout(product, OPERAND_B, d_layout) == VIEW_ROW_MAJOR;
    bool d_by_rows = d_layout == VIEW_ROW_MAJOR;
    return (struct rounding){
        .m = (!a_by_rows || !d_by_rows) && product->d.rows % multiple != 0,
        .n = (b_by_rows || d_by_rows) && product->d.cols % multiple != 0,
        .k = (a_by_rows || !b_by_rows) && product->a.cols % multiple != 0,
    };
}

static bool library_can_use(const struct view *view, enum view_layout layout, unsigned alignment,
                            bool is_rounded)
{
    return view_layout(view) == layout && view_alignment(view) >= alignment &&
           library_takes_pitch(view) && (view->rounded || !is_rounded);
}

static void list_matrix(struct plan *plan, const struct product *product, enum operand operand,
                        enum view_layout layout, bool is_rounded)
{
    const struct view *view = &product->operands[operand];
    unsigned alignment = operand == OPERAND_C ? LIBRARY_ALIGNMENT : plan->alignment;
    if (product_reads(product, operand) && !library_can_use(view, layout, alignment, is_rounded))
        add(plan, STEP_COPY, operand, view->dtype, layout);
}

static void list_vector(struct plan *plan, const struct product *product, enum operand operand,
                        uint64_t length, bool is_rounded)
{
    const struct view *view = &product->operands[operand];
    bool can_use = view->cols == length && view->start % LIBRARY_ALIGNMENT == 0 &&
                   (view->rounded || !is_rounded);
    if (product_reads(product, operand) && !can_use)
        add(plan, STEP_COPY, operand, view->dtype, VIEW_ROW_MAJOR);
}

static void list_for_library(struct plan *plan, const struct product *product,
                             const struct device_traits *device)
{
    bool finishes = library_lacks_epilogue(product, device);
    struct product inner = finishes ? binding_without_epilogue(product) : *product;
    const struct view *d = &inner.d;
    enum view_layout layout = product_reads(&inner, OPERAND_BIAS) ? VIEW_ROW_MAJOR : view_layout(d);
    struct rounding round = plan->rounding = rounding_of(&inner, layout);

    bool by_vector = library_scales_by_vector(&inner);
    list_vector(plan, &inner, OPERAND_BIAS, d->cols, round.n);
    list_vector(plan, &inner, OPERAND_SCALE_A, by_vector ? d->rows : 1, by_vector && round.m);
    list_vector(plan, &inner, OPERAND_SCALE_B, by_vector ? d->cols : 1, by_vector && round.n);
    list_matrix(plan, &inner, OPERAND_A, library_layout(&inner, OPERAND_A, layout),
                round.m || round.k);
    list_matrix(plan, &inner, OPERAND_B, library_layout(&inner, OPERAND_B, layout),
                round.k || round.n);
    list_matrix(plan, &inner, OPERAND_C, layout, round.m || round.n);
    add_multiply(plan);
    if (finishes || !library_can_use(d, layout, LIBRARY_ALIGNMENT, round.m || round.n))
        add(plan, finishes ? STEP_FINISH : STEP_COPY, OPERAND_D, d->dtype, layout);
}

void repacking_list_steps(struct plan *plan, const struct product *product,
                          const struct device_traits *device)
{
    plan->step_count = 0;
    plan->rounding = (struct rounding){0};
    if (plan->alignment == 0)
        add_multiply(plan);
    else if (packing_is_present(&product->options.packing))
        list_for_packed(plan, product);
    else if (route_without_repack(plan->route) == GEMMD_ROUTE_TMA)
        list_for_tma(plan, product);
    else
        list_for_library(plan, product, device);
}
