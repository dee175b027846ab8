// gemmd_solve: packs the operands into a host buffer, has the daemon solve them there, and unpacks
// the results only once it has succeeded.
#include <inttypes.h>
#include <sys/mman.h>

#include "boundary.h"
#include "solve_inner.h"
#include "vocabulary/dtype.h"

enum {
    LEAST_STAGING = 1 << 20,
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
    size += solve_overlaps(solving) ? SOLVE_PANELS * SOLVE_PANEL_BYTES : 0;
    if (had >= size)
        return true;
    uint64_t least = had > LEAST_STAGING ? had + had / 2 : LEAST_STAGING;
    buffer_free(solving->staging);
    solving->staging = buffer_create_host(&client->buffers, size > least ? size : least, error);
    if (solving->staging)
        madvise(solving->staging->data, solving->staging->size, MADV_DONTFORK);
    return solving->staging != NULL;
}

static void copy_operands(struct solving *solving, bool inwards)
{
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++) {
        if (solve_region(solving, operand, inwards))
            solve_copy_panel(solving, solve_whole_operand(solving, operand), inwards);
    }
}

static bool run_in_staging(struct solving *solving, struct error *error)
{
    copy_operands(solving, true);
    if (solve_ask(solving, solving->staging, error)) {
        copy_operands(solving, false);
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

// A device buffer needs room, is lost if the daemon restarts, and is refused by an older one.
static bool run(struct solving *solving, struct error *error)
{
    if (!solve_overlaps(solving))
        return run_in_staging(solving, error);
    if (solve_run_on_device(solving, error))
        return true;
    gemmd_code code = error->code;
    return (code == GEMMD_OUT_OF_MEMORY || code == GEMMD_LIMIT_EXCEEDED ||
            code == GEMMD_NOT_FOUND || code == GEMMD_INVALID_ARGUMENT) &&
           run_in_staging(solving, error);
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

    struct solving solving = {.client = client, .staging = own.staging ? *own.staging : NULL};
    bool solved = take_problem(client, &solving, &own, &error) &&
                  make_room(client, &solving, &error) && run(&solving, &error);
    if (solved)
        memcpy(info, solving.staging->data, sizeof *info);
    if (own.staging)
        *own.staging = solving.staging;
    else
        buffer_free(solving.staging);
    client_leave(client);
    return boundary_report(solved, &error);
}
