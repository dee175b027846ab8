// Each limit refuses clearly, is logged and counted, and lets the client go on once it is kept.
#include <criterion/criterion.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon_fixture.h"
#include "support/raw.h"

enum {
    MIB = 1 << 20,
};

static void expect_counted(const char *limit)
{
    char path[64];
    snprintf(path, sizeof path, "limits.%s.refusals", limit);
    cr_assert_geq(raw_status(&client, path), 1, "%s", limit);
    cr_assert(daemon_has_logged(&gemmd, limit), "%s", limit);
}

static void expect_refused(struct raw_answer *answer, const char *limit)
{
    RAW_EXPECT(answer, GEMMD_LIMIT_EXCEEDED, limit);
    expect_counted(limit);
}

static struct raw_answer *attach(struct raw *raw, uint64_t size)
{
    int memfd = raw_memfd(size, F_SEAL_SHRINK);
    struct raw_answer *answer = raw_attach(raw, memfd, size);
    close(memfd);
    return answer;
}

static void release(uint64_t buffer)
{
    RAW_OK(raw_call(&client, raw_about(OP_FREE, (struct raw_matrix){.spec.buffer = buffer}, NULL)));
}

// {"x": [[...1...]]}, which is no request.
static struct raw_answer *send_nested(uint32_t depth)
{
    raw_write(&client, (uint32_t[]){depth + 3, 0}, FRAME_HEADER_SIZE);
    raw_write(&client, "\x81\xa1x", 3);
    for (uint32_t level = 1; level < depth; level++)
        raw_write(&client, "\x91", 1);
    raw_write(&client, "\x01", 1);
    cr_assert(raw_receive(&client));
    return &client.answers[0];
}

// 256 MiB from two small inputs.
static struct request outer_product(void)
{
    return raw_gemm(raw_inline(8192, 1, 2), raw_inline(1, 8192, 3), RAW_CHUNKS);
}

TestSuite(limits, .timeout = 120);

Test(limits, connections)
{
    static const char *const flags[] = {"--max-connections", "--max-user-connections"};
    for (unsigned i = 0; i < 2; i++) {
        daemon_fixture_connect(daemon_start(flags[i], "2", NULL));
        struct raw second = raw_connect(&gemmd), third = raw_open(&gemmd);
        expect_refused(raw_await_hang_up(&third), flags[i] + 2);
        raw_close(&third);
        raw_close(&second);
        raw_await_status(&client, "connections", 1);
        third = raw_connect(&gemmd);
        raw_close(&third);
        daemon_fixture_stop();
    }
}

Test(limits, nesting)
{
    static const char *const depths[] = {"3", "16"};
    for (unsigned i = 0; i < 2; i++) {
        daemon_fixture_connect(daemon_start("--max-nesting", depths[i], NULL));
        uint32_t most = (uint32_t)strtoul(depths[i], NULL, 10);
        RAW_EXPECT(send_nested(most), GEMMD_PROTOCOL_ERROR, "missing");
        cr_assert_eq(raw_status(&client, "limits.max-nesting.refusals"), 0);
        RAW_EXPECT(send_nested(most + 1), GEMMD_LIMIT_EXCEEDED, depths[i]);
        expect_counted("max-nesting");
        daemon_fixture_stop();
    }
}

Test(limits, pinned_memory)
{
    static const char *const flags[] = {"--max-pinned", "--max-user-pinned"};
    for (unsigned i = 0; i < 2; i++) {
        daemon_fixture_connect(daemon_start(flags[i], "1M", NULL));
        uint64_t buffer = RAW_OK(attach(&client, MIB))->reply.buffer;
        expect_refused(attach(&client, 1), flags[i] + 2);
        expect_refused(raw_call(&client, raw_copy(RAW_CHUNKS, raw_inline(1, 1, 0))), flags[i] + 2);
        release(buffer);
        daemon_fixture_stop();
    }
}

Test(limits, buffers_names_and_device_memory)
{
    daemon_fixture_connect(daemon_start("--max-user-device", "1M", "--max-buffers", "3",
                                        "--max-user-descriptors", "1", "--max-user-names", "1",
                                        NULL));
    uint64_t large = RAW_OK(raw_call(&client, raw_allocate(MIB)))->reply.buffer;
    expect_refused(raw_call(&client, raw_allocate(1)), "max-user-device");
    release(large);

    RAW_OK(attach(&client, 1));
    expect_refused(attach(&client, 1), "max-user-descriptors");

    raw_publish(&client, "one", 2, 2, 1);
    struct raw_matrix second = raw_device(&client, 2, 2, 2);
    expect_refused(raw_call(&client, raw_about(OP_PUBLISH, second, "two")), "max-user-names");
    RAW_OK(raw_call(&client, raw_copy(second, raw_inline(2, 2, 3))));
    RAW_OK(raw_call(&client, raw_about(OP_PUBLISH, second, "one")));

    RAW_OK(raw_call(&client, raw_allocate(1)));
    expect_refused(raw_call(&client, raw_allocate(1)), "max-buffers");
    daemon_fixture_stop();
}

Test(limits, requests_in_flight)
{
    daemon_fixture_connect(daemon_start("--max-in-flight", "2", NULL));
    struct raw_matrix x = raw_device(&client, 4, 4, 1), y = raw_device(&client, 4, 4, 1);
    pid_t worker = raw_await_worker(&client);
    kill(worker, SIGSTOP);
    raw_send(&client, raw_gemm(x, y, RAW_CHUNKS));
    uint64_t second = raw_send(&client, raw_gemm(x, y, RAW_CHUNKS));
    expect_refused(raw_call(&client, raw_gemm(x, x, y)), "max-in-flight");
    RAW_OK(raw_call(&client, raw_request(OP_CANCEL)));
    kill(worker, SIGCONT);
    RAW_OK(raw_await(&client, second));
    RAW_EXPECT(raw_call(&client, raw_copy(RAW_CHUNKS, y)), GEMMD_SPOILED, "");
    daemon_fixture_stop();
}

Test(limits, a_full_pool_still_runs_any_job_and_recovers)
{
    daemon_fixture_connect(daemon_start("--pool-size", "8M", "--slab-timeout", "0.05", NULL));
    double held = raw_status(&client, "pool.held_bytes");
    uint64_t first = RAW_OK(raw_call(&client, raw_allocate(MIB / 16)))->reply.buffer, last = first;
    struct raw_answer *answer;
    while ((answer = raw_call(&client, raw_allocate(MIB / 16)))->reply.code == GEMMD_OK)
        last = answer->reply.buffer;
    RAW_EXPECT(answer, GEMMD_OUT_OF_MEMORY, "no room");
    expect_counted("pool-size");
    cr_assert_eq(raw_status(&client, "pool.used_bytes"), 6 * MIB);

    struct raw_matrix a = raw_host(&client, 600, 600, 1), d = raw_host(&client, 600, 600, 0);
    RAW_OK(raw_call(&client, raw_gemm(a, a, d)));
    cr_assert(raw_holds(&client, d, 600));

    for (uint64_t buffer = first; buffer <= last; buffer++)
        release(buffer);
    release(RAW_OK(raw_call(&client, raw_allocate(6 * MIB)))->reply.buffer);
    raw_await_status(&client, "pool.held_bytes", held);
    daemon_fixture_stop();
}

Test(limits, a_buffer_waits_for_memory_that_a_job_has_only_borrowed)
{
    daemon_fixture_connect(daemon_start("--pool-size", "16M", NULL));
    struct raw other = raw_connect(&gemmd);
    struct raw_matrix a = raw_host(&other, 1000, 1000, 1), d = raw_host(&other, 1000, 1000, 0);
    pid_t worker = raw_await_worker(&client);
    kill(worker, SIGSTOP);
    uint64_t job = raw_send(&other, raw_gemm(a, a, d));
    raw_await_status(&client, "jobs.active", 1);
    cr_assert_gt(raw_status(&client, "pool.used_bytes"), MIB);
    uint64_t allocation = raw_send(&client, raw_allocate(12 * MIB));
    raw_await_status(&client, "jobs.active", 2);
    kill(worker, SIGCONT);
    RAW_OK(raw_await(&client, allocation));
    RAW_OK(raw_await(&other, job));
    raw_close(&other);
    daemon_fixture_stop();
}

Test(limits, at_the_descriptor_limit_it_refuses_restarts_a_worker_and_recovers)
{
    daemon_fixture_connect(daemon_start("--max-descriptors", "80", NULL));
    struct raw_matrix kept = raw_host(&client, 4, 4, 9);
    struct raw greedy = raw_connect(&gemmd);
    struct raw_answer *answer;
    while ((answer = attach(&greedy, 1))->reply.code == GEMMD_OK)
        continue;
    expect_refused(answer, "max-descriptors");
    struct raw late = raw_open(&gemmd);
    expect_refused(raw_await_hang_up(&late), "max-descriptors");
    raw_close(&late);

    kill(raw_await_worker(&client), SIGKILL);
    raw_await_status(&client, "workers.0.restarts", 1);
    cr_assert(raw_holds(&client, kept, 9));

    raw_close(&greedy);
    raw_await_status(&client, "connections", 1);
    while (attach(&client, 1)->reply.code != GEMMD_OK)
        continue; // descriptors are closed on another thread
    daemon_fixture_stop();
}

Test(limits, a_client_that_does_not_read_gets_no_more_time_and_is_closed)
{
    daemon_fixture_connect(daemon_start("--max-unread", "1M", "--client-timeout", "1", NULL));
    struct raw deaf = raw_connect(&gemmd), mute = raw_connect(&gemmd);
    raw_send(&deaf, outer_product());
    raw_write(&mute, "\x10", 1);
    raw_await_status(&client, "jobs.active", 1);
    raw_await_status(&client, "pool.used_bytes", 0);
    raw_check_service(&client);
    raw_await_status(&client, "connections", 1);
    expect_counted("max-unread");
    expect_counted("client-timeout");
    cr_assert_eq(raw_status(&client, "jobs.completed"), 1);
    cr_assert_eq(raw_status(&client, "jobs.failed"), 1);
    raw_await_hang_up(&deaf);
    cr_assert_lt(deaf.chunks_size, 4 * MIB);
    raw_close(&deaf);
    raw_close(&mute);
    daemon_fixture_stop();
}

Test(limits, a_result_far_larger_than_the_unread_limit_arrives_whole)
{
    daemon_fixture_connect(daemon_start("--max-unread", "64K", NULL));
    RAW_OK(raw_call(&client, raw_gemm(raw_inline(700, 1, 2), raw_inline(1, 900, 3), RAW_CHUNKS)));
    cr_assert(raw_chunks_hold(&client, 700 * 900, 6));
    RAW_OK(raw_call(&client, raw_gemm(raw_inline(3, 1, 2), raw_inline(1, 50000, 4), RAW_CHUNKS)));
    cr_assert(raw_chunks_hold(&client, 3 * 50000, 8));
    daemon_fixture_stop();
}

Test(limits, bytes_buffered_for_a_user)
{
    daemon_fixture_connect(daemon_start("--max-user-buffered", "100K", NULL));
    struct raw hoarder = raw_connect(&gemmd);
    raw_send(&hoarder, raw_copy(RAW_CHUNKS, raw_inline(512, 512, 0)));
    expect_refused(raw_await_hang_up(&hoarder), "max-user-buffered");
    raw_close(&hoarder);
    daemon_fixture_stop();
}
