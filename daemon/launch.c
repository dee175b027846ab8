#include "launch.h"

#include "device.h"
#include "portion.h"

void launch_end(const struct task *task, enum task_outcome outcome)
{
    for (struct job *job = task->owner, *next; job; job = next) {
        next = job->next_in_launch;
        job->next_in_launch = NULL;
        if (!job_end_task(job, task, outcome))
            continue;
        *(job->op == OP_COPY ? &job->timing.copy_ns : &job->timing.compute_ns) += task->took_ns;
        job->checksum = task->result->checksum;
        job_finish(job);
    }
}

static unsigned choose_stream(const struct job *job)
{
    const struct job *ahead = TAILQ_PREV(job, job_list, link);
    if (job->mode == MODE_BUS)
        return job_place(job, OPERAND_D).memory->device ? STREAM_UPLOAD : STREAM_DOWNLOAD;
    return ahead ? ahead->stream : task_choose_stream(job->device, job->lane);
}

// Two host buffers may be one memfd, so what was read from them is not tracked.
static bool may_share_signal(const struct job *job)
{
    const struct buffer *d = job->buffers[OPERAND_D];
    return !job_overwrites_input(job) && (!d || d->device);
}

static struct task *begin(struct job *job, task_callback *on_end)
{
    struct device *device = job->device;
    const struct buffer *d = job->buffers[OPERAND_D];
    job->stream = choose_stream(job);
    if (d && task_is_in_group(device, job->stream, d->read_by))
        task_end_group(device);
    struct task *task =
        task_begin(device, job->stream, may_share_signal(job) ? job->connection : NULL, job->cost,
                   on_end, job);
    if (job->mode == MODE_TASK) {
        task_enter_lane(task, job->lane);
        job_charge(job, job->cost);
    }
    job_count_task(job, task);
    return task;
}

static void send_product(struct job *job, struct task *task)
{
    struct tiling_part part = tiling_part(&job->tiling, 0);
    struct portion_step step;
    struct transfer uploads[OPERAND_COUNT];
    size_t count = 0;
    portion_plan_part(job, &part, &step);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (operand != OPERAND_D && step.piece.in_workspace[operand])
            uploads[count++] = portion_transfer(job, &part, operand);
    }
    task_copy(task, uploads, count);
    if (job_overwrites_input(job))
        task_warn_of_overwrite(task);
    portion_multiply(job, task, &step);
    if (step.piece.in_workspace[OPERAND_D]) {
        struct transfer download = portion_transfer(job, &part, OPERAND_D);
        task_copy(task, &download, 1);
    }
}

static void send_copy(const struct job *job, struct task *task, struct view to, struct view from)
{
    to.padded = false;
    struct transfer transfer = {job_place(job, OPERAND_D), job_place(job, OPERAND_C), {to, from}};
    if (!view_is_empty(&to))
        task_copy(task, &transfer, 1);
}

// A new buffer is zeroed to the end of its block, all of which a client may come to see.
static void send_new_buffer(const struct job *job, struct task *task)
{
    const struct buffer *source = job->buffers[OPERAND_C], *made = job->buffers[OPERAND_D];
    if (made)
        task_zero(task, buffer_place(made), made->block->size);
    if (made && source)
        send_copy(job, task, made->matrix, source->matrix);
    if (job->sealed && job->sealed->block)
        task_checksum(task, buffer_place(job->sealed), job->sealed->block->size);
}

void launch_job(struct job *job, task_callback *on_end)
{
    struct task *task = begin(job, on_end);
    if (job->op == OP_GEMM)
        send_product(job, task);
    else if (job->op == OP_COPY)
        send_copy(job, task, job->tiling.product.d, job->tiling.product.c);
    else
        send_new_buffer(job, task);
}
