// The geometry of a tiling that is already cut: the order of its parts, and the views of each.
#include <math.h>

#include "tiling.h"
#include "vocabulary/dtype.h"

static struct part whole_of(const struct product *product)
{
    return (struct part){
        .size = {product->d.batch, product->d.rows, product->d.cols, product->a.cols}};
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

// The tiles that go through k together. Their parts follow each other.
struct group {
    uint64_t first, tiles;
};

uint64_t tiling_band_height(const struct tiling *tiling)
{
    return tiling->band == 0 ? tiling->count[DIMENSION_M] : tiling->band;
}

static struct group group_of(const struct tiling *tiling, uint64_t tile)
{
    if (!tiling->in_passes)
        return (struct group){tile, 1};
    uint64_t in_matrix = tiling->count[DIMENSION_M] * tiling->count[DIMENSION_N];
    uint64_t in_band = tiling_band_height(tiling) * tiling->count[DIMENSION_N];
    uint64_t first = tile - tile % in_matrix % in_band;
    uint64_t tiles = smaller(in_band, in_matrix - first % in_matrix);
    uint64_t finished = tiling->first_tile > first ? tiling->first_tile - first : 0;
    return (struct group){first + finished, tiles - finished};
}

// Passes take a quarter of a full range of k, then a half, and then full ones. While one is being
// multiplied, the bus has time for one that is twice as long.
static uint64_t edge(const struct tiling *tiling, enum dimension dimension, uint64_t index)
{
    uint64_t size = tiling->size[dimension];
    if (dimension != DIMENSION_K || !tiling->in_passes)
        return index * size;
    return index < 2 ? index * size / 4 : (index - 1) * size - size / 4;
}

uint64_t tiling_count(const struct tiling *tiling, enum dimension dimension)
{
    uint64_t size = tiling->size[dimension], extent = whole_of(&tiling->product).size[dimension];
    if (dimension == DIMENSION_K && tiling->in_passes)
        return 2 + divide_up(extent - edge(tiling, dimension, 2), size);
    return extent <= size ? 1 : divide_up(extent, size);
}

struct tiling_part tiling_part(const struct tiling *tiling, uint64_t number)
{
    if (tiling->parts == 1 && number == 0)
        return (struct tiling_part){.box = whole_of(&tiling->product), .first = true, .last = true};
    uint64_t rows = tiling->count[DIMENSION_M], cols = tiling->count[DIMENSION_N];
    uint64_t passes = tiling->count[DIMENSION_K];
    struct group group = group_of(tiling, number / passes);
    uint64_t step = number - group.first * passes;
    struct tiling_part part = {.tile = group.first + step % group.tiles};
    uint64_t *index = part.index;
    index[DIMENSION_K] = step / group.tiles;
    index[DIMENSION_BATCH] = part.tile / (rows * cols);
    uint64_t tile = part.tile % (rows * cols);
    if (tiling->band == 0)
        place_in_square(rows, cols, tile, &index[DIMENSION_M], &index[DIMENSION_N]);
    else
        place_in_band(rows, cols, tiling->band, tile, &index[DIMENSION_M], &index[DIMENSION_N]);

    for (enum dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++) {
        bool is_last = index[dimension] + 1 == tiling->count[dimension];
        uint64_t end = is_last ? whole_of(&tiling->product).size[dimension]
                               : edge(tiling, dimension, index[dimension] + 1);
        part.box.start[dimension] = edge(tiling, dimension, index[dimension]);
        part.box.size[dimension] = end - part.box.start[dimension];
    }
    part.first = index[DIMENSION_K] == 0;
    part.last = index[DIMENSION_K] + 1 == passes;
    return part;
}

double tiling_times_in(const struct tiling_part *part, const struct product *product)
{
    double times = 1;
    for (enum dimension dimension = 0; dimension < DIMENSION_COUNT; dimension++) {
        uint64_t extent = whole_of(product).size[dimension];
        times *= extent == 0 ? 1 : (double)extent / (double)part->box.size[dimension];
    }
    return times;
}

uint64_t tiling_number(const struct tiling *tiling, uint64_t tile, uint64_t pass)
{
    struct group group = group_of(tiling, tile);
    return group.first * tiling->count[DIMENSION_K] + pass * group.tiles + (tile - group.first);
}

uint64_t tiling_tiles(const struct tiling *tiling)
{
    return tiling->parts / tiling->count[DIMENSION_K];
}

uint64_t tiling_tiles_after(const struct tiling *tiling, uint64_t parts)
{
    uint64_t passes = tiling->count[DIMENSION_K];
    uint64_t first = group_of(tiling, parts / passes).first;
    uint64_t last_pass = tiling_number(tiling, first, passes - 1);
    return first + (parts > last_pass ? parts - last_pass : 0);
}

uint64_t tiling_resume(struct tiling *tiling, uint64_t tile)
{
    tiling->first_tile = tile;
    return tiling_number(tiling, tile, 0);
}

bool tiling_stages(const struct tiling *tiling, const struct tiling_part *part,
                   enum operand operand)
{
    return tiling->stages[operand].slots > 0 &&
           part_source(operand, part->first, part->last) == PART_OWN;
}

// Panels are numbered in the order in which they are first needed, so that those in use together
// take different slots.
static uint64_t input_panel(const struct tiling *tiling, const struct tiling_part *part,
                            enum dimension dimension, uint64_t batch)
{
    uint64_t count = tiling->count[dimension], index = part->index[dimension];
    uint64_t together = !tiling->in_passes         ? 1
                        : dimension == DIMENSION_M ? tiling_band_height(tiling)
                                                   : count;
    uint64_t group = batch * divide_up(count, together) + index / together;
    return (group * tiling->count[DIMENSION_K] + part->index[DIMENSION_K]) * together +
           index % together;
}

uint64_t tiling_panel(const struct tiling *tiling, const struct tiling_part *part,
                      enum operand operand)
{
    const struct view *view = &tiling->product.operands[operand];
    enum dimension down = part_dimensions[operand][1], across = part_dimensions[operand][2];
    if (down == DIMENSION_COUNT)
        return view->cols == 1 ? 0 : part->index[across];
    if (down != DIMENSION_K && across != DIMENSION_K)
        return part->tile;
    return input_panel(tiling, part, down == DIMENSION_K ? across : down,
                       view->batch_stride == 0 ? 0 : part->index[DIMENSION_BATCH]);
}

// An input that the batch repeats is copied once.
struct view tiling_source(const struct tiling *tiling, const struct tiling_part *part,
                          enum operand operand)
{
    struct view source = tiling->product.operands[operand];
    if (tiling->parts > 1)
        source = part_view(&part->box, operand, &source);
    if (source.batch_stride == 0)
        source.batch = 1;
    source.conjugate = false;
    return source;
}

static struct view lay_out(const struct tiling_stage *stage, gemmd_dtype dtype,
                           const struct view *shape, enum view_layout layout)
{
    return stage->rounded ? view_rounded(dtype, shape->batch, shape->rows, shape->cols, layout)
                          : view_packed(dtype, shape->batch, shape->rows, shape->cols, layout);
}

struct view tiling_slot(const struct tiling *tiling, const struct tiling_part *part,
                        enum operand operand)
{
    const struct tiling_stage *stage = &tiling->stages[operand];
    struct view source = tiling_source(tiling, part, operand);
    struct view slot = lay_out(stage, source.dtype, &source, stage->layout);
    slot.start = stage->offset;
    if (stage->slots > 1)
        slot.start += tiling_panel(tiling, part, operand) % stage->slots * stage->slot_size;
    return slot;
}

static void carry_sums(const struct tiling *tiling, const struct tiling_part *part,
                       struct tiling_product *tiled)
{
    struct product *product = &tiled->product;
    struct view sums = lay_out(&tiling->sums, dtype_accumulator(product->a.dtype), &product->d,
                               view_layout(&tiling->product.d));
    sums.start = tiling->sums.offset + part->tile % tiling->sums.slots * tiling->sums.slot_size;
    sums.rounded = false;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        enum part_source source = part_source(operand, part->first, part->last);
        if (source != PART_OWN)
            product->operands[operand] = source == PART_SUMS ? sums : (struct view){0};
        tiled->in_workspace[operand] |= source == PART_SUMS;
    }
    part_carry_options(&product->options, part->first, part->last);
}

// Turns the part's block of an operand into its copy.
static void move_to_slot(const struct tiling *tiling, const struct tiling_part *part,
                         enum operand operand, struct view *view)
{
    uint64_t batch = view->batch;
    bool conjugate = view->conjugate;
    *view = tiling_slot(tiling, part, operand);
    view->conjugate = conjugate;
    if (view->batch != batch) {
        view->batch = batch;
        view->batch_stride = 0;
    }
}

void tiling_product(const struct tiling *tiling, const struct tiling_part *part,
                    struct tiling_product *tiled)
{
    tiled->product = tiling->product;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        struct view *view = &tiled->product.operands[operand];
        if (tiling->parts > 1)
            *view = part_view(&part->box, operand, view);
        tiled->in_workspace[operand] = tiling_stages(tiling, part, operand);
        if (tiled->in_workspace[operand])
            move_to_slot(tiling, part, operand, view);
    }
    if (tiling->count[DIMENSION_K] > 1)
        carry_sums(tiling, part, tiled);
    if (tiled->product.options.top_k) {
        struct part rows = part->box;
        rows.start[DIMENSION_N] = 0;
        rows.size[DIMENSION_N] = tiling->rankings.cols;
        tiled->product.d = part_view(&rows, OPERAND_D, &tiling->rankings);
        tiled->product.first_column = part->box.start[DIMENSION_N];
    }
}

bool tiling_plan(const struct tiling *tiling, const struct tiling_product *tiled,
                 const struct tiling_terms *terms, struct plan *plan, struct error *error)
{
    if (!plan_cache_choose(terms->plans, &tiled->product, plan, error))
        return false;
    if (plan->scratch_size > tiling->scratch_size &&
        !plan_choose_in_place(&tiled->product, terms->device, plan, error))
        return false;
    return plan->scratch_size <= tiling->scratch_size ||
           error_set(error, GEMMD_OUT_OF_MEMORY, "the pool has no room for a part's scores");
}
