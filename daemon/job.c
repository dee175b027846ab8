#include "job.h"

#include <stdlib.h>

#include "account.h"
#include "device.h"
#include "merge.h"
#include "service.h"

enum {
    MOST_SPARE_JOBS = 256,
};

#define FARTHEST_DEADLINE_US (UINT64_C(1) << 50)

struct job *job_create(struct connection *connection, const struct request *request)
{
    struct service *service = connection->service;
    struct job *job = TAILQ_FIRST(&service->spare_jobs);
    if (job) {
        TAILQ_REMOVE(&service->spare_jobs, job, link);
        service->spare_job_count--;
    } else if (!(job = malloc(sizeof *job))) {
        return NULL;
    }
    *job = (struct job){
        .connection = connection,
        .device = connection->home,
        .id = request->id,
        .op = request->op,
        .priority = request->priority,
        .panels = request->panels,
        .arrived_ns = spin_clock_ns(),
        .deadline_ns = UINT64_MAX,
        .portions = 1,
    };
    if (request->deadline_us > 0 && request->deadline_us < FARTHEST_DEADLINE_US) {
        job->deadline_ns = job->arrived_ns + request->deadline_us * 1000;
        service_note_deadline(service, job->deadline_ns);
    }
    TAILQ_INSERT_TAIL(&connection->jobs, job, link);
    connection->job_count++;
    connection->unanswered++;
    job->device->jobs++;
    service->job_count++;
    connection_wake(connection);
    return job;
}

void job_destroy(struct job *job)
{
    struct connection *connection = job->connection;
    struct service *service = connection->service;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (job->buffers[operand])
            buffer_release(job->buffers[operand]);
    }
    if (job->inputs)
        arena_free(job->inputs);
    account_unpin(connection->account, job->pinned_bytes);
    TAILQ_REMOVE(&connection->jobs, job, link);
    connection->job_count--;
    job->device->jobs--;
    service->job_count--;
    if (service->spare_job_count == MOST_SPARE_JOBS) {
        free(job);
        return;
    }
    TAILQ_INSERT_HEAD(&service->spare_jobs, job, link);
    service->spare_job_count++;
}

void job_free_spares(struct service *service)
{
    for (struct job *job = TAILQ_FIRST(&service->spare_jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        free(job);
    }
}

void job_move(struct job *job, struct device *device)
{
    job->device->jobs--;
    job->device = device;
    device->jobs++;
}

// Operands

const char *job_key(const struct job *job, enum operand operand)
{
    bool has_views = job->op == OP_GEMM || job->op == OP_EXPLAIN || job->op == OP_COPY;
    return has_views ? request_operand_name(job->op, operand) : "buffer";
}

struct place job_place(const struct job *job, enum operand operand)
{
    const struct pool_block *block = operand == OPERAND_D ? job->result : job->inputs;
    if (job->buffers[operand])
        return buffer_place(job->buffers[operand]);
    return job->is_inline[operand] && block ? arena_place(block) : (struct place){0};
}

bool job_reads(const struct job *job, enum operand operand)
{
    if (job->op == OP_GEMM)
        return product_reads(&job->product, operand);
    return operand == OPERAND_C && (job->op == OP_COPY || job->op == OP_PUBLISH);
}

// The validator lets C overlap D only by being the very same view.
bool job_overwrites_input(const struct job *job)
{
    const struct buffer *c = job->buffers[OPERAND_C], *d = job->buffers[OPERAND_D];
    return job->op == OP_GEMM && c && d && c->identity == d->identity &&
           job->product.c.start == job->product.d.start && job_reads(job, OPERAND_C);
}

// Failing and finishing

bool job_has_failed(const struct job *job)
{
    return job->error.code != GEMMD_OK;
}

bool job_has_sound_inputs(struct job *job)
{
    struct error error;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        const struct buffer *buffer = job->buffers[operand];
        if (buffer && job_reads(job, operand) &&
            !buffer_is_readable(buffer, job_key(job, operand), &error)) {
            job_fail(job, &error);
            return false;
        }
    }
    return true;
}

bool job_is_in_time(struct job *job, uint64_t now_ns)
{
    if (now_ns < job->deadline_ns)
        return true;
    struct error error;
    error_set(&error, GEMMD_DEADLINE_EXCEEDED, "the job did not end within its deadline of %ju us",
              (uintmax_t)(job->deadline_ns - job->arrived_ns) / 1000);
    job_fail(job, &error);
    return false;
}

void job_release_workspace(struct job *job)
{
    if (job->workspace)
        device_return_workspace(job->device, job->workspace);
    job->workspace = NULL;
}

void job_release_result(struct job *job)
{
    if (!job->result)
        return;
    job->connection->promised_bytes -= job->result->size;
    arena_free(job->result);
    job->result = NULL;
}

// A failure is answered at once, without waiting for the jobs ahead: nothing will touch its memory.
void job_finish(struct job *job)
{
    struct connection *connection = job->connection;
    job->state = JOB_DONE;
    merge_leave(job);
    pipeline_destroy(&job->pipeline);
    job_release_workspace(job);
    job_clear_suspicion(job);
    connection_wake(connection);
    if (!job_has_failed(job) || job->answered)
        return;
    job->answered = true;
    connection->unanswered--;
    connection->service->statistics.failed += job->op == OP_GEMM;
    if (job->sealed)
        job->sealed->seals--;
    connection_refuse(connection, job->id, &job->error);
}

void job_fail(struct job *job, const struct error *error)
{
    if (!job_has_failed(job))
        job->error = *error;
    connection_wake(job->connection);
    if (job->tasks == 0)
        job_finish(job);
}

// Tasks

void job_count_task(struct job *job, const struct task *task)
{
    job->tasks++;
    if (job->timing.queue_ns == 0)
        job->timing.queue_ns = task->sent_ns - job->arrived_ns;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (job->buffers[operand] && operand != OPERAND_D)
            job->buffers[operand]->read_by = task->number;
    }
}

void job_charge(struct job *job, double microseconds)
{
    struct connection *connection = job->connection;
    struct account *account = connection->account;
    scheduler_charge(&connection->flow, &account->shares[job->device->index], microseconds);
    connection->device_microseconds += microseconds;
    account->device_microseconds += microseconds;
}

void job_clear_suspicion(struct job *job)
{
    if (!job->suspect)
        return;
    job->suspect = false;
    TAILQ_REMOVE(&job->device->suspects, job, suspect_link);
    connection_wake_waiting(job->connection->service);
}

// Only a suspect runs alone, so a task that is lost is to blame if its job was one before this
// worker started.
static void note_loss(struct job *job, enum task_outcome outcome)
{
    struct device *device = job->device;
    const char *cause = device->supervisor.failure.message;
    if (job_has_failed(job))
        return;
    if (outcome == TASK_CAUGHT) {
        error_set(&job->error, GEMMD_DEVICE_ERROR,
                  "the job was updating c in place when %s failed, so it cannot run again: %s",
                  device->name, cause);
    } else if (job->suspect && job->suspected_life != device->life) {
        error_set(&job->error, GEMMD_DEVICE_ERROR,
                  "%s failed again while this job ran on it alone: %s", device->name, cause);
    } else if (!job->suspect) {
        job->suspect = true;
        job->suspected_life = device->life;
        TAILQ_INSERT_TAIL(&device->suspects, job, suspect_link);
        device->service->statistics.rerun += job->op == OP_GEMM;
    }
}

bool job_end_task(struct job *job, const struct task *task, enum task_outcome outcome)
{
    job->tasks--;
    connection_wake(job->connection);
    if (outcome != TASK_COMPLETED)
        note_loss(job, outcome);
    else if (task->result->error.code != GEMMD_OK && !job_has_failed(job))
        job->error = task->result->error;
    else if (job->route == GEMMD_ROUTE_AUTO)
        job->route = task->result->route;
    if (job_has_failed(job) && job->tasks == 0)
        job_finish(job);
    return outcome == TASK_COMPLETED && !job_has_failed(job);
}
