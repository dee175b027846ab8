#include "queue.h"

#include "account.h"
#include "device.h"
#include "launch.h"
#include "merge.h"
#include "portion.h"
#include "service.h"
#include "settlement.h"

enum {
    MOST_PIPELINES = 3, // of one connection at once: one uploads, one multiplies, one downloads
};

// Who may run together

static bool is_ordinary(const struct job *job)
{
    return (job->op == OP_GEMM || job->op == OP_COPY) && job->portions == 1 && !job_has_failed(job);
}

static bool writes_operand_of(const struct job *writer, const struct job *other)
{
    const struct buffer *output = writer->buffers[OPERAND_D];
    for (enum operand operand = 0; output && operand < OPERAND_COUNT; operand++) {
        if (other->buffers[operand] && other->buffers[operand]->identity == output->identity)
            return true;
    }
    return false;
}

// A task may follow another on its stream, which keeps their order whatever they read and write.
static bool may_follow(const struct job *job, const struct job *ahead)
{
    return is_ordinary(ahead) && ahead->device == job->device && ahead->mode == MODE_TASK &&
           ahead->lane == job->lane && ahead->tasks > 0;
}

// Pipelines use several streams, so they overlap only if they have nothing to do with each other.
static bool may_overlap(const struct job *job, const struct job *ahead)
{
    for (unsigned count = 1; ahead; count++, ahead = TAILQ_PREV(ahead, job_list, link)) {
        if (count == MOST_PIPELINES || !is_ordinary(ahead) || ahead->device != job->device ||
            ahead->mode != MODE_PIPELINE || writes_operand_of(ahead, job) ||
            writes_operand_of(job, ahead))
            return false;
    }
    return true;
}

static bool has_its_turn(const struct job *job)
{
    const struct job *ahead = TAILQ_PREV(job, job_list, link);
    if (!ahead)
        return true;
    if (!is_ordinary(job) || job->mode == MODE_BUS)
        return false;
    return job->mode == MODE_TASK ? may_follow(job, ahead) : may_overlap(job, ahead);
}

// Advancing

static bool goes_on(struct job *job, enum readiness readiness)
{
    if (readiness == WAITING)
        connection_wait(job->connection);
    return readiness == READY;
}

// After a worker's death the suspects run first, one at a time, so that the next death has one
// cause.
static bool has_device(struct job *job)
{
    struct error error;
    const struct job *suspect = TAILQ_FIRST(&job->device->suspects);
    enum readiness readiness = device_prepare(job->device, &error);
    if (readiness == FAILED)
        job_fail(job, &error);
    return goes_on(job, readiness == READY && suspect && suspect != job ? WAITING : readiness);
}

static bool start(struct job *job)
{
    bool is_first = !TAILQ_PREV(job, job_list, link);
    if (!is_first && !is_ordinary(job))
        return false;
    if (job->op == OP_CLEAR || job->op == OP_REMOVE || job->op == OP_LIST) {
        job_finish(job);
        return false;
    }
    if (!connection_has_room(job->connection) || !has_device(job))
        return false;
    if (job->state == JOB_QUEUED)
        portion_plan(job);
    return job->state == JOB_PLANNED && has_its_turn(job) && goes_on(job, portion_reserve(job));
}

// A task that follows another may find its input spoiled only when it is settled.
static bool is_ready(struct job *job)
{
    bool follows = job->mode == MODE_TASK && TAILQ_PREV(job, job_list, link);
    return has_device(job) && goes_on(job, portion_prepare(job)) &&
           (follows || job_has_sound_inputs(job)) &&
           (job->deadline_ns == UINT64_MAX || job_is_in_time(job, spin_clock_ns()));
}

// A job that had to be cut again may have such a one behind it, holding what it waits for.
static bool is_running_pipeline(const struct job *job)
{
    return job && job->mode == MODE_PIPELINE && job->state >= JOB_STARTED;
}

// Moves the job as far as it can go, and says whether the one behind it is worth a look. The first
// job that has a task for the scheduler is put in `*offer`.
static bool advance_job(struct job *job, struct job **offer)
{
    if (job->state < JOB_STARTED && !start(job))
        return is_running_pipeline(TAILQ_NEXT(job, link));
    if (job->state == JOB_DONE || job_has_failed(job))
        return true;
    if (job->mode == MODE_PIPELINE) {
        if (is_ready(job) && pipeline_advance(job) && !*offer)
            *offer = job;
        return job->state >= JOB_STARTED;
    }
    if (job->tasks > 0)
        return true;
    if (!has_its_turn(job) || !is_ready(job))
        return false;
    if (job->mode == MODE_BUS)
        launch_job(job, launch_end);
    else if (merge_join(job))
        *offer = job;
    return false;
}

static void withdraw_offer(struct connection *connection)
{
    if (connection->flow_device)
        scheduler_withdraw(&connection->flow_device->scheduler, &connection->flow);
    connection->offered = NULL;
}

static void make_offer(struct connection *connection, struct job *job)
{
    struct device *device = job->device;
    struct scheduler_user *share = &connection->account->shares[device->index];
    if (device != connection->flow_device) {
        withdraw_offer(connection);
        connection->flow.served = 0; // each device keeps a clock of its own
        connection->flow_device = device;
    }
    connection->offered = job;
    scheduler_offer(&device->scheduler, &connection->flow, share, job->lane, job->priority);
}

static void advance(struct connection *connection)
{
    struct job *job, *offer = NULL;
    while ((job = TAILQ_FIRST(&connection->jobs)) && job->state == JOB_DONE)
        settlement_settle(job);
    while (job && advance_job(job, &offer))
        job = TAILQ_NEXT(job, link);
    if (offer)
        make_offer(connection, offer);
    else
        withdraw_offer(connection);
    connection_reap(connection);
}

static void advance_woken(struct service *service)
{
    for (struct connection *connection; (connection = connection_take_woken(service));)
        advance(connection);
}

// Dispatching

static struct job *pick(struct device *device)
{
    struct scheduler_flow *flow = scheduler_pick(&device->scheduler);
    return flow ? ((struct connection *)((char *)flow - offsetof(struct connection, flow)))->offered
                : NULL;
}

static void dispatch_convoy(struct device *device, struct job *job)
{
    struct job *jobs[LAUNCH_CONVOY_JOBS];
    size_t count = 0;
    do {
        jobs[count++] = job;
        withdraw_offer(job->connection);
        connection_wake(job->connection);
    } while (count < LAUNCH_CONVOY_JOBS && (job = pick(device)) && launch_suits_convoy(job));
    launch_convoy(jobs, count);
}

// Until the worker comes to the end of the last convoy, short jobs would only wait in its ring.
// They wait here instead, and so make up the next.
static bool dispatch(struct device *device)
{
    if (TAILQ_EMPTY(&device->scheduler.users))
        return false;
    device->scheduler.express_held = !task_has_begun(device, device->convoy_end);
    struct job *job = pick(device);
    if (!job)
        return false;
    connection_wake(job->connection);
    if (!has_device(job))
        return true; // the last tasks have gone to others since it made its offer
    if (job->mode == MODE_PIPELINE)
        pipeline_multiply(job);
    else if (job->riding)
        merge_launch(job);
    else if (launch_suits_convoy(job))
        dispatch_convoy(device, job);
    else
        launch_job(job, launch_end);
    return true;
}

void queue_run(struct service *service)
{
    advance_woken(service);
    for (unsigned i = 0; i < service->device_count; i++) {
        while (dispatch(&service->devices[i]))
            advance_woken(service);
    }
}

// Stopping jobs

void queue_cancel(struct connection *connection, uint64_t id)
{
    struct job *job;
    TAILQ_FOREACH (job, &connection->jobs, link) {
        bool all_sent = job->state == JOB_DONE || (job->mode != MODE_PIPELINE && job->tasks > 0);
        if (job->id == id && !(all_sent && job->portion + 1 == job->portions))
            job_fail(job, &(struct error){GEMMD_CANCELLED, "the job was cancelled"});
    }
}

void queue_expire(struct connection *connection)
{
    uint64_t now = spin_clock_ns();
    struct job *job;
    TAILQ_FOREACH (job, &connection->jobs, link) {
        if (!job_has_failed(job) && job_is_in_time(job, now))
            service_note_deadline(connection->service, job->deadline_ns);
    }
}

void queue_drop(struct connection *connection)
{
    struct job *job;
    TAILQ_FOREACH (job, &connection->jobs, link)
        job_fail(job, &(struct error){GEMMD_CANCELLED, "the client hung up"});
}
