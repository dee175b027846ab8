// The geometry of a tiling that is already cut: the order of its parts, and the views of each.
#include <math.h>

#include "tiling.h"
#include "vocabulary/dtype.h"

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

// Each shell of the square is a new column and then a new row. Once the square fills the shorter
// side, the rest follows along the longer one.
static void place_in_square(uint64_t rows, uint64_t cols, uint64_t tile, uint64_t *row,
                            uint64_t *col)
{
    uint64_t side = smaller(rows, cols);
    if (tile >= side * side) {
        *row = rows > cols ? tile / side : tile % side;
        *col = rows > cols ? tile % side : tile / side;
        return;
    }
    uint64_t shell = (uint64_t)sqrt((double)tile);
    uint64_t step = tile - shell * shell;
    *row = step < shell ? step : shell;
    *col = step < shell ? shell : step - shell;
}

static void place_in_band(uint64_t rows, uint64_t cols, uint64_t band, uint64_t tile, uint64_t *row,
                          uint64_t *col)
{
    uint64_t top = tile / (band * cols) * band;
    uint64_t height = smaller(band, rows - top);
    uint64_t step = tile - top * cols;
    *row = top + step % height;
    *col = step / height;
}

struct tiling_part tiling_part(const struct tiling *tiling, uint64_t number)
{
    const struct product *product = &tiling->product;
    const uint64_t extent[AXIS_COUNT] = {product->d.batch, product->d.rows, product->d.cols,
                                         product->a.cols};
    uint64_t rows = tiling->count[AXIS_M], cols = tiling->count[AXIS_N];
    struct tiling_part part = {.tile = number / tiling->count[AXIS_K]};
    uint64_t *index = part.index;
    index[AXIS_K] = number % tiling->count[AXIS_K];
    index[AXIS_BATCH] = part.tile / (rows * cols);
    uint64_t tile = part.tile % (rows * cols);
    if (tiling->band == 0)
        place_in_square(rows, cols, tile, &index[AXIS_M], &index[AXIS_N]);
    else
        place_in_band(rows, cols, tiling->band, tile, &index[AXIS_M], &index[AXIS_N]);

    for (unsigned axis = 0; axis < AXIS_COUNT; axis++) {
        part.start[axis] = index[axis] * tiling->size[axis];
        part.size[axis] = smaller(tiling->size[axis], extent[axis] - part.start[axis]);
    }
    part.first = index[AXIS_K] == 0;
    part.last = index[AXIS_K] + 1 == tiling->count[AXIS_K];
    return part;
}

bool tiling_stages(const struct tiling *tiling, const struct tiling_part *part,
                   enum operand operand)
{
    if (tiling->stages[operand].slots == 0)
        return false;
    if (operand == OPERAND_C)
        return part->first;
    return part->last || (operand != OPERAND_D && operand != OPERAND_BIAS);
}

uint64_t tiling_panel(const struct tiling *tiling, const struct tiling_part *part,
                      enum operand operand)
{
    const struct view *view = &tiling->product.operands[operand];
    enum axis axis = operand == OPERAND_A || operand == OPERAND_SCALE_A ? AXIS_M : AXIS_N;
    switch (operand) {
    case OPERAND_A:
    case OPERAND_B: {
        uint64_t batch = view->batch_stride == 0 ? 0 : part->index[AXIS_BATCH];
        return (batch * tiling->count[axis] + part->index[axis]) * tiling->count[AXIS_K] +
               part->index[AXIS_K];
    }
    case OPERAND_C:
    case OPERAND_D:
        return part->tile;
    default:
        return view->cols == 1 ? 0 : part->index[axis];
    }
}

static struct view matrix_block(const struct view *view, const struct tiling_part *part,
                                enum axis down, enum axis across)
{
    struct view batches = view_batches(view, part->start[AXIS_BATCH], part->size[AXIS_BATCH]);
    return view_block(&batches, part->start[down], part->size[down], part->start[across],
                      part->size[across]);
}

static struct view operand_block(const struct tiling *tiling, const struct tiling_part *part,
                                 enum operand operand)
{
    const struct view *view = &tiling->product.operands[operand];
    enum axis axis = operand == OPERAND_SCALE_A ? AXIS_M : AXIS_N;
    if (!view_is_present(view))
        return *view;
    switch (operand) {
    case OPERAND_A:
        return matrix_block(view, part, AXIS_M, AXIS_K);
    case OPERAND_B:
        return matrix_block(view, part, AXIS_K, AXIS_N);
    case OPERAND_C:
    case OPERAND_D:
        return matrix_block(view, part, AXIS_M, AXIS_N);
    default:
        return view->cols == 1 ? *view
                               : view_block(view, 0, 1, part->start[axis], part->size[axis]);
    }
}

// An input that the batch repeats is copied once.
struct view tiling_source(const struct tiling *tiling, const struct tiling_part *part,
                          enum operand operand)
{
    struct view source = operand_block(tiling, part, operand);
    if (source.batch_stride == 0)
        source.batch = 1;
    source.conjugate = false;
    return source;
}

static struct view lay_out(const struct tiling_stage *stage, gemmd_dtype dtype,
                           const struct view *shape, enum view_order order)
{
    return stage->padded ? view_padded(dtype, shape->batch, shape->rows, shape->cols, order)
                         : view_packed(dtype, shape->batch, shape->rows, shape->cols, order);
}

struct view tiling_slot(const struct tiling *tiling, const struct tiling_part *part,
                        enum operand operand)
{
    const struct tiling_stage *stage = &tiling->stages[operand];
    struct view source = tiling_source(tiling, part, operand);
    struct view slot =
        lay_out(stage, source.dtype, &source, view_order(&tiling->product.operands[operand]));
    slot.start =
        stage->offset + tiling_panel(tiling, part, operand) % stage->slots * stage->slot_size;
    return slot;
}

// The first part of a tile takes the client's C, the others add to the sums so far, and only the
// last rounds to D's type, after the bias and the activation.
static void carry_sums(const struct tiling *tiling, const struct tiling_part *part,
                       struct tiling_piece *piece)
{
    struct product *product = &piece->product;
    struct view sums = lay_out(&tiling->sums, dtype_accumulator(product->a.dtype), &product->d,
                               view_order(&tiling->product.d));
    sums.start = tiling->sums.offset;
    sums.padded = false;
    if (!part->first) {
        product->c = sums;
        product->beta = (struct scalar){.real = 1};
        piece->in_workspace[OPERAND_C] = true;
    }
    if (!part->last) {
        product->d = sums;
        product->bias = (struct view){0};
        product->activation = GEMMD_ACTIVATION_NONE;
        piece->in_workspace[OPERAND_D] = true;
    }
}

void tiling_piece(const struct tiling *tiling, const struct tiling_part *part,
                  struct tiling_piece *piece)
{
    piece->product = tiling->product;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        struct view block = operand_block(tiling, part, operand);
        struct view *view = &piece->product.operands[operand];
        piece->in_workspace[operand] = tiling_stages(tiling, part, operand);
        *view = piece->in_workspace[operand] ? tiling_slot(tiling, part, operand) : block;
        view->conjugate = block.conjugate;
        if (view->batch != block.batch) {
            view->batch = block.batch;
            view->batch_stride = 0;
        }
    }
    if (tiling->count[AXIS_K] > 1)
        carry_sums(tiling, part, piece);
}

bool tiling_plan(const struct tiling *tiling, const struct tiling_piece *piece,
                 const struct tiling_terms *terms, struct plan *plan, struct error *error)
{
    if (!plan_cache_choose(terms->plans, &piece->product, plan, error))
        return false;
    return plan->scratch_size <= tiling->scratch_size ||
           plan_choose_in_place(&piece->product, terms->device, plan, error);
}
