#include "trial_data.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "packed/trial_ranking.h"
#include "packed/trial_weight.h"
#include "seeded.h"
#include "validate/validate.h"
#include "vocabulary/dtype.h"
#include "vocabulary/element.h"
#include "vocabulary/overlap.h"

enum {
    GUARD = 512, // bytes on each side of an operand
    MATRIX_KINDS = 5,
};

static void *allocate(uint64_t count, size_t size)
{
    void *memory = malloc(count * size + 1);
    if (!memory)
        abort();
    return memory;
}

static bool is_packed(const struct product *product)
{
    return packing_is_present(&product->options.packing);
}

static bool validate(struct product *product, uint64_t size, struct error *error)
{
    struct memory_bounds memory[OPERAND_COUNT];
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        memory[operand] = (struct memory_bounds){.size = size, .noun = "image"};
    if (is_packed(product)) // its values lie nowhere
        memory[OPERAND_B] = (struct memory_bounds){1, UINT64_MAX, "weight"};
    if (!view_is_present(&product->a))
        return validate_view(&product->b, &memory[OPERAND_B], false, "from", error) &&
               validate_view(&product->d, &memory[OPERAND_D], true, "to", error);
    return product->options.top_k ? validate_top_k(product, memory, error)
                                  : validate_product(product, memory, error);
}

struct product trial_data_layout(const struct trial *trial, uint64_t *size)
{
    struct product product = trial->product;
    *size = GUARD;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        struct view *view = &product.operands[operand];
        if (!view_is_present(view))
            continue;
        struct view stored = *view;
        if (operand == OPERAND_B && is_packed(&product)) {
            stored = trial_weight_records(trial);
            product.packed_offset = view->start;
        }
        uint64_t base = operand == OPERAND_B && trial->inputs_share_memory ? GUARD : *size;
        view->start += base;
        uint64_t end =
            round_up(base + stored.start + view_span(&stored) + GUARD, VIEW_MAX_ALIGNMENT);
        *size = end > *size ? end : *size;
    }
    if (trial->c_is_d)
        product.c = product.d;

    struct error error;
    if (!validate(&product, *size, &error)) {
        fprintf(stderr, "the trial is not valid: %s\n", error.message);
        trial_print(trial, stderr);
        abort();
    }
    return product;
}

static struct trial_kinds kinds_make(uint64_t extent, uint64_t most)
{
    struct trial_kinds kinds = {extent < most ? extent : most, allocate(extent, sizeof *kinds.of)};
    for (uint64_t i = 0; i < extent; i++)
        kinds.of[i] = (uint32_t)(i < most ? i : seeded_hash(i) % most);
    return kinds;
}

// Where elements share their memory, rows cannot be made copies of each other.
static bool inputs_overlap(const struct trial *trial, const struct product *product)
{
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        struct view matrix = view_batches(&product->operands[operand], 0, 1);
        if (view_is_present(&matrix) && overlap_within(&matrix) != OVERLAP_NONE)
            return true;
    }
    return trial->inputs_share_memory;
}

static double draw(const struct trial *trial, enum operand operand, uint64_t *state, uint64_t row,
                   uint64_t col)
{
    double uniform = seeded_uniform(state);
    gemmd_dtype input = trial->product.a.dtype;
    if (operand == OPERAND_A && trial->nan_in_a && row % 3 == 0 && col == 0)
        return NAN;
    if (operand == OPERAND_A && trial->infinity_in_a && row % 3 == 1 &&
        col + 1 == trial->product.a.cols)
        return copysign(INFINITY, uniform);
    if (operand == OPERAND_SCALE_A || operand == OPERAND_SCALE_B)
        return 0.75 + uniform / 2;
    if (input == GEMMD_I8)
        return floor(uniform * (operand <= OPERAND_B ? 128 : 0x1p20));
    if (trial->values == TRIAL_IDENTITY)
        return operand == OPERAND_A ? 1024.5 : row == col;
    if (trial->values == TRIAL_UNIFORM || operand == OPERAND_GATE)
        return uniform;
    // C and the bias are large enough to show beside a long sum.
    return operand <= OPERAND_B ? copysign(uniform * uniform < 0.5 ? 1 : 2, uniform)
                                : rint(uniform * 50);
}

// One matrix of `rows`×`cols` kinds, packed and in the view's order and type.
static void draw_kinds(const struct trial *trial, enum operand operand, const struct view *kinds,
                       uint64_t matrix)
{
    size_t size = dtype_size(kinds->dtype);
    size_t parts = dtype_is_complex(kinds->dtype) ? 2 : 1;
    gemmd_dtype part_dtype = kinds->dtype;
    if (parts == 2)
        part_dtype = kinds->dtype == GEMMD_C64 ? GEMMD_F32 : GEMMD_F64;
    for (uint64_t row = 0; row < kinds->rows; row++) {
        uint64_t state = seeded_hash(trial->seed + (matrix << 8 | operand) + (row << 32));
        for (uint64_t col = 0; col < kinds->cols; col++) {
            char *element =
                (char *)kinds->start + (row * kinds->row_stride + col * kinds->col_stride) * size;
            for (size_t part = 0; part < parts; part++)
                element_store(element + part * size / parts, part_dtype,
                              draw(trial, operand, &state, row, col));
        }
    }
}

// Writes one matrix. `lines` and `places` give the kinds across and along its lines.
static void spread_kinds(unsigned char *to, const struct view *view, const unsigned char *from,
                         const struct trial_kinds *lines, const struct trial_kinds *places)
{
    size_t size = dtype_size(view->dtype);
    uint64_t length = view_line_length(view);
    for (uint64_t i = 0; view->rounded && i < round_up(view_lines(view), VIEW_EXTENT_MULTIPLE); i++)
        memset(to + i * view_pitch(view) * size, 0, round_up(length, VIEW_EXTENT_MULTIPLE) * size);
    for (uint64_t i = 0; i < view_lines(view); i++) {
        unsigned char *line = to + i * view_pitch(view) * size;
        if (i >= lines->count) {
            memcpy(line, to + lines->of[i] * view_pitch(view) * size, length * size);
            continue;
        }
        uint64_t distinct = length < places->count ? length : places->count;
        memcpy(line, from + i * places->count * size, distinct * size);
        for (uint64_t j = distinct; j < length; j++)
            memcpy(line + j * size, line + places->of[j] * size, size);
    }
}

static void fill(struct trial_data *data, enum operand operand, const struct trial_kinds *rows,
                 const struct trial_kinds *cols)
{
    const struct view *view = &data->product.operands[operand];
    if (!product_reads(&data->product, operand))
        return;
    size_t size = dtype_size(view->dtype);
    bool by_rows = view_layout(view) == VIEW_ROW_MAJOR;
    struct view kinds = view_packed(view->dtype, 1, view->rows == 1 ? 1 : rows->count,
                                    view->cols == 1 ? 1 : cols->count, view_layout(view));
    unsigned char *values = allocate(kinds.rows * kinds.cols, size);
    kinds.start = (uint64_t)values;
    unsigned char *first = data->image + view->start;
    struct view one = view_batches(view, 0, 1);
    for (uint64_t i = 0; i < (view->batch_stride == 0 ? 1 : view->batch); i++) {
        unsigned char *matrix = first + i * view->batch_stride * size;
        if (i < data->matrices.count) {
            draw_kinds(&data->trial, operand, &kinds, i);
            spread_kinds(matrix, view, values, by_rows ? rows : cols, by_rows ? cols : rows);
        } else {
            memcpy(matrix, first + data->matrices.of[i] * view->batch_stride * size,
                   view_span(&one));
        }
    }
    free(values);
}

struct product trial_data_product_at(const struct trial_data *data, uint64_t address)
{
    struct product product = data->product;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (view_is_present(&product.operands[operand]))
            product.operands[operand].start += address;
    }
    return product;
}

// D is B itself.
static void expect_values(struct trial_data *data, const struct view *b)
{
    data->expected = allocate(b->batch * b->rows * b->cols, sizeof *data->expected);
    for (uint64_t i = 0; i < b->batch * b->rows * b->cols; i++) {
        uint64_t line = i / b->cols;
        uint64_t place = line / b->rows * b->batch_stride + line % b->rows * b->row_stride +
                         i % b->cols * b->col_stride;
        data->expected[i] = (struct expectation){((const float *)b->start)[place], 0};
    }
}

// `values` stands for B, if it is present.
static void expect(struct trial_data *data, const struct view *values)
{
    uint64_t m = data->rows.count;
    uint64_t n = data->cols.count;
    uint64_t count = m * n * (dtype_is_complex(data->product.d.dtype) ? 2 : 1);
    data->expected = allocate(data->matrices.count * count, sizeof *data->expected);

    struct product kinds = trial_data_product_at(data, (uint64_t)data->image);
    if (view_is_present(values))
        kinds.b = *values;
    if (kinds.options.top_k)
        kinds = product_scores(&kinds);
    kinds.a.rows = kinds.d.rows = m;
    kinds.b.cols = kinds.d.cols = n;
    double max_sum_error = data->trial.max_sum_error > 0 ? data->trial.max_sum_error : INFINITY;
    if (data->trial.values != TRIAL_UNIFORM)
        max_sum_error = 0;
    for (uint64_t i = 0; i < data->matrices.count; i++)
        reference_compute(&kinds, i, max_sum_error, data->expected + i * count);
    if (data->product.options.top_k)
        trial_ranking_expect(data);
}

struct trial_data trial_data_make(const struct trial *trial)
{
    struct trial_data data = {.trial = *trial};
    data.product = trial_data_layout(trial, &data.size);
    data.image = allocate(data.size, 1);
    memset(data.image, TRIAL_POISON, data.size);

    bool reads_back = !view_is_present(&data.product.a);
    bool all_differ =
        reads_back || trial->values == TRIAL_IDENTITY || inputs_overlap(trial, &data.product);
    uint64_t most = all_differ ? UINT32_MAX : TRIAL_KINDS;
    data.matrices = kinds_make(data.product.d.batch, reads_back ? UINT32_MAX : MATRIX_KINDS);
    data.rows = kinds_make(data.product.d.rows, most);
    data.cols = kinds_make(data.product.b.cols, data.product.options.top_k ? UINT32_MAX : most);
    struct trial_kinds terms = kinds_make(data.product.a.cols, UINT32_MAX);
    struct trial_kinds single = kinds_make(1, 1);
    fill(&data, OPERAND_A, &data.rows, &terms);
    float *weight = NULL;
    struct view values = {0};
    if (!is_packed(&data.product))
        fill(&data, OPERAND_B, &terms, &data.cols);
    else if (reads_back || product_reads(&data.product, OPERAND_B))
        values = trial_weight_fill(&data, &weight);
    fill(&data, OPERAND_C, &data.rows, &data.cols);
    fill(&data, OPERAND_GATE, &data.rows, &data.cols);
    fill(&data, OPERAND_BIAS, &single, &data.cols);
    fill(&data, OPERAND_SCALE_A, &single, &data.rows);
    fill(&data, OPERAND_SCALE_B, &single, &data.cols);
    free(terms.of);
    free(single.of);
    if (reads_back)
        expect_values(&data, &values);
    else
        expect(&data, &values);
    free(weight);
    return data;
}

void trial_data_free(struct trial_data *data)
{
    free(data->image);
    free(data->matrices.of);
    free(data->rows.of);
    free(data->cols.of);
    free(data->expected);
}
