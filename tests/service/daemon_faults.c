// Workers that die, fault and hang. On a GPU the first test makes a real misaligned store.
#include <criterion/criterion.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon_fixture.h"
#include "support/mischief.h"
#include "support/raw.h"

static void start(const char *flag, const char *value)
{
    daemon_fixture_connect(daemon_start_mischievous(flag, value, NULL));
}

static struct request scaled(struct request request, double alpha)
{
    request.options.alpha.real = alpha;
    return request;
}

static struct request in_place(struct request request)
{
    request.operands[OPERAND_C] = request.operands[OPERAND_D];
    request.options.beta.real = 1;
    return request;
}

static struct request small(enum mischief mischief)
{
    return scaled(raw_gemm(raw_inline(2, 2, 1), raw_inline(2, 2, 1), RAW_CHUNKS), mischief);
}

// Returns the file's path.
static const char *mark(const char *name)
{
    static char path[DAEMON_PATH_SIZE];
    snprintf(path, sizeof path, "%s/%s", gemmd.folder, name);
    close(open(path, O_WRONLY | O_CREAT, 0600));
    return path;
}

TestSuite(faults, .timeout = 120);

Test(faults, a_fault_is_only_a_delay_and_named_matrices_survive_it)
{
    start(NULL, NULL);
    struct raw_matrix weights = raw_publish(&client, "weights", 64, 48, 2);
    struct raw_matrix kept = raw_device(&client, 33, 17, 5), host = raw_host(&client, 8, 64, 3);
    struct raw_matrix d = raw_device(&client, 8, 48, 0);
    pid_t first = raw_await_worker(&client);
    daemon_hear_notices(&gemmd);

    RAW_OK(raw_call(&client, scaled(raw_gemm(host, weights, d), MISCHIEF_REAL_FAULT_ONCE)));
    cr_assert(raw_holds(&client, d, MISCHIEF_REAL_FAULT_ONCE * 64 * 6));
    cr_assert(raw_holds(&client, weights, 2) && raw_holds(&client, kept, 5));
    cr_assert_neq(raw_await_worker(&client), first);
    cr_assert_eq(raw_status(&client, "workers.0.restarts"), 1);
    cr_assert_eq(raw_status(&client, "jobs.rerun"), 1);
    cr_assert_eq(raw_status(&client, "jobs.failed"), 0);
    cr_assert(raw_status_is(&client, "workers.0.last_failure",
                            daemon_on_gpu() ? "misaligned" : "status 70"));
    daemon_await_notice(&gemmd, "restarting");
    daemon_await_notice(&gemmd, "ready");
    daemon_fixture_stop();
}

Test(faults, only_the_job_that_kills_a_worker_alone_takes_the_blame)
{
    start(NULL, NULL);
    struct raw other = raw_connect(&gemmd);
    struct raw_matrix x = raw_device(&client, 4, 4, 1), y = raw_device(&client, 4, 4, 0);
    struct raw_matrix z = raw_device(&client, 4, 4, 0), w = raw_device(&client, 4, 4, 0);
    pid_t worker = raw_await_worker(&client);

    kill(worker, SIGSTOP);
    uint64_t before = raw_queue(&client, raw_gemm(x, x, w), -1);
    uint64_t guilty = raw_queue(&client, scaled(raw_gemm(x, x, y), MISCHIEF_FAULT), -1);
    uint64_t dependent = raw_queue(&client, raw_gemm(y, x, z), -1);
    uint64_t unrelated = raw_send(&client, raw_gemm(w, x, RAW_CHUNKS));
    uint64_t bystander = raw_send(&other, small(1));
    raw_await_status(&other, "jobs.active", 5);
    kill(worker, SIGCONT);

    RAW_OK(raw_await(&client, before));
    RAW_EXPECT(raw_await(&client, guilty), GEMMD_DEVICE_ERROR, "alone");
    RAW_EXPECT(raw_await(&client, dependent), GEMMD_SPOILED, "a:");
    RAW_OK(raw_await(&client, unrelated));
    cr_assert(raw_chunks_hold(&client, 16, 16));
    RAW_OK(raw_await(&other, bystander));
    cr_assert(raw_chunks_hold(&other, 4, 2));
    cr_assert_eq(raw_status(&client, "workers.0.restarts"), 2);
    raw_close(&other);
    daemon_fixture_stop();
}

// If the first job ran again after the second, it would find 16 in x, not 1.
Test(faults, no_job_runs_again_on_an_input_that_a_later_one_overwrote)
{
    start(NULL, NULL);
    struct raw_matrix x = raw_device(&client, 4, 4, 1), y = raw_device(&client, 4, 4, 0);
    struct raw_matrix ones = raw_device(&client, 4, 4, 1), z = raw_device(&client, 4, 4, 0);
    raw_queue(&client, raw_gemm(x, ones, y), -1);
    raw_queue(&client, raw_gemm(y, ones, x), -1);
    RAW_OK(raw_call(&client, scaled(raw_gemm(ones, ones, z), MISCHIEF_FAULT_ONCE)));
    cr_assert(raw_holds(&client, y, 4) && raw_holds(&client, x, 16));
    daemon_fixture_stop();
}

// Each of the first three jobs is too long to share a signal, and the second's goes aside.
Test(faults, no_job_runs_again_on_an_input_that_was_overwritten_before_its_signal_came)
{
    const uint64_t side = 160;
    setenv(MISCHIEF_POSING, "1", 1);
    start(NULL, NULL);
    struct raw_matrix ones = raw_device(&client, side, side, 1);
    struct raw_matrix x = raw_device(&client, side, side, 1);
    struct raw_matrix y = raw_device(&client, side, side, 0);
    struct raw_matrix z = raw_device(&client, side, side, 0);
    struct raw_matrix column = raw_device(&client, side, 1, 1);
    struct raw_matrix row = raw_device(&client, 1, side, 1);
    RAW_OK(raw_call(&client, raw_gemm(ones, ones, z)));
    const char *late = mark(MISCHIEF_LATE_SIGNAL);
    pid_t worker = raw_await_worker(&client);

    kill(worker, SIGSTOP);
    raw_queue(&client, raw_gemm(ones, ones, z), -1);
    raw_queue(&client, raw_gemm(x, ones, y), -1);
    raw_queue(&client, raw_gemm(ones, ones, z), -1);
    uint64_t last = raw_send(&client, scaled(raw_gemm(column, row, x), MISCHIEF_FAULT_ONCE));
    raw_await_status(&client, "workers.0.running", 4);
    kill(worker, SIGCONT);

    RAW_OK(raw_await(&client, last));
    cr_assert_neq(access(late, F_OK), 0, "no signal went aside");
    cr_assert(raw_holds(&client, y, (float)side) && raw_holds(&client, x, MISCHIEF_FAULT_ONCE));
    daemon_fixture_stop();
}

Test(faults, a_job_caught_updating_its_input_fails_and_one_behind_it_does_not)
{
    start(NULL, NULL);
    struct raw_matrix ones = raw_device(&client, 4, 4, 1);
    struct raw_matrix first = raw_device(&client, 4, 4, 1), second = raw_device(&client, 4, 4, 1);
    uint64_t caught =
        raw_queue(&client, scaled(in_place(raw_gemm(ones, ones, first)), MISCHIEF_FAULT_ONCE), -1);
    RAW_OK(raw_call(&client, in_place(raw_gemm(ones, ones, second))));
    RAW_EXPECT(raw_await(&client, caught), GEMMD_DEVICE_ERROR, "in place");
    RAW_EXPECT(raw_call(&client, raw_copy(RAW_CHUNKS, first)), GEMMD_SPOILED, "from");
    cr_assert(raw_holds(&client, second, 5));
    daemon_fixture_stop();
}

Test(faults, an_update_that_had_not_begun_runs_again)
{
    start(NULL, NULL);
    struct raw_matrix ones = raw_device(&client, 4, 4, 1), sum = raw_device(&client, 4, 4, 1);
    pid_t worker = raw_await_worker(&client);
    kill(worker, SIGSTOP);
    uint64_t update = raw_send(&client, in_place(raw_gemm(ones, ones, sum)));
    raw_await_status(&client, "workers.0.running", 1);
    kill(worker, SIGKILL);
    RAW_OK(raw_await(&client, update));
    cr_assert(raw_holds(&client, sum, 5));
    daemon_fixture_stop();
}

Test(faults, a_streamed_job_resumes_and_announces_each_panel_once)
{
    enum {
        SIDE = 1500,
        DEPTH = 700
    };
    start("--pool-size", "8M");
    struct raw_matrix a = raw_host(&client, SIDE, DEPTH, 1), b = raw_host(&client, DEPTH, SIDE, 1);
    struct raw_matrix d = raw_host(&client, SIDE, SIDE, 0);
    struct request request = scaled(raw_gemm(a, b, d), MISCHIEF_FAULT_THIRD_ONCE);
    request.panels = true;
    const struct raw_answer *answer = RAW_OK(raw_call(&client, request));
    cr_assert_gt(answer->panels, 3);
    cr_assert_eq(answer->panel_elements, SIDE * SIDE);
    cr_assert(raw_holds(&client, d, MISCHIEF_FAULT_THIRD_ONCE * DEPTH));
    cr_assert_eq(raw_status(&client, "workers.0.restarts"), 1);
    daemon_fixture_stop();
}

Test(faults, others_do_not_wait_while_a_suspect_goes_through_a_long_k_again)
{
    start(NULL, NULL);
    struct request endless =
        raw_long_gemm(raw_device(&client, 2, 2, 1), UINT64_C(1) << 46, RAW_CHUNKS);
    struct request cancel = raw_request(OP_CANCEL);
    cancel.target = raw_send(&client, scaled(endless, MISCHIEF_FAULT_THIRD_ONCE));
    raw_await_status(&client, "jobs.rerun", 1);
    struct raw other = raw_connect(&gemmd);
    raw_check_service(&other);
    raw_close(&other);
    RAW_OK(raw_call(&client, cancel));
    RAW_EXPECT(raw_await(&client, cancel.target), GEMMD_CANCELLED, "");
    daemon_fixture_stop();
}

Test(faults, a_job_that_kills_every_worker_partway_through_k_takes_the_blame)
{
    start(NULL, NULL);
    struct request endless =
        raw_long_gemm(raw_device(&client, 2, 2, 1), UINT64_C(1) << 46, RAW_CHUNKS);
    RAW_EXPECT(raw_call(&client, scaled(endless, MISCHIEF_FAULT_THIRD)), GEMMD_DEVICE_ERROR,
               "alone");
    cr_assert_eq(raw_status(&client, "workers.0.restarts"), 3);
    daemon_fixture_stop();
}

// The second of its two parts would add whatever the workspace held before, and write that to D.
Test(faults, sums_that_were_never_written_do_not_reach_d)
{
    start(NULL, NULL);
    struct raw_matrix d = raw_device(&client, 2, 2, 7);
    struct request request = raw_long_gemm(raw_device(&client, 2, 2, 1), (1 << 24) + 1, d);
    RAW_EXPECT(raw_call(&client, scaled(request, MISCHIEF_REFUSE_FIRST)), GEMMD_UNSUPPORTED,
               "the test refuses");
    RAW_OK(raw_call(&client, raw_about(OP_CLEAR, d, NULL)));
    cr_assert(raw_holds(&client, d, 7));
    daemon_fixture_stop();
}

Test(faults, a_named_matrix_that_a_fault_changed_is_refused)
{
    start(NULL, NULL);
    struct raw_matrix hit = raw_publish(&client, "hit", 64, 64, 1);
    struct raw_matrix missed = raw_publish(&client, "missed", 64, 64, 2);
    RAW_EXPECT(raw_call(&client, scaled(raw_gemm(raw_inline(1, 64, 1), hit, RAW_CHUNKS),
                                        MISCHIEF_SCRIBBLE_ONCE)),
               GEMMD_DEVICE_ERROR, "changed this named matrix");
    RAW_EXPECT(raw_call(&client, raw_copy(RAW_CHUNKS, hit)), GEMMD_DEVICE_ERROR, "publish it anew");
    cr_assert(raw_holds(&client, missed, 2));
    cr_assert(raw_holds(&client, raw_publish(&client, "hit", 64, 64, 3), 3));
    daemon_fixture_stop();
}

Test(faults, a_worker_that_hangs_is_replaced)
{
    start("--hang-timeout", "2");
    RAW_OK(raw_call(&client, small(MISCHIEF_HANG_ONCE)));
    cr_assert(raw_chunks_hold(&client, 4, 2 * MISCHIEF_HANG_ONCE));
    cr_assert_geq(raw_status(&client, "limits.hang-timeout.refusals"), 1);
    cr_assert(daemon_has_logged(&gemmd, "hung"));
    daemon_fixture_stop();
}

Test(faults, a_step_that_fails_fails_its_job_and_spares_the_worker)
{
    start(NULL, NULL);
    struct raw_matrix x = raw_device(&client, 4, 4, 1), y = raw_device(&client, 4, 4, 1);
    uint64_t refused = raw_queue(&client, scaled(raw_gemm(x, x, y), MISCHIEF_REFUSE), -1);
    RAW_EXPECT(raw_call(&client, raw_gemm(x, y, RAW_CHUNKS)), GEMMD_SPOILED, "b:");
    RAW_EXPECT(raw_await(&client, refused), GEMMD_UNSUPPORTED, "the test refuses");
    cr_assert_eq(raw_status(&client, "workers.0.restarts"), 0);
    daemon_fixture_stop();
}

// The refused job's D is misaligned, so it would be downloaded from a workspace that it never
// wrote.
Test(faults, in_a_convoy_only_the_job_that_fails_goes_without_its_result)
{
    enum {
        CLIENTS = 5,
        REFUSED = 2,
        M = 17,
        N = 33,
        K = 400
    };
    start(NULL, NULL);
    struct raw clients[CLIENTS];
    struct raw_matrix a[CLIENTS], b[CLIENTS], d[CLIENTS];
    uint64_t ids[CLIENTS];
    for (unsigned i = 0; i < CLIENTS; i++) {
        clients[i] = raw_connect(&gemmd);
        a[i] = raw_host(&clients[i], M, K, (float)i);
        b[i] = raw_host(&clients[i], K, N, 1);
        d[i] = raw_host(&clients[i], M, N, -1);
        cr_assert(raw_holds(&clients[i], d[i], -1));
    }
    pid_t worker = raw_await_worker(&client);
    kill(worker, SIGSTOP);
    for (unsigned i = 0; i < CLIENTS; i++) {
        ids[i] = raw_send(&clients[i],
                          scaled(raw_gemm(a[i], b[i], d[i]), i == REFUSED ? MISCHIEF_REFUSE : 1));
        raw_await_status(&client, "jobs.active", i + 1);
    }
    cr_assert_eq(raw_status(&client, "workers.0.running"), 1, "the others wait to form a convoy");
    kill(worker, SIGCONT);
    for (unsigned i = 0; i < CLIENTS; i++) {
        RAW_EXPECT(raw_await(&clients[i], ids[i]), i == REFUSED ? GEMMD_UNSUPPORTED : GEMMD_OK, "");
        for (unsigned element = 0; element < M * N; element++)
            cr_assert_eq(d[i].values[element], i == REFUSED ? -1 : (float)(i * K));
        raw_close(&clients[i]);
    }
    daemon_fixture_stop();
}

// The first few jobs fill the device, so that the others wait and are merged.
Test(faults, the_jobs_of_a_merged_launch_that_faults_run_again_singly)
{
    enum {
        CLIENTS = 9,
        FIRST_MERGED = 4,
        K = 300,
        N = 200
    };
    start(NULL, NULL);
    struct raw_matrix weights = raw_publish(&client, "weights", K, N, 1);
    struct raw clients[CLIENTS];
    uint64_t ids[CLIENTS];
    pid_t worker = raw_await_worker(&client);
    kill(worker, SIGSTOP);
    for (unsigned i = 0; i < CLIENTS; i++) {
        clients[i] = raw_connect(&gemmd);
        struct request request = raw_gemm(raw_inline(1, K, (float)i), weights, RAW_CHUNKS);
        ids[i] =
            raw_send(&clients[i], scaled(request, i < FIRST_MERGED ? i + 1 : MISCHIEF_FAULT_ONCE));
        raw_await_status(&client, "jobs.active", i + 1);
    }
    kill(worker, SIGCONT);
    for (unsigned i = 0; i < CLIENTS; i++) {
        RAW_OK(raw_await(&clients[i], ids[i]));
        unsigned alpha = i < FIRST_MERGED ? i + 1 : MISCHIEF_FAULT_ONCE;
        cr_assert(raw_chunks_hold(&clients[i], N, (float)(alpha * i * K)));
        raw_close(&clients[i]);
    }
    cr_assert_eq(raw_status(&client, "workers.0.restarts"), 1);
    cr_assert_eq(raw_status(&client, "jobs.merges"), 1);
    cr_assert_eq(raw_status(&client, "jobs.merged"), CLIENTS - FIRST_MERGED);
    daemon_fixture_stop();
}

Test(faults, when_the_driver_has_no_memory_jobs_run_in_the_reserve)
{
    enum {
        SIDE = 900,
        JOBS = 3
    };
    start("--pool-size", "64M");
    struct raw_matrix ones = raw_host(&client, SIDE, SIDE, 1), d[JOBS];
    for (unsigned i = 0; i < JOBS; i++)
        d[i] = raw_host(&client, SIDE, SIDE, 0);
    cr_assert(raw_holds(&client, ones, 1)); // so the reserve, which was asked for first, is made
    const char *crowded = mark(MISCHIEF_CROWDED);

    uint64_t ids[JOBS];
    for (unsigned i = 0; i < JOBS; i++)
        ids[i] = raw_queue(&client, scaled(raw_gemm(ones, ones, d[i]), i + 1), -1);
    for (unsigned i = 0; i < JOBS; i++) {
        RAW_OK(raw_await(&client, ids[i]));
        cr_assert(raw_holds(&client, d[i], (float)((i + 1) * SIDE)));
    }
    RAW_EXPECT(raw_call(&client, raw_allocate(1)), GEMMD_OUT_OF_MEMORY, "has taken");
    unlink(crowded);
    cr_assert(raw_holds(&client, raw_device(&client, 4, 4, 7), 7));
    daemon_fixture_stop();
}

Test(faults, without_a_worker_status_answers_and_jobs_wait_a_bounded_time)
{
    start("--worker-timeout", "0.3");
    struct raw_matrix kept = raw_device(&client, 4, 4, 7);
    const char *broken = mark(MISCHIEF_BROKEN);
    kill(raw_await_worker(&client), SIGKILL);

    RAW_EXPECT(raw_call(&client, raw_copy(RAW_CHUNKS, kept)), GEMMD_UNAVAILABLE, "no worker");
    cr_assert(raw_status_is(&client, "workers.0.state", "restarting"));
    cr_assert_lt(raw_status(&client, "workers.0.restarts"), 30, "restarts must back off");
    unlink(broken);
    raw_await_worker(&client);
    cr_assert(raw_holds(&client, kept, 7));
    daemon_fixture_stop();
}
