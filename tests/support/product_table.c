#include "product_table.h"

#include <stdlib.h>

#include "seeded.h"
#include "vocabulary/dtype.h"

enum placement {
    PACKED,
    ALIGNED,
    SHIFTED, // by an odd offset, with gaps
    PADDED,
    PLACEMENT_COUNT,
};

static const char *const layouts[] = {"nt", "nn", "tn", "tt"};
static const gemmd_dtype halves[] = {GEMMD_BF16, GEMMD_F16};
static const gemmd_dtype inputs[] = {GEMMD_BF16, GEMMD_F16, GEMMD_F32, GEMMD_F64, GEMMD_E4M3,
                                     GEMMD_E5M2, GEMMD_I8,  GEMMD_C64, GEMMD_C128};

void trial_list_add(struct trial_list *list, struct trial trial)
{
    if ((list->count & (list->count - 1)) == 0)
        list->trials = realloc(list->trials, (2 * list->count + 1) * sizeof trial);
    if (!list->trials)
        abort();
    trial.seed += list->count;
    list->trials[list->count++] = trial;
}

static void place(struct view *view, enum view_layout order, enum placement placement,
                  uint64_t offset)
{
    if (placement == ALIGNED)
        trial_align(view, order);
    else if (placement == PADDED && !view_is_empty(view))
        trial_pad(view, order);
    else
        trial_place(view, order, placement == SHIFTED ? offset : 0, placement == SHIFTED ? 3 : 0);
}

static struct trial placed(struct trial trial, enum placement placement, enum view_layout d_order)
{
    place(&trial.product.a, view_layout(&trial.product.a), placement, 1);
    place(&trial.product.b, view_layout(&trial.product.b), placement, 7);
    place(&trial.product.d, d_order, placement, 3);
    return trial;
}

static struct trial uniform(struct trial trial)
{
    trial.values = TRIAL_UNIFORM;
    return trial;
}

static void add_layouts(struct trial_list *list, gemmd_dtype input, bool tf32)
{
    for (unsigned i = 0; i < 4 * 2 * PLACEMENT_COUNT; i++) {
        enum placement placement = i / 8;
        uint64_t odd = placement != ALIGNED;
        struct trial trial =
            trial_make("layout", input, 1, 144 - odd, 80 + odd, 96 + 3 * odd, layouts[i % 4]);
        trial.product.options.precision = tf32 ? GEMMD_PRECISION_TF32 : GEMMD_PRECISION_DEFAULT;
        trial.product.a.conjugate = dtype_is_complex(input) && i % 3 == 0;
        trial.product.b.conjugate = dtype_is_complex(input) && i % 5 < 2;
        trial = placed(trial, placement, i / 4 % 2);
        trial_list_add(list, i % 3 == 1 ? uniform(trial) : trial);
    }
}

static void add_edges(struct trial_list *list)
{
    static const uint64_t extents[] = {1,  2,  3,  4,  5,   6,   7,   8,   15,  16,
                                       17, 63, 64, 65, 127, 128, 129, 255, 256, 257};
    for (size_t e = 0; e < LENGTH_OF(extents); e++) {
        for (unsigned i = 0; i < 3 * 4; i++) {
            uint64_t shape[3] = {136, 264, 72};
            shape[i / 4] = extents[e];
            struct trial trial =
                trial_make("edge", halves[e % 2], 1, shape[0], shape[1], shape[2], layouts[i % 4]);
            trial_list_add(list, trial);
            trial_list_add(list, placed(trial, ALIGNED, (e + i) % 3 == 0));
        }
        for (size_t t = 0; t < LENGTH_OF(inputs); t++)
            trial_list_add(list, trial_make("cube", inputs[t], 1, extents[e], extents[e],
                                            extents[e], layouts[(e + t) % 4]));
    }
}

// The steps of an epilogue, as bits.
enum {
    WITH_ALPHA = 1,
    WITH_C = 2,
    WITH_BIAS = 4,
    WITH_ACTIVATION = 8,
    WITH_GATE = 16,
    WITH_ALL = 31,
};

// `variety` chooses among the forms that each step has.
static struct trial with_epilogue(struct trial trial, unsigned steps, uint64_t variety)
{
    struct product *product = &trial.product;
    gemmd_dtype input = product->a.dtype;
    gemmd_dtype output = product->d.dtype;
    bool is_integer = input == GEMMD_I8;
    uint64_t choice = seeded_hash(variety);
    gemmd_dtype other = dtype_can_output(input, GEMMD_F32) && choice % 3 == 0 ? GEMMD_F32 : output;
    if (steps & WITH_ALPHA) {
        product->options.alpha =
            (struct scalar){is_integer ? -70001 : -0.3, dtype_is_complex(input)};
        if (dtype_is_fp8(input))
            trial_add_scales(&trial, choice >> 8 & 1, choice >> 9 & 1);
    }
    if (steps & WITH_C)
        trial_add_c(&trial, is_integer ? 3 : 1.5, choice >> 10 & 1 ? GEMMD_DTYPE_NONE : other,
                    choice >> 11 & 1);
    if (steps & WITH_BIAS)
        trial_add_bias(&trial, other, choice >> 12 & 1);
    if (steps & WITH_ACTIVATION && !dtype_is_complex(input))
        product->options.activation =
            is_integer ? GEMMD_RELU
                       : (gemmd_activation)(1 + (choice >> 16) % (ACTIVATION_COUNT - 1));
    if (steps & WITH_GATE)
        trial_add_gate(&trial, other, choice >> 13 & 1);
    return trial;
}

static void add_epilogues(struct trial_list *list, gemmd_dtype input, gemmd_dtype output)
{
    for (unsigned i = 0; i < 3 * WITH_GATE; i++) {
        bool aligned = i < 2 * WITH_GATE ? i >= WITH_GATE : (i + i / 4) % 2;
        unsigned steps = i % WITH_GATE | (i < 2 * WITH_GATE ? 0 : WITH_GATE);
        struct trial trial = trial_make("epilogue", input, 1, aligned ? 144 : 131,
                                        aligned ? 80 : 69, aligned ? 48 : 37, "nt");
        trial.product.d.dtype = output;
        trial = placed(trial, aligned ? ALIGNED : SHIFTED, list->count % 3 == 0);
        trial_list_add(list, uniform(with_epilogue(trial, steps, list->count)));
    }
    for (unsigned i = 0; i < 8; i++) {
        struct trial trial = trial_make("no terms", input, 1 + i / 4, 48, 33, i % 2 * 32, "nt");
        trial.product.d.dtype = output;
        trial = with_epilogue(trial, i & 2 ? WITH_ALL : 0, list->count);
        if (i % 2)
            trial.product.options.alpha = (struct scalar){0, 0};
        trial_list_add(list, trial);
    }
    for (unsigned i = 0; i < 2; i++) {
        struct trial trial = trial_make("unread c", input, 1, 64 + i, 64, 32, "nt");
        trial.product.d.dtype = output;
        trial_add_c(&trial, 0, i ? output : GEMMD_DTYPE_NONE, VIEW_ROW_MAJOR);
        trial.nan_in_a = input != GEMMD_I8 && !dtype_is_complex(input);
        trial_list_add(list, trial);
    }
}

static void add_batches(struct trial_list *list, gemmd_dtype input)
{
    for (unsigned i = 0; i < 4 * PLACEMENT_COUNT; i++) {
        uint64_t odd = i / 4 != ALIGNED;
        struct trial trial =
            trial_make("batch", input, 7, 48 + odd, 144 - odd, 80 + odd, layouts[(i + i / 4) % 4]);
        trial = with_epilogue(placed(trial, i / 4, i % 3 == 0), i % 2 ? WITH_ALL : 0, i);
        if (i % 4 > 0) // A, B or C repeats
            trial.product.operands[i % 4 - 1].batch_stride = 0;
        trial_list_add(list, trial);
    }
    static const uint64_t pitches[] = {0, 1, 5, 16};
    for (unsigned i = 0; i < 3 * LENGTH_OF(pitches); i++) {
        struct trial trial = trial_make("short pitch", input, 1, 48, 64, 32, layouts[i % 2]);
        trial_add_c(&trial, 1, trial.product.d.dtype, VIEW_ROW_MAJOR);
        struct view *view = &trial.product.operands[i % 3];
        *(view->col_stride == 1 ? &view->row_stride : &view->col_stride) = pitches[i / 3];
        trial_list_add(list, trial);
    }
    trial_list_add(list, trial_make("empty batch", input, 0, 16, 16, 16, "nt"));
}

static void add_skinny(struct trial_list *list)
{
    static const uint64_t shapes[][3] = {
        {1, 1, 20011},   {1, 515, 4099},  {3, 129, 8191},  {16, 1000, 4095},
        {17, 257, 4096}, {33, 64, 16385}, {64, 300, 2055}, {200, 136, 6001},
    };
    for (size_t s = 0; s < LENGTH_OF(shapes); s++) {
        for (unsigned i = 0; i < 8 + LENGTH_OF(inputs) - 2; i++) {
            gemmd_dtype input = i < 8 ? halves[s % 2] : inputs[i - 6];
            uint64_t batch = (s + i) % 7 == 0 ? 2 : 1;
            struct trial trial = trial_make("skinny", input, batch, shapes[s][i / 4 % 2],
                                            shapes[s][1 - i / 4 % 2], shapes[s][2], layouts[i % 4]);
            trial = placed(trial, (s + i) % PLACEMENT_COUNT, (s + i) % 5 == 0);
            trial_list_add(list,
                           with_epilogue(trial, (s + i) % 3 == 0 ? WITH_ALL : 0, list->count));
        }
    }
}

static void add_reported_offsets(struct trial_list *list)
{
    for (uint64_t i = 0; i < 9; i++) {
        struct trial trial = trial_make("one buffer", inputs[i / 3], 1, 32, 32, 32, "nt");
        trial_place(&trial.product.a, VIEW_ROW_MAJOR, 1 + i % 3 * 2, 0);
        trial.product.b.start = 2 * trial.product.a.start;
        trial.inputs_share_memory = true;
        trial_list_add(list, uniform(trial));
    }
    for (unsigned i = 0; i < 2; i++) {
        struct trial trial = trial_make("one buffer", GEMMD_E4M3, 1, 32, 32, 32, "nt");
        trial.product.b.start = 16;
        trial.product.d.dtype = halves[i];
        trial.inputs_share_memory = true;
        trial_list_add(list, uniform(trial));
    }
    static const enum operand moved[] = {OPERAND_A, OPERAND_B, OPERAND_D, OPERAND_BIAS};
    struct trial layer = uniform(trial_make("offset layer", GEMMD_BF16, 1, 4, 512, 512, "nt"));
    trial_add_bias(&layer, GEMMD_BF16, 0);
    for (size_t i = 0; i < LENGTH_OF(moved); i++) {
        trial_list_add(list, layer);
        list->trials[list->count - 1].product.operands[moved[i]].start = 2;
    }
    layer.product.b.start = layer.product.bias.start = 6;
    trial_list_add(list, layer);
    for (uint64_t offset = 1; offset <= 4; offset *= 2) {
        struct trial trial = trial_make("offset bias", GEMMD_F16, 1, 128, 128, 128, "nt");
        trial_add_bias(&trial, GEMMD_F16, offset);
        trial_list_add(list, uniform(trial));
    }
    struct trial wide = trial_make("wide pitch", GEMMD_F32, 1, 1024, 1953, 2048, "tn");
    wide.product.b.row_stride = 7920;
    trial_list_add(list, wide);
}

static void add_reported(struct trial_list *list)
{
    add_reported_offsets(list);
    struct trial trial = trial_make("odd fp8 layer", GEMMD_E4M3, 1, 2048, 3072, 767, "nt");
    trial_add_bias(&trial, GEMMD_BF16, 0);
    trial_list_add(list, trial);
    static const uint64_t few_rows[] = {0, 1, 8, 17};
    for (unsigned i = 0; i < 4; i++) {
        trial_list_add(list,
                       uniform(trial_make("fp8 layout", GEMMD_E4M3, 1, 64, 64, 64, layouts[i])));
        trial_list_add(list, trial_make("few i8 rows", GEMMD_I8, 1, few_rows[i], 64, 64, "nt"));
        trial_list_add(list, trial_make("few i8 rows", GEMMD_I8, 1, few_rows[i], 64, 64, "nn"));
    }
    for (unsigned i = 0; i < 2; i++) {
        trial_list_add(list, trial_make("long batch", GEMMD_F32, 65535 + i, 16, 16, 8, "nn"));
        uint64_t side = i ? 129 : 512;
        trial = uniform(trial_make("NaN in c", GEMMD_F16, 1, side, side, side, "nn"));
        trial_add_c(&trial, 0, GEMMD_F16, VIEW_ROW_MAJOR);
        trial_list_add(list, trial);
    }
    trial = uniform(trial_make("only c", GEMMD_F32, 1, 3, 3, 0, "nn"));
    trial_add_c(&trial, 1, GEMMD_F32, VIEW_ROW_MAJOR);
    trial_list_add(list, trial);
    trial = uniform(trial_make("long bf16 sum", GEMMD_BF16, 1, 64, 4096, 14336, "nt"));
    trial.max_sum_error = 0x1p-7; // bf16's last place at 1
    trial_list_add(list, trial);
    trial = trial_make("no silent tf32", GEMMD_F32, 1, 256, 256, 256, "nn");
    trial.values = TRIAL_IDENTITY;
    trial_list_add(list, trial);
}

static void add_large(struct trial_list *list)
{
    for (unsigned i = 0; i < 8; i++) {
        struct trial trial = trial_make("many tiles", halves[i / 2 % 2], 1, 2437 + 128 * (i % 2),
                                        3841 + 256 * (i / 4), 67 + 97 * i, layouts[i % 4]);
        trial = placed(trial, (i + i / 4) % PLACEMENT_COUNT, i % 3 == 2);
        trial_list_add(list, with_epilogue(trial, i % 3 == 1 ? WITH_ALL : 0, i));
    }
    trial_list_add(list, trial_make("many tiles", GEMMD_BF16, 1, 2560, 4096, 1024, "nt"));
    trial_list_add(list, trial_make("many tiles", GEMMD_BF16, 1, 2047, 2047, 2047, "nt"));
    trial_list_add(list, trial_make("many columns", GEMMD_BF16, 1, 16, 50257, 768, "nn"));
    trial_list_add(list, trial_make("many columns", GEMMD_BF16, 1, 16, 14335, 1023, "nt"));
    trial_list_add(
        list, placed(trial_make("many matrices", GEMMD_F16, 75, 130, 260, 72, "nn"), ALIGNED, 0));
    trial_list_add(list, trial_make("long batch", GEMMD_BF16, 65537, 8, 8, 8, "nt"));
    for (size_t i = 2; i < LENGTH_OF(inputs); i++) {
        struct trial trial =
            trial_make("many tiles", inputs[i], 1, 1031, 1153, 517, layouts[i % 4]);
        trial.product.options.precision =
            inputs[i] == GEMMD_F32 ? GEMMD_PRECISION_TF32 : GEMMD_PRECISION_DEFAULT;
        trial_list_add(list, trial);
    }
}

static void add_for_input(struct trial_list *list, enum product_group group, gemmd_dtype input)
{
    if (group == PRODUCTS_BATCHES)
        add_batches(list, input);
    if (group == PRODUCTS_LAYOUTS)
        add_layouts(list, input, false);
    if (group == PRODUCTS_LAYOUTS && input == GEMMD_F32)
        add_layouts(list, input, true);
    for (unsigned output = 0; group == PRODUCTS_EPILOGUES && output < DTYPE_COUNT; output++) {
        if (dtype_can_output(input, output))
            add_epilogues(list, input, output);
    }
}

struct trial_list product_table(enum product_group group)
{
    struct trial_list list = {0};
    switch (group) {
    case PRODUCTS_EDGES:
        add_edges(&list);
        break;
    case PRODUCTS_SKINNY:
        add_skinny(&list);
        break;
    case PRODUCTS_REPORTED:
        add_reported(&list);
        break;
    case PRODUCTS_LARGE:
        add_large(&list);
        break;
    default:
        for (size_t i = 0; i < LENGTH_OF(inputs); i++)
            add_for_input(&list, group, inputs[i]);
    }
    return list;
}

struct trial_list product_table_random(uint64_t seed, size_t count, uint64_t max_extent)
{
    struct trial_list list = {0};
    while (list.count < count)
        trial_list_add(&list, trial_random(&seed, max_extent));
    return list;
}
