#include "fixture.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "seeded.h"
#include "vocabulary/dtype.h"

enum {
    PAGE = 4096,
    LEAST_SIZE = 32 << 20,
    SCRATCH_GUARD = 512,
    PATIENCE_SECONDS = 15,
    FULL_REPORTS = 3,
    SHORT_REPORTS = 12,
};

static void *pinned_create(struct backend *backend, uint64_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(memory, MAP_FAILED);
    struct error error;
    cr_assert(backend_pin(backend, memory, size, &error), "%s", error.message);
    return memory;
}

static void pinned_destroy(struct backend *backend, void *memory, uint64_t size)
{
    backend_unpin(backend, memory);
    munmap(memory, size);
}

struct fixture fixture_open(void)
{
    // Otherwise each trial's image would be fresh pages, and their faults cost more than its
    // product.
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, INT32_MAX);

    struct error error;
    struct fixture fixture = {.backend = backend_open(0, &error)};
    const char *wanted = getenv("GEMMD_TEST_DEVICE");
    bool has_gpu = wanted && strncmp(wanted, "cuda", strlen("cuda")) == 0;
    if (!fixture.backend && error.code == GEMMD_NOT_FOUND && !has_gpu)
        cr_skip_test("%s", error.message);
    cr_assert_not_null(fixture.backend, "%s", error.message);
    fixture.device = backend_traits(fixture.backend);
    fixture.words = pinned_create(fixture.backend, PAGE);
    return fixture;
}

static void release_memory(struct fixture *fixture)
{
    if (!fixture->host)
        return;
    backend_slab_unmap(fixture->backend, &fixture->slab);
    pinned_destroy(fixture->backend, fixture->host, fixture->slab.size);
}

void fixture_close(struct fixture *fixture)
{
    release_memory(fixture);
    pinned_destroy(fixture->backend, fixture->words, PAGE);
    backend_close(fixture->backend);
}

void fixture_reserve(struct fixture *fixture, uint64_t size)
{
    if (size <= fixture->slab.size)
        return;
    release_memory(fixture);
    size = round_up(size + size / 4 + LEAST_SIZE, fixture->device->slab_multiple);
    struct error error;
    int descriptor;
    cr_assert(backend_slab_create(fixture->backend, size, &fixture->slab, &descriptor, &error),
              "%s", error.message);
    close(descriptor);
    fixture->host = pinned_create(fixture->backend, fixture->slab.size);
}

static bool queue_transfer(struct fixture *fixture, enum copy_kind kind, uint64_t size,
                           struct error *error)
{
    struct view bytes = view_packed(GEMMD_I8, 1, 1, size, VIEW_ROW_MAJOR);
    struct copy copy = {bytes, bytes};
    copy.to.start = kind == COPY_UPLOAD ? fixture->slab.address : (uint64_t)fixture->host;
    copy.from.start = kind == COPY_UPLOAD ? (uint64_t)fixture->host : fixture->slab.address;
    return backend_copy(fixture->backend, fixture->stream, kind, &copy, 1, error);
}

static void transfer(struct fixture *fixture, enum copy_kind kind, uint64_t size)
{
    struct error error;
    // Criterion sends a message for each assertion, which would take longer than the copy.
    if (!queue_transfer(fixture, kind, size, &error))
        cr_assert_fail("%s", error.message);
}

void fixture_upload(struct fixture *fixture, uint64_t size)
{
    transfer(fixture, COPY_UPLOAD, size);
}

void fixture_download(struct fixture *fixture, uint64_t size)
{
    transfer(fixture, COPY_DOWNLOAD, size);
}

bool fixture_wait(struct fixture *fixture, struct error *error)
{
    uint64_t value = ++fixture->signals;
    if (!backend_signal(fixture->backend, fixture->stream, fixture->words, value, error))
        return false;
    time_t deadline = time(NULL) + PATIENCE_SECONDS;
    while (__atomic_load_n(fixture->words, __ATOMIC_ACQUIRE) != value) {
        if (!backend_is_healthy(fixture->backend, error))
            return false;
        if (time(NULL) > deadline)
            return error_set(error, GEMMD_DEVICE_ERROR, "the stream hangs");
    }
    return true;
}

static void print_failure(struct fixture *fixture, const struct trial_data *data,
                          const struct plan *plan, const char *report)
{
    const struct product *product = &data->product;
    const struct view *d = &product->d;
    if (fixture->failures++ >= FULL_REPORTS + SHORT_REPORTS)
        return;
    fprintf(stderr,
            "WRONG %s %s %" PRIu64 "x%" PRIu64 "x%" PRIu64 "x%" PRIu64
            " %c%c%c to %s, asked %s, took %s (%s)\n%s",
            data->trial.name, dtype_name(product->a.dtype), d->batch, d->rows, d->cols,
            product->a.cols, "nt"[view_layout(&product->a)], "nt"[view_layout(&product->b)],
            "nt"[view_layout(d)], dtype_name(d->dtype), route_name(product->options.route),
            route_name(fixture->taken), plan -> reason,
            fixture -> failures <= FULL_REPORTS ? report : "");
}

// cuBLASLt may turn out to have no algorithm, and a product that forces it has no other way.
static bool may_be_declined(const struct product *product, const struct error *error)
{
    return error->code == GEMMD_UNSUPPORTED &&
           (product->options.route == GEMMD_ROUTE_CUBLASLT ||
            product->options.route == GEMMD_ROUTE_REPACK_CUBLASLT);
}

// False if the product was refused. A device that is lost ends the test. It waits only once: on a
// device that other tests share, each wait is for a new turn.
static bool multiply_and_download(struct fixture *fixture, const struct trial_data *data,
                                  const struct plan *plan, uint64_t size, FILE *report)
{
    struct product product = trial_data_product_at(data, fixture->slab.address);
    struct error error;
    fixture->taken = plan->route;
    bool queued = backend_multiply(fixture->backend, fixture->stream, &product, plan,
                                   fixture->slab.address + data->size, &fixture->taken, &error);
    fixture->was_declined = !queued && may_be_declined(&product, &error);
    if (!queued) {
        fprintf(report, "  refused: %s\n", error.message);
        trial_print(&data->trial, report);
    }
    bool is_alive = !queued || queue_transfer(fixture, COPY_DOWNLOAD, size, &error);
    if (!is_alive || !fixture_wait(fixture, &error)) {
        fixture->failures = 0;
        print_failure(fixture, data, plan, "");
        trial_print(&data->trial, stderr);
        cr_assert_fail("the device is lost: %s", error.message);
    }
    return queued;
}

static bool check_scratch_guard(const unsigned char *guard, FILE *report)
{
    for (unsigned i = 0; i < SCRATCH_GUARD; i++) {
        if (guard[i] != TRIAL_POISON) {
            fprintf(report, "  byte %u after the scratch was written\n", i);
            return false;
        }
    }
    return true;
}

bool fixture_run(struct fixture *fixture, const struct trial_data *data, const struct plan *plan)
{
    uint64_t size = data->size + plan->scratch_size + SCRATCH_GUARD;
    fixture_reserve(fixture, size);
    memcpy(fixture->host, data->image, data->size);
    memset(fixture->host + data->size, TRIAL_POISON, size - data->size);
    fixture_upload(fixture, size);

    char *text = NULL;
    size_t length = 0;
    FILE *report = open_memstream(&text, &length);
    bool is_right = multiply_and_download(fixture, data, plan, size, report) &&
                    trial_data_check_image(data, fixture->host, report) &&
                    check_scratch_guard(fixture->host + size - SCRATCH_GUARD, report);
    fclose(report);
    is_right |= fixture->was_declined;
    if (!is_right)
        print_failure(fixture, data, plan, text);
    free(text);
    return is_right;
}

bool fixture_plan(const struct fixture *fixture, struct trial *trial, gemmd_route route,
                  struct plan *plan)
{
    trial->product.options.route = route;
    uint64_t size;
    struct product product = trial_data_layout(trial, &size);
    struct error error;
    if (plan_choose(&product, fixture->device, plan, &error))
        return true;
    bool takes_all =
        route == GEMMD_ROUTE_AUTO ||
        (route == GEMMD_ROUTE_PADDED && fixture->device->kind == DEVICE_CUDA &&
         !product.options.reproducible && !packing_is_present(&product.options.packing));
    if (takes_all || error.code != GEMMD_UNSUPPORTED) {
        trial_print(trial, stderr);
        cr_assert_fail("no plan on route %s: %s", route_name(route), error.message);
    }
    return false;
}

struct route_tally {
    size_t runs, declined;
    unsigned failures;
};

static const gemmd_route all_routes[] = {
    GEMMD_ROUTE_CUBLASLT, GEMMD_ROUTE_REPACK_CUBLASLT, GEMMD_ROUTE_PADDED,
    GEMMD_ROUTE_TMA,      GEMMD_ROUTE_REPACK_TMA,      GEMMD_ROUTE_AUTO,
};

static void run_on_all_routes(struct fixture *fixture, struct trial trial,
                              struct route_tally tallies[ROUTE_COUNT])
{
    struct trial_data data = trial_data_make(&trial);
    for (size_t r = 0; r < LENGTH_OF(all_routes); r++) {
        struct route_tally *tally = &tallies[all_routes[r]];
        struct plan plan;
        bool can_be_asked = view_is_present(&trial.product.a) || all_routes[r] == GEMMD_ROUTE_AUTO;
        if (!can_be_asked || !fixture_plan(fixture, &trial, all_routes[r], &plan))
            continue;
        data.product.options.route = all_routes[r];
        fixture->failures = tally->failures; // so that one route's reports do not hide another's
        fixture_run(fixture, &data, &plan);
        tally->failures = fixture->failures;
        tally->runs += !fixture->was_declined;
        tally->declined += fixture->was_declined;
    }
    trial_data_free(&data);
}

void fixture_run_all(struct fixture *fixture, const struct trial_list *list,
                     size_t counts[ROUTE_COUNT])
{
    struct route_tally tallies[ROUTE_COUNT] = {0};
    for (size_t i = 0; i < list->count; i++) {
        fixture->stream = (unsigned)(i % BACKEND_STREAMS);
        run_on_all_routes(fixture, list->trials[i], tallies);
    }
    for (unsigned route = 0; route < ROUTE_COUNT; route++) {
        const struct route_tally *tally = &tallies[route];
        counts[route] = tally->runs;
        if (tally->declined > 0)
            cr_log_warn("route %s: cuBLASLt had no algorithm for %zu of %zu products",
                        route_name(route), tally->declined, tally->declined + tally->runs);
        cr_expect_eq(tally->failures, 0, "route %s: %u of %zu products are wrong",
                     route_name(route), tally->failures, tally->runs);
    }
}
