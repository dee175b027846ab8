// What the table of products cannot reach on the CPU: 64-bit pitches, and sums that wrap.
#include <criterion/criterion.h>
#include <string.h>
#include <sys/mman.h>

#include "cpu/cpu_multiply.h"
#include "support/trial.h"

TestSuite(cpu_multiply, .timeout = 60);

static void *map_sparse(uint64_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        cr_skip_test("this machine does not lend that much address space");
    return memory;
}

Test(cpu_multiply, a_pitch_may_pass_2_to_the_31_elements)
{
    const uint64_t pitch = (UINT64_C(1) << 31) + 8;
    const uint64_t size = (pitch + 8) * sizeof(float);
    float *memory = map_sparse(size);
    memcpy(memory, (float[]){1, 2, 5, 6}, 4 * sizeof(float));
    memcpy(memory + pitch, (float[]){3, 4, 7, 8}, 4 * sizeof(float));
    struct product product = trial_make("", GEMMD_F32, 1, 2, 2, 2, "nn").product;
    product.a.row_stride = product.b.row_stride = product.d.row_stride = pitch;
    product.a.start = (uint64_t)memory;
    product.b.start = (uint64_t)(memory + 2);
    product.d.start = (uint64_t)(memory + 4);

    struct cpu_workspace *workspace = cpu_workspace_create();
    cpu_multiply(workspace, &product);
    cr_expect(memory[4] == 19 && memory[5] == 22);
    cr_expect(memory[pitch + 4] == 43 && memory[pitch + 5] == 50);
    cpu_workspace_destroy(workspace);
    munmap(memory, size);
}

Test(cpu_multiply, i8_sums_are_exact_and_wrap)
{
    enum {
        K = 200003
    };
    static int8_t values[K];
    memset(values, -128, K);
    values[K / 2] = 127;
    int32_t sum = 0;
    struct product product = trial_make("", GEMMD_I8, 1, 1, 1, K, "nt").product;
    product.a.start = product.b.start = (uint64_t)values;
    product.d.start = (uint64_t)&sum;

    struct cpu_workspace *workspace = cpu_workspace_create();
    cpu_multiply(workspace, &product);
    cr_expect_eq(sum, (K - 1) * INT64_C(16384) + 127 * 127 - (INT64_C(1) << 32));
    cpu_workspace_destroy(workspace);
}
