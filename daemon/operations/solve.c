// solve: one routine of vocabulary/routines.h, on operands that lie packed in a buffer. They go to
// a workspace of the same layout, are solved there, and the results come back last. So until then
// the buffer is as it was: the job can run again after a fault, or be given up at once.
#include "operands.h"
#include "table.h"
#include "tiling/tiling.h"
#include "vocabulary/dtype.h"

enum {
    INPUTS,
    RESULTS, // the same buffer
    COUNT
};

enum {
    PANEL_BYTES = 128 << 20, // after which others have a turn on the bus
    BANDS = 16,              // of columns, in which a triangle crosses the bus
    LEAST_BAND = 256,
    SAMPLE_EXTENT = 4096,
    LEAST_SCRATCH = 4 << 20,
};

enum stage {
    UPLOADING,
    SOLVING,
    DOWNLOADING,
};

struct solving {
    struct solve solve;
    struct routine_layout layout;
    enum stage stage;
    uint64_t copied; // bytes of the layout, in this stage
};

static bool admit(struct job *job, const struct request *request, struct error *error)
{
    struct solving *solving = job->tail;
    solving->solve = request->solve;
    const struct buffer *buffer =
        operands_take_buffer(job, INPUTS, request->operands[OPERAND_D].buffer, error);
    if (!buffer || !routine_check_job(&solving->solve, error))
        return false;
    solving->layout = routine_lay_out(&solving->solve);
    if (view_is_present(&buffer->matrix))
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "buffer: it must be a host buffer, or a device buffer of raw bytes");
    return buffer->size >= solving->layout.size ||
           error_set(error, GEMMD_INVALID_ARGUMENT,
                     "buffer: the operands end at byte %ju, but it has %ju",
                     (uintmax_t)solving->layout.size, (uintmax_t)buffer->size);
}

// From the rate at which the planner expects the device to multiply.
static bool predict(const struct job *job, const struct solve *solve, double *microseconds,
                    struct error *error)
{
    struct product sample = {.options.alpha.real = 1};
    sample.a = sample.b = sample.d =
        view_packed(solve->dtype, 1, SAMPLE_EXTENT, SAMPLE_EXTENT, VIEW_ROW_MAJOR);
    struct plan plan;
    if (!plan_choose(&sample, &job->device->traits, &plan, error))
        return false;
    *microseconds = routine_device_us(solve, product_flops(&sample) / plan.microseconds);
    return true;
}

static bool plan(struct job *job, struct error *error)
{
    struct solving *solving = job->tail;
    const struct routine_facts *facts = &routine_table[solving->solve.routine];
    solving->stage = UPLOADING; // A job that is planned again has lost its workspace.
    uint64_t size = solving->layout.size, limit = heap_workspace_limit(job_heap(job), job->frugal);
    if (size > limit)
        return error_set(error, GEMMD_OUT_OF_MEMORY,
                         "%s needs %ju bytes on %s, where a job can have %ju", facts->name,
                         (uintmax_t)size, job->device->name, (uintmax_t)limit);
    if (job->device->traits.kind == DEVICE_CUDA)
        size += LEAST_SCRATCH + routine_scratch(&solving->solve) * solving->layout.operands[0].size;
    job->demand =
        (struct job_demand){.mode = MODE_PIPELINE, .workspace_size = smaller(size, limit)};
    return predict(job, &solving->solve, &job->demand.cost, error);
}

static void end_task(const struct task *task, enum task_outcome outcome)
{
    struct job *job = task->owner;
    struct solving *solving = job->tail;
    bool is_copy = solving->stage != SOLVING;
    job->discards = false;
    if (!is_copy)
        waiters_wake(task->table->waiters);
    if (!launch_uncount(job, task, outcome)) {
        if (!is_copy) // which has destroyed its operands
            solving->stage = UPLOADING;
        return;
    }
    *(is_copy ? &job->timing.copy_ns : &job->timing.compute_ns) += task->took_ns;
    solving->copied += PANEL_BYTES;
    if (is_copy && solving->copied < solving->layout.size)
        return;
    solving->copied = 0;
    if (solving->stage++ == DOWNLOADING)
        job_finish(job);
}

// The copies of one panel.
struct crossing {
    struct task *task;
    bool uploads;
    struct place buffer, workspace;
    struct transfer transfers[BANDS + ROUTINE_OPERANDS]; // no routine has two triangles
    size_t count;
};

static void crossing_copy(struct crossing *crossing, struct view bytes)
{
    crossing->transfers[crossing->count++] =
        (struct transfer){crossing->uploads ? crossing->workspace : crossing->buffer,
                          crossing->uploads ? crossing->buffer : crossing->workspace,
                          {bytes, bytes},
                          NULL};
}

// What is not uploaded is zeroed, since a routine could hand back what the workspace held before.
static void crossing_zero(const struct crossing *crossing, uint64_t from, uint64_t size)
{
    if (crossing->uploads && size > 0)
        task_zero(
            crossing->task,
            (struct place){crossing->workspace.memory, false, crossing->workspace.offset + from},
            size);
}

// Takes the columns that begin between two bytes of the operand. As bytes, they are rows.
static void crossing_copy_triangle(struct crossing *crossing, const struct routine_shape *shape,
                                   uint64_t offset, uint64_t from, uint64_t to)
{
    uint64_t n = (uint64_t)shape->rows, size = dtype_size(shape->dtype), pitch = n * size;
    uint64_t first = divide_up(from, pitch), end = divide_up(to, pitch);
    uint64_t band = round_up(divide_up(n, BANDS), LEAST_BAND);
    bool upper = (crossing->uploads ? shape->read : shape->written) == REGION_UPPER;
    struct view columns = view_packed(GEMMD_I8, 1, n, pitch, VIEW_ROW_MAJOR);
    columns.start = offset;
    crossing_zero(crossing, offset + first * pitch, (end - first) * pitch);
    for (uint64_t col = first; col < end; col += band) {
        uint64_t cols = smaller(band, end - col);
        uint64_t top = upper ? 0 : col - col % LEAST_BAND, bottom = upper ? col + cols : n;
        crossing_copy(crossing, view_block(&columns, col, cols, top * size, (bottom - top) * size));
    }
}

// Copies what the stage needs of the layout's next panel.
static void send_copies(struct job *job)
{
    const struct solving *solving = job->tail;
    bool uploads = solving->stage == UPLOADING;
    uint64_t first = solving->copied, end = smaller(first + PANEL_BYTES, solving->layout.size);
    struct crossing crossing = {
        .task = task_begin(&job->device->tasks, uploads ? STREAM_UPLOAD : STREAM_DOWNLOAD, NULL,
                           (double)(end - first) / BUS_BYTES_A_MICROSECOND, end_task, job),
        .uploads = uploads,
    };
    launch_count(job, crossing.task, 0);
    crossing.buffer = job_place(job, RESULTS);
    crossing.workspace = arena_place(job->workspace);

    for (unsigned i = 0; i <= ROUTINE_OPERANDS; i++) {
        bool is_info = i == ROUTINE_OPERANDS;
        struct routine_span span = is_info ? solving->layout.info : solving->layout.operands[i];
        struct routine_shape shape =
            is_info ? (struct routine_shape){0} : routine_shape(&solving->solve, i);
        enum region region = uploads ? shape.read : shape.written;
        uint64_t from = span.offset > first ? span.offset : first;
        uint64_t to = smaller(span.offset + span.size, end);
        if (from >= to)
            continue;
        struct view bytes = view_packed(GEMMD_I8, 1, 1, to - from, VIEW_ROW_MAJOR);
        bytes.start = from;
        if (!(uploads ? span.is_read : span.is_written))
            crossing_zero(&crossing, from, to - from);
        else if (region == REGION_ALL || shape.rows <= LEAST_BAND)
            crossing_copy(&crossing, bytes);
        else
            crossing_copy_triangle(&crossing, &shape, span.offset, from - span.offset,
                                   to - span.offset);
    }
    task_copy(crossing.task, crossing.transfers, crossing.count);
}

static bool solver_is_free(const struct job *job)
{
    return job->device->tasks.streams[STREAM_SOLVER].count == 0;
}

// A solve is offered only while it could start, and takes no room in its lane: it may last for
// seconds, and the scheduler would hold everyone back for its sake.
static bool advance(struct job *job)
{
    const struct solving *solving = job->tail;
    if (job->tasks > 0)
        return false;
    if (solving->stage != SOLVING)
        send_copies(job);
    else if (!solver_is_free(job))
        waiter_wait(&job->queue->waiter);
    return solving->stage == SOLVING && solver_is_free(job);
}

static void send_solve(struct job *job)
{
    const struct solving *solving = job->tail;
    if (!solver_is_free(job))
        return;
    struct task *task =
        task_begin(&job->device->tasks, STREAM_SOLVER, NULL, job->demand.cost, end_task, job);
    task_solve(launch_count(job, task, task->cost), &solving->solve, arena_place(job->workspace),
               job->demand.workspace_size);
    job->discards = true;
}

static bool settle(struct job *job, struct error *error)
{
    (void)error;
    struct view info = view_packed(GEMMD_I32, 1, 1, 1, VIEW_ROW_MAJOR);
    return operands_reply(job, RESULTS, &info, 1);
}

const struct operation solve_operation = {
    .operands = (const struct operation_operand[]){{"buffer", ROLE_READ, OPERAND_D},
                                                   {"buffer", ROLE_WRITTEN, OPERAND_D}},
    .operand_count = COUNT,
    .tail_size = sizeof(struct solving),
    .is_counted = true,
    .admit = admit,
    .plan = plan,
    .advance = advance,
    .send = send_solve,
    .settle = settle,
};
