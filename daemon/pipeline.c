#include "pipeline.h"

#include <stdlib.h>
#include <string.h>

#include "device.h"
#include "job.h"
#include "portion.h"

enum {
    LOOK_AHEAD = 256, // parts, by which uploads may lead
};

bool pipeline_init(struct job *job, struct error *error)
{
    struct pipeline *pipeline = &job->pipeline;
    *pipeline = (struct pipeline){0};
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        pipeline->first_slot[operand] = pipeline->slot_count;
        pipeline->slot_count += job->tiling.stages[operand].slots;
    }
    pipeline->slots = calloc(pipeline->slot_count + 1, sizeof *pipeline->slots);
    return pipeline->slots || error_from_errno(error, "cannot keep track of the job's panels");
}

void pipeline_destroy(struct pipeline *pipeline)
{
    free(pipeline->slots);
    pipeline->slots = NULL;
}

static struct tiling_part first_part_of(const struct job *job, uint64_t tile)
{
    return tiling_part(&job->tiling, tiling_number(&job->tiling, tile, 0));
}

static uint64_t tiles_multiplied(const struct job *job)
{
    return tiling_tiles_after(&job->tiling, job->pipeline.multiplied);
}

static bool stages_d(const struct job *job)
{
    return job->tiling.stages[OPERAND_D].slots > 0;
}

// Ends of tasks

// The job resumes at its first unfinished tile, and trusts nothing in the workspace. It stays a
// suspect until it has finished every tile that it had sent.
static void rewind_job(struct job *job)
{
    struct pipeline *pipeline = &job->pipeline;
    uint64_t reached = tiling_tiles_after(&job->tiling, pipeline->multiplies_sent) + 1;
    if (reached > pipeline->suspect_until)
        pipeline->suspect_until = reached;
    if (pipeline->first_lost_life == 0)
        pipeline->first_lost_life = job->device->life;
    pipeline->uploads_sent = tiling_resume(&job->tiling, pipeline->finished);
    pipeline->multiplies_sent = pipeline->multiplied = pipeline->uploads_sent;
    pipeline->downloads_sent = pipeline->finished;
    pipeline->upload_count = 0;
    memset(pipeline->slots, 0, pipeline->slot_count * sizeof *pipeline->slots);
}

static bool end_task(const struct task *task, enum task_outcome outcome, uint64_t *time_ns)
{
    struct job *job = task->owner;
    *time_ns += task->took_ns;
    if (job_end_task(job, task, outcome))
        return true;
    if (!job_has_failed(job))
        rewind_job(job);
    return false;
}

static void finish_tile(struct job *job)
{
    struct pipeline *pipeline = &job->pipeline;
    if (job->panels) {
        struct tiling_part part = first_part_of(job, pipeline->finished);
        struct reply reply = {.kind = REPLY_PANEL, .id = job->id};
        memcpy(reply.panel.origin, part.start, sizeof reply.panel.origin);
        memcpy(reply.panel.shape, part.size, sizeof reply.panel.shape);
        connection_reply(job->connection, &reply, -1);
    }
    if (++pipeline->finished == tiling_tiles(&job->tiling))
        job_finish(job);
    else if (pipeline->finished >= pipeline->suspect_until)
        job_clear_suspicion(job);
}

static void on_uploaded(const struct task *task, enum task_outcome outcome)
{
    struct job *job = task->owner;
    struct pipeline *pipeline = &job->pipeline;
    if (end_task(task, outcome, &job->timing.copy_ns))
        memmove(pipeline->uploading, pipeline->uploading + 1,
                --pipeline->upload_count * sizeof *pipeline->uploading);
}

// With k cut, a tile may take any time to finish, and all others wait for a suspect. So such a job
// is trusted again after one part, unless it has met a second death.
static bool gets_benefit_of_doubt(const struct job *job)
{
    return job->tiling.count[AXIS_K] > 1 && job->suspected_life == job->pipeline.first_lost_life;
}

static void on_multiplied(const struct task *task, enum task_outcome outcome)
{
    struct job *job = task->owner;
    if (!end_task(task, outcome, &job->timing.compute_ns))
        return;
    job->pipeline.multiplied++;
    if (gets_benefit_of_doubt(job))
        job_clear_suspicion(job);
    if (!stages_d(job) && tiles_multiplied(job) > job->pipeline.finished)
        finish_tile(job);
}

static void on_downloaded(const struct task *task, enum task_outcome outcome)
{
    struct job *job = task->owner;
    if (end_task(task, outcome, &job->timing.copy_ns))
        finish_tile(job);
}

// Sending

static struct task *begin_copy(struct job *job, unsigned stream, uint64_t bytes,
                               task_callback *on_end)
{
    struct task *task =
        task_begin(job->device, stream, NULL, (double)bytes / BUS_BYTES_A_MICROSECOND, on_end, job);
    job_count_task(job, task);
    return task;
}

// Claims the slots of the next part and uploads the panels that they lack, if all of them are free.
static bool upload_next(struct job *job)
{
    const struct tiling *tiling = &job->tiling;
    struct pipeline *pipeline = &job->pipeline;
    struct tiling_part part = tiling_part(tiling, pipeline->uploads_sent);
    struct pipeline_slot *slots[OPERAND_COUNT] = {0};
    struct transfer transfers[OPERAND_COUNT];
    size_t count = 0;
    uint64_t bytes = 0;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (operand == OPERAND_D || !tiling_stages(tiling, &part, operand))
            continue;
        uint64_t panel = tiling_panel(tiling, &part, operand);
        slots[operand] =
            &pipeline->slots[pipeline->first_slot[operand] + panel % tiling->stages[operand].slots];
        if (slots[operand]->panel == panel + 1)
            continue;
        if (slots[operand]->needed_for > pipeline->multiplied ||
            pipeline->upload_count == PIPELINE_COPIES)
            return false;
        transfers[count++] = portion_transfer(job, &part, operand);
        bytes += tiling->stages[operand].slot_size;
    }
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (slots[operand])
            *slots[operand] = (struct pipeline_slot){tiling_panel(tiling, &part, operand) + 1,
                                                     pipeline->uploads_sent + 1};
    }
    if (count > 0) {
        task_copy(begin_copy(job, STREAM_UPLOAD, bytes, on_uploaded), transfers, count);
        pipeline->uploading[pipeline->upload_count++] = pipeline->uploads_sent;
    }
    pipeline->uploads_sent++;
    return true;
}

static void download_next(struct job *job)
{
    const struct tiling *tiling = &job->tiling;
    struct tiling_part part = first_part_of(job, job->pipeline.downloads_sent++);
    struct transfer transfer = portion_transfer(job, &part, OPERAND_D);
    struct task *task =
        begin_copy(job, STREAM_DOWNLOAD, tiling->stages[OPERAND_D].slot_size, on_downloaded);
    if (job_overwrites_input(job))
        task_warn_of_overwrite(task);
    task_copy(task, &transfer, 1);
}

// A part waits for the sums before it to succeed: if they failed, their slot still holds what some
// other client left there.
static bool can_multiply(const struct job *job)
{
    const struct pipeline *pipeline = &job->pipeline;
    const struct tiling *tiling = &job->tiling;
    uint64_t uploaded =
        pipeline->upload_count > 0 ? pipeline->uploading[0] : pipeline->uploads_sent;
    if (pipeline->multiplies_sent >= uploaded)
        return false;
    struct tiling_part part = tiling_part(tiling, pipeline->multiplies_sent);
    bool has_sums = part.first ||
                    tiling_number(tiling, part.tile, part.index[AXIS_K] - 1) < pipeline->multiplied;
    bool has_slot = !tiling_stages(tiling, &part, OPERAND_D) ||
                    part.tile < pipeline->finished + tiling->stages[OPERAND_D].slots;
    return has_sums && has_slot;
}

bool pipeline_advance(struct job *job)
{
    struct pipeline *pipeline = &job->pipeline;
    while (stages_d(job) && pipeline->downloads_sent < tiles_multiplied(job) &&
           pipeline->downloads_sent < pipeline->finished + PIPELINE_COPIES)
        download_next(job);
    while (pipeline->uploads_sent < job->tiling.parts &&
           pipeline->uploads_sent < pipeline->multiplies_sent + LOOK_AHEAD && upload_next(job))
        continue;
    return can_multiply(job);
}

// Parts in flight together share a stream, and so the scratch and the partial sums.
void pipeline_multiply(struct job *job)
{
    struct pipeline *pipeline = &job->pipeline;
    struct tiling_part part = tiling_part(&job->tiling, pipeline->multiplies_sent);
    struct portion_step step;
    if (!portion_plan_part(job, &part, &step))
        return;
    if (pipeline->multiplies_sent++ == pipeline->multiplied)
        job->stream = task_choose_stream(job->device, LANE_BULK);
    struct task *task =
        task_begin(job->device, job->stream, NULL, step.plan.microseconds, on_multiplied, job);
    task_enter_lane(task, LANE_BULK);
    job_count_task(job, task);
    job_charge(job, task->cost);
    if (job_overwrites_input(job) && !step.piece.in_workspace[OPERAND_D])
        task_warn_of_overwrite(task);
    portion_multiply(job, task, &step);
}
