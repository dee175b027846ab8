#include "job_queue.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "dependence.h"
#include "direct.h"
#include "staging/staged.h"

enum {
    NAP_NS = 10000000, // for which replies may lie unread
};

void job_queue_init(struct job_queue *queue, struct staging *staging)
{
    *queue = (struct job_queue){
        .channel = staging->buffers->channel, .staging = staging, .bell.number = -1};
    TAILQ_INIT(&queue->unsent);
    TAILQ_INIT(&queue->sent);
    TAILQ_INIT(&queue->done);
    TAILQ_INIT(&queue->failed);
    STAILQ_INIT(&queue->freed);
    pthread_cond_init(&queue->summons, NULL);
}

static void forget_names(gemmd_job *job)
{
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        free(job->names[operand]);
        job->names[operand] = NULL;
    }
}

void job_queue_destroy(struct job_queue *queue)
{
    channel_lock(queue->channel);
    queue->closing = true;
    pthread_cond_signal(&queue->summons);
    channel_unlock(queue->channel);
    if (queue->has_courier)
        pthread_join(queue->courier, NULL);
    pthread_cond_destroy(&queue->summons);
    descriptor_close(&queue->bell);
    TAILQ_CONCAT(&queue->done, &queue->unsent, link);
    TAILQ_CONCAT(&queue->done, &queue->failed, link);
    for (gemmd_job *next, *job = TAILQ_FIRST(&queue->done); job; job = next) {
        next = TAILQ_NEXT(job, link);
        forget_names(job);
        free(job);
    }
}

// Ending

static bool has_sent(const struct job_queue *queue, uint64_t serial)
{
    return TAILQ_EMPTY(&queue->unsent) || TAILQ_FIRST(&queue->unsent)->serial > serial;
}

// A view of a host buffer counts as ordinary memory if the daemon cannot take its strides.
static bool is_needed(const struct job_queue *queue, const gemmd_buffer *buffer)
{
    return !has_sent(queue, buffer->freed_serial) ||
           (buffer->data && dependence_awaits_result(buffer->node.reach, &queue->sent));
}

static void drop_released(struct job_queue *queue)
{
    for (gemmd_job *next, *job = TAILQ_FIRST(&queue->failed);
         job && has_sent(queue, job->told_serial); job = next) {
        next = TAILQ_NEXT(job, link);
        TAILQ_REMOVE(&queue->failed, job, link);
        dependence_remove_failure(&queue->spoiled, job);
        free(job);
    }
    for (gemmd_buffer *buffer;
         (buffer = STAILQ_FIRST(&queue->freed)) && !is_needed(queue, buffer);) {
        STAILQ_REMOVE_HEAD(&queue->freed, freed_link);
        buffer_free(buffer);
    }
}

static void move(gemmd_job *job, enum job_state state)
{
    struct job_queue *queue = job->queue;
    if (job->state == JOB_SENT) {
        TAILQ_REMOVE(&queue->sent, job, link);
        queue->ordinary_sent -= job->is_ordinary;
    } else {
        TAILQ_REMOVE(&queue->unsent, job, link);
        if (!TAILQ_EMPTY(&queue->unsent))
            pthread_cond_signal(&queue->summons);
    }
    job->state = state;
    queue->ordinary_sent += state == JOB_SENT && job->is_ordinary;
    struct job_list *ended = job->told_serial == UINT64_MAX ? &queue->done : &queue->failed;
    TAILQ_INSERT_TAIL(state == JOB_SENT ? &queue->sent : ended, job, link);
    channel_announce(queue->channel);
}

static void end(gemmd_job *job)
{
    struct job_queue *queue = job->queue;
    move(job, JOB_DONE);
    forget_names(job);
    if (job_has_failed(job))
        dependence_add_failure(&queue->spoiled, job);
    if (queue->bell.number >= 0)
        eventfd_write(queue->bell.number, 1);
}

// Running

// The daemon spoils the output of a job that it refuses, and must do so for one that fails here.
// No buffer has the handle 0.
static void spoil_output(const gemmd_job *job)
{
    const struct array *d = &job->spec.operands[OPERAND_D];
    if (!d->buffer)
        return;
    struct request request;
    request_init(&request, OP_COPY, 0);
    array_describe(d, &request.operands[OPERAND_D]);
    request.operands[OPERAND_A] = request.operands[OPERAND_D];
    request.operands[OPERAND_A].buffer = 0;
    channel_send(job->queue->channel, &request, -1, NULL);
}

static bool is_direct(const gemmd_job *job)
{
    return direct_suits(job, &job->queue->channel->greeting, job->queue->ordinary_bytes);
}

// Whether replies must come before the first of the unsent can run.
static bool is_held_up(const gemmd_job *job)
{
    const struct job_queue *queue = job->queue;
    return !channel_has_room(queue->channel) || ((job->is_ordinary || queue->ordinary_sent > 0) &&
                                                 dependence_holds_up(job, &queue->sent));
}

static void take_reply(struct exchange *exchange, const struct reply *reply)
{
    gemmd_job *job = exchange->owner;
    direct_take_reply(job, reply);
    if (!exchange->done)
        return;
    end(job);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (job->spec.operands[operand].buffer)
            buffer_release(job->spec.operands[operand].buffer);
    }
}

static bool send_direct(gemmd_job *job)
{
    struct error error;
    struct request request;
    char *gathered;
    if (!direct_request(job, &request, &gathered, &error))
        return progress_fail(&job->progress, &error);
    move(job, JOB_SENT);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (job->spec.operands[operand].buffer)
            job->spec.operands[operand].buffer->holds++;
    }
    job->exchange.on_reply = take_reply;
    job->exchange.owner = job;
    channel_send(job->queue->channel, &request, -1, &job->exchange);
    free(gathered);
    return true;
}

// For the first of the unsent, once nothing holds it up. Only a staged job makes it wait.
static void run(gemmd_job *job)
{
    struct job_queue *queue = job->queue;
    bool was_started = job->state == JOB_STAGING, goes_direct = is_direct(job);
    queue->ordinary_bytes += job->is_ordinary ? spec_ordinary_bytes(&job->spec) : 0;
    dependence_inherit_failure(queue->spoiled, job);
    if (!goes_direct || job_has_failed(job) || !send_direct(job)) {
        job->state = JOB_STAGING;
        if (was_started || !job_has_failed(job))
            staged_run(queue->staging, &job->spec, &job->progress);
        if (job_has_failed(job))
            spoil_output(job);
        end(job);
    }
    drop_released(queue);
}

// While callers take their own replies it only naps, so that it costs their jobs no wake-up.
static void *run_courier(void *argument)
{
    struct job_queue *queue = argument;
    struct channel *channel = queue->channel;
    thread_claim();
    channel_lock(channel);
    for (uint64_t seen = 0; !queue->closing;) {
        gemmd_job *job = TAILQ_FIRST(&queue->unsent);
        bool has_job = job && !job->has_runner;
        bool is_attended = channel->attendance != seen;
        seen = channel->attendance;
        if (has_job && !is_held_up(job)) {
            run(job);
        } else if (has_job || channel_has_unsent(channel) ||
                   (!is_attended && channel_is_busy(channel))) {
            channel_await_replies(channel, NULL);
            seen++;
        } else {
            queue->is_dormant = !is_attended;
            if (queue->is_dormant)
                frame_writer_trim(&channel->writer);
            thread_await(&queue->summons, &channel->lock,
                         is_attended ? thread_now_ns() + NAP_NS : THREAD_FOREVER);
            seen -= queue->is_dormant; // whoever woke it gets a nap's time to take the replies
            queue->is_dormant = false;
        }
    }
    channel_unlock(channel);
    return NULL;
}

static bool summon_courier(struct job_queue *queue)
{
    queue->has_courier = queue->has_courier || thread_start(&queue->courier, run_courier, queue);
    pthread_cond_signal(&queue->summons);
    return queue->has_courier;
}

void job_queue_leave(struct job_queue *queue)
{
    bool is_watching = queue->has_courier && !queue->is_dormant;
    if (channel_has_unsent(queue->channel) || (!is_watching && channel_is_busy(queue->channel)))
        summon_courier(queue);
}

static bool hand_to_courier(gemmd_job *job, struct error *error)
{
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        struct array *array = &job->spec.operands[operand];
        if (!array->name)
            continue;
        job->names[operand] = strdup(array->name);
        if (!job->names[operand])
            return error_from_errno(error, "cannot copy a name");
        array->name = job->names[operand];
    }
    return summon_courier(job->queue) ||
           error_set(error, GEMMD_SYSTEM_ERROR, "cannot start a thread for the job");
}

// The caller's side

// Waking the courier, and being woken by it, would take longer than most such jobs do. Only one
// that is still not done after a moment becomes the courier's.
static void run_briefly(gemmd_job *job)
{
    struct job_queue *queue = job->queue;
    struct error ignored;
    dependence_inherit_failure(queue->spoiled, job);
    job->state = JOB_STAGING;
    job->has_runner =
        staged_start(queue->staging, &job->spec, &job->progress) || !hand_to_courier(job, &ignored);
    if (job->has_runner)
        run(job);
}

// A caller that may be interrupted never runs a job that waits: it could not leave it half sent.
bool job_queue_start(struct job_queue *queue, gemmd_job *job, struct error *error)
{
    struct channel *channel = queue->channel;
    if (TAILQ_EMPTY(&queue->unsent) && !channel_await_room(channel, error))
        return false;
    job->queue = queue;
    job->told_serial = UINT64_MAX;
    dependence_note_operands(job);
    bool has_turn = TAILQ_EMPTY(&queue->unsent) && !is_held_up(job);
    bool goes_at_once = has_turn && is_direct(job);
    bool is_brief = has_turn && !goes_at_once && job->blocks && channel->interrupted &&
                    staged_is_one_request(queue->staging, &job->spec);
    job->has_runner = goes_at_once || is_brief || (job->blocks && !channel->interrupted);
    if (!job->has_runner && !hand_to_courier(job, error)) {
        forget_names(job);
        return false;
    }
    job->serial = ++queue->serial;
    TAILQ_INSERT_TAIL(&queue->unsent, job, link);
    if (is_brief) {
        run_briefly(job);
    } else if (job->has_runner) {
        while (TAILQ_FIRST(&queue->unsent) != job)
            channel_await_change(channel, NULL);
        while (!has_turn && is_held_up(job))
            channel_await_replies(channel, NULL);
        run(job);
    }
    return true;
}

bool job_queue_await(gemmd_job *job, struct wait *wait)
{
    struct channel *channel = job->queue->channel;
    while (job->state != JOB_DONE && (job->state == JOB_SENT ? channel_await_replies(channel, wait)
                                                             : channel_await_change(channel, wait)))
        continue;
    return job->state == JOB_DONE && !wait->is_interrupted;
}

static void fail_as_cancelled(gemmd_job *job)
{
    job->progress.is_cancelled = true;
    progress_fail(&job->progress, &(struct error){GEMMD_CANCELLED, "the job was cancelled"});
}

void job_queue_cancel(gemmd_job *job)
{
    struct job_queue *queue = job->queue;
    if (job->state == JOB_DONE)
        return;
    if (job->state == JOB_SENT) {
        channel_cancel(queue->channel, &job->exchange);
        return;
    }
    fail_as_cancelled(job);
    if (job->state == JOB_STAGING)
        staging_cancel(queue->staging);
    else if (!job->spec.operands[OPERAND_D].buffer) // else it must spoil that in its turn
        end(job);
    drop_released(queue);
}

// Once a job has failed, nothing more of it is copied or announced.
void job_queue_release(gemmd_job *job)
{
    struct job_queue *queue = job->queue;
    job_queue_cancel(job);
    if (job->state != JOB_DONE)
        fail_as_cancelled(job);
    while (job->state == JOB_STAGING && queue->staging->is_copying)
        channel_await_change(queue->channel, NULL);
    job->told_serial = queue->serial;
    if (job->state == JOB_DONE) {
        TAILQ_REMOVE(&queue->done, job, link);
        if (job_has_failed(job))
            TAILQ_INSERT_TAIL(&queue->failed, job, link);
        else
            free(job);
    }
    drop_released(queue);
}

bool job_queue_await_sent(struct job_queue *queue, struct error *error)
{
    struct wait wait = channel_begin_wait(queue->channel, THREAD_FOREVER);
    for (uint64_t serial = queue->serial; !has_sent(queue, serial);) {
        if (!channel_await_change(queue->channel, &wait))
            return channel_report_interruption(queue->channel, error);
    }
    return true;
}

void job_queue_free(struct job_queue *queue, gemmd_buffer *buffer)
{
    buffer->freed_serial = queue->serial;
    STAILQ_INSERT_TAIL(&queue->freed, buffer, freed_link);
    drop_released(queue);
}
