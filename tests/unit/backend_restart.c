// One product in ten processes, each of which starts its back end afresh as a restarted worker
// does.
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/fixture.h"

enum {
    STARTS = 10,
    PATIENCE_SECONDS = 100,
    GPU_SIDE = 4096,
    CPU_SIDE = 384,
};

TestSuite(restart, .timeout = 120);

// What a child leaves for its parent.
struct outcome {
    uint64_t checksum;
    struct error error;
};

// In a child nothing may call Criterion, so there is no fixture. Its exit frees all that it holds.
static bool multiply(struct backend *backend, const struct trial_data *data, unsigned char *host,
                     uint64_t *checksum, struct error *error)
{
    const struct device_traits *device = backend_traits(backend);
    struct plan plan;
    struct slab slab;
    int descriptor;
    if (!plan_choose(&data->product, device, &plan, error) ||
        !backend_slab_create(backend,
                             round_up(data->size + plan.scratch_size, device->slab_multiple), &slab,
                             &descriptor, error))
        return false;

    struct view bytes = view_packed(GEMMD_I8, 1, 1, data->size, VIEW_ROW_MAJOR);
    struct copy up = {bytes, bytes};
    up.to.start = slab.address;
    up.from.start = (uint64_t)host;
    struct copy down = {up.from, up.to};
    struct product product = trial_data_product_at(data, slab.address);
    gemmd_route route;
    return backend_copy(backend, 0, COPY_UPLOAD, &up, 1, error) &&
           backend_multiply(backend, 0, &product, &plan, slab.address + data->size, &route,
                            error) &&
           backend_checksum(backend, 0, product.d.start, view_span(&product.d), checksum, error) &&
           backend_copy(backend, 0, COPY_DOWNLOAD, &down, 1, error) &&
           backend_finish(backend, 0, error);
}

static bool start_and_multiply(struct outcome *outcome, bool checks_result)
{
    struct error *error = &outcome->error;
    struct backend *backend = backend_open(0, error);
    if (!backend)
        return false;
    uint64_t side = backend_traits(backend)->kind == DEVICE_CUDA ? GPU_SIDE : CPU_SIDE;
    struct trial trial = trial_make("restart", GEMMD_F32, 1, side, side, side, "nn");
    trial.values = TRIAL_UNIFORM;
    struct trial_data data = trial_data_make(&trial);

    size_t size = round_up(data.size + sizeof(uint64_t), (uint64_t)getpagesize());
    unsigned char *host =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (host == MAP_FAILED)
        return error_from_errno(error, "cannot map the image");
    memcpy(host, data.image, data.size);
    uint64_t *checksum = (uint64_t *)(host + data.size);
    if (!backend_pin(backend, host, size, error) ||
        !multiply(backend, &data, host, checksum, error))
        return false;
    outcome->checksum = *checksum;
    return !checks_result || trial_data_check_image(&data, host, stderr) ||
           error_set(error, GEMMD_DEVICE_ERROR, "the result is wrong");
}

// CUDA does not survive a fork, so the parent opens no back end until the children have ended.
Test(restart, a_new_process_gives_the_same_bits)
{
    struct outcome *outcomes = mmap(NULL, STARTS * sizeof *outcomes, PROT_READ | PROT_WRITE,
                                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(outcomes, MAP_FAILED);
    pid_t children[STARTS];
    for (unsigned i = 0; i < STARTS; i++) {
        children[i] = fork();
        if (children[i] == 0) {
            alarm(PATIENCE_SECONDS);
            _exit(start_and_multiply(&outcomes[i], i == 0) ? 0 : 1);
        }
        cr_assert_gt(children[i], 0);
    }
    int statuses[STARTS];
    for (unsigned i = 0; i < STARTS; i++)
        cr_assert_eq(waitpid(children[i], &statuses[i], 0), children[i]);
    if (outcomes[0].error.code == GEMMD_NOT_FOUND)
        fixture_open(); // skips or fails, as for any test without its device

    for (unsigned i = 0; i < STARTS; i++) {
        cr_assert_eq(statuses[i], 0, "process %u ended with status %#x: %s", i, statuses[i],
                     outcomes[i].error.message);
        cr_expect_eq(outcomes[i].checksum, outcomes[0].checksum, "process %u gives other bits", i);
    }
    munmap(outcomes, STARTS * sizeof *outcomes);
}
