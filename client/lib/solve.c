// gemmd_solve: packs the operands into a host buffer, has the daemon solve them there, and unpacks
// the results only once it has succeeded.
#include <inttypes.h>
#include <sys/mman.h>

#include "boundary.h"
#include "client.h"
#include "staging/crew.h"
#include "vocabulary/dtype.h"

enum {
    LEAST_STAGING = 1 << 20,
    LEAF_EXTENT = 64, // of the triangles that are copied a column at a time
};

struct solving {
    struct request request;
    struct routine_layout layout;
    struct array operands[ROUTINE_OPERANDS];
    gemmd_buffer *staging;
    struct crew *crew;
};

static bool take_operand(gemmd_client *client, struct solving *solving, unsigned operand,
                         const gemmd_view *view, struct error *error)
{
    struct routine_shape shape = routine_shape(&solving->request.solve, operand);
    struct array *array = &solving->operands[operand];
    if (solving->layout.operands[operand].size == 0)
        return true;
    if (!array_take(array, view, &client->buffers, shape.name, error))
        return false;
    if (array->data && !array->conjugate && array->dtype == shape.dtype &&
        array->shape[AXIS_BATCH] == 1 && array->shape[AXIS_ROW] == (uint64_t)shape.rows &&
        array->shape[AXIS_COL] == (uint64_t)shape.cols)
        return true;
    return error_set(error, GEMMD_INVALID_ARGUMENT,
                     "%s: it must be %" PRId64 "x%" PRId64
                     " of %s in this process's memory, and not conjugated",
                     shape.name, shape.rows, shape.cols, dtype_name(shape.dtype));
}

static bool take_problem(gemmd_client *client, struct solving *solving,
                         const gemmd_problem *problem, struct error *error)
{
    struct solve *solve = &solving->request.solve;
    request_init(&solving->request, OP_SOLVE, 0);
    *solve = (struct solve){
        .dtype = problem->operands[0].dtype,
        .side = problem->side,
        .uplo = problem->uplo,
        .trans = problem->trans,
        .diag = problem->diag,
        .job = problem->job,
        .m = problem->m,
        .n = problem->n,
        .k = problem->k,
        .alpha = {problem->alpha, problem->alpha_imaginary},
        .beta = {problem->beta, problem->beta_imaginary},
    };
    if (!routine_parse(problem->routine ? problem->routine : "", &solve->routine, error) ||
        !routine_check_job(solve, error))
        return false;
    solving->layout = routine_lay_out(solve);
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++) {
        if (!take_operand(client, solving, operand, &problem->operands[operand], error))
            return false;
    }
    return true;
}

// It grows by half at least, so that a program whose problems grow slowly seldom pays for that.
static bool make_room(gemmd_client *client, struct solving *solving, struct error *error)
{
    uint64_t had = solving->staging ? solving->staging->size : 0, size = solving->layout.size;
    if (had >= size)
        return true;
    uint64_t least = had > LEAST_STAGING ? had + had / 2 : LEAST_STAGING;
    buffer_free(solving->staging);
    solving->staging = buffer_create_host(&client->buffers, size > least ? size : least, error);
    if (solving->staging)
        madvise(solving->staging->data, solving->staging->size, MADV_DONTFORK);
    return solving->staging != NULL;
}

struct copying {
    struct crew *crew;
    struct array to, from;
};

// Copies a block, and those like it that follow every `step` places along the diagonal.
static void copy_blocks(const struct copying *copying, uint64_t row, uint64_t col,
                        const uint64_t shape[AXIS_COUNT], uint64_t step)
{
    const uint64_t origin[] = {0, row, col};
    struct array to = array_block(&copying->to, origin, shape);
    struct array from = array_block(&copying->from, origin, shape);
    to.strides[AXIS_BATCH] = (int64_t)step * (to.strides[AXIS_ROW] + to.strides[AXIS_COL]);
    from.strides[AXIS_BATCH] = (int64_t)step * (from.strides[AXIS_ROW] + from.strides[AXIS_COL]);
    crew_copy(copying->crew, &to, &from);
}

// Two triangles and the square between them make one of twice the size. All squares of a size are
// one copy, since each copy ends with a wait for the slowest of the crew.
static void copy_triangle(const struct copying *copying, bool upper)
{
    uint64_t n = copying->to.shape[AXIS_ROW];
    for (uint64_t col = 0; col < n; col++) {
        uint64_t leaf = col - col % LEAF_EXTENT;
        uint64_t first = upper ? leaf : col, end = upper ? col + 1 : smaller(leaf + LEAF_EXTENT, n);
        copy_blocks(copying, first, col, (uint64_t[]){1, end - first, 1}, 0);
    }
    for (uint64_t size = LEAF_EXTENT; size < n; size *= 2) {
        uint64_t pairs = n / (2 * size), last = 2 * size * pairs;
        copy_blocks(copying, upper ? 0 : size, upper ? size : 0, (uint64_t[]){pairs, size, size},
                    2 * size);
        if (last + size < n && upper)
            copy_blocks(copying, last, last + size, (uint64_t[]){1, size, n - last - size}, 0);
        else if (last + size < n)
            copy_blocks(copying, last + size, last, (uint64_t[]){1, n - last - size, size}, 0);
    }
}

static void zero_other_triangle(char *matrix, struct routine_shape shape)
{
    size_t n = (size_t)shape.rows, size = dtype_size(shape.dtype);
    bool upper = shape.read == REGION_UPPER;
    for (size_t col = 0; col < n; col++)
        memset(matrix + (col * n + (upper ? col + 1 : 0)) * size, 0,
               (upper ? n - col - 1 : col) * size);
}

static void copy_operands(struct solving *solving, bool inwards)
{
    const struct solve *solve = &solving->request.solve;
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++) {
        struct routine_shape shape = routine_shape(solve, operand);
        enum region region = inwards ? shape.read : shape.written;
        if (region == REGION_NONE || solving->layout.operands[operand].size == 0)
            continue;
        const struct array *own = &solving->operands[operand];
        struct array staged = array_packed(
            own, AXIS_ROW, solving->staging->data + solving->layout.operands[operand].offset);
        struct copying copying = {solving->crew, inwards ? staged : *own, inwards ? *own : staged};
        if (region == REGION_ALL)
            crew_copy(copying.crew, &copying.to, &copying.from);
        else
            copy_triangle(&copying, region == REGION_UPPER);
        if (inwards && solve->routine == ROUTINE_SYEVD) // The daemon looks for NaN in all of it.
            zero_other_triangle(staged.data, shape);
    }
}

static void copy_unlocked(gemmd_client *client, struct solving *solving, bool inwards)
{
    client_leave(client);
    copy_operands(solving, inwards);
    channel_lock(&client->channel);
}

static bool run(gemmd_client *client, struct solving *solving, int32_t *info, struct error *error)
{
    struct exchange exchange = {0};
    solving->request.operands[OPERAND_D].buffer = solving->staging->handle;
    copy_unlocked(client, solving, true);
    if (channel_ask(&client->channel, &solving->request, -1, &exchange, error)) {
        memcpy(info, solving->staging->data, sizeof *info);
        copy_unlocked(client, solving, false);
        return true;
    }
    if (error->code == GEMMD_CANCELLED) { // The daemon may yet write to it.
        buffer_free(solving->staging);
        solving->staging = NULL;
    } else {
        buffer_clear(solving->staging);
    }
    return false;
}

gemmd_code gemmd_solve(gemmd_client *client, const gemmd_problem *problem, int32_t *info)
{
    if (!problem || !info)
        return boundary_null("problem and info");
    struct error error;
    gemmd_problem own;
    if (!boundary_take(&own, sizeof own, sizeof own, problem, "problem", &error) ||
        !client_enter_in_order(client, &error))
        return boundary_report(false, &error);

    struct solving solving = {.staging = own.staging ? *own.staging : NULL,
                              .crew = &client->staging.crew};
    bool solved = take_problem(client, &solving, &own, &error) &&
                  make_room(client, &solving, &error) && run(client, &solving, info, &error);
    if (own.staging)
        *own.staging = solving.staging;
    else
        buffer_free(solving.staging);
    client_leave(client);
    return boundary_report(solved, &error);
}
