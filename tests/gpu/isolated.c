// Our own kernels on operands that each have an allocation to themselves, which ends where the
// operand does, so that compute-sanitizer sees any overrun. It does not fork, as Criterion would:
//
//     compute-sanitizer --tool memcheck --error-exitcode 1 tests/isolated-kernels [I/N]
//     compute-sanitizer --tool racecheck --error-exitcode 1 tests/isolated-kernels --compact [I/N]
//
// --compact, for racecheck and synccheck, runs only the tiny cases of plan_cover.h, and shows the
// time of each. I/N runs part I of N, counted from 1, so that N processes can share the work.
#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "plan/plan_candidates.h"
#include "support/copy_trial.h"
#include "support/packed/packed_table.h"
#include "support/packed/trial_weight.h"
#include "support/plan_cover.h"
#include "support/product_table.h"
#include "support/seeded.h"
#include "support/trial_data.h"

enum {
    LOAD_SIZE = 16, // a kernel may read all of an aligned load that overlaps a view
    COPIES = 48,
    MAX_PARTS = 32,
};

struct tally {
    struct backend *backend;
    unsigned part, parts;
    unsigned cases; // met so far, those of other parts too
    unsigned runs, failures;
};

// The part of an image that holds one view, on the device.
struct allocation {
    void *device;
    uint64_t offset, size;
};

static bool takes_next_case(struct tally *tally)
{
    return tally->cases++ % tally->parts == tally->part - 1;
}

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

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

static struct allocation isolate_records(struct product *product, const struct trial_data *data)
{
    struct view records = trial_weight_records(&data->trial);
    records.start = product->b.start - product->packed_offset;
    struct allocation part = isolate(&records, data->image);
    product->b.start = records.start + product->packed_offset;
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
        if (operand == OPERAND_B && packing_is_present(&product.options.packing))
            parts[operand] = isolate_records(&product, &data);
        else if (operand != OPERAND_C || !trial->c_is_d)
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
    bool ran =
        backend_multiply(tally->backend, 0, &product, plan, (uint64_t)scratch, &route, &error) &&
        backend_finish(tally->backend, 0, &error);
    if (!ran) {
        fprintf(stderr, "FAILED on %s (%s): %s\n", route_name(plan->route), plan->reason,
                error.message);
        trial_print(trial, stderr);
    }
    unsigned char *after = duplicate(data.image, data.size);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        bring_back(&parts[operand], after);
    if (!ran || !trial_data_check_image(&data, after, stderr)) {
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
    size_t step = list.count / wanted | 1;
    for (size_t i = 0; i < list.count;) {
        struct trial trial = list.trials[i];
        trial.product.options.route = route;
        uint64_t size;
        struct product product = trial_data_layout(&trial, &size);
        struct plan plan;
        struct error error;
        bool applies = plan_choose(&product, backend_traits(tally->backend), &plan, &error);
        if (applies && takes_next_case(tally))
            run_product(tally, &trial, &plan);
        i += applies ? step : 1;
    }
    free(list.trials);
}

static void run_copy(struct tally *tally, uint64_t seed)
{
    struct copy_trial trial = copy_trial_make(&seed, 1, 200);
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

static void run_candidates(struct tally *tally, const struct trial *trial)
{
    uint64_t size;
    struct product product = trial_data_layout(trial, &size);
    struct plan_candidates candidates;
    plan_candidates_list(&candidates, &product, backend_traits(tally->backend));
    for (struct plan *plan = candidates.plans; plan < candidates.plans + candidates.count; plan++) {
        plan_cover_describe(plan);
        if (takes_next_case(tally))
            run_product(tally, trial, plan);
    }
}

// The first plan that feeds, since all of them read their inputs alike.
static void run_fed(struct tally *tally, struct trial trial)
{
    uint64_t size;
    struct product product = trial_data_layout(&trial, &size);
    struct plan_candidates candidates;
    plan_candidates_list(&candidates, &product, backend_traits(tally->backend));
    for (struct plan *plan = candidates.plans; plan < candidates.plans + candidates.count; plan++) {
        if (plan->steps[0].kind != STEP_FEED)
            continue;
        plan_cover_describe(plan);
        if (takes_next_case(tally))
            run_product(tally, &trial, plan);
        return;
    }
}

static void show_progress(const struct tally *tally, const char *stage)
{
    printf("%u cases up to %s, %u wrong\n", tally->runs, stage, tally->failures);
}

static void run_full(struct tally *tally)
{
    for (uint64_t i = 0; i < COPIES; i++) {
        if (takes_next_case(tally))
            run_copy(tally, seeded_hash(i));
    }
    show_progress(tally, "the copies");
    static const gemmd_route routes[] = {GEMMD_ROUTE_PADDED, GEMMD_ROUTE_TMA,
                                         GEMMD_ROUTE_REPACK_TMA};
    for (size_t r = 0; r < LENGTH_OF(routes); r++) {
        run_route(tally, product_table_random(r, 400, 300), routes[r], 32);
        run_route(tally, product_table(PRODUCTS_EDGES), routes[r], 16);
        run_route(tally, product_table(PRODUCTS_SKINNY), routes[r], 6);
        show_progress(tally, route_name(routes[r]));
    }
    for (unsigned i = 0; i < PLAN_COVER_TRIALS; i++) {
        struct trial trial = plan_cover_trial(i);
        run_candidates(tally, &trial);
        show_progress(tally, trial.name);
    }
    for (unsigned i = 0; i < PLAN_COVER_FED_TRIALS; i += 3)
        run_fed(tally, plan_cover_fed_trial(i));
    show_progress(tally, "the fed inputs");
    struct trial_list tiny = packed_table(PACKED_TINY);
    for (size_t i = 0; i < tiny.count; i++)
        run_candidates(tally, &tiny.trials[i]);
    free(tiny.trials);
    run_route(tally, packed_table(PACKED_SHAPES), GEMMD_ROUTE_AUTO, 50);
    run_route(tally, packed_table(PACKED_PARTS), GEMMD_ROUTE_AUTO, 20);
    run_route(tally, packed_table(PACKED_TOP_K), GEMMD_ROUTE_AUTO, 8);
    run_route(tally, packed_table(PACKED_READ_BACK), GEMMD_ROUTE_AUTO, 32);
    show_progress(tally, "the packed weights");
}

static void run_timed(struct tally *tally, const struct trial *trial, const struct plan *plan)
{
    if (!takes_next_case(tally))
        return;
    printf("%2u %s: %s ... ", tally->cases, trial->name, plan->reason);
    double start = seconds_now();
    run_product(tally, trial, plan);
    printf("%.2f s\n", seconds_now() - start);
}

static void run_compact(struct tally *tally)
{
    struct plan_cover *cover = plan_cover_make(backend_traits(tally->backend));
    for (size_t i = 0; i < cover->count; i++)
        run_timed(tally, &cover->cases[i].trial, &cover->cases[i].plan);
    free(cover);
    show_progress(tally, "the end");
}

static bool parse_part(const char *text, struct tally *tally)
{
    char *end;
    unsigned long part = strtoul(text, &end, 10);
    unsigned long parts = *end == '/' ? strtoul(end + 1, &end, 10) : 0;
    tally->part = (unsigned)part;
    tally->parts = (unsigned)parts;
    return !*end && part >= 1 && part <= parts && parts <= MAX_PARTS;
}

int main(int argc, char **argv)
{
    struct tally tally = {.part = 1, .parts = 1};
    bool is_compact = false;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--compact") == 0) {
            is_compact = true;
        } else if (!parse_part(argv[i], &tally)) {
            fprintf(stderr, "Usage: %s [--compact] [I/N], with 1 <= I <= N <= %d\n", argv[0],
                    MAX_PARTS);
            return 2;
        }
    }
    setvbuf(stdout, NULL, _IONBF, 0);
    printf("part %u of %u: opening the device ... ", tally.part, tally.parts);
    double start = seconds_now();
    struct error error;
    tally.backend = backend_open(0, &error);
    printf("%.2f s\n", seconds_now() - start);
    if (!tally.backend) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    if (is_compact)
        run_compact(&tally);
    else
        run_full(&tally);
    backend_close(tally.backend);
    return tally.failures > 0;
}
