#include "provision.h"

#include "link/spin.h"

bool provision_plan(struct job *job, struct error *error)
{
    if (job->device->jobs > job->queue->job_count)
        job->device->shared_ns = spin_clock_ns();
    if (!job->operation->plan(job, error))
        return false;
    bool is_one_task = job->demand.mode == MODE_TASK;
    job->state = JOB_PLANNED;
    job->has_more = false;
    job->lane = is_one_task
                    ? scheduler_lane(&job->device->schedulers[RESOURCE_DEVICE], job->demand.cost)
                    : LANE_BULK;
    if (job->demand.mode == MODE_NONE)
        job_finish(job);
    return true;
}

// Without a large workspace a job is only slower: it is cut again, to fit the reserve.
static bool become_frugal(struct job *job)
{
    if (job->frugal || job->suspected_in || job->has_output ||
        job->demand.workspace_size <= heap_workspace_limit(job_heap(job), true))
        return false;
    job_release_workspace(job);
    job_release_result(job);
    if (job->operation->release)
        job->operation->release(job);
    job->frugal = true;
    job->state = JOB_QUEUED;
    waiter_wake(&job->queue->waiter);
    return true;
}

// The job ahead on the stream will be done with its workspace before this one begins. So a run of
// like jobs needs a single one, which stays in the L2 and keeps its address.
static bool share_workspace(struct job *job)
{
    const struct job *ahead = TAILQ_PREV(job, job_list, link);
    if (!ahead || job->demand.mode != MODE_TASK || ahead->demand.mode != MODE_TASK ||
        ahead->demand.workspace_size != job->demand.workspace_size ||
        !heap_share_workspace(job_heap(job), ahead->workspace))
        return false;
    job->workspace = ahead->workspace;
    return true;
}

enum readiness provision_reserve(struct job *job, struct error *error)
{
    for (unsigned operand = 0; operand < job->operation->operand_count; operand++) {
        const struct job_operand *held = &job->operands[operand];
        enum readiness readiness = held->role == ROLE_MADE && held->buffer
                                       ? buffer_find_block(held->buffer, error)
                                       : READY;
        if (readiness != READY)
            return readiness;
    }
    if (job->demand.workspace_size > 0 && !share_workspace(job)) {
        enum readiness readiness =
            heap_take_workspace(job_heap(job), job->demand.workspace_size, &job->workspace, error);
        if (readiness != READY)
            return readiness == FAILED && become_frugal(job) ? WAITING : readiness;
    }
    if (job->chunk.size > 0) {
        job->chunk.block = arena_allocate(job->queue->all->staging, job->chunk.size, error);
        if (!job->chunk.block)
            return FAILED;
        job->queue->outbox.promised_bytes += job->chunk.block->size;
    }
    job->state = JOB_STARTED;
    job->prepared_in = 0;
    return READY;
}

static enum readiness prepare_operand(struct job *job, unsigned operand, struct error *error)
{
    struct buffer *buffer = job->operands[operand].buffer;
    const struct pool_block *block = job_inline_block(job, operand);
    if (!buffer)
        return block ? memory_prepare(arena_memory(block), job->device, error) : READY;
    if (buffer->ruined && !buffer_is_readable(buffer, job_key(job, operand), error))
        return FAILED;
    return buffer_prepare(buffer, job->device, error);
}

// Every memory is asked for before any is waited for.
enum readiness provision_prepare(struct job *job, struct error *error)
{
    struct device *device = job->device;
    enum readiness worst = READY;
    if (job->prepared_in == device->generation)
        return READY;
    if (job->workspace) {
        worst = memory_prepare(arena_memory(job->workspace), device, error);
        if (worst == FAILED && become_frugal(job))
            return WAITING;
    }
    for (unsigned operand = 0; operand < job->operation->operand_count && worst != FAILED;
         operand++) {
        enum readiness readiness = prepare_operand(job, operand, error);
        worst = readiness > worst ? readiness : worst;
    }
    if (worst == READY)
        job->prepared_in = device->generation;
    return worst;
}
