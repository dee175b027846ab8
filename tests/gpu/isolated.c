// Our own kernels on operands that each have an allocation to themselves, which ends where the
// operand does, so that compute-sanitizer sees any overrun. It does not fork, as Criterion would:
//
//     compute-sanitizer --tool memcheck --error-exitcode 1 tests/isolated-kernels [EVERY]
//
// With EVERY it runs only every so-manyth case, for the slower tools.
#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>

#include "support/copy_trial.h"
#include "support/product_table.h"
#include "support/trial_data.h"

enum {
    LOAD_SIZE = 16, // a kernel may read all of an aligned load that overlaps a view
    COPIES = 48,
};

struct tally {
    struct backend *backend;
    unsigned runs, failures;
};

// The part of an image that holds one view, on the device.
struct allocation {
    void *device;
    uint64_t offset, size;
};

static void insist(cudaError_t status)
{
    if (status == cudaSuccess)
        return;
    fprintf(stderr, "CUDA failed: %s\n", cudaGetErrorString(status));
    exit(1);
}

// Moves the view from the image to the device, keeping its alignment.
static struct allocation isolate(struct view *view, const unsigned char *image)
{
    struct allocation part = {.offset = view->start / VIEW_MAX_ALIGNMENT * VIEW_MAX_ALIGNMENT};
    if (!view_is_present(view))
        return part;
    part.size = round_up(view->start + view_span(view), LOAD_SIZE) - part.offset;
    insist(cudaMalloc(&part.device, part.size > 0 ? part.size : LOAD_SIZE));
    insist(cudaMemcpy(part.device, image + part.offset, part.size, cudaMemcpyHostToDevice));
    view->start += (uint64_t)part.device - part.offset;
    return part;
}

static void bring_back(const struct allocation *part, unsigned char *image)
{
    if (!part->device)
        return;
    insist(cudaMemcpy(image + part->offset, part->device, part->size, cudaMemcpyDeviceToHost));
    insist(cudaFree(part->device));
}

static unsigned char *duplicate(const unsigned char *image, uint64_t size)
{
    unsigned char *copy = malloc(size);
    if (!copy)
        abort();
    return memcpy(copy, image, size);
}

static void run_product(struct tally *tally, const struct trial *trial, const struct plan *plan)
{
    struct trial_data data = trial_data_make(trial);
    struct product product = data.product;
    struct allocation parts[OPERAND_COUNT] = {0};
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (operand != OPERAND_C || !trial->c_is_d)
            parts[operand] = isolate(&product.operands[operand], data.image);
    }
    if (trial->c_is_d)
        product.c = product.d;
    void *scratch = NULL;
    if (plan->scratch_size > 0)
        insist(cudaMalloc(&scratch, plan->scratch_size));
    insist(cudaDeviceSynchronize()); // the back end's streams do not wait for the default one

    struct error error;
    gemmd_route route;
    if (!backend_multiply(tally->backend, 0, &product, plan, (uint64_t)scratch, &route, &error) ||
        !backend_finish(tally->backend, 0, &error)) {
        fprintf(stderr, "FAILED on %s (%s): %s\n", route_name(plan->route), plan->reason,
                error.message);
        trial_print(trial, stderr);
    }
    unsigned char *after = duplicate(data.image, data.size);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        bring_back(&parts[operand], after);
    if (!trial_data_check_image(&data, after, stderr)) {
        fprintf(stderr, "WRONG, the above, on %s (%s)\n", route_name(plan->route), plan->reason);
        tally->failures++;
    }
    tally->runs++;
    insist(cudaFree(scratch));
    free(after);
    trial_data_free(&data);
}

// About `wanted` of the trials that the route takes, evenly spread.
static void run_route(struct tally *tally, struct trial_list list, gemmd_route route, size_t wanted)
{
    size_t step = list.count / (wanted > 0 ? wanted : 1) | 1;
    for (size_t i = 0; i < list.count;) {
        struct trial trial = list.trials[i];
        trial.product.route = route;
        uint64_t size;
        struct product product = trial_data_layout(&trial, &size);
        struct plan plan;
        struct error error;
        bool applies = plan_choose(&product, backend_traits(tally->backend), &plan, &error);
        if (applies)
            run_product(tally, &trial, &plan);
        i += applies ? step : 1;
    }
    free(list.trials);
}

static void run_copy(struct tally *tally, uint64_t *state)
{
    struct copy_trial trial = copy_trial_make(state, 1, 200);
    struct copy copy = trial.copies[0];
    struct allocation from = isolate(&copy.from, trial.before);
    struct allocation to = isolate(&copy.to, trial.before);
    insist(cudaDeviceSynchronize());
    struct error error;
    if (!backend_copy(tally->backend, 0, COPY_ON_DEVICE, &copy, 1, &error) ||
        !backend_finish(tally->backend, 0, &error)) {
        fprintf(stderr, "FAILED copy: %s\n", error.message);
        copy_trial_print(&trial, 0, stderr);
    }
    bring_back(&from, trial.before);
    bring_back(&to, trial.before);
    tally->failures += !copy_trial_check(&trial, trial.before, stderr);
    tally->runs++;
    copy_trial_free(&trial);
}

int main(int argc, char **argv)
{
    size_t every = argc > 1 ? strtoul(argv[1], NULL, 10) : 1;
    if (argc > 2 || every == 0) {
        fprintf(stderr, "Usage: %s [EVERY]\n", argv[0]);
        return 2;
    }
    struct error error;
    struct tally tally = {.backend = backend_open(0, &error)};
    if (!tally.backend) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    uint64_t state = 1;
    for (size_t i = 0; i < COPIES / every; i++)
        run_copy(&tally, &state);
    static const gemmd_route routes[] = {GEMMD_ROUTE_PADDED, GEMMD_ROUTE_TMA,
                                         GEMMD_ROUTE_REPACK_TMA};
    for (size_t r = 0; r < sizeof routes / sizeof *routes; r++) {
        run_route(&tally, product_table_random(r, 400, 300), routes[r], 32 / every);
        run_route(&tally, product_table(PRODUCTS_EDGES), routes[r], 16 / every);
        run_route(&tally, product_table(PRODUCTS_SKINNY), routes[r], 6 / every);
        printf("%u cases up to route %s, %u wrong\n", tally.runs, route_name(routes[r]),
               tally.failures);
        fflush(stdout);
    }
    backend_close(tally.backend);
    return tally.failures > 0;
}
