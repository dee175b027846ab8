// gemm: a product. top_k: a product whose D is the best of each row. explain: how either would run.
// A short product is one task (merge.h), and a long one a pipeline of many (pipeline.h).
#include "gemm.h"

#include "link/spin.h"
#include "packed.h"
#include "table.h"
#include "twin.h"
#include "vocabulary/dtype.h"

enum {
    // Up to both of these, the device reads and writes host memory where it lies: a copy's launch
    // would take longer than the slow accesses do.
    DIRECT_BYTES = 64 << 10,
    DIRECT_FLOPS = 2 * 128 * 128 * 128,
    // Each element of D is written only once, so a larger D can stay on the host, if it is aligned.
    DIRECT_OUTPUT_BYTES = 256 << 10,
    DIRECT_OUTPUT_ALIGNMENT = 128,
    // Many blocks read each input, and all but our 16-bit kernels do so a little at a time. Over
    // the bus that is slower than a copy, unless k is this short.
    DIRECT_K = 128,
    LAUNCHES_MICROSECONDS = 10, // two of ours
    LATELY_NS = 1000000000,     // for so long after a device was shared, its jobs are cut finely
};

static const struct operation_operand operands[OPERAND_COUNT] = {
    {"a", ROLE_READ, OPERAND_A},
    {"b", ROLE_READ, OPERAND_B},
    {"c", ROLE_READ, OPERAND_C},
    {"d", ROLE_WRITTEN, OPERAND_D},
    {"bias", ROLE_READ, OPERAND_BIAS},
    {"scale_a", ROLE_READ, OPERAND_SCALE_A},
    {"scale_b", ROLE_READ, OPERAND_SCALE_B},
    {"gate", ROLE_READ, OPERAND_GATE},
};

static bool validate(struct product *product, const struct memory_bounds *bounds,
                     gemmd_dtype out_dtype, struct error *error)
{
    if (product->options.top_k)
        return validate_top_k(product, bounds, error);
    return (view_is_present(&product->d) || validate_make_output(product, out_dtype, error)) &&
           validate_product(product, bounds, error);
}

static bool admit(struct job *job, const struct request *request, struct error *error)
{
    struct gemm *gemm = job->tail;
    struct product *product = &gemm->product;
    struct memory_bounds bounds[OPERAND_COUNT];
    gemm->job = job;
    product->options = request->options;
    if (!operands_resolve(job, request, product->operands, bounds, error) ||
        !packed_admit_product(job, product, error))
        return false;
    product->c.rounded = false; // it may be D
    if (!validate(product, bounds, request->out_dtype, error))
        return false;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (operand != OPERAND_D && !product_reads(product, operand))
            job->operands[operand].role = ROLE_HELD;
    }
    // The validator lets C overlap D only by being the very same view.
    job->in_place = job->operands[OPERAND_C].role == ROLE_READ &&
                    product->c.start == product->d.start &&
                    bounds[OPERAND_C].identity == bounds[OPERAND_D].identity;
    return operands_keep(job, request, product->operands, error);
}

// Products against resident weights are what clients send many of, and wait for. Of any other on
// the device, only a repack's launch is in question, if two take longer than the whole product.
static bool is_launch_bound(const struct job *job, const struct product *product)
{
    struct plan plan;
    return !job_is_on_host(job, OPERAND_B) &&
           (product->b.rounded || job_is_on_host(job, OPERAND_A) ||
            (plan_cache_choose(job->device->plans, product, &plan, &(struct error){0}) &&
             plan.scratch_size > 0 && plan.microseconds < LAUNCHES_MICROSECONDS));
}

static bool reads_host_directly(const struct job *job, const struct product *product)
{
    double host_bytes = 0;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        host_bytes += job_is_on_host(job, operand) ? view_bytes(&product->operands[operand]) : 0;
    if (host_bytes == 0 || host_bytes > DIRECT_BYTES || product_flops(product) > DIRECT_FLOPS ||
        product->options.route != GEMMD_ROUTE_AUTO)
        return false;
    struct plan plan;
    return product->a.cols <= DIRECT_K ||
           (!job_is_on_host(job, OPERAND_A) && !job_is_on_host(job, OPERAND_B)) ||
           (dtype_is_half(product->a.dtype) &&
            plan_cache_choose(job->device->plans, product, &plan, &(struct error){0}) &&
            route_without_repack(plan.route) != GEMMD_ROUTE_CUBLASLT);
}

static struct tiling_terms terms_for(const struct job *job, const struct product *product)
{
    struct device *device = job->device;
    struct tiling_terms terms = {
        .device = &device->traits,
        .plans = device->plans,
        .workspace_size = heap_workspace_limit(job_heap(job), job->frugal),
        .is_alone = device->shared_ns == 0 || spin_clock_ns() - device->shared_ns > LATELY_NS,
    };
    bool direct = reads_host_directly(job, product);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        terms.on_host[operand] = !direct && job_is_on_host(job, operand);
    if (view_bytes(&product->d) <= DIRECT_OUTPUT_BYTES &&
        product->options.route == GEMMD_ROUTE_AUTO &&
        view_alignment(&product->d) >= DIRECT_OUTPUT_ALIGNMENT)
        terms.on_host[OPERAND_D] = false;
    return terms;
}

static struct product next_chunk(struct gemm *gemm)
{
    struct product product = gemm->product;
    struct part part;
    if (!operands_cut_chunk(gemm->job, OPERAND_D, &product.d, UINT64_MAX, &part))
        return product;
    part.size[DIMENSION_K] = product.a.cols;
    if (product.options.top_k)
        part.size[DIMENSION_N] = product.b.cols;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (operand != OPERAND_D)
            product.operands[operand] = part_view(&part, operand, &product.operands[operand]);
    }
    return product;
}

// Where k is cut, a suspect is trusted again before it has sent everything (pipeline.c), and would
// then wait for a suspect that follows it.
static enum job_mode mode_of(const struct tiling *tiling)
{
    if (tiling->parts == 1 && tiling->bus_microseconds <= SHORT_COPY_MICROSECONDS)
        return MODE_TASK;
    return tiling->bus_microseconds == 0 && tiling->count[DIMENSION_K] == 1 ? MODE_SERIES
                                                                            : MODE_PIPELINE;
}

static bool plan(struct job *job, struct error *error)
{
    struct gemm *gemm = job->tail;
    struct tiling *tiling = &gemm->tiling;
    if (view_is_empty(&gemm->product.d)) { // it is still planned, for the sake of its reply
        bool planned = plan_choose(&gemm->product, &job->device->traits, &tiling->plan, error);
        job->route = tiling->plan.route;
        return planned;
    }
    struct product product = next_chunk(gemm);
    const struct gemm *twin = twin_find(gemm);
    if (twin) {
        *tiling = twin->tiling;
        memcpy(tiling->product.operands, product.operands, sizeof product.operands);
        job->demand = twin->job->demand;
        return true;
    }
    product.options.is_launch_bound = is_launch_bound(job, &product);
    struct tiling_terms terms = terms_for(job, &product);
    if (!tiling_cut(tiling, &product, &terms, error))
        return false;
    double cost = tiling->plan.microseconds + tiling->bus_microseconds;
    job->demand = (struct job_demand){
        .mode = mode_of(tiling),
        .cost = cost,
        .copying = tiling->bus_microseconds / cost,
        .workspace_size = tiling->workspace_size,
    };
    twin_offer(job);
    return true;
}

static bool advance(struct job *job)
{
    return job->demand.mode == MODE_TASK ? merge_join(job->tail) : pipeline_advance(job->tail);
}

static void send_product(struct job *job)
{
    if (job->demand.mode == MODE_TASK)
        merge_send(job->tail);
    else
        pipeline_multiply(job->tail);
}

static void release(struct job *job)
{
    twin_withdraw(job);
    merge_leave(job->tail);
    pipeline_release(job->tail);
}

// A part's own plan knows nothing of the repacks that the parts share.
static gemmd_route route_of(const struct tiling *tiling, gemmd_route of_part)
{
    if (!tiling->stages[OPERAND_A].is_repack && !tiling->stages[OPERAND_B].is_repack)
        return of_part;
    if (of_part == GEMMD_ROUTE_CUBLASLT)
        return GEMMD_ROUTE_REPACK_CUBLASLT;
    return of_part == GEMMD_ROUTE_TMA ? GEMMD_ROUTE_REPACK_TMA : of_part;
}

static bool settle(struct job *job, struct error *error)
{
    (void)error;
    const struct gemm *gemm = job->tail;
    job->route = route_of(&gemm->tiling, job->route);
    return operands_reply(job, OPERAND_D, &gemm->product.d, operands_rank(job, OPERAND_D, 2));
}

const struct operation gemm_operation = {
    .operands = operands,
    .operand_count = OPERAND_COUNT,
    .tail_size = sizeof(struct gemm),
    .overlaps = true,
    .is_counted = true,
    .admit = admit,
    .plan = plan,
    .advance = advance,
    .send = send_product,
    .release = release,
    .settle = settle,
};

static bool plan_only(struct job *job, struct error *error)
{
    bool planned = plan(job, error);
    job->demand.mode = MODE_NONE;
    job->chunk.count = 1;
    return planned;
}

// The plan is that of the first part, whose time stands for all the others'.
static bool describe_plan(struct job *job, struct error *error)
{
    (void)error;
    const struct gemm *gemm = job->tail;
    const struct tiling *tiling = &gemm->tiling;
    double parts = 1;
    if (tiling->parts > 0) {
        const struct tiling_part first = tiling_part(tiling, 0);
        parts = tiling_times_in(&first, &gemm->product);
    }
    struct reply reply = {
        .kind = REPLY_PLAN,
        .layout = operand_layout(&gemm->product.d, operands_rank(job, OPERAND_D, 2)),
        .route = route_of(tiling, tiling->plan.route),
        .reason = {tiling->plan.reason, strlen(tiling->plan.reason)},
        .predicted_us = tiling->plan.microseconds * parts,
        .scratch_bytes = tiling->scratch_size,
    };
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        const struct tiling_stage *stage = &tiling->stages[operand];
        if (!stage->is_repack)
            continue;
        reply.scratch_bytes += stage->slots * stage->slot_size;
        reply.predicted_us +=
            tiling_repack_microseconds(&job->device->traits, &gemm->product.operands[operand]);
    }
    return job_reply(job, &reply);
}

const struct operation explain_operation = {
    .operands = operands,
    .operand_count = OPERAND_COUNT,
    .tail_size = sizeof(struct gemm),
    .is_dry = true,
    .admit = admit,
    .plan = plan_only,
    .settle = describe_plan,
};
