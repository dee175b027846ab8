#include "staging.h"

#include <sys/mman.h>

#include "buffer.h"
#include "client.h"
#include "cut.h"
#include "job.h"
#include "thread.h"

enum {
    USUAL_BYTES = 256 << 20,
    LEAST_SLOT = 16 << 10,
};

void staging_init(struct staging *staging, const gemmd_options *options)
{
    uint64_t share =
        (options->staging_bytes ? options->staging_bytes : USUAL_BYTES) / STAGING_SLOTS;
    staging->slot_limit = share > LEAST_SLOT ? share : LEAST_SLOT;
    crew_init(&staging->crew, options->copy_threads);
}

void staging_destroy(struct staging *staging)
{
    crew_destroy(&staging->crew);
}

static void copy_unlocked(gemmd_client *client, const struct array *to, const struct array *from)
{
    client_leave(client);
    crew_copy(&client->staging.crew, to, from);
    pthread_mutex_lock(&client->channel.lock);
}

static void take_result(struct call *call, const struct reply *reply)
{
    if (reply->kind == REPLY_JOB)
        *(gemmd_result *)call->owner = job_result_of(reply);
}

static void add_result(gemmd_result *sum, const gemmd_result *part)
{
    if (sum->route == GEMMD_ROUTE_AUTO)
        sum->route = part->route;
    sum->device = part->device;
    sum->queue_ns += part->queue_ns;
    sum->copy_ns += part->copy_ns;
    sum->compute_ns += part->compute_ns;
}

static void deliver(gemmd_job *job, const struct slot *slot)
{
    add_result(&job->result, &slot->result);
    if (array_is_present(&slot->result_to))
        copy_unlocked(job->client, &slot->result_to, &slot->result_from);
    if (slot->announces && job->task.on_panel) {
        client_leave(job->client);
        job->task.on_panel(job->task.context, &slot->panel);
        pthread_mutex_lock(&job->client->channel.lock);
    }
}

static void retire(gemmd_job *job, struct slot *slot)
{
    if (!slot->busy)
        return;
    while (!slot->call.done)
        channel_await_replies(&job->client->channel, THREAD_FOREVER);
    slot->busy = false;
    if (slot->call.error.code != GEMMD_OK) {
        job_fail(job, &slot->call.error);
        buffer_clear(slot->buffer);
    } else if (!job_has_failed(job)) {
        deliver(job, slot);
    }
}

// It grows in powers of two, so that a program whose products grow slowly seldom pays for that.
static bool make_room(gemmd_client *client, struct slot *slot, uint64_t bytes, struct error *error)
{
    if (slot->buffer && slot->buffer->size >= bytes)
        return true;
    uint64_t limit = client->staging.slot_limit;
    uint64_t size = LEAST_SLOT;
    while (size < bytes)
        size *= 2;
    if (size > limit)
        size = bytes > limit ? bytes : limit;
    buffer_free(slot->buffer);
    slot->buffer = buffer_create_host(client, size, error);
    if (slot->buffer)
        madvise(slot->buffer->data, size, MADV_DONTFORK);
    return slot->buffer != NULL;
}

// C and D get places of their own even where they are one matrix, so that the daemon can run the
// tile again after a fault.
static void fill(gemmd_client *client, struct slot *slot, const struct task *tile,
                 struct request *request)
{
    uint64_t offset = 0;
    slot->result_to = (struct array){0};
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        struct array array = tile->operands[operand];
        if (array_is_ordinary(&array)) {
            struct array staged =
                array_packed(&array, array_inner_axis(&array), slot->buffer->data + offset);
            staged.buffer = slot->buffer;
            staged.offset = offset;
            offset += round_up(array_bytes(&array), CUT_ALIGNMENT);
            if (operand == OPERAND_D) {
                slot->result_from = staged;
                slot->result_to = array;
            } else {
                copy_unlocked(client, &staged, &array);
            }
            array = staged;
        }
        if (array_is_present(&array))
            array_describe(&array, &request->operands[operand]);
    }
}

bool staging_send(gemmd_job *job, const struct task *tile, uint64_t bytes, const gemmd_panel *panel)
{
    gemmd_client *client = job->client;
    struct staging *staging = &client->staging;
    struct slot *slot = &staging->slots[staging->next];
    retire(job, slot);
    if (job_has_failed(job))
        return false;
    struct error error;
    struct request request;
    if (!make_room(client, slot, bytes, &error) || !task_request(tile, &request, &error))
        return job_fail(job, &error);
    fill(client, slot, tile, &request);
    if (job_has_failed(job))
        return false;

    staging->next = (staging->next + 1) % STAGING_SLOTS;
    slot->busy = true;
    slot->announces = panel != NULL;
    slot->panel = panel ? *panel : (gemmd_panel){0};
    slot->call.on_reply = take_result;
    slot->call.owner = &slot->result;
    channel_send(&client->channel, &request, -1, &slot->call);
    return true;
}

void staging_drain(gemmd_job *job)
{
    struct staging *staging = &job->client->staging;
    for (unsigned i = 0; i < STAGING_SLOTS; i++) {
        if (job_has_failed(job))
            staging_cancel(job->client);
        retire(job, &staging->slots[(staging->next + i) % STAGING_SLOTS]);
    }
    // Jobs of one tile then keep to one buffer.
    staging->next = 0;
    for (struct slot *slot = staging->slots; slot < staging->slots + STAGING_SLOTS; slot++) {
        if (slot->buffer && slot->buffer->size > staging->slot_limit) {
            buffer_free(slot->buffer);
            slot->buffer = NULL;
        }
    }
}

void staging_cancel(gemmd_client *client)
{
    for (unsigned i = 0; i < STAGING_SLOTS; i++) {
        if (client->staging.slots[i].busy)
            channel_cancel(&client->channel, &client->staging.slots[i].call);
    }
    channel_flush(&client->channel);
}
