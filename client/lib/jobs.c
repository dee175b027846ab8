// The public calls for jobs.
#include <stdlib.h>

#include "boundary.h"
#include "client.h"
#include "staging/explain.h"
#include "vocabulary/ranking.h"

enum {
    // For which an interrupted call lets the device finish writing to memory that the caller sees.
    GRACE_NS = 1000000000,
    FIRST_PRODUCT_SIZE = offsetof(gemmd_product, context) + sizeof(void *),
};

_Static_assert((int)GEMMD_MOST_MATCHES == RANKING_MOST, "the header states the limit");

static bool take_options(gemmd_product *product, const gemmd_product *given, struct error *error)
{
    if (!boundary_take(product, sizeof *product, FIRST_PRODUCT_SIZE, given, "product", error))
        return false;
    if (product->flags & ~(uint32_t)(GEMMD_TF32 | GEMMD_REPRODUCIBLE))
        return error_set(error, GEMMD_UNSUPPORTED, "product: the flags 0x%x are not all known",
                         product->flags);
    if (product->reserved)
        return error_set(error, GEMMD_UNSUPPORTED, "product: `reserved` must be 0, not %u",
                         product->reserved);
    return !(product->flags & GEMMD_TF32) || precision_take_tf32(&product->precision, error);
}

static uint64_t deadline_from_now(uint64_t microseconds)
{
    bool never = microseconds == 0 || microseconds > UINT64_MAX / 4000;
    return never ? 0 : thread_now_ns() + 1000 * microseconds;
}

static bool take_product(struct spec *spec, const gemmd_product *given, gemmd_client *client,
                         struct error *error)
{
    gemmd_product own, *product = &own;
    if (!take_options(product, given, error))
        return false;
    spec->op = OP_GEMM;
    spec->options.alpha = (struct scalar){product->alpha, product->alpha_imaginary};
    spec->options.beta = (struct scalar){product->beta, product->beta_imaginary};
    spec->options.activation = product->activation;
    spec->options.route = product->route;
    spec->options.precision = product->precision;
    spec->options.reproducible = product->flags & GEMMD_REPRODUCIBLE;
    spec->priority = product->priority;
    spec->deadline_ns = deadline_from_now(product->deadline_us);
    spec->on_panel = product->on_panel;
    spec->context = product->context;

    const gemmd_view *views[OPERAND_COUNT] = {&product->a,       &product->b,    &product->c,
                                              &product->d,       &product->bias, &product->scale_a,
                                              &product->scale_b, &product->gate};
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        struct array *array = &spec->operands[operand];
        if (!array_take(array, views[operand], &client->buffers, operand_name(operand), error))
            return false;
    }
    return true;
}

static bool take_copy(struct spec *spec, const gemmd_view *to, const gemmd_view *from,
                      gemmd_client *client, struct error *error)
{
    *spec = (struct spec){.op = OP_COPY, .options.alpha.real = 1};
    return array_take(&spec->operands[OPERAND_A], from, &client->buffers, "from", error) &&
           array_take(&spec->operands[OPERAND_D], to, &client->buffers, "to", error);
}

static bool take_top_k(struct spec *spec, uint64_t k, gemmd_client *client, struct error *error)
{
    spec->options.top_k = (uint16_t)k;
    if (!channel_knows(&client->channel, OP_TOP_K))
        return error_set(error, GEMMD_UNSUPPORTED, "this daemon is too old to have top_k");
    if (spec->on_panel)
        return error_set(error, GEMMD_INVALID_ARGUMENT, "on_panel: a top_k has no panels");
    return ranking_allows(k, error);
}

// Either a product, or the two ends of a copy.
struct submission {
    const gemmd_product *product;
    const uint64_t *top_k; // NULL for a plain product
    const gemmd_view *to, *from;
    gemmd_job **job;      // NULL: the call blocks
    gemmd_result *result; // of one that does, or NULL
};

static gemmd_job *start(gemmd_client *client, const struct submission *given, struct error *error)
{
    gemmd_job *job = calloc(1, sizeof *job);
    if (!job) {
        error_from_errno(error, "cannot make a job");
        return NULL;
    }
    job->blocks = !given->job;
    if ((given->product ? take_product(&job->spec, given->product, client, error)
                        : take_copy(&job->spec, given->to, given->from, client, error)) &&
        (!given->top_k || take_top_k(&job->spec, *given->top_k, client, error)) &&
        spec_settle(&job->spec, error) && job_queue_start(&client->jobs, job, error))
        return job;
    free(job);
    return NULL;
}

static gemmd_code give_up(gemmd_job *job)
{
    struct channel *channel = job->queue->channel;
    struct error error;
    if (channel_is_inherited(channel, &error))
        return boundary_report(false, &error);
    job_queue_cancel(job);
    if (job->spec.operands[OPERAND_D].buffer && job->spec.operands[OPERAND_D].data)
        job_queue_await(job, &(struct wait){.deadline_ns = thread_now_ns() + GRACE_NS});
    job_queue_release(job);
    return boundary_report(channel_report_interruption(channel, &error), &error);
}

static gemmd_code finish(gemmd_job *job, gemmd_result *result)
{
    struct wait wait = channel_begin_wait(job->queue->channel, THREAD_FOREVER);
    if (!job_queue_await(job, &wait))
        return give_up(job);
    gemmd_code code = boundary_report(!job_has_failed(job), &job->progress.error);
    if (result)
        boundary_fill(result, &job->progress.result, sizeof job->progress.result);
    job_queue_release(job);
    return code;
}

static gemmd_code submit(gemmd_client *client, const struct submission *given)
{
    struct error error;
    if (given->job)
        *given->job = NULL;
    if (!client_enter(client, &error))
        return boundary_report(false, &error);
    gemmd_job *job = start(client, given, &error);
    gemmd_code code = boundary_report(job != NULL, &error);
    if (given->job)
        *given->job = job;
    else if (job)
        code = finish(job, given->result);
    client_leave(client);
    return code;
}

gemmd_code gemmd_submit(gemmd_client *client, const gemmd_product *product, gemmd_job **job)
{
    if (!product || !job)
        return boundary_null("product and job");
    return submit(client, &(struct submission){.product = product, .job = job});
}

gemmd_code gemmd_submit_top_k(gemmd_client *client, const gemmd_product *product, uint64_t k,
                              gemmd_job **job)
{
    if (!product || !job)
        return boundary_null("product and job");
    return submit(client, &(struct submission){.product = product, .top_k = &k, .job = job});
}

gemmd_code gemmd_submit_copy(gemmd_client *client, const gemmd_view *to, const gemmd_view *from,
                             gemmd_job **job)
{
    if (!to || !from || !job)
        return boundary_null("to, from and job");
    return submit(client, &(struct submission){.to = to, .from = from, .job = job});
}

gemmd_code gemmd_multiply(gemmd_client *client, const gemmd_product *product, gemmd_result *result)
{
    if (!product)
        return boundary_null("product");
    return submit(client, &(struct submission){.product = product, .result = result});
}

gemmd_code gemmd_top_k(gemmd_client *client, const gemmd_product *product, uint64_t k,
                       gemmd_result *result)
{
    if (!product)
        return boundary_null("product");
    return submit(client, &(struct submission){.product = product, .top_k = &k, .result = result});
}

gemmd_code gemmd_copy(gemmd_client *client, const gemmd_view *to, const gemmd_view *from)
{
    if (!to || !from)
        return boundary_null("to and from");
    return submit(client, &(struct submission){.to = to, .from = from});
}

bool gemmd_wait(gemmd_job *job, int timeout_ms)
{
    struct error error;
    if (!job || !client_enter(client_of_job(job), &error))
        return true;
    uint64_t deadline_ns = timeout_ms < 0 ? THREAD_FOREVER : 0;
    if (timeout_ms > 0)
        deadline_ns = thread_now_ns() + (uint64_t)timeout_ms * 1000000;
    struct wait wait = channel_begin_wait(job->queue->channel, deadline_ns);
    bool done = job_queue_await(job, &wait);
    client_leave(client_of_job(job));
    return done;
}

void gemmd_cancel(gemmd_job *job)
{
    struct error error;
    if (!job || !client_enter(client_of_job(job), &error))
        return;
    gemmd_client *client = client_of_job(job);
    job_queue_cancel(job);
    client_leave(client);
}

void gemmd_abandon(gemmd_job *job)
{
    struct error error;
    if (!job || !client_enter(client_of_job(job), &error))
        return;
    gemmd_client *client = client_of_job(job);
    job_queue_release(job);
    client_leave(client);
}

gemmd_code gemmd_finish(gemmd_job *job, gemmd_result *result)
{
    if (!job)
        return boundary_null("job");
    gemmd_client *client = client_of_job(job);
    struct error error;
    if (!client_enter(client, &error))
        return boundary_report(false, &error);
    gemmd_code code = finish(job, result);
    client_leave(client);
    return code;
}

gemmd_code gemmd_explain(gemmd_client *client, const gemmd_product *product, gemmd_plan *plan)
{
    if (!product || !plan)
        return boundary_null("product and plan");
    struct error error;
    if (!client_enter(client, &error))
        return boundary_report(false, &error);
    struct spec spec;
    gemmd_plan made;
    bool explained = take_product(&spec, product, client, &error);
    spec.deadline_ns = 0;
    explained = explained && explain_spec(&client->channel, &spec, &made, &error);
    client_leave(client);
    if (explained)
        boundary_fill(plan, &made, sizeof made);
    return boundary_report(explained, &error);
}
