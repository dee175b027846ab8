// copy: from one view to another of its type and shape, wherever the two lie.
#include "packed.h"
#include "table.h"
#include "vocabulary/dtype.h"
#include "vocabulary/overlap.h"

enum {
    FROM,
    TO,
    COUNT
};

struct copying {
    struct view views[COUNT];
    struct copy chunk;
    struct packing packing; // of `from`
};

static bool check(const struct view *from, const struct view *to, bool same_memory,
                  struct error *error)
{
    if (from->dtype != to->dtype || from->batch != to->batch || from->rows != to->rows ||
        from->cols != to->cols)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "to: it is %jux%jux%ju of %s, but from is %jux%jux%ju of %s",
                         (uintmax_t)to->batch, (uintmax_t)to->rows, (uintmax_t)to->cols,
                         dtype_name(to->dtype), (uintmax_t)from->batch, (uintmax_t)from->rows,
                         (uintmax_t)from->cols, dtype_name(from->dtype));
    if (from->conjugate || to->conjugate)
        return error_set(error, GEMMD_INVALID_ARGUMENT, "%s: a copy cannot conjugate",
                         from->conjugate ? "from" : "to");
    return !same_memory || overlap_between(from, to) == OVERLAP_NONE ||
           error_set(error, GEMMD_INVALID_ARGUMENT, "to: it overlaps from");
}

static bool admit(struct job *job, const struct request *request, struct error *error)
{
    struct copying *copying = job->tail;
    struct view *from = &copying->views[FROM], *to = &copying->views[TO];
    struct memory_bounds bounds[COUNT];
    if (!operands_resolve(job, request, copying->views, bounds, error) ||
        !packed_admit_copy(job, copying->views, FROM, TO, &copying->packing, error) ||
        !validate_view(from, &bounds[FROM], false, "from", error))
        return false;
    if (job->operands[TO].is_inline)
        *to = view_packed(from->dtype, from->batch, from->rows, from->cols, VIEW_ROW_MAJOR);
    return validate_view(to, &bounds[TO], true, "to", error) &&
           check(from, to, bounds[FROM].identity == bounds[TO].identity, error) &&
           operands_keep(job, request, copying->views, error);
}

static bool plan(struct job *job, struct error *error)
{
    (void)error;
    struct copying *copying = job->tail;
    struct copy chunk = {copying->views[TO], copying->views[FROM]};
    struct part part;
    uint64_t most = device_chunk_bytes(job->device);
    if (view_is_empty(&chunk.to))
        return true;
    // Chunks are runs of rows, which in a column-major copy would be scattered.
    if (view_bytes(&chunk.to) > (double)most && !job->operands[TO].is_inline && !job->panels &&
        view_layout(&chunk.to) == VIEW_COLUMN_MAJOR)
        chunk = (struct copy){view_transposed(&chunk.to), view_transposed(&chunk.from)};
    if (operands_cut_chunk(job, TO, &chunk.to, most, &part))
        chunk.from = part_view(&part, OPERAND_D, &chunk.from);
    copying->chunk = chunk;
    job->demand = operands_demand(job, view_bytes(&chunk.to),
                                  job_is_on_host(job, FROM) || job_is_on_host(job, TO));
    job->demand.copying = 1;
    job->stream = job_is_on_host(job, TO) ? STREAM_DOWNLOAD : STREAM_UPLOAD; // if it is long
    return true;
}

static void send_copy(struct job *job)
{
    const struct copying *copying = job->tail;
    struct transfer transfer = {job_place(job, TO), job_place(job, FROM), copying->chunk, NULL};
    struct task *task = launch_begin(job, false, launch_end);
    if (packing_is_present(&copying->packing))
        packed_send_copy(task, job->device, &transfer, &copying->packing);
    else
        task_copy(task, &transfer, 1);
}

static bool settle(struct job *job, struct error *error)
{
    (void)error;
    const struct copying *copying = job->tail;
    return operands_reply(job, TO, &copying->views[TO], operands_rank(job, TO, 0));
}

const struct operation copy_operation = {
    .operands = (const struct operation_operand[]){{"from", ROLE_READ, OPERAND_A},
                                                   {"to", ROLE_WRITTEN, OPERAND_D}},
    .operand_count = COUNT,
    .tail_size = sizeof(struct copying),
    .overlaps = true,
    .admit = admit,
    .plan = plan,
    .send = send_copy,
    .settle = settle,
};
