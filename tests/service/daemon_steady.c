// What a steady request costs the daemon.
#include <criterion/criterion.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/raw.h"

enum {
    KINDS = 4,
    BATCH = 16,
    ROUNDS = 32, // in a stretch
    MOST_STRETCHES = 10,
};

// By its symbols, since plain tests are also run beside a sanitized daemon.
static bool is_daemon_sanitized(void)
{
    static const char symbol[] = "san_init"; // __asan_init, __tsan_init and their like
    int file = open(daemon_find("../bin/gemmd"), O_RDONLY | O_CLOEXEC);
    cr_assert_geq(file, 0);
    size_t size = (size_t)lseek(file, 0, SEEK_END);
    void *program = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    cr_assert_neq(program, MAP_FAILED);
    bool found = memmem(program, size, symbol, sizeof symbol) != NULL;
    munmap(program, size);
    close(file);
    return found;
}

// Gives the file in which its allocations are counted.
static int start_counted(struct daemon *gemmd)
{
    char path[] = "/tmp/gemmd-allocations-XXXXXX";
    int file = mkstemp(path);
    cr_assert(file >= 0 && ftruncate(file, sizeof(uint64_t)) == 0);
    setenv("GEMMD_TEST_ALLOCATIONS", path, 1);
    setenv("LD_PRELOAD", daemon_find("allocation-counter.so"), 1);
    *gemmd = daemon_start(NULL);
    unlink(path);
    return file;
}

static uint64_t read_count(int file)
{
    uint64_t count;
    cr_assert_eq(pread(file, &count, sizeof count, 0), sizeof count);
    return count;
}

// Each kind of request, alone and in a batch.
static void run_stretch(struct raw *client, const struct request requests[KINDS])
{
    for (unsigned i = 0; i < ROUNDS * KINDS; i++) {
        uint64_t last = 0;
        RAW_OK(raw_call(client, requests[i % KINDS]));
        for (unsigned queued = 0; queued < BATCH; queued++)
            last = raw_queue(client, requests[i % KINDS], -1);
        RAW_OK(raw_await(client, last));
    }
}

// Spare jobs, pool records and a connection's buffers grow to their peak first, and a busy machine
// can put that off, or pause the test until the buffers are given back. So any one stretch may be
// the steady one: what requests themselves allocated would show in all.
Test(steady, requests_allocate_nothing, .timeout = 200)
{
    if (is_daemon_sanitized())
        cr_skip_test("a sanitizer has an allocator of its own, which the counter cannot wrap");
    struct daemon gemmd;
    int file = start_counted(&gemmd);
    struct raw client = raw_connect(&gemmd);
    struct raw_matrix x = raw_device(&client, 16, 16, 1), y = raw_device(&client, 16, 16, 0);
    struct raw_matrix in = raw_host(&client, 16, 16, 1), out = raw_host(&client, 16, 16, 0);
    raw_publish(&client, "weights", 16, 16, 1);
    struct request requests[KINDS];
    requests[0] = raw_gemm(x, x, y);
    requests[1] = raw_gemm(in, in, out);
    requests[2] = raw_gemm(in, raw_named("weights"), out);
    requests[3] = raw_gemm(raw_inline(16, 16, 1), raw_inline(16, 16, 1), RAW_CHUNKS);
    uint64_t made = read_count(file);
    cr_assert_gt(made, 0, "the counter is not loaded");
    for (unsigned i = 0; i < MOST_STRETCHES && made > 0; i++) {
        uint64_t before = read_count(file);
        run_stretch(&client, requests);
        made = read_count(file) - before;
        cr_log_info("stretch %u: %ju allocations", i, made);
    }
    cr_assert_eq(made, 0, "%ju allocations in the last %d requests", made,
                 ROUNDS * KINDS * (BATCH + 1));
    close(file);
    raw_close(&client);
    daemon_stop(&gemmd);
}
