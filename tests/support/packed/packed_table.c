#include "packed_table.h"

#include "support/seeded.h"
#include "vocabulary/ranking.h"

enum {
    TYPES = 3,
    GROUPINGS = 7,
    PACKINGS = TYPES * GROUPINGS,
};

// Neighbouring numbers differ in type and in grouping.
static struct packing packing_number(uint64_t number, uint64_t cols)
{
    static const struct packing groupings[GROUPINGS] = {
        {.group = 128},
        {.group = 32},
        {.group = 64},
        {.group = 0},
        {.group = 128, .blocks = true},
        {.group = 32, .reordered = true},
        {.group = 128, .reordered = true},
    };
    struct packing packing = groupings[number % GROUPINGS];
    packing.type = (gemmd_packing)(GEMMD_PACKED_INT4 + number % TYPES);
    packing.cols = cols;
    return packing;
}

static struct trial make(const char *name, uint64_t *state, uint64_t packing, uint64_t batch,
                         const uint64_t shape[3])
{
    gemmd_dtype dtype = seeded_one_in(state, 2) ? GEMMD_F16 : GEMMD_BF16;
    struct trial trial = trial_make(name, dtype, batch, shape[0], shape[1], shape[2], "nt");
    trial.values = seeded_one_in(state, 2) ? TRIAL_WHOLE : TRIAL_UNIFORM;
    trial_pack_b(&trial, packing_number(packing, shape[2]), shape[1], 0, 0);
    return trial;
}

// Any A, D and epilogue, except one that would leave the sums out.
static struct trial varied(struct trial trial, uint64_t *state)
{
    trial_vary(&trial, state);
    if (scalar_equals(trial.product.options.alpha, 0))
        trial.product.options.alpha.real = 1;
    return trial;
}

static void add_shapes(struct trial_list *list, uint64_t *state)
{
    static const uint64_t shapes[][3] = {
        {1, 1, 1},      {2, 67, 1},     {3, 1, 200},    {5, 9, 31},
        {8, 64, 256},   {9, 131, 129},  {16, 257, 991}, {17, 33, 2113},
        {33, 200, 352}, {64, 136, 512}, {65, 75, 63},   {301, 267, 333},
    };
    for (unsigned i = 0; i < PACKINGS * LENGTH_OF(shapes); i++) {
        uint64_t batch = seeded_one_in(state, 6) ? 3 : 1;
        struct trial trial = varied(make("packed", state, i, batch, shapes[i / PACKINGS]), state);
        trial.product.options.reproducible = seeded_one_in(state, 12);
        trial_list_add(list, trial);
    }
    // A long k, more columns than the processors take at once, and many tiles.
    static const uint64_t large[][3] = {{4, 41, 20011}, {16, 20001, 160}, {523, 1283, 391}};
    for (unsigned i = 0; i < TYPES * LENGTH_OF(large); i++) {
        struct trial trial = make("large packed", state, i, 1, large[i / TYPES]);
        trial.values = TRIAL_WHOLE;
        trial_list_add(list, trial);
    }
}

// A part begins at any row of the weight, and at a multiple of 64 columns: in the middle of a line
// of int4, or of a group. Unless it is the last, it also ends at one.
static void add_parts(struct trial_list *list, uint64_t *state)
{
    static const uint64_t ranges[][3] = {
        {0, 64, 1101}, {64, 128, 1101}, {192, 909, 1101}, {256, 256, 1024}, {1024, 1, 1025}};
    static const uint64_t rows[] = {1, 7, 16, 40, 130}, first_rows[] = {0, 1, 4, 256};
    for (unsigned i = 0; i < PACKINGS * LENGTH_OF(ranges); i++) {
        const uint64_t *range = ranges[i / PACKINGS];
        uint64_t m = SEEDED_PICK(state, rows), first_row = SEEDED_PICK(state, first_rows);
        uint64_t n = seeded_one_in(state, 5) ? 1 : 1 + seeded_below(state, 150);
        struct trial trial = make("packed part", state, i, 1, (uint64_t[]){m, n, range[1]});
        trial_pack_b(&trial, packing_number(i, range[2]), first_row + n + i % 2 * 5, first_row,
                     range[0]);
        trial_list_add(list, varied(trial, state));
    }
}

static void add_values(struct trial_list *list, uint64_t *state, enum packed_group group)
{
    static const uint64_t shapes[][3] = {{7, 70, 77}, {150, 139, 291}};
    for (unsigned i = 0; i < PACKINGS * LENGTH_OF(shapes); i++) {
        struct trial trial = make("packed values", state, i, 1, shapes[i / PACKINGS]);
        trial.product.d.dtype = i % 4 ? GEMMD_F32 : GEMMD_BF16;
        if (group == PACKED_NON_FINITE) {
            trial.nan_in_a = trial.infinity_in_a = true;
        } else {
            trial.values = TRIAL_UNIFORM;
            trial.scales = group == PACKED_FULL_SCALES ? DRAWN_FULL : DRAWN_EXTREME;
        }
        trial_list_add(list, trial);
    }
}

static void add_tiny(struct trial_list *list, uint64_t *state)
{
    static const uint64_t shapes[][3] = {{3, 27, 2309}, {13, 43, 1101}, {45, 19, 1101}};
    for (unsigned i = 0; i < TYPES; i++) {
        struct trial trial = make("tiny packed", state, i, 1, shapes[i]);
        if (i != 1)
            trial_align(&trial.product.a, VIEW_ROW_MAJOR);
        trial_list_add(list, trial);
    }
    struct packing reordered = {203, GEMMD_PACKED_INT4, 32, .reordered = true};
    struct trial part = make("tiny reordered part", state, 0, 1, (uint64_t[]){9, 21, 139});
    trial_pack_b(&part, reordered, 24, 3, 64);
    trial_list_add(list, part);
}

static void add_no_terms(struct trial_list *list, uint64_t *state)
{
    for (unsigned i = 0; i < 2 * TYPES; i++) {
        struct trial trial = make("packed, no terms", state, i, 1, (uint64_t[]){5, 33, i % 2 * 40});
        trial_pack_b(&trial, packing_number(i, 40), 33, 0, 0);
        trial.product.options.alpha.real = i % 2 ? 0 : 1;
        trial_add_bias(&trial, GEMMD_F32, 1);
        trial_list_add(list, trial);
    }
}

static void add_top_k(struct trial_list *list, uint64_t *state)
{
    static const uint64_t shapes[][3] = {
        {1, 700, 77}, {13, 301, 256}, {70, 523, 131}, {130, 40, 33}};
    static const uint16_t counts[] = {1, 5, 16, 33, 40};
    for (unsigned i = 0; i < 2 * PACKINGS; i++) {
        const uint64_t *shape = shapes[i % LENGTH_OF(shapes)];
        struct trial trial = make("packed top_k", state, i, i % 9 == 8 ? 2 : 1, shape);
        struct product *product = &trial.product;
        trial.values = TRIAL_WHOLE;
        if (seeded_one_in(state, 2))
            trial_add_bias(&trial, GEMMD_F32, i % 2);
        product->first_column = seeded_one_in(state, 3) ? 256 : 0;
        trial_pack_b(&trial, product->options.packing, product->first_column + shape[1],
                     product->first_column, 0);
        product->options.top_k = SEEDED_PICK(state, counts);
        product->d = view_packed(GEMMD_I32, product->d.batch, shape[0],
                                 (uint64_t)RANKING_WORDS * product->options.top_k, VIEW_ROW_MAJOR);
        trial_list_add(list, trial);
    }
}

// Some views of a matrix of values that has at least 8 rows.
static struct view view_number(unsigned number, const struct view *all)
{
    struct view flat = view_packed(GEMMD_F32, 1, 1, all->rows * all->cols - 3, VIEW_ROW_MAJOR);
    flat.start = 3 * sizeof(float);
    struct view block = view_block(all, 3, all->rows - 4, all->cols / 3, all->cols - all->cols / 2);
    struct view reshaped =
        view_packed(GEMMD_F32, 3, 2, all->cols + all->cols / 4, VIEW_COLUMN_MAJOR);
    struct view repeated = block;
    repeated.batch = 2;
    repeated.batch_stride = repeated.row_stride = 0;
    const struct view views[] = {*all,     view_transposed(all),
                                 block,    view_transposed(&block),
                                 flat,     reshaped,
                                 repeated, view_block(all, 0, all->rows, all->cols - 1, 1)};
    return views[number % LENGTH_OF(views)];
}

static void add_read_backs(struct trial_list *list, uint64_t *state)
{
    static const uint64_t shapes[][2] = {{9, 1}, {37, 45}, {131, 333}, {8, 1024}};
    for (unsigned i = 0; i < 8 * PACKINGS; i++) {
        const uint64_t *shape = SEEDED_PICK(state, shapes);
        struct view all = view_packed(GEMMD_F32, 1, shape[0], shape[1], VIEW_ROW_MAJOR);
        struct trial trial = {
            .name = "read back",
            .product = {.b = view_number(i, &all), .options.packing = packing_number(i, shape[1])},
            .values = TRIAL_UNIFORM,
            .scales = seeded_one_in(state, 3) ? DRAWN_EXTREME : DRAWN_FULL,
            .weight_rows = shape[0],
        };
        trial.product.d = trial.product.b;
        enum view_layout order = seeded_one_in(state, 3) ? VIEW_COLUMN_MAJOR : VIEW_ROW_MAJOR;
        trial_place(&trial.product.d, order, i % 5, i % 5 / 2);
        trial_list_add(list, trial);
    }
}

struct trial_list packed_table(enum packed_group group)
{
    struct trial_list list = {0};
    uint64_t state = seeded_hash(group + 1);
    switch (group) {
    case PACKED_SHAPES:
        add_shapes(&list, &state);
        break;
    case PACKED_PARTS:
        add_parts(&list, &state);
        break;
    case PACKED_TINY:
        add_tiny(&list, &state);
        break;
    case PACKED_NO_TERMS:
        add_no_terms(&list, &state);
        break;
    case PACKED_TOP_K:
        add_top_k(&list, &state);
        break;
    case PACKED_READ_BACK:
        add_read_backs(&list, &state);
        break;
    default:
        add_values(&list, &state, group);
    }
    return list;
}
