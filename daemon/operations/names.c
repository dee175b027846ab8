// publish, remove and list: the jobs that change and show the table of memory/names.h.
#include "operands.h"
#include "table.h"
#include "tiling/tiling.h"

// Whoever has mapped an exportable buffer can go on writing it, so a copy is published.
enum {
    SOURCE,
    COPY,
    COUNT
};

struct publication {
    struct job_naming naming; // its matrix is sealed meanwhile
    bool shared, exclusive;
    uint64_t copies; // chunks
    uint64_t checksum;
    uint64_t summed_in; // the generation of its device in which the sum was begun
};

static bool admit_publish(struct job *job, const struct request *request, struct error *error)
{
    struct publication *publication = job->tail;
    // The last daemon did this, and ended before it could answer. The name may have moved on since.
    if (request->publication && names_was_inherited(job->queue->account->all, request->publication))
        return true;
    if (!operands_take_name(job, request, &publication->naming, error))
        return false;
    struct buffer *buffer = operands_take_buffer(job, SOURCE, request->buffer, error);
    if (!buffer)
        return false;
    if (!view_is_present(&buffer->matrix))
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "buffer: only a matrix can be published: allocate it with a shape");
    if (buffer->owner != job->queue->account)
        return error_set(error, GEMMD_PERMISSION_DENIED, "buffer: the matrix belongs to %s",
                         buffer->owner->name);
    job_move(job, buffer->device);
    if (buffer->exportable)
        buffer = job->operands[COPY].buffer = buffer_create_like(buffer, error);
    if (!buffer)
        return false;
    publication->shared = request->shared;
    publication->exclusive = request->exclusive;
    publication->naming.matrix = buffer;
    buffer->seals++;
    return true;
}

static bool plan_publish(struct job *job, struct error *error)
{
    (void)error;
    if (job->naming)
        job->demand =
            operands_demand(job, (double)buffer_chunk(job->naming->matrix, 0).size, false);
    return true;
}

static void on_summed(const struct task *task, enum task_outcome outcome)
{
    struct job *job = task->owner;
    struct publication *publication = job->tail;
    if (outcome == TASK_COMPLETED)
        publication->checksum = buffer_add_sum(publication->checksum, task->result->checksum);
    if (outcome == TASK_COMPLETED && publication->summed_in == 0)
        publication->summed_in = job->device->generation;
    launch_finish(job, task, outcome);
}

static void copy_chunk(struct job *job, uint64_t number, uint64_t *count)
{
    const struct buffer *source = job->operands[SOURCE].buffer, *matrix = job->naming->matrix;
    struct copy copy = {matrix->matrix, source->matrix};
    if (view_layout(&copy.to) == VIEW_COLUMN_MAJOR)
        copy = (struct copy){view_transposed(&copy.to), view_transposed(&copy.from)};
    struct part part = tiling_chunk(&copy.to, device_chunk_bytes(job->device), number, count);
    copy = (struct copy){part_view(&part, OPERAND_D, &copy.to),
                         part_view(&part, OPERAND_D, &copy.from)};
    copy.to.rounded = copy.from.rounded = false;
    task_copy(launch_begin(job, false, launch_end),
              &(struct transfer){buffer_place(matrix), buffer_place(source), copy, NULL}, 1);
}

// A copy is zeroed, filled and summed, and any other matrix only summed: each a chunk at a time.
static void send_publish(struct job *job)
{
    struct publication *publication = job->tail;
    const struct buffer *matrix = job->naming->matrix;
    uint64_t number = job->chunk.number, sums = buffer_chunk(matrix, 0).count;
    uint64_t zeroings = job->operands[COPY].buffer ? sums : 0;
    if (number < zeroings) {
        struct buffer_chunk chunk = buffer_chunk(matrix, number);
        publication->copies = !view_is_empty(&matrix->matrix); // until copy_chunk has counted
        task_zero(launch_begin(job, false, launch_end), chunk.place, chunk.size);
    } else if (number < zeroings + publication->copies) {
        copy_chunk(job, number - zeroings, &publication->copies);
    } else {
        struct buffer_chunk chunk = buffer_chunk(matrix, number - zeroings - publication->copies);
        task_checksum(launch_begin(job, false, on_summed), chunk.place, chunk.size);
    }
    job->chunk.count = zeroings + publication->copies + sums;
}

static void release_publish(struct job *job)
{
    struct job_naming *naming = &((struct publication *)job->tail)->naming;
    if (!job_has_failed(job) || !naming->matrix)
        return;
    naming->matrix->seals--;
    naming->matrix = NULL;
}

static bool bind_name(struct job *job, struct error *error)
{
    const struct publication *publication = job->tail;
    struct buffer *matrix = job->naming->matrix;
    if (publication->exclusive && !names_check_vacant(&job->naming->name, error))
        return false;
    if (!matrix->published) {
        matrix->checksum = publication->checksum;
        matrix->verified_in = publication->summed_in;
    }
    if (!names_bind(&job->naming->name, matrix, publication->shared, error))
        return false;
    matrix->published = true;
    return true;
}

static bool settle_publish(struct job *job, struct error *error)
{
    return (!job->naming || bind_name(job, error)) &&
           job_reply(job, &(struct reply){.kind = REPLY_DONE});
}

const struct operation publish_operation = {
    .operands = (const struct operation_operand[]){{.key = "buffer", .role = ROLE_READ},
                                                   {.key = "buffer", .role = ROLE_MADE}},
    .operand_count = COUNT,
    .tail_size = sizeof(struct publication),
    .admit = admit_publish,
    .plan = plan_publish,
    .send = send_publish,
    .release = release_publish,
    .settle = settle_publish,
};

static bool admit_remove(struct job *job, const struct request *request, struct error *error)
{
    return operands_take_name(job, request, job->tail, error);
}

static bool settle_remove(struct job *job, struct error *error)
{
    return names_remove(&job->naming->name, error) &&
           job_reply(job, &(struct reply){.kind = REPLY_DONE});
}

const struct operation remove_operation = {
    .tail_size = sizeof(struct job_naming),
    .admit = admit_remove,
    .settle = settle_remove,
};

static bool admit_list(struct job *job, const struct request *request, struct error *error)
{
    *(bool *)job->tail = request->all;
    return !request->all || job->queue->account->uid == 0 ||
           error_set(error, GEMMD_PERMISSION_DENIED,
                     "all: only root may list others' private names");
}

static bool settle_list(struct job *job, struct error *error)
{
    (void)error;
    struct report report;
    reply_begin_report(&job->queue->outbox.writer, job->id, &report);
    names_list(job->queue->account, *(bool *)job->tail, &report.map);
    outbox_end_report(&job->queue->outbox, &report);
    return true;
}

const struct operation list_operation = {
    .tail_size = sizeof(bool),
    .admit = admit_list,
    .settle = settle_list,
};
