// allocate: a new buffer on a device. clear: a spoiled buffer may be read again.
#include "operands.h"
#include "table.h"

static bool admit_allocate(struct job *job, const struct request *request, struct error *error)
{
    struct device *device =
        request->has_device ? devices_find(job->device->all, request->device, error) : job->device;
    if (!device)
        return false;
    job_move(job, device);
    job->operands[0].buffer = buffer_create(job->queue->account, job_heap(job), request, error);
    if (job->operands[0].buffer)
        job->operands[0].buffer->may_go_anywhere = !request->has_device && !job->queue->chose_home;
    return job->operands[0].buffer != NULL;
}

// It is zeroed a chunk at a time, to the end of its block, all of which a client may come to see.
static bool plan_allocate(struct job *job, struct error *error)
{
    (void)error;
    const struct buffer *buffer = job->operands[0].buffer;
    job->demand = operands_demand(job, (double)buffer_chunk(buffer, job->chunk.number).size, false);
    return true;
}

static void send_allocate(struct job *job)
{
    struct buffer_chunk chunk = buffer_chunk(job->operands[0].buffer, job->chunk.number);
    job->chunk.count = chunk.count; // only now is the block known
    task_zero(launch_begin(job, false, launch_end), chunk.place, chunk.size);
}

static bool settle_allocate(struct job *job, struct error *error)
{
    return queue_grant(job->queue, job->id, job->operands[0].buffer, error);
}

const struct operation allocate_operation = {
    .operands = &(const struct operation_operand){.key = "buffer", .role = ROLE_MADE},
    .operand_count = 1,
    .admit = admit_allocate,
    .plan = plan_allocate,
    .send = send_allocate,
    .settle = settle_allocate,
};

static bool admit_clear(struct job *job, const struct request *request, struct error *error)
{
    return operands_take_buffer(job, 0, request->buffer, error) != NULL;
}

static bool settle_clear(struct job *job, struct error *error)
{
    (void)error;
    job->operands[0].buffer->spoiled = false;
    return job_reply(job, &(struct reply){.kind = REPLY_DONE});
}

const struct operation clear_operation = {
    .operands = &(const struct operation_operand){.key = "buffer", .role = ROLE_HELD},
    .operand_count = 1,
    .admit = admit_clear,
    .settle = settle_clear,
};
