// The solve operation as a job: its refusals, its neighbours and its recovery. The arithmetic is
// checked by tests/python/test_lapack.py.

#include <criterion/criterion.h>
#include <gemmd.h>
#include <glob.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/raw.h"

TestSuite(solve, .timeout = 240);

// The eigenvalues of the matrix with 2 on its diagonal and -1 beside it, which are known.
struct chain {
    struct request request;
    struct raw_matrix buffer;
    double *a, *w;
};

static struct chain chain_make(struct raw *raw, int64_t n)
{
    struct chain chain = {.request = raw_request(OP_SOLVE)};
    chain.request.solve = (struct solve){ROUTINE_SYEVD, GEMMD_F64, .uplo = 'L', .job = 'V', .n = n};
    struct routine_layout layout = routine_lay_out(&chain.request.solve);
    chain.buffer = raw_host(raw, 1, layout.size / sizeof(float), 0);
    chain.request.operands[OPERAND_D].buffer = chain.buffer.spec.buffer;
    chain.a = (double *)((char *)chain.buffer.values + layout.operands[0].offset);
    chain.w = (double *)((char *)chain.buffer.values + layout.operands[1].offset);
    for (int64_t i = 0; i < n * n; i += n + 1)
        chain.a[i] = 2;
    for (int64_t i = 1; i < n * n - n; i += n + 1)
        chain.a[i] = -1;
    return chain;
}

static void chain_check(const struct chain *chain)
{
    int64_t n = chain->request.solve.n, wrong = 0;
    for (int64_t i = 0; i < n; i++)
        wrong +=
            !(fabs(chain->w[i] - 2 + 2 * cos(M_PI * (double)(i + 1) / (double)(n + 1))) <= 1e-11);
    cr_assert_eq(wrong, 0);
}

// Whether the worker's thread for solves has used any time.
static bool is_solving(pid_t worker)
{
    char pattern[48], line[512];
    glob_t threads;
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/stat", (int)worker);
    cr_assert_eq(glob(pattern, 0, NULL, &threads), 0);
    bool found = false;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        FILE *file = fopen(threads.gl_pathv[i], "re");
        const char *field =
            file && fgets(line, sizeof line, file) ? strstr(line, "(solver)") : NULL;
        for (int skipped = 0; field && skipped < 12; skipped++)
            field = strchr(field + 1, ' ');
        found |= field && strtol(field, NULL, 10) > 0;
        if (file)
            fclose(file);
    }
    globfree(&threads);
    return found;
}

static void await_solving(pid_t worker)
{
    for (int waited_ms = 0; !is_solving(worker); waited_ms++) {
        cr_assert_lt(waited_ms, DAEMON_PATIENCE_MS);
        usleep(1000);
    }
}

Test(solve, a_long_one_holds_up_no_product_and_is_cancelled_at_once)
{
    struct daemon daemon = daemon_start(NULL);
    struct raw first = raw_connect(&daemon), second = raw_connect(&daemon),
               other = raw_connect(&daemon);
    struct chain running = chain_make(&first, 3000), waiting = chain_make(&second, 10);
    uint64_t id = raw_send(&first, running.request);
    pid_t worker = raw_await_worker(&other);
    await_solving(worker);
    raw_send(&second, waiting.request);
    raw_check_service(&other);
    cr_assert_eq(raw_status(&other, "jobs.completed"), 1);

    kill(worker, SIGSTOP);
    struct request cancel = raw_request(OP_CANCEL);
    cancel.target = id;
    raw_send(&first, cancel);
    RAW_EXPECT(raw_await(&first, id), GEMMD_CANCELLED, "cancelled");
    cr_assert(running.a[0] == 2 && running.w[0] == 0);
    raw_close(&first);
    raw_close(&second);
    raw_close(&other);
    daemon_kill(&daemon);
}

Test(solve, it_runs_again_after_its_worker_dies_and_so_do_those_that_wait)
{
    struct daemon daemon = daemon_start(NULL);
    struct raw raws[] = {raw_connect(&daemon), raw_connect(&daemon), raw_connect(&daemon)};
    struct chain chains[] = {chain_make(&raws[0], 900), chain_make(&raws[1], 50),
                             chain_make(&raws[2], 1)};
    pid_t worker = raw_await_worker(&raws[2]);
    uint64_t ids[3];
    for (int i = 0; i < 3; i++) {
        ids[i] = raw_send(&raws[i], chains[i].request);
        await_solving(worker);
    }
    kill(worker, SIGKILL);
    for (int i = 0; i < 3; i++) {
        RAW_OK(raw_await(&raws[i], ids[i]));
        chain_check(&chains[i]);
        raw_close(&raws[i]);
    }
    daemon_stop(&daemon);
}

Test(solve, a_request_that_breaks_a_rule_is_refused_and_spoils_its_buffer)
{
    static const struct {
        struct solve solve;
        gemmd_code code;
        const char *text;
    } cases[] = {
        {{ROUTINE_POTRF, GEMMD_F16, .uplo = 'L', .n = 2},
         GEMMD_INVALID_ARGUMENT,
         "dtype: potrf takes"},
        {{ROUTINE_POTRF, GEMMD_F64, .n = 2}, GEMMD_INVALID_ARGUMENT, "uplo: it must be one of"},
        {{ROUTINE_GETRF, GEMMD_F64, .uplo = 'L', .m = 2, .n = 2},
         GEMMD_INVALID_ARGUMENT,
         "takes none"},
        {{ROUTINE_GETRF, GEMMD_F64, .m = 2, .n = -1}, GEMMD_INVALID_ARGUMENT, "negative"},
        {{ROUTINE_GETRF, GEMMD_F64, .m = 2}, GEMMD_INVALID_ARGUMENT, "a: it must not be empty"},
        {{ROUTINE_GETRF, GEMMD_F64, .m = 99, .n = 99},
         GEMMD_INVALID_ARGUMENT,
         "the operands end at"},
        {{ROUTINE_GETRF, GEMMD_C128, .m = INT32_MAX, .n = INT32_MAX},
         GEMMD_UNSUPPORTED,
         "fewer than"},
        {{ROUTINE_GESDD, GEMMD_F64, .job = 'S', .m = 19000, .n = 19000},
         GEMMD_UNSUPPORTED,
         "fewer than 268435456 elements"},
        {{ROUTINE_ORGQR, GEMMD_F32, .m = 1 << 24, .n = 2, .k = 2},
         GEMMD_UNSUPPORTED,
         "fewer than 16777216 rows"},
        {{ROUTINE_ORGQR, GEMMD_F64, .m = 2, .n = 2, .k = 3}, GEMMD_INVALID_ARGUMENT, "greater"},
        {{ROUTINE_GESDD, GEMMD_F64, .job = 'N', .m = 1, .n = 2}, GEMMD_UNSUPPORTED, "transpose"},
        {{ROUTINE_GETRS, GEMMD_F64, .trans = 'N', .n = 8, .k = 1},
         GEMMD_INVALID_ARGUMENT,
         "ipiv: pivot 1 is 0"},
    };
    struct daemon daemon = daemon_start(NULL);
    struct raw raw = raw_connect(&daemon);
    struct chain chain = chain_make(&raw, 20);
    struct request wrong = chain.request;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        wrong.solve = cases[i].solve;
        RAW_EXPECT(raw_call(&raw, wrong), cases[i].code, cases[i].text);
        RAW_EXPECT(raw_call(&raw, chain.request), GEMMD_SPOILED, "buffer");
        RAW_OK(raw_call(&raw, raw_about(OP_CLEAR, chain.buffer, NULL)));
    }
    wrong = chain.request;
    wrong.operands[OPERAND_D].buffer = raw_device(&raw, 100, 100, 0).spec.buffer;
    RAW_EXPECT(raw_call(&raw, wrong), GEMMD_INVALID_ARGUMENT, "raw bytes");
    RAW_OK(raw_call(&raw, chain.request));
    chain_check(&chain);
    raw_close(&raw);
    daemon_stop(&daemon);
}

// C = 3 C + 2 x xᵀ, where C is row-major and has NaN outside its triangle.
static void check_triangle(gemmd_client *client, size_t n, char uplo)
{
    double *c = malloc(n * n * sizeof *c), *x = malloc(n * sizeof *x);
    cr_assert(c && x);
    for (size_t row = 0; row < n; row++) {
        x[row] = (double)(row % 7);
        for (size_t col = 0; col < n; col++)
            c[row * n + col] = (uplo == 'L' ? col <= row : row <= col) ? (double)col : NAN;
    }
    gemmd_view column = gemmd_view_of(x, GEMMD_F64, n, 1);
    gemmd_problem problem = {sizeof problem,
                             "syr2k",
                             .uplo = uplo,
                             .trans = 'N',
                             .n = (int64_t)n,
                             .k = 1,
                             .alpha = 1,
                             .beta = 3,
                             .operands = {column, column, gemmd_view_of(c, GEMMD_F64, n, n - 1)}};
    int32_t info = -1;
    char refusal[48];
    snprintf(refusal, sizeof refusal, "c: it must be %zux%zu of f64", n, n);
    cr_assert_eq(gemmd_solve(client, &problem, &info), GEMMD_INVALID_ARGUMENT);
    cr_assert_not_null(strstr(gemmd_last_error(), refusal));
    problem.operands[2] = gemmd_view_of(c, GEMMD_F64, n, n);
    cr_assert_eq(gemmd_solve(client, &problem, &info), GEMMD_OK, "%s", gemmd_last_error());

    int wrong = info;
    for (size_t row = 0; row < n; row++) {
        for (size_t col = 0; col < n; col++) {
            double got = c[row * n + col], expected = 3 * (double)col + 2 * x[row] * x[col];
            wrong += (uplo == 'L' ? col <= row : row <= col) ? got != expected : !isnan(got);
        }
    }
    cr_assert_eq(wrong, 0, "%c, %zu", uplo, n);
    free(c);
    free(x);
}

// The largest is more than a panel, and so is copied in several tasks.
Test(solve, the_library_takes_any_layout_and_touches_only_the_triangle)
{
    static const size_t sizes[] = {2, 64, 65, 129, 256, 257, 449, 1024, 4200};
    struct daemon daemon = daemon_start(NULL);
    gemmd_client *client;
    gemmd_options options = {.size = sizeof options, .socket_path = daemon.socket};
    cr_assert_eq(gemmd_connect(&options, &client), GEMMD_OK);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        check_triangle(client, sizes[i], 'L');
        check_triangle(client, sizes[i], 'U');
    }
    gemmd_disconnect(client);
    daemon_stop(&daemon);
}

// A tall matrix of nine panels, whose LU is known: its top is twice the identity.
enum {
    TALL_ROWS = 1000003,
    TALL_COLS = 17,
    TALL_PITCH = TALL_ROWS + 2,
    TALL_BYTES = sizeof(double) * TALL_PITCH * TALL_COLS,
};

static struct {
    struct daemon daemon;
    gemmd_client *client;
    double *a;
    int32_t pivots[TALL_COLS], info;
} tall;

static double tall_element(int row, int col, bool is_factor)
{
    if (row < TALL_COLS)
        return 2 * (row == col);
    return (double)((row + col) % 13) / (is_factor && row < TALL_ROWS ? 32 : 16);
}

static void tall_start(const char *pool_size)
{
    tall.daemon = daemon_start("--pool-size", pool_size, NULL);
    gemmd_options options = {.size = sizeof options, .socket_path = tall.daemon.socket};
    cr_assert_eq(gemmd_connect(&options, &tall.client), GEMMD_OK);
    tall.a = mmap(NULL, TALL_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(tall.a, MAP_FAILED);
    for (int i = 0; i < TALL_PITCH * TALL_COLS; i++)
        tall.a[i] = tall_element(i % TALL_PITCH, i / TALL_PITCH, false);
    tall.info = -1;
}

static void tall_solve(gemmd_code expected)
{
    gemmd_problem problem = {sizeof problem, "getrf", .m = TALL_ROWS, .n = TALL_COLS};
    problem.operands[0] = gemmd_view_of(tall.a, GEMMD_F64, TALL_ROWS, TALL_COLS);
    problem.operands[0].strides[0] = 1;
    problem.operands[0].strides[1] = TALL_PITCH;
    problem.operands[1] = gemmd_view_of(tall.pivots, GEMMD_I32, TALL_COLS, 1);
    cr_assert_eq(gemmd_solve(tall.client, &problem, &tall.info), expected, "%s",
                 gemmd_last_error());
    bool solved = expected == GEMMD_OK;
    int wrong = tall.info != (solved ? 0 : -1);
    for (int i = 0; i < TALL_PITCH * TALL_COLS; i++)
        wrong += tall.a[i] != tall_element(i % TALL_PITCH, i / TALL_PITCH, solved);
    for (int i = 0; i < TALL_COLS; i++)
        wrong += tall.pivots[i] != (solved ? i + 1 : 0);
    cr_assert_eq(wrong, 0);
    gemmd_disconnect(tall.client);
}

static double tall_count_refusals(void)
{
    struct raw raw = raw_connect(&tall.daemon);
    double count = raw_status(&raw, "jobs.failed") + raw_status(&raw, "jobs.rejected");
    raw_close(&raw);
    return count;
}

Test(solve, a_large_one_crosses_in_panels)
{
    tall_start("1G");
    tall_solve(GEMMD_OK);
    cr_assert_eq(tall_count_refusals(), 0);
    daemon_stop(&tall.daemon);
}

Test(solve, a_large_one_does_without_a_device_buffer_where_there_is_no_room)
{
    tall_start("380M");
    tall_solve(GEMMD_OK);
    cr_assert_eq(tall_count_refusals(), 1);
    daemon_stop(&tall.daemon);
}

static void kill_daemon_and_allow_writing(int number)
{
    (void)number;
    kill(tall.daemon.pid, SIGKILL);
    waitid(P_PID, (id_t)tall.daemon.pid, &(siginfo_t){0}, WEXITED | WNOWAIT);
    mprotect(tall.a, TALL_BYTES, PROT_READ | PROT_WRITE);
}

Test(solve, a_daemon_that_dies_after_the_first_panel_of_results_leaves_the_operands_as_they_were)
{
    tall_start("1G");
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = kill_daemon_and_allow_writing}, NULL);
    cr_assert_eq(mprotect(tall.a, TALL_BYTES, PROT_READ), 0);
    tall_solve(GEMMD_UNAVAILABLE);
    daemon_kill(&tall.daemon);
}
