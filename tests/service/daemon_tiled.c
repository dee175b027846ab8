// Products that are cut: on host memory, in pools so small that they are cut along every axis, and
// on a device that poses as a slow one.
#include <criterion/criterion.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/mischief.h"
#include "support/product_table.h"
#include "support/raw.h"
#include "support/trial_data.h"
#include "vocabulary/dtype.h"

enum {
    IMAGE_SIZE = 256 << 20,
};

static struct request describe(const struct product *product, uint64_t buffer)
{
    struct request request = raw_request(OP_GEMM);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        const struct view *view = &product->operands[operand];
        if (view_is_present(view))
            request.operands[operand] = (struct operand_spec){
                .memory = MEMORY_BUFFER,
                .buffer = buffer,
                .layout = operand_layout(view, MAX_RANK),
                .offset = view->start,
                .conjugate = view->conjugate,
            };
    }
    request.options = product->options;
    request.panels = true;
    return request;
}

struct image {
    unsigned char *bytes;
    uint64_t size, buffer;
};

static struct image attach_image(struct raw *client, uint64_t size)
{
    int memfd = raw_memfd(size, F_SEAL_SHRINK);
    struct image image = {mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0), size, 0};
    image.buffer = RAW_OK(raw_attach(client, memfd, size))->reply.buffer;
    close(memfd);
    return image;
}

// Returns the number of panels.
static uint64_t run_trial(struct raw *client, const struct image *image, const struct trial *trial)
{
    struct trial_data data = trial_data_make(trial);
    const struct view *d = &data.product.d;
    cr_assert_leq(data.size, image->size);
    memcpy(image->bytes, data.image, data.size);
    const struct raw_answer *answer =
        RAW_OK(raw_call(client, describe(&data.product, image->buffer)));
    cr_assert(trial_data_check_image(&data, image->bytes, stderr));
    cr_assert_eq(answer->panel_elements, d->batch * d->rows * d->cols);
    trial_data_free(&data);
    return answer->panels;
}

static void run_trials(struct raw *client, uint64_t seed, size_t count)
{
    struct image image = attach_image(client, IMAGE_SIZE);
    struct trial_list list = product_table_random(seed, count, 700);
    size_t cut = 0;
    for (size_t i = 0; i < list.count; i++)
        cut += run_trial(client, &image, &list.trials[i]) > 1;
    cr_assert_gt(cut, 0);
    free(list.trials);
    munmap(image.bytes, image.size);
}

// A GPU's least tile is eight times as long each way as a CPU's.
static uint64_t scaled_to_device(uint64_t length)
{
    return daemon_on_gpu() ? 8 * length + 1 : length;
}

static struct trial deep_trial(gemmd_dtype dtype, uint64_t batch, const char *layout)
{
    uint64_t size = dtype_size(dtype); // which the CPU widens to at least 4
    uint64_t k = daemon_on_gpu() ? 98005 / size : 32005 / (size < 4 ? 4 : size);
    struct trial trial =
        trial_make("deep", dtype, batch, scaled_to_device(781), scaled_to_device(775), k, layout);
    trial.product.options.alpha.real = MISCHIEF_FAULT_LAST_PASS_ONCE;
    return trial;
}

static struct daemon start_mischievous(const char *cpu_pool, const char *gpu_pool)
{
    if (!daemon_on_gpu())
        setenv("OPENBLAS_NUM_THREADS", "1", 1); // or the tiles would depend on the cores
    return daemon_start_mischievous("--pool-size", daemon_on_gpu() ? gpu_pool : cpu_pool, NULL);
}

// The worker dies only in a last pass, so its restart shows that there were passes.
static void run_in_passes(const struct trial *trial, const char *cpu_pool, const char *gpu_pool)
{
    struct daemon gemmd = start_mischievous(cpu_pool, gpu_pool);
    struct raw client = raw_connect(&gemmd);
    uint64_t size;
    trial_data_layout(trial, &size);
    struct image image = attach_image(&client, size);
    run_trial(&client, &image, trial);
    cr_assert_eq(raw_status(&client, "workers.0.restarts"), 1);
    munmap(image.bytes, image.size);
    raw_close(&client);
    daemon_stop(&gemmd);
}

TestSuite(tiled, .timeout = 300);

Test(tiled, products_are_right_in_a_borrowed_workspace_and_in_the_reserve)
{
    struct daemon gemmd = daemon_start("--pool-size", "4M", NULL);
    struct raw client = raw_connect(&gemmd);
    run_trials(&client, 1, 200);
    while (raw_call(&client, raw_allocate(1 << 20))->reply.code == GEMMD_OK)
        continue;
    run_trials(&client, 2, 200);
    raw_close(&client);
    daemon_stop(&gemmd);
}

Test(tiled, passes_take_c_once_and_resume_after_a_death)
{
    struct trial trial = deep_trial(GEMMD_F32, 1, "nn");
    trial_add_c(&trial, -2, GEMMD_F32, VIEW_COLUMN_MAJOR);
    run_in_passes(&trial, "24M", "1536M");
}

Test(tiled, passes_round_a_narrow_d_only_at_the_end)
{
    struct trial trial = deep_trial(GEMMD_BF16, 1, "nt");
    trial_add_bias(&trial, GEMMD_BF16, 1);
    trial.product.options.activation = GEMMD_RELU;
    run_in_passes(&trial, "16M", "1280M");
}

Test(tiled, passes_go_band_by_band_and_matrix_by_matrix_where_the_sums_do_not_fit)
{
    struct trial trial = deep_trial(GEMMD_F64, 2, "tn");
    run_in_passes(&trial, "28M", "1280M");
}

Test(tiled, passes_resume_into_a_d_on_the_device)
{
    uint64_t side = scaled_to_device(781), k = daemon_on_gpu() ? 24001 : 8001;
    struct daemon gemmd = start_mischievous("24M", "1536M");
    struct raw client = raw_connect(&gemmd);
    struct raw_matrix d = raw_device(&client, side, side, 0);
    struct request request =
        raw_gemm(raw_host(&client, side, k, 1), raw_host(&client, k, side, 1), d);
    request.options.alpha.real = MISCHIEF_FAULT_LAST_PASS_ONCE;
    request.panels = true;
    cr_assert_eq(RAW_OK(raw_call(&client, request))->panel_elements, side * side);
    cr_assert(raw_holds(&client, d, (float)(MISCHIEF_FAULT_LAST_PASS_ONCE * k)));
    cr_assert_eq(raw_status(&client, "workers.0.restarts"), 1);
    raw_close(&client);
    daemon_stop(&gemmd);
}

Test(tiled, reproducible_is_refused_rather_than_cut_along_k)
{
    enum {
        K = 1 << 19
    };
    struct daemon gemmd = daemon_start("--pool-size", "4M", NULL);
    struct raw client = raw_connect(&gemmd);
    struct request request =
        raw_gemm(raw_host(&client, 2, K, 1), raw_host(&client, K, 2, 1), RAW_CHUNKS);
    RAW_OK(raw_call(&client, request));
    cr_assert(raw_chunks_hold(&client, 4, K));
    request.options.reproducible = true;
    RAW_EXPECT(raw_call(&client, request), GEMMD_OUT_OF_MEMORY, "reproducible: k cannot be cut");
    raw_close(&client);
    daemon_stop(&gemmd);
}

static struct daemon start_posing(void)
{
    setenv(MISCHIEF_POSING, "1", 1);
    return daemon_start_mischievous(NULL);
}

static void copy_image(struct raw *client, uint64_t to, uint64_t from, uint64_t size)
{
    struct view bytes = view_packed(GEMMD_I8, 1, 1, size, VIEW_ROW_MAJOR);
    struct raw_matrix target = {.spec = {.memory = MEMORY_BUFFER, .buffer = to}}, source;
    target.spec.layout = operand_layout(&bytes, 2);
    source = target;
    source.spec.buffer = from;
    RAW_OK(raw_call(client, raw_copy(target, source)));
}

Test(tiled, inputs_on_the_device_are_repacked_once_and_again_after_a_death)
{
    struct daemon gemmd = start_posing();
    struct raw client = raw_connect(&gemmd);
    struct trial trials[] = {trial_make("odd", GEMMD_BF16, 1, 1023, 1025, 1023, "nt"),
                             trial_make("batch", GEMMD_F16, 2, 767, 769, 2047, "tn"),
                             trial_make("transposed", GEMMD_I8, 1, 1023, 1025, 2047, "nn")};
    trials[0].product.options.alpha.real = MISCHIEF_FAULT_THIRD_ONCE;
    for (struct trial *trial = trials; trial < trials + sizeof trials / sizeof *trials; trial++) {
        trial->product.options.route = GEMMD_ROUTE_REPACK_CUBLASLT;
        struct trial_data data = trial_data_make(trial);
        struct image image = attach_image(&client, data.size);
        uint64_t buffer = RAW_OK(raw_call(&client, raw_allocate(data.size)))->reply.buffer;
        memcpy(image.bytes, data.image, data.size);
        copy_image(&client, buffer, image.buffer, data.size);

        struct request request = describe(&data.product, buffer);
        cr_assert_gt(RAW_OK(raw_call(&client, request))->panels, 3, "%s", trial->name);
        copy_image(&client, image.buffer, buffer, data.size);
        cr_assert(trial_data_check_image(&data, image.bytes, stderr), "%s", trial->name);
        request.op = OP_EXPLAIN; // only a job that repacks once keeps a copy of the whole of B
        cr_assert_geq((double)RAW_OK(raw_call(&client, request))->reply.scratch_bytes,
                      view_bytes(&data.product.b) / (double)data.product.b.batch);
        munmap(image.bytes, image.size);
        trial_data_free(&data);
    }
    cr_assert_eq(raw_status(&client, "workers.0.restarts"), 1);
    raw_close(&client);
    daemon_stop(&gemmd);
}

// Each job reads the last one's result, and overwrites what that one read.
static uint64_t queue_series(struct raw *client, struct raw_matrix pair[2], double second_alpha)
{
    struct raw_matrix ones = raw_device(client, 512, 512, 1.0F / 512);
    pair[0] = raw_device(client, 4096, 512, 3);
    pair[1] = raw_device(client, 4096, 512, 0);
    uint64_t id = 0;
    for (unsigned i = 0; i < 4; i++) {
        struct request request = raw_gemm(pair[i % 2], ones, pair[1 - i % 2]);
        request.options.alpha.real = i == 1 ? second_alpha : 2;
        id = raw_queue(client, request, -1);
    }
    return id;
}

Test(tiled, cut_jobs_that_follow_each_other_keep_their_order_through_a_death_or_a_failure)
{
    struct daemon gemmd = start_posing();
    struct raw client = raw_connect(&gemmd);
    struct raw_matrix pair[2];
    RAW_OK(raw_await(&client, queue_series(&client, pair, MISCHIEF_FAULT_THIRD_ONCE)));
    cr_assert(raw_holds(&client, pair[0], 3 * 8 * MISCHIEF_FAULT_THIRD_ONCE));
    cr_assert_eq(raw_status(&client, "workers.0.restarts"), 1);
    uint64_t last = queue_series(&client, pair, MISCHIEF_REFUSE_FIRST);
    cr_assert_neq(raw_await(&client, last)->reply.code, GEMMD_OK);
    cr_assert_eq(raw_status(&client, "jobs.failed"), 3);
    raw_close(&client);
    daemon_stop(&gemmd);
}

// Had a repack failed in the same way, a later part would multiply what another client left.
Test(tiled, no_part_runs_after_one_that_failed)
{
    struct daemon gemmd = start_posing();
    struct raw client = raw_connect(&gemmd);
    struct raw_matrix d = raw_device(&client, 4096, 512, 7);
    struct request request =
        raw_gemm(raw_device(&client, 4096, 512, 1), raw_device(&client, 512, 512, 1), d);
    request.options.alpha.real = MISCHIEF_REFUSE_FIRST;
    RAW_EXPECT(raw_call(&client, request), GEMMD_UNSUPPORTED, "the test refuses");
    RAW_OK(raw_call(&client, raw_about(OP_CLEAR, d, NULL)));
    cr_assert(raw_holds(&client, d, 7));
    request.options.alpha.real = 1;
    request.panels = true;
    cr_assert_gt(RAW_OK(raw_call(&client, request))->panels, 1, "the job must have later parts");
    raw_close(&client);
    daemon_stop(&gemmd);
}
