#include "cuda_multiply.h"

#include "cuda_copy.h"
#include "cuda_packed.h"
#include "cuda_select.h"
#include "cuda_state.h"
#include "padded/padded.h"
#include "plain/finish.h"
#include "plain/fma.h"
#include "plain/thin.h"
#include "plan/binding.h"
#include "split/split.h"
#include "tma/tma.h"
#include "vocabulary/dtype.h"

enum {
    // A shorter plan of the library's is up to a tenth slower if its copies start early.
    LEAST_EARLY_MICROSECONDS = 10,
};

struct runner {
    struct backend *backend;
    const struct launch_context *context;
    struct error *error;
};

// D = epilogue(sums), for a product whose A·B is already in `sums`.
static bool finish(const struct runner *runner, const struct product *product,
                   const struct view *sums)
{
    struct kernel_product turned = kernel_product_row_major(product);
    struct kernel_matrix matrix = kernel_product_matrix(sums, &product->d);
    return cuda_check(finish_launch(runner->context, &turned, &matrix), "apply an epilogue",
                      runner->error);
}

// Takes as many of the steps from `first` on as can share a call, and says where the rest begin.
static bool copy(const struct runner *runner, const struct plan *plan,
                 const struct binding *binding, unsigned first, unsigned *next)
{
    const struct copy *copies = &binding->copies[first];
    if (copies->to.dtype != copies->from.dtype)
        return finish(runner, &(struct product){.d = copies->to}, &copies->from);
    while (*next < plan->step_count && plan->steps[*next].kind == STEP_COPY)
        ++*next;
    return cuda_copy(runner->context, COPY_ON_DEVICE, copies, *next - first, runner->error);
}

static bool launch_padded(const struct runner *runner, const struct product *product,
                          const struct plan *plan)
{
    struct kernel_product turned;
    launch_status status;
    if (dtype_is_half(product->a.dtype) && product_reads(product, OPERAND_A)) {
        turned = kernel_product_wide(product);
        status = padded_launch(runner->context, &turned,
                               (struct padded_options){plan->tile, plan->splits});
    } else if (plan->tile == THIN_TILE) {
        turned = kernel_product_wide(product);
        status = thin_launch(runner->context, &turned);
    } else {
        turned = kernel_product_row_major(product);
        status = fma_launch(runner->context, &turned);
    }
    return cuda_check(status, "launch the padded kernel", runner->error);
}

// Only the device learns whether slices can hold the inputs. So both kernels are launched, and one
// of them does nothing.
static launch_status launch_sliced(const struct launch_context *context,
                                   const struct binding *binding, struct tma_options options)
{
    struct kernel_product turned = kernel_product_row_major(&binding->inner), sliced;
    bool is_turned = view_layout(&binding->inner.d) != VIEW_ROW_MAJOR;
    const struct view *a = &binding->copies[is_turned].to, *b = &binding->copies[!is_turned].to;
    launch_status status = split_launch(context, &turned, a->dtype, a->start, b->start, &sliced);
    if (status == cudaSuccess)
        status = tma_launch(context, &sliced, options, NULL);
    turned.guard = sliced.guard;
    return status == cudaSuccess ? fma_launch(context, &turned) : status;
}

static launch_status launch_tma(const struct launch_context *context, const struct plan *plan,
                                const struct binding *binding)
{
    struct tma_options options = binding_tma_options(plan);
    if (plan->steps[0].kind == STEP_SPLIT)
        return launch_sliced(context, binding, options);
    struct kernel_product turned = kernel_product_row_major(&binding->inner);
    if (plan->steps[0].kind != STEP_FEED)
        return tma_launch(context, &turned, options, NULL);

    struct product unfed = {.d = binding->inner.d};
    for (unsigned i = 0; plan->steps[i].kind == STEP_FEED; i++)
        unfed.operands[plan->steps[i].operand] = binding->copies[i].from;
    struct kernel_product sources = kernel_product_row_major(&unfed);
    return tma_launch(context, &turned, options, (struct kernel_input[]){sources.a, sources.b});
}

static bool multiply(const struct runner *runner, const struct plan *plan,
                     const struct binding *binding)
{
    if (cuda_packed_is_read(&binding->inner))
        return cuda_check(cuda_packed_multiply(runner->context, plan, binding),
                          "read a packed matrix", runner->error);
    switch (route_without_repack(plan->route)) {
    case GEMMD_ROUTE_CUBLASLT:
        return cuda_library_multiply(runner->backend->library, runner->context, &binding->inner,
                                     plan->algorithm, runner->error);
    case GEMMD_ROUTE_TMA:
        return cuda_check(launch_tma(runner->context, plan, binding), "launch the tma kernel",
                          runner->error);
    default:
        return launch_padded(runner, &binding->inner, plan);
    }
}

static bool run_plan(const struct runner *runner, const struct product *product,
                     const struct plan *plan, uint64_t scratch)
{
    struct product stored = *product; // whose D the steps write
    if (product->options.top_k) {
        stored = product_scores(product);
        stored.d.start = scratch + plan->scratch_size - plan->scores_size;
    }
    struct binding binding;
    binding_make(&binding, plan, &stored, scratch);
    if (binding.scratch_size + plan->scores_size > plan->scratch_size)
        return error_set(runner->error, GEMMD_INVALID_ARGUMENT, "the plan is for another product");
    bool is_sound = true;
    for (unsigned i = 0, next; is_sound && i < plan->step_count; i = next) {
        next = i + 1;
        switch (plan->steps[i].kind) {
        case STEP_COPY:
            is_sound = copy(runner, plan, &binding, i, &next);
            break;
        case STEP_FEED:
        case STEP_SPLIT:
        case STEP_REORDER:
            break; // the multiply's launch takes them in
        case STEP_MULTIPLY:
            if (!product->options.top_k || plan->scores_size > 0) // else the select takes it in
                is_sound = multiply(runner, plan, &binding);
            break;
        case STEP_FINISH:
            is_sound = finish(runner, &stored, &binding.copies[i].from);
            break;
        case STEP_SELECT:
            is_sound =
                cuda_check(plan->scores_size > 0
                               ? cuda_select_stored(runner->context, product, &stored.d)
                               : cuda_select_multiplying(runner->context, product, &binding.inner),
                           "select", runner->error);
            break;
        }
    }
    return is_sound;
}

// Where cuBLASLt has no algorithm after all, D is still untouched, and our kernel takes anything.
static bool run_or_fall_back(const struct runner *runner, const struct product *product,
                             const struct plan *plan, uint64_t scratch, gemmd_route *route)
{
    if (run_plan(runner, product, plan, scratch))
        return true;
    if (runner->error->code != GEMMD_UNSUPPORTED || product->options.route != GEMMD_ROUTE_AUTO)
        return false;
    struct product forced = *product;
    forced.options.route = *route = GEMMD_ROUTE_PADDED;
    struct plan fallback;
    return plan_choose(&forced, &runner->backend->traits, &fallback, runner->error) &&
           run_plan(runner, &forced, &fallback, scratch);
}

static bool run_on(cudaStream_t queue, const struct cuda_work *work, gemmd_route *route,
                   struct error *error)
{
    const struct product *product = work->product;
    const struct plan *plan = work->plan;
    struct launch_context context = work->backend->streams[work->stream];
    context.stream = queue;
    context.is_for_library = plan->route == GEMMD_ROUTE_REPACK_CUBLASLT;
    if (context.is_for_library && plan->microseconds < LEAST_EARLY_MICROSECONDS)
        context.starts_early = false;
    struct runner runner = {work->backend, &context, error};
    *route = plan->route;
    if (view_is_empty(&product->d))
        return true;

    for (uint64_t first = 0; first < product->d.batch; first += LAUNCH_MAX_BATCH) {
        uint64_t left = product->d.batch - first;
        struct product part = *product;
        for (enum operand operand = OPERAND_A; operand <= OPERAND_D; operand++)
            part.operands[operand] =
                view_batches(&product->operands[operand], first,
                             left < LAUNCH_MAX_BATCH ? left : LAUNCH_MAX_BATCH);
        part.packed_offset += part.b.start - product->b.start;
        if (!run_or_fall_back(&runner, &part, plan, work->scratch, route))
            return false;
    }
    return true;
}

bool cuda_multiply(const struct cuda_work *work, gemmd_route *route, struct error *error)
{
    return run_on(cuda_backend_stream(work->backend, work->stream), work, route, error);
}

static cudaGraphExec_t record(cudaStream_t queue, const struct cuda_work *works, unsigned count,
                              unsigned times)
{
    if (cudaStreamBeginCapture(queue, cudaStreamCaptureModeRelaxed) != cudaSuccess)
        return NULL;
    bool is_sound = true;
    gemmd_route route;
    for (unsigned i = 0; is_sound && i < count * times; i++) {
        const struct cuda_work *work = &works[i % count];
        is_sound = run_on(queue, work, &route, &(struct error){0}) && route == work->plan->route;
    }
    cudaGraph_t recorded = NULL;
    cudaGraphExec_t graph = NULL;
    is_sound = cudaStreamEndCapture(queue, &recorded) == cudaSuccess && is_sound &&
               cudaGraphInstantiate(&graph, recorded, 0) == cudaSuccess;
    if (recorded)
        cudaGraphDestroy(recorded);
    return is_sound ? graph : NULL;
}

cudaGraphExec_t cuda_multiply_record(const struct cuda_work *works, unsigned count, unsigned times)
{
    struct backend *backend = works->backend;
    if (pthread_mutex_trylock(&backend->recording) != 0)
        return NULL;
    cudaGraphExec_t graph = record(backend->recorder, works, count, times);
    cudaGetLastError(); // a failure must not show in a later launch
    pthread_mutex_unlock(&backend->recording);
    return graph;
}
