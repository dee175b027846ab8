// Random products on host memory, in a pool so small that they are cut along every axis.
#include <criterion/criterion.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/product_table.h"
#include "support/raw.h"
#include "support/trial_data.h"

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
    request.alpha = product->alpha;
    request.beta = product->beta;
    request.activation = product->activation;
    request.tf32 = product->tf32;
    request.reproducible = product->reproducible;
    request.panels = true;
    return request;
}

static void run_trials(struct raw *client, uint64_t seed, size_t count)
{
    int memfd = raw_memfd(IMAGE_SIZE, F_SEAL_SHRINK);
    unsigned char *image = mmap(NULL, IMAGE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    struct request attach = raw_request(OP_ATTACH);
    attach.size = IMAGE_SIZE;
    uint64_t buffer = RAW_OK(raw_await(client, raw_queue(client, attach, memfd)))->reply.buffer;
    close(memfd);

    struct trial_list list = product_table_random(seed, count, 700);
    size_t cut = 0;
    for (size_t i = 0; i < list.count; i++) {
        struct trial_data data = trial_data_make(&list.trials[i]);
        const struct view *d = &data.product.d;
        cr_assert_leq(data.size, IMAGE_SIZE);
        memcpy(image, data.image, data.size);
        const struct raw_answer *answer = RAW_OK(raw_call(client, describe(&data.product, buffer)));
        cr_assert(trial_data_check_image(&data, image, stderr), "trial %zu", i);
        cr_assert_eq(answer->panel_elements, d->batch * d->rows * d->cols);
        cut += answer->panels > 1;
        trial_data_free(&data);
    }
    cr_assert_gt(cut, 0);
    free(list.trials);
    munmap(image, IMAGE_SIZE);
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
    request.reproducible = true;
    RAW_EXPECT(raw_call(&client, request), GEMMD_OUT_OF_MEMORY, "reproducible: k cannot be cut");
    raw_close(&client);
    daemon_stop(&gemmd);
}
