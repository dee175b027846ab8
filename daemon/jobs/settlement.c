#include "settlement.h"

#include "link/spin.h"
#include "queue.h"

enum {
    FRAME_BYTES = 1 << 20, // of a result
};

static void deliver_chunk(const struct job *job)
{
    const struct job_chunk *chunk = &job->chunk;
    if (job->panels && (job->demand.mode == MODE_TASK || job->demand.mode == MODE_BUS))
        job_reply(job, &(struct reply){.kind = REPLY_PANEL, .panel = chunk->panel});
    for (uint64_t sent = 0; chunk->block && sent < chunk->size; sent += FRAME_BYTES) {
        struct bytes data = {arena_memory(chunk->block)->bytes + chunk->block->offset + sent,
                             smaller(chunk->size - sent, FRAME_BYTES)};
        job_reply(job, &(struct reply){
                           .kind = REPLY_CHUNK, .offset = chunk->offset + sent, .data = data});
    }
}

// One memfd may have several handles, and a later job may hold one that has since been freed.
static void spoil_aliases(const struct job *job, const struct buffer *output)
{
    handles_spoil_aliases(&job->queue->handles, output);
    while ((job = TAILQ_NEXT(job, link))) {
        for (unsigned operand = 0; operand < job->operation->operand_count; operand++) {
            struct buffer *buffer = job->operands[operand].buffer;
            if (buffer && buffer->identity == output->identity)
                buffer->spoiled = true;
        }
    }
}

// A buffer that the job itself made may hold what another client left, which no `clear` may reveal.
static void spoil_outputs(const struct job *job)
{
    for (unsigned operand = 0; operand < job->operation->operand_count; operand++) {
        struct buffer *output = job_output(job, operand);
        if (!output)
            continue;
        output->spoiled = true;
        output->ruined |= job->operands[operand].role == ROLE_MADE;
        if (output->host)
            spoil_aliases(job, output);
    }
}

void settlement_settle(struct job *job)
{
    struct queue *queue = job->queue;
    uint64_t now = spin_clock_ns();
    struct error error;
    bool sound = !job_has_failed(job) && job_has_sound_inputs(job) && job_is_in_time(job, now);
    if (sound)
        deliver_chunk(job);
    job_release_result(job);
    if (sound && ++job->chunk.number < job->chunk.count) {
        job->state = JOB_QUEUED;
        return;
    }
    if (sound && !job->operation->settle(job, &error))
        job_fail(job, &error);
    if (job_has_failed(job)) {
        spoil_outputs(job);
    } else {
        queue->unanswered--;
        queue->completed += job->operation->is_counted;
        if (job->operation->is_counted)
            statistics_note_completed(&queue->all->statistics, job->route, job->arrived_ns, now);
    }
    job_destroy(job);
    waiter_wake(&queue->outbox.waiter); // with a shorter queue, the session may read again, or end
}
