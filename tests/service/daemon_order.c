// A connection is a stream: order, spoiled outputs, names, and what clients leave behind.
#include <criterion/criterion.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon_fixture.h"
#include "support/footprint.h"
#include "support/raw.h"

static struct raw_matrix top_row(struct raw_matrix matrix)
{
    matrix.rows = matrix.spec.layout.shape[0] = 1;
    return matrix;
}

TestSuite(order, .timeout = 120);

Test(order, a_refused_job_spoils_its_output_for_later_jobs_only)
{
    daemon_fixture_connect(daemon_start(NULL));
    struct raw_matrix x = raw_device(&client, 4, 4, 1), y = raw_device(&client, 4, 4, 2);
    struct raw_matrix z = raw_device(&client, 4, 4, 0);
    uint64_t earlier = raw_queue(&client, raw_gemm(x, y, RAW_CHUNKS), -1);
    uint64_t refused = raw_queue(&client, raw_gemm(x, raw_inline(3, 4, 1), y), -1);
    uint64_t later = raw_queue(&client, raw_gemm(x, y, z), -1);
    RAW_EXPECT(raw_await(&client, later), GEMMD_SPOILED, "b:");
    RAW_EXPECT(raw_await(&client, refused), GEMMD_INVALID_ARGUMENT, "rows");
    RAW_OK(raw_await(&client, earlier));
    RAW_EXPECT(raw_call(&client, raw_about(OP_PUBLISH, z, "z")), GEMMD_SPOILED, "");

    RAW_OK(raw_call(&client, raw_copy(top_row(z), top_row(x))));
    RAW_EXPECT(raw_call(&client, raw_copy(RAW_CHUNKS, z)), GEMMD_SPOILED, "");
    RAW_OK(raw_call(&client, raw_copy(z, x)));
    cr_assert(raw_holds(&client, z, 1));
    RAW_OK(raw_call(&client, raw_about(OP_CLEAR, y, NULL)));
    cr_assert(raw_holds(&client, y, 2));
    daemon_fixture_stop();
}

Test(order, cancel_and_deadlines_answer_without_waiting_for_the_jobs_ahead)
{
    daemon_fixture_connect(daemon_start(NULL));
    struct raw_matrix x = raw_device(&client, 4, 4, 1), y = raw_device(&client, 4, 4, 2);
    pid_t worker = raw_await_worker(&client);
    kill(worker, SIGSTOP);
    uint64_t ahead = raw_send(&client, raw_allocate(1));
    struct request cancel = raw_request(OP_CANCEL), hurried = raw_gemm(x, x, RAW_CHUNKS);
    cancel.target = raw_send(&client, raw_gemm(x, x, y));
    hurried.deadline_us = 1000;
    hurried.priority = REQUEST_MAX_PRIORITY;
    RAW_EXPECT(raw_call(&client, hurried), GEMMD_DEADLINE_EXCEEDED, "1000 us");
    RAW_OK(raw_call(&client, cancel));
    RAW_EXPECT(raw_await(&client, cancel.target), GEMMD_CANCELLED, "");
    kill(worker, SIGCONT);
    RAW_OK(raw_await(&client, ahead));
    RAW_EXPECT(raw_call(&client, raw_copy(RAW_CHUNKS, y)), GEMMD_SPOILED, "");
    daemon_fixture_stop();
}

Test(order, a_product_with_a_very_long_k_lets_others_pass_and_can_be_cancelled)
{
    daemon_fixture_connect(daemon_start(NULL));
    struct raw_matrix ones = raw_device(&client, 2, 2, 1);
    struct request cancel = raw_request(OP_CANCEL);
    cancel.target = raw_send(&client, raw_long_gemm(ones, UINT64_C(1) << 46, RAW_CHUNKS));
    raw_await_status(&client, "workers.0.running", 1);
    struct raw other = raw_connect(&gemmd);
    raw_check_service(&other);
    raw_close(&other);
    RAW_OK(raw_call(&client, cancel));
    RAW_EXPECT(raw_await(&client, cancel.target), GEMMD_CANCELLED, "");
    cr_assert_eq(raw_status(&client, "workers.0.restarts"), 0);
    daemon_fixture_stop();
}

Test(order, names_take_effect_in_order_with_no_wait_between)
{
    daemon_fixture_connect(daemon_start(NULL));
    struct raw_matrix old = raw_publish(&client, "w", 2, 2, 1), new = raw_device(&client, 2, 2, 2);
    struct raw_matrix before = raw_device(&client, 2, 2, 0), after = raw_device(&client, 2, 2, 0);
    raw_queue(&client, raw_copy(before, old), -1);
    raw_queue(&client, raw_about(OP_PUBLISH, new, "w"), -1);
    raw_queue(&client, raw_copy(after, old), -1);
    uint64_t write = raw_queue(&client, raw_copy(new, before), -1);
    raw_queue(&client, raw_about(OP_REMOVE, old, "w"), -1);
    RAW_EXPECT(raw_call(&client, raw_copy(RAW_CHUNKS, old)), GEMMD_NOT_FOUND, "named w");
    RAW_EXPECT(raw_await(&client, write), GEMMD_PERMISSION_DENIED, "read-only");
    cr_assert(raw_holds(&client, before, 1) && raw_holds(&client, after, 2));
    cr_assert(raw_holds(&client, new, 2), "a refused write must not spoil a published matrix");
    daemon_fixture_stop();
}

Test(order, large_jobs_of_one_connection_keep_their_dependencies)
{
    enum {
        SIDE = 700
    };
    daemon_fixture_connect(daemon_start("--pool-size", "16M", NULL));
    struct raw_matrix ones = raw_host(&client, SIDE, SIDE, 1), x = raw_host(&client, SIDE, SIDE, 1);
    struct raw_matrix y = raw_host(&client, SIDE, SIDE, 0), z = raw_host(&client, SIDE, SIDE, 0);
    raw_queue(&client, raw_gemm(x, ones, y), -1);
    raw_queue(&client, raw_gemm(ones, x, z), -1);
    raw_queue(&client, raw_gemm(y, ones, x), -1);
    cr_assert(raw_holds(&client, x, SIDE * SIDE) && raw_holds(&client, z, SIDE));
    daemon_fixture_stop();
}

// The worker finds several jobs at once, and comes to replay them as one.
Test(order, a_chain_that_is_sent_again_and_again_follows_its_input)
{
    enum {
        LINKS = 14, // a long sequence, a short one, and two that are left over
        SIDE = 2,
        ROUNDS = 100
    };
    daemon_fixture_connect(daemon_start_mischievous(NULL));
    struct raw_matrix ones = raw_device(&client, SIDE, SIDE, 1), values[LINKS + 1];
    for (unsigned i = 0; i <= LINKS; i++)
        values[i] = raw_device(&client, SIDE, SIDE, 0);
    for (unsigned round = 1; round <= ROUNDS; round++) {
        RAW_OK(raw_call(&client, raw_copy(values[0], raw_inline(SIDE, SIDE, (float)round))));
        pid_t worker = raw_await_worker(&client);
        kill(worker, SIGSTOP);
        for (unsigned i = 0; i < LINKS; i++)
            raw_queue(&client, raw_gemm(values[i], ones, values[i + 1]), -1);
        raw_await_status(&client, "workers.0.running", LINKS);
        kill(worker, SIGCONT);
        cr_assert(raw_holds(&client, values[LINKS], (float)(round << LINKS)), "round %u", round);
    }
    daemon_fixture_stop();
}

// They need no more workspace than one alone. In the last round they run again on a new worker.
Test(order, like_jobs_in_a_row_keep_their_own_operands)
{
    enum {
        JOBS = 6,
        SIDE = 150
    };
    daemon_fixture_connect(daemon_start(NULL));
    struct raw_matrix ones = raw_device(&client, SIDE, SIDE, 1), outputs[JOBS];
    double workspaces[3];
    for (unsigned round = 0; round < 3; round++) {
        unsigned jobs = round == 0 ? 1 : JOBS;
        for (unsigned i = 0; i < jobs; i++)
            outputs[i] = raw_device(&client, 1, SIDE, 0);
        // The worker must have mapped all that they use.
        RAW_OK(raw_call(&client, raw_gemm(raw_inline(1, SIDE, 0), ones, outputs[0])));
        pid_t worker = raw_await_worker(&client);
        kill(worker, SIGSTOP);
        double idle = raw_status(&client, "pool.used_bytes");
        for (unsigned i = 0; i < jobs; i++)
            raw_queue(&client, raw_gemm(raw_inline(1, SIDE, (float)(i + 1)), ones, outputs[i]), -1);
        raw_await_status(&client, "workers.0.running", jobs);
        workspaces[round] = raw_status(&client, "pool.used_bytes") - idle;
        cr_assert(workspaces[round] > 0 && workspaces[round] == workspaces[0]);
        kill(worker, round == 2 ? SIGKILL : SIGCONT);
        for (unsigned i = 0; i < jobs; i++)
            cr_assert(raw_holds(&client, outputs[i], (float)(i + 1) * SIDE));
    }
    daemon_fixture_stop();
}

Test(order, a_run_of_like_jobs_lets_go_of_a_workspace_that_an_allocation_waits_for)
{
    enum {
        SIDE = 400 // too large for the reserve
    };
    daemon_fixture_connect(daemon_start("--pool-size", "16M", NULL));
    struct raw other = raw_connect(&gemmd);
    struct raw_matrix d = raw_device(&client, SIDE, 1, 0);
    struct request product =
        raw_gemm(raw_host(&client, SIDE, SIDE, 1), raw_device(&client, SIDE, 1, 1), d);
    RAW_OK(raw_call(&client, product));
    pid_t worker = raw_await_worker(&client);
    kill(worker, SIGSTOP);
    raw_queue(&client, product, -1);
    raw_send(&client, product);
    raw_await_status(&client, "workers.0.running", 2);

    uint64_t allocation = raw_send(&other, raw_allocate(10 << 20));
    raw_status(&other, "workers.0.running"); // so that the allocation has been looked at
    raw_send(&client, product);
    uint64_t later = raw_send(&client, raw_allocate(10 << 20)); // there is room for one
    raw_status(&client, "workers.0.running");
    cr_assert_eq(raw_status(&client, "workers.0.running"), 2);
    kill(worker, SIGCONT);
    RAW_OK(raw_await(&other, allocation));
    RAW_EXPECT(raw_await(&client, later), GEMMD_OUT_OF_MEMORY, "");
    cr_assert(raw_holds(&client, d, SIDE));
    raw_close(&other);
    daemon_fixture_stop();
}

Test(order, new_buffers_hold_nothing_of_old_ones)
{
    daemon_fixture_connect(daemon_start(NULL));
    struct raw other = raw_connect(&gemmd);
    raw_device(&other, 256, 256, 7);
    raw_close(&other);
    raw_await_status(&client, "pool.used_bytes", 0);
    cr_assert(raw_holds(&client, raw_device(&client, 256, 256, 0), 0));
    daemon_fixture_stop();
}

// A view that only reads may take in the padding.
Test(order, the_padding_of_a_matrix_stays_zero)
{
    daemon_fixture_connect(daemon_start(NULL));
    struct raw_matrix matrix = raw_device(&client, 3, 5, 0);
    struct request allocate = raw_request(OP_ALLOCATE);
    allocate.layout = matrix.spec.layout;
    struct reply made = RAW_OK(raw_call(&client, allocate))->reply;
    matrix.spec.buffer = made.buffer;
    struct request product = raw_gemm(raw_inline(3, 2, 1), raw_inline(2, 5, 1), matrix);
    product.operands[OPERAND_BIAS] = raw_inline(1, 5, 7).spec;
    RAW_OK(raw_call(&client, raw_copy(matrix, raw_inline(3, 5, 4))));
    RAW_OK(raw_call(&client, product));

    uint64_t pitch = made.layout.strides[0], rows = made.size / sizeof(float) / pitch;
    matrix.spec.layout = made.layout;
    matrix.spec.layout.shape[0] = rows;
    matrix.spec.layout.shape[1] = pitch;
    RAW_EXPECT(raw_call(&client, raw_copy(matrix, raw_inline(rows, pitch, 1))),
               GEMMD_INVALID_ARGUMENT, "no block");
    RAW_OK(raw_call(&client, raw_about(OP_CLEAR, matrix, NULL)));
    RAW_OK(raw_call(&client, raw_copy(RAW_CHUNKS, matrix)));
    cr_assert_eq(client.chunks_size, rows * pitch * sizeof(float));
    for (uint64_t i = 0; i < rows * pitch; i++)
        cr_assert_eq(((float *)client.chunks)[i], i / pitch < 3 && i % pitch < 5 ? 9 : 0);
    daemon_fixture_stop();
}

// Whoever mapped it can still write it, so the pool must let go of it at once.
Test(order, an_exported_slab_is_zeroed_whole_and_never_used_again)
{
    daemon_fixture_connect(daemon_start("--slab-timeout", "1000", NULL));
    raw_check_service(&client);
    double held = raw_status(&client, "pool.held_bytes");
    struct request allocate = raw_allocate(1);
    allocate.exportable = true;
    struct reply made = RAW_OK(raw_call(&client, allocate))->reply;
    cr_assert_eq(raw_status(&client, "pool.held_bytes"), held + (double)made.size);

    struct raw_matrix all = raw_inline(1, 1, 0);
    all.spec = (struct operand_spec){
        .memory = MEMORY_BUFFER, .buffer = made.buffer, .layout = all.spec.layout};
    all.cols = all.spec.layout.shape[1] = made.size / sizeof(float);
    cr_assert(raw_holds(&client, all, 0));
    RAW_OK(raw_call(&client, raw_about(OP_FREE, all, NULL)));
    cr_assert_eq(raw_status(&client, "pool.held_bytes"), held);
    daemon_fixture_stop();
}

// The copy that an exportable matrix is published as has a handle before it has zeroed memory.
Test(order, a_copy_whose_publishing_failed_can_never_be_read)
{
    daemon_fixture_connect(daemon_start(NULL));
    struct raw_matrix x = raw_device(&client, 4, 4, 1), exported = x, copy = x;
    struct request allocate = raw_request(OP_ALLOCATE), cancel = raw_request(OP_CANCEL);
    allocate.layout = x.spec.layout;
    allocate.exportable = true;
    exported.spec.buffer = RAW_OK(raw_call(&client, allocate))->reply.buffer;
    pid_t worker = raw_await_worker(&client);

    kill(worker, SIGSTOP);
    raw_queue(&client, raw_gemm(x, x, RAW_CHUNKS), -1);
    cancel.target = raw_queue(&client, raw_about(OP_PUBLISH, exported, "w"), -1);
    copy.spec.buffer = RAW_OK(raw_call(&client, raw_about(OP_OPEN, RAW_CHUNKS, "w")))->reply.buffer;
    raw_queue(&client, cancel, -1);
    uint64_t write = raw_queue(&client, raw_copy(copy, x), -1);
    RAW_EXPECT(raw_await(&client, cancel.target), GEMMD_CANCELLED, "");
    raw_await_status(&client, "jobs.active", 3);
    kill(worker, SIGCONT);

    RAW_EXPECT(raw_await(&client, write), GEMMD_SPOILED, "");
    RAW_OK(raw_call(&client, raw_about(OP_CLEAR, copy, NULL)));
    RAW_EXPECT(raw_call(&client, raw_copy(RAW_CHUNKS, copy)), GEMMD_SPOILED, "");
    daemon_fixture_stop();
}

Test(order, a_failed_job_spoils_its_memfd_under_every_handle)
{
    daemon_fixture_connect(daemon_start(NULL));
    struct raw_matrix x = raw_host(&client, 4, 4, 1), aliases[] = {x, x, x};
    int memfd = raw_memfd(4096, F_SEAL_SHRINK);
    for (size_t i = 0; i < 3; i++)
        aliases[i].spec.buffer = RAW_OK(raw_attach(&client, memfd, 4096))->reply.buffer;
    close(memfd);

    raw_queue(&client, raw_gemm(x, raw_inline(3, 4, 1), aliases[0]), -1);
    uint64_t freed = raw_queue(&client, raw_gemm(aliases[1], x, RAW_CHUNKS), -1);
    raw_queue(&client, raw_about(OP_FREE, aliases[1], NULL), -1);
    RAW_EXPECT(raw_await(&client, freed), GEMMD_SPOILED, "a:");
    RAW_EXPECT(raw_call(&client, raw_copy(RAW_CHUNKS, aliases[2])), GEMMD_SPOILED, "from:");
    cr_assert(raw_holds(&client, x, 1));
    daemon_fixture_stop();
}

Test(order, a_failed_job_spoils_a_memfd_that_was_freed_and_attached_again)
{
    daemon_fixture_connect(daemon_start(NULL));
    struct raw_matrix x = raw_host(&client, 4, 4, 1), output = x;
    int memfd = raw_memfd(4096, F_SEAL_SHRINK);
    output.spec.buffer = RAW_OK(raw_attach(&client, memfd, 4096))->reply.buffer;
    pid_t worker = raw_await_worker(&client);
    kill(worker, SIGSTOP);
    raw_queue(&client, raw_gemm(x, x, RAW_CHUNKS), -1);
    raw_queue(&client, raw_gemm(x, raw_inline(3, 4, 1), output), -1);
    RAW_OK(raw_call(&client, raw_about(OP_FREE, output, NULL)));
    output.spec.buffer = RAW_OK(raw_attach(&client, memfd, 4096))->reply.buffer;
    close(memfd);
    kill(worker, SIGCONT);
    RAW_EXPECT(raw_call(&client, raw_copy(RAW_CHUNKS, output)), GEMMD_SPOILED, "from:");
    daemon_fixture_stop();
}

Test(order, a_buffer_outlives_its_handle_and_its_owner_while_a_job_uses_it)
{
    daemon_fixture_connect(daemon_start(NULL));
    struct raw doomed = raw_connect(&gemmd);
    struct raw_matrix mine = raw_device(&client, 4, 4, 3), theirs = raw_device(&doomed, 4, 4, 1);
    struct raw_matrix output = raw_host(&doomed, 4, 4, 0), dropped = raw_host(&doomed, 4, 4, 0);
    RAW_OK(raw_call(&doomed, raw_copy(output, dropped)));
    pid_t worker = raw_await_worker(&client);
    kill(worker, SIGSTOP);
    raw_queue(&doomed, raw_gemm(theirs, theirs, output), -1);
    raw_queue(&doomed, raw_allocate(1), -1);
    raw_send(&doomed, raw_gemm(theirs, theirs, dropped));
    raw_await_status(&client, "workers.0.running", 1);
    uint64_t job = raw_send(&client, raw_gemm(mine, mine, RAW_CHUNKS));
    RAW_OK(raw_call(&client, raw_about(OP_FREE, mine, NULL)));
    raw_close(&doomed);
    raw_await_status(&client, "connections", 1);
    cr_assert_gt(raw_status(&client, "pool.used_bytes"), 0);
    kill(worker, SIGCONT);

    RAW_OK(raw_await(&client, job));
    cr_assert(raw_chunks_hold(&client, 16, 36));
    raw_await_status(&client, "pool.used_bytes", 0);
    raw_await_status(&client, "host.pinned_bytes", 0);
    cr_assert(output.values[15] == 4 && dropped.values[15] == 0);
    daemon_fixture_stop();
}

static void attach_and_free(int memfd)
{
    struct request release = raw_request(OP_FREE);
    release.buffer = RAW_OK(raw_attach(&client, memfd, 1))->reply.buffer;
    RAW_OK(raw_call(&client, release));
    close(memfd);
}

static void attach_submit_and_cancel(int memfd)
{
    struct request cancel = raw_request(OP_CANCEL);
    struct raw_matrix one = raw_inline(1, 1, 0);
    one.spec.memory = MEMORY_BUFFER;
    one.spec.buffer = RAW_OK(raw_attach(&client, memfd, sizeof(float)))->reply.buffer;
    cancel.target = raw_send(&client, raw_gemm(one, one, RAW_CHUNKS));
    raw_await_status(&client, "jobs.active", 1);
    RAW_OK(raw_call(&client, cancel));
    RAW_EXPECT(raw_await(&client, cancel.target), GEMMD_CANCELLED, "");
    RAW_OK(raw_call(&client, raw_about(OP_FREE, one, NULL)));
    close(memfd);
}

// Everyone's new buffers would wait while those that are long gone are pinned. A lock lasts as long
// as anyone has the descriptor that took it, so it shows whether one is on its way to the worker.
static void expect_no_pile(void (*use)(int memfd), int end)
{
    daemon_fixture_connect(daemon_start(NULL));
    pid_t worker = raw_await_worker(&client);
    kill(worker, SIGSTOP);
    for (int i = 0; i < 100; i++)
        use(raw_memfd(sizeof(float), F_SEAL_SHRINK));
    int memfd = raw_memfd(sizeof(float), F_SEAL_SHRINK);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", memfd);
    int watcher = open(path, O_RDWR | O_CLOEXEC);
    cr_assert(watcher >= 0 && flock(memfd, LOCK_EX) == 0 && flock(watcher, LOCK_EX | LOCK_NB) != 0);
    use(memfd);
    for (int waited = 0; flock(watcher, LOCK_EX | LOCK_NB) != 0; waited++) {
        cr_assert_lt(waited, DAEMON_PATIENCE_MS, "the freed buffer is still held");
        poll(NULL, 0, 1);
    }
    close(watcher);
    cr_assert_eq(raw_await_worker(&client), worker, "only the worker's end freed it");

    struct raw_matrix kept = raw_host(&client, 4, 4, 2);
    uint64_t held_back = raw_send(&client, raw_gemm(kept, kept, RAW_CHUNKS));
    raw_await_status(&client, "jobs.active", 1);
    kill(worker, end);
    RAW_OK(raw_await(&client, held_back));
    cr_assert(raw_chunks_hold(&client, 16, 16));
    daemon_fixture_stop();
}

Test(order, buffers_that_come_and_go_faster_than_they_are_pinned_do_not_pile_up)
{
    expect_no_pile(attach_and_free, SIGCONT);
}

Test(order, buffers_of_cancelled_jobs_do_not_pile_up)
{
    expect_no_pile(attach_submit_and_cancel, SIGCONT);
}

Test(order, a_buffer_that_waits_behind_freed_ones_is_pinned_by_the_next_worker)
{
    expect_no_pile(attach_and_free, SIGKILL);
}

// A process that alone holds a connection, with a host buffer, `size` bytes of the device and a
// product that it has not read. It has stopped itself.
static pid_t start_doomed_client(uint64_t size)
{
    struct raw doomed = raw_connect(&gemmd);
    struct raw_matrix host = raw_host(&doomed, 256, 256, 1);
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (raw_call(&doomed, raw_allocate(size))->reply.code == GEMMD_OK) {
            raw_send(&doomed, raw_gemm(host, host, RAW_CHUNKS));
            raise(SIGSTOP);
        }
        _exit(1);
    }
    cr_assert_gt(pid, 0);
    raw_close(&doomed);
    int status;
    cr_assert_eq(waitpid(pid, &status, WUNTRACED), pid);
    cr_assert(WIFSTOPPED(status), "the client got no %ju bytes: status %#x", size, status);
    return pid;
}

Test(order, a_hundred_clients_that_are_killed_leave_nothing)
{
    uint64_t size = daemon_on_gpu() ? 1 << 30 : 40 << 20;
    daemon_fixture_connect(daemon_start("--slab-timeout", "0.05", NULL));
    raw_check_service(&client);
    struct footprint start = footprint_take(&gemmd, &client);
    for (int i = 0; i < 100; i++) {
        pid_t doomed = start_doomed_client(size);
        cr_assert_geq(raw_status(&client, "pool.used_bytes"), (double)size);
        kill(doomed, SIGKILL);
        cr_assert_eq(daemon_await_exit(doomed), 128 + SIGKILL);
    }
    footprint_await(&gemmd, &client, &start);
    daemon_fixture_stop();
}
