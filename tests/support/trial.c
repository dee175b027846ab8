#include "trial.h"

#include <inttypes.h>

#include "seeded.h"
#include "vocabulary/dtype.h"

static enum view_layout order_of(char letter)
{
    return letter == 'n' ? VIEW_ROW_MAJOR : VIEW_COLUMN_MAJOR;
}

struct trial trial_make(const char *name, gemmd_dtype dtype, uint64_t batch, uint64_t m, uint64_t n,
                        uint64_t k, const char *layout)
{
    struct trial trial = {.name = name, .seed = 1, .product.options.alpha = {1, 0}};
    trial.product.a = view_packed(dtype, batch, m, k, order_of(layout[0]));
    trial.product.b = view_packed(dtype, batch, k, n, order_of(layout[1]));
    trial.product.d = view_packed(dtype_default_output(dtype), batch, m, n, VIEW_ROW_MAJOR);
    return trial;
}

void trial_place(struct view *view, enum view_layout order, uint64_t offset, uint64_t gap)
{
    bool by_rows = order == VIEW_ROW_MAJOR;
    uint64_t pitch = (by_rows ? view->cols : view->rows) + gap;
    view->rounded = false;
    view->start = offset * dtype_size(view->dtype);
    view->row_stride = by_rows ? pitch : 1;
    view->col_stride = by_rows ? 1 : pitch;
    view->batch_stride = (by_rows ? view->rows : view->cols) * pitch + (gap > 0 ? pitch : 0);
}

void trial_align(struct view *view, enum view_layout order)
{
    uint64_t length = order == VIEW_ROW_MAJOR ? view->cols : view->rows;
    trial_place(view, order, 0, round_up(length, 16 / dtype_size(view->dtype)) - length);
}

void trial_pad(struct view *view, enum view_layout order)
{
    bool conjugate = view->conjugate;
    *view = view_rounded(view->dtype, view->batch, view->rows, view->cols, order);
    view->conjugate = conjugate;
}

void trial_add_c(struct trial *trial, double beta, gemmd_dtype dtype, enum view_layout order)
{
    const struct view *d = &trial->product.d;
    trial->product.options.beta.real = beta;
    trial->c_is_d = dtype == GEMMD_DTYPE_NONE;
    if (!trial->c_is_d)
        trial->product.c = view_packed(dtype, d->batch, d->rows, d->cols, order);
}

void trial_add_bias(struct trial *trial, gemmd_dtype dtype, uint64_t offset)
{
    trial->product.bias = view_packed(dtype, 1, 1, trial->product.d.cols, VIEW_ROW_MAJOR);
    trial->product.bias.start = offset * dtype_size(dtype);
}

void trial_add_gate(struct trial *trial, gemmd_dtype dtype, enum view_layout order)
{
    const struct view *d = &trial->product.d;
    trial->product.gate = view_packed(dtype, d->batch, d->rows, d->cols, order);
}

void trial_add_scales(struct trial *trial, bool each_row, bool each_column)
{
    struct product *product = &trial->product;
    product->scale_a = view_packed(GEMMD_F32, 1, 1, each_row ? product->d.rows : 1, VIEW_ROW_MAJOR);
    product->scale_b =
        view_packed(GEMMD_F32, 1, 1, each_column ? product->d.cols : 1, VIEW_ROW_MAJOR);
}

void trial_pack_b(struct trial *trial, struct packing packing, uint64_t rows, uint64_t first_row,
                  uint64_t first_col)
{
    struct view *b = &trial->product.b;
    struct view values = view_packed(b->dtype, 1, packing.cols, rows, VIEW_COLUMN_MAJOR);
    *b = view_block(&values, first_col, b->rows, first_row, b->cols);
    trial->product.options.packing = packing;
    trial->weight_rows = rows;
}

// Random trials

static uint64_t random_extent(uint64_t *state, uint64_t most)
{
    static const uint64_t tiles[] = {8, 16, 32, 64, 128, 256};
    uint64_t tile = SEEDED_PICK(state, tiles);
    uint64_t multiple = tile * (1 + seeded_below(state, 3));
    const uint64_t choices[] = {multiple, multiple, multiple + 1, multiple - 1, tile, most};
    uint64_t extent = SEEDED_PICK(state, choices);
    if (extent == tile || extent >= most)
        extent = 1 + seeded_below(state, extent < most ? extent : most);
    return seeded_one_in(state, 100) ? 0 : extent;
}

static enum view_layout random_order(uint64_t *state)
{
    return seeded_one_in(state, 2) ? VIEW_ROW_MAJOR : VIEW_COLUMN_MAJOR;
}

static gemmd_dtype random_output(uint64_t *state, gemmd_dtype input, gemmd_dtype usual)
{
    static const gemmd_dtype choices[] = {GEMMD_F16, GEMMD_BF16, GEMMD_F32};
    gemmd_dtype choice = SEEDED_PICK(state, choices);
    return dtype_can_output(input, choice) && seeded_one_in(state, 2) ? choice : usual;
}

static void place_randomly(uint64_t *state, struct view *view, bool aligned)
{
    enum view_layout order = random_order(state);
    if (seeded_one_in(state, 6) && !view_is_empty(view)) {
        trial_pad(view, order);
    } else if (aligned) {
        trial_align(view, order);
        view->start = 16 * seeded_below(state, 3);
    } else {
        uint64_t offset = seeded_one_in(state, 3) ? 0 : seeded_below(state, 17);
        trial_place(view, order, offset, seeded_one_in(state, 2) ? 0 : seeded_below(state, 20));
        view->batch_stride += seeded_below(state, 3);
    }
}

static void place_input_randomly(uint64_t *state, struct view *view, bool aligned)
{
    place_randomly(state, view, aligned);
    if (seeded_one_in(state, 4))
        view->batch_stride = 0;
}

static struct scalar random_scalar(uint64_t *state, gemmd_dtype input)
{
    static const double floats[] = {1, 1, 1, -1, 0.5, 0.3, -1.75, 0};
    static const double integers[] = {1, 1, 1, -1, 3, 100003, INT32_MIN + 1, 0};
    struct scalar scalar = {0, 0};
    scalar.real = input == GEMMD_I8 ? SEEDED_PICK(state, integers) : SEEDED_PICK(state, floats);
    if (dtype_is_complex(input) && seeded_one_in(state, 2))
        scalar.imaginary = -0.625;
    return scalar;
}

static void add_random_epilogue(uint64_t *state, struct trial *trial, bool aligned)
{
    struct product *product = &trial->product;
    gemmd_dtype input = product->a.dtype;
    product->options.alpha = random_scalar(state, input);
    if (seeded_one_in(state, 2)) {
        gemmd_dtype dtype = random_output(state, input, product->d.dtype);
        trial_add_c(trial, 0, seeded_one_in(state, 3) ? GEMMD_DTYPE_NONE : dtype, VIEW_ROW_MAJOR);
        product->options.beta = random_scalar(state, input);
        if (!trial->c_is_d)
            place_input_randomly(state, &product->c, aligned);
    }
    if (seeded_one_in(state, 2)) {
        gemmd_dtype dtype = random_output(state, input, product->d.dtype);
        trial_add_bias(trial, dtype, aligned ? 0 : seeded_below(state, 5));
    }
    if (dtype_is_fp8(input) && !seeded_one_in(state, 3)) {
        bool each_row = seeded_one_in(state, 2);
        trial_add_scales(trial, each_row, seeded_one_in(state, 2));
        product->scale_a.start = aligned ? 0 : 4 * seeded_below(state, 4);
        product->scale_b.start = aligned ? 0 : 4 * seeded_below(state, 4);
        if (seeded_one_in(state, 4))
            product->operands[OPERAND_SCALE_A + seeded_below(state, 2)] = (struct view){0};
    }
    if (!dtype_is_complex(input) && seeded_one_in(state, 2))
        product->options.activation =
            input == GEMMD_I8 ? GEMMD_RELU
                              : (gemmd_activation)(1 + seeded_below(state, ACTIVATION_COUNT - 1));
    if (seeded_one_in(state, 3)) {
        trial_add_gate(trial, random_output(state, input, product->d.dtype), VIEW_ROW_MAJOR);
        place_input_randomly(state, &product->gate, aligned);
    }
}

void trial_vary(struct trial *trial, uint64_t *state)
{
    struct product *product = &trial->product;
    product->d.dtype = random_output(state, product->a.dtype, product->d.dtype);
    bool aligned = seeded_one_in(state, 2);
    if (seeded_one_in(state, 2)) // as most rows come
        trial_align(&product->a, VIEW_ROW_MAJOR);
    else
        place_input_randomly(state, &product->a, false);
    place_randomly(state, &product->d, aligned);
    if (seeded_one_in(state, 2))
        add_random_epilogue(state, trial, aligned);
}

struct trial trial_random(uint64_t *state, uint64_t max_extent)
{
    static const gemmd_dtype inputs[] = {
        GEMMD_F16, GEMMD_F16,  GEMMD_F16,  GEMMD_BF16, GEMMD_BF16, GEMMD_BF16, GEMMD_F32,
        GEMMD_F32, GEMMD_E4M3, GEMMD_E5M2, GEMMD_I8,   GEMMD_F64,  GEMMD_C64,  GEMMD_C128,
    };
    gemmd_dtype input = SEEDED_PICK(state, inputs);
    uint64_t batch = seeded_one_in(state, 5) ? 2 + seeded_below(state, 3) : 1;
    uint64_t m = random_extent(state, max_extent);
    uint64_t n = random_extent(state, max_extent);
    uint64_t k = random_extent(state, max_extent);
    struct trial trial = trial_make("random", input, batch, m, n, k, "nn");
    struct product *product = &trial.product;
    trial.seed = seeded_next(state);
    trial.values = seeded_one_in(state, 2) ? TRIAL_WHOLE : TRIAL_UNIFORM;
    product->d.dtype = random_output(state, input, product->d.dtype);
    if (dtype_is_fp8(input))
        product->b.dtype = seeded_one_in(state, 2) ? GEMMD_E4M3 : GEMMD_E5M2;
    product->a.conjugate = dtype_is_complex(input) && seeded_one_in(state, 2);
    product->b.conjugate = dtype_is_complex(input) && seeded_one_in(state, 2);
    product->options.precision = input == GEMMD_F32 && seeded_one_in(state, 3)
                                     ? GEMMD_PRECISION_TF32
                                     : GEMMD_PRECISION_DEFAULT;
    if (dtype_is_half(input) || input == GEMMD_I8 ||
        (input == GEMMD_F32 && !product_is_tf32(product)))
        product->options.reproducible = seeded_one_in(state, 6);

    bool aligned = seeded_one_in(state, 3);
    place_input_randomly(state, &product->a, aligned || seeded_one_in(state, 4));
    place_input_randomly(state, &product->b, aligned || seeded_one_in(state, 4));
    place_randomly(state, &product->d, aligned && !seeded_one_in(state, 3));
    if (!seeded_one_in(state, 3))
        add_random_epilogue(state, &trial, aligned);
    return trial;
}

void trial_print(const struct trial *trial, FILE *to)
{
    static const char *const values[] = {"whole", "uniform", "identity"};
    const struct product *product = &trial->product;
    fprintf(to, "  %s: %s values, seed %" PRIu64 ", alpha %g%+gi, beta %g%+gi, activation %s",
            trial->name, values[trial->values], trial->seed, product->options.alpha.real,
            product->options.alpha.imaginary, product->options.beta.real,
            product->options.beta.imaginary, activation_name(product->options.activation));
    fprintf(to, "%s%s%s%s%s\n", product_is_tf32(product) ? ", tf32" : "",
            product->options.reproducible ? ", reproducible" : "", trial->c_is_d ? ", c is d" : "",
            trial->nan_in_a ? ", NaN in a" : "", trial->infinity_in_a ? ", infinity in a" : "");
    if (packing_is_present(&product->options.packing))
        fprintf(to, "    weight: %" PRIu64 "x%" PRIu64 ", %s, scales of kind %d\n",
                trial->weight_rows, product->options.packing.cols,
                packing_describe(&product->options.packing).text, (int)trial->scales);
    if (product->options.top_k)
        fprintf(to, "    top %u, from column %" PRIu64 "\n", product->options.top_k,
                product->first_column);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (view_is_present(&product->operands[operand]))
            trial_print_view(operand_name(operand), &product->operands[operand], to);
    }
}

void trial_print_view(const char *name, const struct view *view, FILE *to)
{
    fprintf(to,
            "    %s: %s %" PRIu64 "x%" PRIu64 "x%" PRIu64 ", strides %" PRIu64 " %" PRIu64
            " %" PRIu64 ", at byte %" PRIu64 "%s%s\n",
            name, dtype_name(view->dtype), view->batch, view->rows, view->cols, view->batch_stride,
            view->row_stride, view->col_stride, view->start, view->rounded ? ", padded" : "",
            view->conjugate ? ", conjugate" : "");
}
