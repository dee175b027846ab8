#include "task.h"

#include <inttypes.h>

#include "array_overlap.h"
#include "sized.h"
#include "thread.h"
#include "vocabulary/dtype.h"

static bool check_options(const gemmd_product *product, struct error *error)
{
    if (!sized_check(product, sizeof *product, "product", error))
        return false;
    if (product->flags & ~(uint32_t)(GEMMD_TF32 | GEMMD_REPRODUCIBLE))
        return error_set(error, GEMMD_UNSUPPORTED, "product: the flags 0x%x are not all known",
                         product->flags);
    return true;
}

static uint64_t deadline_from_now(uint64_t microseconds)
{
    bool never = microseconds == 0 || microseconds > UINT64_MAX / 4000;
    return never ? 0 : thread_now_ns() + 1000 * microseconds;
}

bool task_take_product(struct task *task, const gemmd_product *product, gemmd_client *client,
                       struct error *error)
{
    if (!check_options(product, error))
        return false;
    task->op = OP_GEMM;
    task->alpha = (struct scalar){product->alpha, product->alpha_imaginary};
    task->beta = (struct scalar){product->beta, product->beta_imaginary};
    task->activation = product->activation;
    task->route = product->route;
    task->tf32 = product->flags & GEMMD_TF32;
    task->reproducible = product->flags & GEMMD_REPRODUCIBLE;
    task->priority = product->priority;
    task->deadline_ns = deadline_from_now(product->deadline_us);
    task->on_panel = product->on_panel;
    task->context = product->context;

    const gemmd_view *views[OPERAND_COUNT] = {&product->a,      &product->b,    &product->c,
                                              &product->d,      &product->bias, &product->scale_a,
                                              &product->scale_b};
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        struct array *array = &task->operands[operand];
        if (!array_take(array, views[operand], client, operand_name(operand), error))
            return false;
    }
    return true;
}

bool task_take_copy(struct task *task, const gemmd_view *to, const gemmd_view *from,
                    gemmd_client *client, struct error *error)
{
    *task = (struct task){.op = OP_COPY, .alpha.real = 1};
    return array_take(&task->operands[OPERAND_A], from, client, "from", error) &&
           array_take(&task->operands[OPERAND_D], to, client, "to", error);
}

static bool has_whole_name(const struct task *task)
{
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (task->operands[operand].whole)
            return true;
    }
    return false;
}

static bool check_present(const struct task *task, enum operand operand, struct error *error)
{
    return array_is_present(&task->operands[operand]) ||
           error_set(error, GEMMD_INVALID_ARGUMENT, "%s: the operand is missing",
                     request_operand_name(task->op, operand));
}

static bool check_copy(const struct task *task, struct error *error)
{
    const struct array *from = &task->operands[OPERAND_A];
    const struct array *to = &task->operands[OPERAND_D];
    if (from->whole || to->whole ||
        (from->dtype == to->dtype && memcmp(from->shape, to->shape, sizeof to->shape) == 0))
        return true;
    return error_set(error, GEMMD_INVALID_ARGUMENT,
                     "to: it is %s %" PRIu64 "x%" PRIu64 "x%" PRIu64 ", but from is %s %" PRIu64
                     "x%" PRIu64 "x%" PRIu64,
                     dtype_name(to->dtype), to->shape[0], to->shape[1], to->shape[2],
                     dtype_name(from->dtype), from->shape[0], from->shape[1], from->shape[2]);
}

static bool check_batch(const struct task *task, enum operand operand, struct error *error)
{
    uint64_t own = task->operands[operand].shape[AXIS_BATCH];
    uint64_t batch = task->operands[OPERAND_D].shape[AXIS_BATCH];
    return own == 1 || own == batch ||
           error_set(error, GEMMD_INVALID_ARGUMENT,
                     "%s: its batch must be 1 or the result's %" PRIu64 ", not %" PRIu64,
                     operand_name(operand), batch, own);
}

static bool check_result_shape(const struct task *task, enum operand operand, struct error *error)
{
    const uint64_t *shape = task->operands[operand].shape;
    uint64_t m = task->operands[OPERAND_A].shape[AXIS_ROW];
    uint64_t n = task->operands[OPERAND_B].shape[AXIS_COL];
    if (!array_is_present(&task->operands[operand]))
        return true;
    if (shape[AXIS_ROW] != m || shape[AXIS_COL] != n)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "%s: it is %" PRIu64 "x%" PRIu64 ", but a times b is %" PRIu64 "x%" PRIu64,
                         operand_name(operand), shape[AXIS_ROW], shape[AXIS_COL], m, n);
    return check_batch(task, operand, error);
}

// The daemon is not told the shape of an ordinary D, nor of what is trimmed away.
static bool check_shapes(const struct task *task, struct error *error)
{
    const uint64_t *a = task->operands[OPERAND_A].shape;
    const uint64_t *b = task->operands[OPERAND_B].shape;
    if (a[AXIS_COL] != b[AXIS_ROW])
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "b: it must have as many rows as a has columns, but a is %" PRIu64
                         "x%" PRIu64 " and b is %" PRIu64 "x%" PRIu64,
                         a[AXIS_ROW], a[AXIS_COL], b[AXIS_ROW], b[AXIS_COL]);
    return check_result_shape(task, OPERAND_D, error) &&
           check_result_shape(task, OPERAND_C, error) && check_batch(task, OPERAND_A, error) &&
           check_batch(task, OPERAND_B, error);
}

// As in BLAS, what is not read may be no memory at all.
static void trim_unread(struct task *task)
{
    struct array *a = &task->operands[OPERAND_A];
    struct array *b = &task->operands[OPERAND_B];
    if ((scalar_equals(task->alpha, 0) || array_bytes(&task->operands[OPERAND_D]) == 0) &&
        (array_is_ordinary(a) || array_is_ordinary(b)))
        a->shape[AXIS_COL] = b->shape[AXIS_ROW] = 0;
    if (scalar_equals(task->beta, 0) && array_is_ordinary(&task->operands[OPERAND_C]))
        task->operands[OPERAND_C] = (struct array){0};
}

// An input that repeats is sent once, and a vector is a row.
static void simplify_inputs(struct task *task)
{
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        struct array *array = &task->operands[operand];
        if (operand < OPERAND_D && array->strides[AXIS_BATCH] == 0 && array->shape[AXIS_BATCH] > 1)
            array->shape[AXIS_BATCH] = 1;
        if (operand > OPERAND_D && array->shape[AXIS_ROW] != 1 && array->shape[AXIS_COL] == 1)
            array_transpose(array);
    }
}

static bool check_memory(const struct task *task, enum operand operand, struct error *error)
{
    const struct array *array = &task->operands[operand];
    const struct array *d = &task->operands[OPERAND_D];
    const char *name = request_operand_name(task->op, operand);
    if (array_is_ordinary(array) && !array->data && array_bytes(array) > 0)
        return error_set(error, GEMMD_INVALID_ARGUMENT, "%s: it needs one of data, buffer and name",
                         name);
    if (!array_is_ordinary(array) && !array_is_ordinary(d))
        return true;
    bool overlaps = operand == OPERAND_D ? array_may_overlap_itself(d)
                                         : array_may_overlap(array, d) &&
                                               !(operand == OPERAND_C && array_is_same(array, d));
    return !overlaps || error_set(error, GEMMD_INVALID_ARGUMENT,
                                  "%s: it overlaps %s, or its strides interleave too oddly to tell",
                                  request_operand_name(task->op, OPERAND_D),
                                  operand == OPERAND_D ? "itself" : name);
}

bool task_settle(struct task *task, struct error *error)
{
    if (!check_present(task, OPERAND_A, error) || !check_present(task, OPERAND_D, error) ||
        (task->op == OP_GEMM && !check_present(task, OPERAND_B, error)))
        return false;
    if (!task_has_ordinary(task))
        return true;
    if (task->op == OP_COPY && !check_copy(task, error))
        return false;
    if (task->op == OP_GEMM && !has_whole_name(task)) {
        if (!check_shapes(task, error))
            return false;
        trim_unread(task);
        simplify_inputs(task);
    }
    if (task_needs_layouts(task))
        return true;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (!check_memory(task, operand, error))
            return false;
    }
    return true;
}

bool task_needs_layouts(const struct task *task)
{
    const struct array *d = &task->operands[OPERAND_D];
    return has_whole_name(task) &&
           (scalar_equals(task->alpha, 0) || (array_is_ordinary(d) && d->shape[AXIS_BATCH] != 1) ||
            (scalar_equals(task->beta, 0) && array_is_ordinary(&task->operands[OPERAND_C])));
}

bool task_has_ordinary(const struct task *task)
{
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (array_is_ordinary(&task->operands[operand]))
            return true;
    }
    return false;
}

uint64_t task_ordinary_bytes(const struct task *task)
{
    uint64_t bytes = 0;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (array_is_ordinary(&task->operands[operand]))
            bytes += array_bytes(&task->operands[operand]);
    }
    return bytes;
}

bool task_request(const struct task *task, struct request *request, struct error *error)
{
    request_init(request, task->op, 0);
    request->alpha = task->alpha;
    request->beta = task->beta;
    request->activation = task->activation;
    request->route = task->route;
    request->tf32 = task->tf32;
    request->reproducible = task->reproducible;
    request->priority = task->priority;
    if (task->deadline_ns == 0)
        return true;
    uint64_t now = thread_now_ns();
    if (now >= task->deadline_ns)
        return error_set(error, GEMMD_DEADLINE_EXCEEDED, "the job's deadline has passed");
    request->deadline_us = divide_up(task->deadline_ns - now, 1000);
    return true;
}
