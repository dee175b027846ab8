#include "trial_weight.h"

#include <stdlib.h>
#include <string.h>

#include "support/seeded.h"
#include "vocabulary/dtype.h"

struct view trial_weight_records(const struct trial *trial)
{
    struct packing_record layout = packing_record(&trial->product.options.packing);
    return view_packed(GEMMD_I8, 1, layout.preface + trial->weight_rows, layout.size,
                       VIEW_ROW_MAJOR);
}

static void draw_positions(const struct trial *trial, uint32_t *positions)
{
    const struct packing *packing = &trial->product.options.packing;
    uint64_t state = trial->seed;
    for (uint32_t col = 0; col < packing->cols; col++) {
        uint64_t other = packing->reordered ? seeded_below(&state, col + 1) : col;
        positions[col] = positions[other];
        positions[other] = col;
    }
}

// So many rows that all differ, and the preface if there is one.
static void draw_rows(const struct trial *trial, uint8_t *records, uint64_t first, uint64_t count,
                      float *values)
{
    const struct packing *packing = &trial->product.options.packing;
    struct packing_record layout = packing_record(packing);
    uint32_t *positions = calloc(packing->cols, sizeof *positions);
    float *drawn = calloc(packing->cols, sizeof *drawn);
    if (!positions || !drawn)
        abort();
    draw_positions(trial, positions);
    if (packing->reordered)
        memcpy(records, positions, packing->cols * sizeof *positions);
    enum drawn_scales scales = trial->values == TRIAL_WHOLE ? DRAWN_EXACT : trial->scales;
    for (uint64_t row = 0; row < count; row++) {
        drawn_row_make(packing, scales, trial->seed + (row << 32),
                       records + (layout.preface + first + row) * layout.size, drawn);
        for (uint64_t col = 0; col < packing->cols; col++)
            values[row * packing->cols + col] = drawn[positions[col]];
    }
    free(positions);
    free(drawn);
}

struct view trial_weight_fill(struct trial_data *data, float **memory)
{
    const struct product *product = &data->product;
    const struct packing *packing = &product->options.packing;
    uint8_t *records = data->image + product->b.start - product->packed_offset;
    bool reads_back = !view_is_present(&product->a);
    uint64_t count = reads_back ? data->trial.weight_rows : data->cols.count;
    uint64_t index = product->packed_offset / dtype_size(product->b.dtype);
    uint64_t first = reads_back ? 0 : index / packing->cols;
    *memory = calloc(count * packing->cols, sizeof **memory);
    if (!*memory)
        abort();
    draw_rows(&data->trial, records, first, count, *memory);

    struct packing_record layout = packing_record(packing);
    uint8_t *own = records + (layout.preface + first) * layout.size;
    for (uint64_t row = count; !reads_back && row < product->b.cols; row++)
        memcpy(own + row * layout.size, own + data->cols.of[row] * layout.size, layout.size);
    struct view values = product->b;
    values.dtype = GEMMD_F32;
    values.start = (uint64_t)(*memory + index - first * packing->cols);
    values.cols = reads_back ? values.cols : count;
    return values;
}
