#include "settlement.h"

#include <string.h>

#include "account.h"
#include "device.h"
#include "handler.h"
#include "service.h"

enum {
    CHUNK_BYTES = 1 << 20,
};

static void send_chunks(const struct job *job)
{
    struct place place = arena_place(job->result);
    uint64_t size = view_span(&job->tiling.product.d);
    for (uint64_t sent = 0; sent < size; sent += CHUNK_BYTES) {
        struct reply reply = {
            .kind = REPLY_CHUNK,
            .id = job->id,
            .offset = job->result_offset + sent,
            .data = {place.memory->bytes + place.offset + sent,
                     size - sent < CHUNK_BYTES ? size - sent : CHUNK_BYTES},
        };
        connection_reply(job->connection, &reply, -1);
    }
}

// A pipeline has announced its own panels.
static void deliver_portion(const struct job *job)
{
    if (job->result)
        send_chunks(job);
    else if (job->panels && job->mode != MODE_PIPELINE && !view_is_empty(&job->product.d))
        connection_reply(job->connection,
                         &(struct reply){.kind = REPLY_PANEL, .id = job->id, .panel = job->block},
                         -1);
}

static void describe_job(struct job *job, struct reply *reply, uint64_t now_ns)
{
    struct connection *connection = job->connection;
    if (job->buffers[OPERAND_D])
        buffer_note_written(job->buffers[OPERAND_D], &job->product.d);
    reply->kind = REPLY_JOB;
    reply->layout = operand_layout(&job->product.d, job->rank);
    reply->route = job->route;
    reply->timing = job->timing;
    if (job->op == OP_GEMM) {
        statistics_note_completed(&connection->service->statistics, job->route,
                                  now_ns - job->arrived_ns);
        connection->completed++;
    }
}

// The plan is that of the first part, whose time stands for all the others'.
static void describe_plan(const struct job *job, struct reply *reply)
{
    const struct tiling *tiling = &job->tiling;
    const struct view *d = &job->product.d;
    double parts = 1;
    if (tiling->parts > 0) {
        const struct tiling_part first = tiling_part(tiling, 0);
        parts = tiling_times_in(&first, &job->product);
    }
    reply->kind = REPLY_PLAN;
    reply->layout = operand_layout(d, job->rank);
    reply->route = tiling->plan.route;
    reply->reason = (struct bytes){tiling->plan.reason, strlen(tiling->plan.reason)};
    reply->predicted_us = tiling->plan.microseconds * parts;
    reply->scratch_bytes = tiling->scratch_size;
}

static bool publish(const struct job *job, struct error *error)
{
    struct buffer *matrix = job->sealed;
    if (!names_bind(&job->name, matrix, job->shared, error))
        return false;
    if (!matrix->published) {
        matrix->published = true;
        matrix->checksum = job->checksum;
        matrix->verified_life = job->prepared_life;
    }
    return true;
}

static void list_names(const struct job *job)
{
    struct connection *connection = job->connection;
    struct report report;
    reply_begin_report(&connection->writer, job->id, &report);
    names_list(connection->account, &report.map);
    connection_end_report(connection, &report);
}

static bool take_effect(struct job *job, uint64_t now_ns, struct error *error)
{
    struct reply reply = {.kind = REPLY_DONE, .id = job->id, .device = job->device->index};
    switch (job->op) {
    case OP_ALLOCATE:
        return handler_grant(job->connection, job->id, job->buffers[OPERAND_D], error);
    case OP_LIST:
        list_names(job);
        return true;
    case OP_PUBLISH:
        if (!publish(job, error))
            return false;
        break;
    case OP_REMOVE:
        if (!names_remove(&job->name, error))
            return false;
        break;
    case OP_CLEAR:
        job->buffers[OPERAND_C]->spoiled = false;
        break;
    case OP_EXPLAIN:
        describe_plan(job, &reply);
        break;
    default:
        describe_job(job, &reply, now_ns);
    }
    connection_reply(job->connection, &reply, -1);
    return true;
}

static void spoil_if_alias(struct buffer *buffer, const struct buffer *output)
{
    if (buffer && buffer->identity == output->identity)
        buffer->spoiled = true;
}

// One memfd may have several handles, and a later job may hold one that has since been freed.
static void spoil_aliases(const struct job *job, const struct buffer *output)
{
    const struct handles *handles = &job->connection->handles;
    for (size_t i = 0; i < handles->count; i++)
        spoil_if_alias(handles->entries[i].buffer, output);
    while ((job = TAILQ_NEXT(job, link))) {
        for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
            spoil_if_alias(job->buffers[operand], output);
    }
}

// A buffer that the job itself made may hold what another client left, which no `clear` may reveal.
static void spoil_output(const struct job *job)
{
    struct buffer *output = job->buffers[OPERAND_D];
    if (!output || job->op == OP_EXPLAIN)
        return;
    output->spoiled = true;
    output->ruined |= job->op == OP_ALLOCATE || job->op == OP_PUBLISH;
    if (output->host)
        spoil_aliases(job, output);
}

void settlement_settle(struct job *job)
{
    struct connection *connection = job->connection;
    uint64_t now = spin_clock_ns();
    struct error error;
    bool sound = !job_has_failed(job) && job_has_sound_inputs(job) && job_is_in_time(job, now);
    if (sound && job->op != OP_EXPLAIN)
        deliver_portion(job);
    job_release_result(job);
    if (sound && job->op != OP_EXPLAIN && ++job->portion < job->portions) {
        job->state = JOB_QUEUED;
        return;
    }
    if (sound && !take_effect(job, now, &error))
        job_fail(job, &error);
    if (job_has_failed(job))
        spoil_output(job);
    else
        connection->unanswered--;
    job_destroy(job);
    if (!(connection->events & UV_READABLE))
        connection_flush_soon(connection); // which reads again, now that the queue is shorter
}
