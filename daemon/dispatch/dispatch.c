#include "dispatch.h"

#include <string.h>

#include "jobs/settlement.h"
#include "link/spin.h"
#include "placement.h"
#include "provision.h"

// Advancing

static bool goes_on(struct job *job, enum readiness readiness, const struct error *error)
{
    if (readiness == FAILED)
        job_fail(job, error);
    if (readiness == WAITING)
        waiter_wait(&job->queue->waiter);
    return readiness == READY;
}

// After a worker's death the suspects run first, one at a time, so that the next death has one
// cause.
static bool has_device(struct job *job)
{
    struct error error;
    const struct job *suspect = TAILQ_FIRST(&job->queue->all->suspects[job->device->index]);
    enum readiness readiness = device_prepare(job->device, &error);
    return goes_on(job, readiness == READY && suspect && suspect != job ? WAITING : readiness,
                   &error);
}

static bool start(struct job *job)
{
    struct error error;
    if (!queue_may_plan(job) || !outbox_has_room(&job->queue->outbox))
        return false;
    if (!job->operation->plan) {
        job_finish(job);
        return false;
    }
    if (job->operation->is_blocked && job->operation->is_blocked(job))
        return goes_on(job, WAITING, NULL);
    if ((!job->is_placed && !goes_on(job, placement_place(job, &error), &error)) ||
        !has_device(job))
        return false;
    if (job->state == JOB_QUEUED && !provision_plan(job, &error))
        job_fail(job, &error);
    return job->state == JOB_PLANNED && queue_may_run(job) &&
           goes_on(job, provision_reserve(job, &error), &error);
}

// A job that follows another may find its input spoiled only when it is settled.
static bool is_ready(struct job *job)
{
    struct error error;
    bool follows = job->demand.mode != MODE_PIPELINE && TAILQ_PREV(job, job_list, link);
    return has_device(job) && goes_on(job, provision_prepare(job, &error), &error) &&
           (follows || job_has_sound_inputs(job)) &&
           (job->deadline_ns == UINT64_MAX || job_is_in_time(job, spin_clock_ns()));
}

// A job that had to be cut again may have such a one behind it, holding what it waits for.
static bool is_running_pipeline(const struct job *job)
{
    return job && job->demand.mode == MODE_PIPELINE && job->state >= JOB_STARTED;
}

// Moves the job as far as it can go, and says whether the one behind it is worth a look. The first
// job that has a task for the scheduler is put in `*offer`.
static bool advance_job(struct job *job, struct job **offer)
{
    if (job->state < JOB_STARTED && !start(job))
        return is_running_pipeline(TAILQ_NEXT(job, link));
    if (job->state == JOB_DONE || job_has_failed(job))
        return true;
    if (job->demand.mode == MODE_PIPELINE) {
        if (is_ready(job) && job->operation->advance(job) && !*offer)
            *offer = job;
        return job->state >= JOB_STARTED;
    }
    if (job_is_on_stream(job))
        return true;
    if (!queue_may_run(job) || !is_ready(job))
        return false;
    if (!job->operation->advance || job->operation->advance(job))
        *offer = job;
    return false;
}

static void withdraw_offer(struct queue *queue)
{
    if (queue->flow_device)
        scheduler_withdraw(&queue->flow_device->schedulers[queue->flow_resource],
                           &queue->flows[queue->flow_resource]);
    queue->offered = NULL;
}

static void make_offer(struct queue *queue, struct job *job)
{
    struct device *device = job->device;
    enum resource resource =
        job->demand.mode == MODE_BUS ? task_resource(&device->tasks, job->stream) : RESOURCE_DEVICE;
    if (device != queue->flow_device || resource != queue->flow_resource)
        withdraw_offer(queue);
    if (device != queue->flow_device)
        memset(queue->flows, 0, sizeof queue->flows); // each device keeps clocks of its own
    queue->flow_device = device;
    queue->flow_resource = resource;
    queue->offered = job;
    scheduler_offer(&device->schedulers[resource], &queue->flows[resource],
                    &queue->account->shares[device->index][resource], job->lane, job->priority);
}

static void advance(struct queue *queue)
{
    struct job *job, *offer = NULL;
    while ((job = TAILQ_FIRST(&queue->jobs)) && job->state == JOB_DONE)
        settlement_settle(job);
    if (queue->last_sent && job_is_on_stream(queue->last_sent))
        job = queue->last_sent;
    for (; job && advance_job(job, &offer); job = TAILQ_NEXT(job, link))
        queue->last_sent = job_is_on_stream(job) ? job : NULL;
    if (offer)
        make_offer(queue, offer);
    else
        withdraw_offer(queue);
}

static void advance_woken(struct waiters *waiters)
{
    for (struct waiter *waiter; (waiter = waiters_take(waiters));)
        advance(CONTAINER_OF(waiter, struct queue, waiter));
}

// Sending

struct job *dispatch_pick(struct device *device, enum resource resource)
{
    struct scheduler_flow *flow = scheduler_pick(&device->schedulers[resource]);
    return flow ? CONTAINER_OF(flow - resource, struct queue, flows)->offered : NULL;
}

void dispatch_take(struct job *job)
{
    withdraw_offer(job->queue);
    waiter_wake(&job->queue->waiter);
}

static bool send_next(struct device *device)
{
    struct scheduler *scheduler = &device->schedulers[RESOURCE_DEVICE];
    if (!TAILQ_EMPTY(&scheduler->users))
        scheduler->express_held = !task_has_begun(&device->tasks, device->held_until);
    struct job *job = NULL;
    for (enum resource resource = 0; resource < RESOURCE_COUNT && !job; resource++)
        job = dispatch_pick(device, resource);
    if (!job)
        return false;
    waiter_wake(&job->queue->waiter);
    if (has_device(job)) // the last tasks may have gone to others since it made its offer
        job->operation->send(job);
    return true;
}

void dispatch_run(struct devices *devices)
{
    advance_woken(devices->waiters);
    for (unsigned i = 0; i < devices->count; i++) {
        while (send_next(&devices->list[i]))
            advance_woken(devices->waiters);
    }
}
