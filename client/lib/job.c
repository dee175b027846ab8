#include "job.h"

#include "client.h"
#include "last_error.h"
#include "sized.h"
#include "thread.h"

bool job_fail(gemmd_job *job, const struct error *error)
{
    if (!job_has_failed(job))
        job->error = *error;
    return false;
}

gemmd_result job_result_of(const struct reply *reply)
{
    return (gemmd_result){.route = reply->route,
                          .device = reply->device,
                          .queue_ns = reply->timing.queue_ns,
                          .copy_ns = reply->timing.copy_ns,
                          .compute_ns = reply->timing.compute_ns};
}

// Either a product, or the two ends of a copy.
struct order {
    const gemmd_product *product;
    const gemmd_view *to, *from;
    bool blocks;
};

static bool take_order(gemmd_job *job, const struct order *order, struct error *error)
{
    struct task *task = &job->task;
    job->blocks = order->blocks;
    return (order->product ? task_take_product(task, order->product, job->client, error)
                           : task_take_copy(task, order->to, order->from, job->client, error)) &&
           task_settle(task, error);
}

static gemmd_code submit(gemmd_client *client, const struct order *order, gemmd_job **job)
{
    struct error error;
    *job = NULL;
    if (!client_enter(client, &error))
        return last_error_report(false, &error);
    gemmd_job *made = job_queue_create(client, &error);
    if (made && take_order(made, order, &error) && job_queue_start(made, &error))
        *job = made;
    else if (made)
        job_queue_release(made);
    client_leave(client);
    return last_error_report(*job != NULL, &error);
}

gemmd_code gemmd_submit(gemmd_client *client, const gemmd_product *product, gemmd_job **job)
{
    if (!product || !job)
        return last_error_null("product and job");
    return submit(client, &(struct order){.product = product}, job);
}

gemmd_code gemmd_submit_copy(gemmd_client *client, const gemmd_view *to, const gemmd_view *from,
                             gemmd_job **job)
{
    if (!to || !from || !job)
        return last_error_null("to, from and job");
    return submit(client, &(struct order){.to = to, .from = from}, job);
}

gemmd_code gemmd_multiply(gemmd_client *client, const gemmd_product *product, gemmd_result *result)
{
    if (!product)
        return last_error_null("product");
    gemmd_job *job;
    gemmd_code code = submit(client, &(struct order){.product = product, .blocks = true}, &job);
    return job ? gemmd_finish(job, result) : code;
}

gemmd_code gemmd_copy(gemmd_client *client, const gemmd_view *to, const gemmd_view *from)
{
    if (!to || !from)
        return last_error_null("to and from");
    gemmd_job *job;
    gemmd_code code = submit(client, &(struct order){.to = to, .from = from, .blocks = true}, &job);
    return job ? gemmd_finish(job, NULL) : code;
}

// Even with no time to wait, it takes the replies that have come.
static bool await(gemmd_job *job, uint64_t deadline_ns)
{
    struct channel *channel = &job->client->channel;
    while (job->state != JOB_DONE || job->is_unsent) {
        if (job->state == JOB_SENT && !job->is_unsent)
            channel_await_replies(channel, deadline_ns);
        else
            channel_await_change(channel, deadline_ns);
        if (deadline_ns != THREAD_FOREVER && thread_now_ns() >= deadline_ns)
            break;
    }
    return job->state == JOB_DONE && !job->is_unsent;
}

bool gemmd_wait(gemmd_job *job, int timeout_ms)
{
    struct error error;
    if (!job || !client_enter(job->client, &error))
        return true;
    uint64_t deadline_ns = timeout_ms < 0 ? THREAD_FOREVER : 0;
    if (timeout_ms > 0)
        deadline_ns = thread_now_ns() + (uint64_t)timeout_ms * 1000000;
    bool done = await(job, deadline_ns);
    client_leave(job->client);
    return done;
}

void gemmd_cancel(gemmd_job *job)
{
    struct error error;
    if (!job || !client_enter(job->client, &error))
        return;
    gemmd_client *client = job->client;
    job_queue_cancel(job);
    client_leave(client);
}

gemmd_code gemmd_finish(gemmd_job *job, gemmd_result *result)
{
    if (!job)
        return last_error_null("job");
    gemmd_client *client = job->client;
    struct error error;
    if (!client_enter(client, &error))
        return last_error_report(false, &error);
    await(job, THREAD_FOREVER);
    gemmd_code code = last_error_report(!job_has_failed(job), &job->error);
    if (result)
        sized_fill(result, &job->result, sizeof job->result);
    job_queue_release(job);
    client_leave(client);
    return code;
}
