#include "problem.h"

#include <float.h>
#include <stdlib.h>

#include "bench/peers/padding.h"
#include "support/packed/drawn_row.h"
#include "validate/validate.h"
#include "vocabulary/dtype.h"
#include "vocabulary/element.h"

enum {
    ROTATED_CACHES = 4,
    SHORT_SUM = 4,    // terms
    MAX_COPIES = 128, // no burst has more launches
};

struct plan_launch {
    const struct problem *problem;
    const struct plan *plan;
    gemmd_route route;
};

struct peer_launch {
    const struct problem *problem;
    struct peer peer;
    unsigned candidate;
    uint64_t room; // for padding by hand, or 0
};

static uint64_t room_for(const struct view *view)
{
    return round_up(view->start + view_span(view), VIEW_MAX_ALIGNMENT);
}

static bool is_single_precision(const struct product *product)
{
    return (product->a.dtype == GEMMD_F32 || product->a.dtype == GEMMD_C64) &&
           !product_is_tf32(product);
}

static void add_epilogue(struct product *product)
{
    product->scale_a = view_packed(GEMMD_F32, 1, 1, product->d.rows, VIEW_ROW_MAJOR);
    product->scale_b = view_packed(GEMMD_F32, 1, 1, product->d.cols, VIEW_ROW_MAJOR);
    product->bias = view_packed(product->d.dtype, 1, 1, product->d.cols, VIEW_ROW_MAJOR);
    product->options.activation = GEMMD_GELU;
}

// All copies share them. The scales are filled together, so that they differ.
static void place_vectors(struct rig *rig, struct product *product, uint64_t address)
{
    uint64_t a_room = room_for(&product->scale_a),
             scales_room = a_room + room_for(&product->scale_b);
    device_data_fill(address, scales_room, GEMMD_F32, rig->stream);
    device_data_fill(address + scales_room, room_for(&product->bias), product->bias.dtype,
                     rig->stream);
    product->scale_a.start = address;
    product->scale_b.start = address + a_room;
    product->bias.start = address + scales_room;
}

static void plant_subnormal(const struct problem *problem)
{
    static const float subnormal = 0x1.234p-135F;
    const struct view *a = &problem->product.a;
    uint64_t address = view_block(a, a->rows / 2, 1, a->cols / 3, 1).start;
    for (uint64_t i = 0; i < problem->copies; i++)
        rig_write(problem->rig, address + i * problem->input_stride, &subnormal, sizeof subnormal);
}

// The kinds of a weight's rows: first their records, and then their values in 16 bits.
static uint64_t room_for_kinds(const struct packing *packing)
{
    return DEVICE_DATA_KINDS * (packing_record(packing).size + packing->cols * sizeof(uint16_t));
}

// Its values fit A's type, so that the dense peer has the very same weight.
static void place_weight(struct problem *problem, const struct packing *packing, uint64_t address)
{
    const struct view *b = &problem->product.b;
    uint64_t record_size = packing_record(packing).size, row_size = b->rows * dtype_size(b->dtype);
    uint64_t records_size = DEVICE_DATA_KINDS * record_size;
    uint8_t *kinds = malloc(room_for_kinds(packing));
    float *values = calloc(packing->cols, sizeof *values);
    if (!kinds || !values)
        abort();
    for (uint64_t i = 0; i < DEVICE_DATA_KINDS; i++) {
        drawn_row_make(packing, DRAWN_SHORT, i + 1, kinds + i * record_size, values);
        element_convert(kinds + records_size + i * row_size, b->dtype, values, GEMMD_F32, b->rows);
    }
    rig_write(problem->rig, address, kinds, room_for_kinds(packing));
    free(kinds);
    free(values);

    bool is_packed = packing_is_present(&problem->product.options.packing);
    for (uint64_t i = 0; i < problem->copies; i++)
        device_data_spread(b->start + i * problem->input_stride, b->cols,
                           is_packed ? address : address + records_size,
                           is_packed ? record_size : row_size, problem->rig->stream);
    if (is_packed) {
        problem->kinds = view_packed(b->dtype, 1, b->rows, DEVICE_DATA_KINDS, VIEW_COLUMN_MAJOR);
        problem->kinds.start = address + records_size;
        problem->kinds.batch_stride = 0;
    }
}

static uint64_t room_for_b(const struct product *product)
{
    const struct packing *packing = &product->options.packing;
    if (!packing_is_present(packing))
        return room_for(&product->b);
    return round_up(product->b.cols * packing_record(packing).size, VIEW_MAX_ALIGNMENT);
}

bool problem_place(struct problem *problem, struct rig *rig, struct rig_memory *memory,
                   const struct kernel_case *item, struct error *error)
{
    struct product product = shape_product(&item->shape);
    if (item->has_epilogue)
        add_epilogue(&product);
    struct packing packing = item->packing;
    packing.cols = item->shape.k;
    bool has_weight = packing_is_present(&packing);
    if (has_weight)
        product.b.batch_stride = 0;
    if (has_weight && !item->is_widened)
        product.options.packing = packing;
    struct memory_bounds bounds[OPERAND_COUNT];
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        bounds[operand] = (struct memory_bounds){operand, UINT64_MAX, "memory"};
    if (!validate_product(&product, bounds, error))
        return false;

    uint64_t input_stride = room_for(&product.a) + room_for_b(&product);
    uint64_t output_stride = room_for(&product.d);
    uint64_t copies = divide_up(ROTATED_CACHES * rig->cache_size, input_stride + output_stride);
    copies = copies < MAX_COPIES ? copies : MAX_COPIES;
    uint64_t matrices = copies * (input_stride + output_stride);
    uint64_t vectors =
        room_for(&product.scale_a) + room_for(&product.scale_b) + room_for(&product.bias);
    uint64_t kinds = has_weight ? room_for_kinds(&packing) : 0;
    if (!rig_reserve(memory, matrices + vectors + kinds, error))
        return false;
    device_data_fill(memory->address, copies * input_stride, product.a.dtype, rig->stream);
    if (item->has_epilogue)
        place_vectors(rig, &product, memory->address + matrices);
    product.b.start += memory->address + room_for(&product.a);
    product.a.start += memory->address;
    product.d.start += memory->address + copies * input_stride;
    *problem = (struct problem){rig, product, input_stride, output_stride, copies, {0}};
    if (has_weight)
        place_weight(problem, &packing, memory->address + matrices + vectors);
    // One row gets short sums: the rounding of a long one would hide inputs cut to 16 bits.
    if (is_single_precision(&product) && product.a.cols > SHORT_SUM) {
        struct view rest =
            view_block(&product.a, product.a.rows - 1, 1, 0, product.a.cols - SHORT_SUM);
        device_data_zero_row(&rest, rig->stream);
    }
    if (item->has_subnormal)
        plant_subnormal(problem);
    return true;
}

static struct product copy_for(const struct problem *problem, unsigned turn)
{
    struct product product = problem->product;
    product.a.start += turn % problem->copies * problem->input_stride;
    product.b.start += turn % problem->copies * problem->input_stride;
    product.d.start += turn % problem->copies * problem->output_stride;
    return product;
}

static bool launch_plan(void *context, unsigned turn, struct error *error)
{
    struct plan_launch *launch = context;
    struct rig *rig = launch->problem->rig;
    struct product product = copy_for(launch->problem, turn);
    return backend_multiply(rig->backend, RIG_STREAM, &product, launch->plan, rig->scratch.address,
                            &launch->route, error);
}

static bool launch_peer(void *context, unsigned turn, struct error *error)
{
    struct peer_launch *launch = context;
    struct product product = copy_for(launch->problem, turn);
    cudaStream_t stream = launch->problem->rig->stream;
    bool is_launched =
        launch->room
            ? padding_multiply(&launch->peer, launch->candidate, &product, launch->room, stream)
            : peer_multiply(&launch->peer, launch->candidate, &product, stream);
    return is_launched || error_set(error, GEMMD_UNSUPPORTED, "cuBLASLt refuses its own candidate");
}

// Relative to a sum's usual size, which for random signs is far below the tests' Σ |a|·|b|.
static struct device_tolerance tolerance_of(const struct product *product)
{
    gemmd_dtype input = product->a.dtype, output = product->d.dtype;
    if (input == GEMMD_I8)
        return (struct device_tolerance){0};
    if (is_single_precision(product))
        return (struct device_tolerance){.root_error = 8 * FLT_EPSILON};
    double step = input == GEMMD_F64 || input == GEMMD_C128 ? DBL_EPSILON : FLT_EPSILON;
    return (struct device_tolerance){
        .sum_error = 2 * step * (double)(product->a.cols + 16) +
                     (product_is_tf32(product) ? 0x1p-7 : 0) + (dtype_is_fp8(input) ? 0x1p-5 : 0),
        .rounding_error = output == GEMMD_BF16  ? 0x1p-8
                          : output == GEMMD_F16 ? 0x1p-11
                                                : 0,
    };
}

static bool run_and_check(const struct problem *problem, rig_launcher *launch, void *context,
                          double more_error, struct error *error)
{
    struct rig *rig = problem->rig;
    const struct product *product = &problem->product;
    struct device_tolerance tolerance = tolerance_of(product);
    tolerance.sum_error += more_error;
    rig_poison(rig, &product->d);
    if (!launch(context, 0, error))
        return false;
    bool is_packed = view_is_present(&problem->kinds);
    struct device_product made = {product->a,       is_packed ? problem->kinds : product->b,
                                  product->d,       product->scale_a,
                                  product->scale_b, product->bias,
                                  is_packed};
    device_data_check_product(&made, &tolerance, rig_check_begin(rig), rig->stream);
    return rig_check_end(rig, error);
}

bool problem_enter_plan(const struct problem *problem, const struct plan *plan,
                        struct contender *contender, gemmd_route *route, struct error *error)
{
    struct plan_launch launch = {problem, plan, plan->route};
    bool entered = run_and_check(problem, launch_plan, &launch, 0, error) &&
                   rig_enter(problem->rig, launch_plan, &launch, contender, error);
    *route = launch.route;
    return entered;
}

// It destroys the peer.
static bool enter_fastest(struct peer_launch launch, struct contender *fastest,
                          struct contender *first, struct error *error)
{
    const struct problem *problem = launch.problem;
    struct rig *rig = problem->rig;
    struct contender candidates[PEER_CANDIDATES] = {0};
    for (; launch.candidate < launch.peer.count; launch.candidate++) {
        if (launch_peer(&launch, 0, error))
            rig_enter(rig, launch_peer, &launch, &candidates[launch.candidate], error);
        else
            cudaGetLastError(); // a refusal must not show in a later launch
    }
    rig_race(rig, candidates, PEER_CANDIDATES, true);

    unsigned best = 0;
    for (unsigned i = 1; i < PEER_CANDIDATES; i++) {
        if (candidates[i].graph &&
            (!candidates[best].graph || candidates[i].microseconds < candidates[best].microseconds))
            best = i;
    }
    launch.candidate = best;
    // The library is allowed to add the parts of a split sum in D's own type.
    double more_error = dtype_is_half(problem->product.d.dtype) ? 0x1p-5 : 0;
    bool is_right =
        !candidates[best].graph || run_and_check(problem, launch_peer, &launch, more_error, error);
    *fastest = candidates[best];
    candidates[best].graph = NULL;
    if (first) {
        *first = candidates[0];
        candidates[0].graph = NULL;
    }
    rig_dismiss(candidates, PEER_CANDIDATES);
    peer_destroy(&launch.peer);
    return is_right;
}

bool problem_enter_peer(const struct problem *problem, struct contender *fastest,
                        struct contender *first, struct error *error)
{
    struct peer peer = peer_create(&problem->rig->library, &problem->product);
    return enter_fastest((struct peer_launch){.problem = problem, .peer = peer}, fastest, first,
                         error);
}

bool problem_enter_padding(const struct problem *problem, struct contender *fastest,
                           struct error *error)
{
    struct rig *rig = problem->rig;
    uint64_t size = padding_room_size(&problem->product);
    if (!rig_reserve(&rig->padding, size, error))
        return false;
    uint64_t room = rig->padding.address;
    rig_zero(rig, room, size);
    struct product aligned = padding_product(&problem->product, room);
    struct peer peer = peer_create(&rig->library, &aligned);
    return enter_fastest((struct peer_launch){.problem = problem, .peer = peer, .room = room},
                         fastest, NULL, error);
}

bool problem_time_plan(const struct problem *problem, const struct plan *plan, double *microseconds,
                       struct error *error)
{
    struct contender contender;
    gemmd_route route;
    if (!rig_reserve(&problem->rig->scratch, plan->scratch_size, error) ||
        !problem_enter_plan(problem, plan, &contender, &route, error))
        return false;
    rig_race(problem->rig, &contender, 1, false);
    *microseconds = contender.microseconds;
    rig_dismiss(&contender, 1);
    return true;
}
