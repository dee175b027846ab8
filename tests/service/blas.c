// libgemmd_blas on what the netlib testers miss. Small whole numbers make every result exact.

#include <cblas.h>
#include <criterion/criterion.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "blas/tally.h"
#include "support/daemon.h"
#include "support/seeded.h"

static struct daemon service;
static struct tally *tally;

static void start(void)
{
    service = daemon_start(NULL);
    setenv("GEMMD_SOCKET", service.socket, 1);
    setenv("GEMMD_BLAS_MIN_FLOPS", "0", 1);
    tally = tally_create();
    cr_assert_not_null(tally);
}

TestSuite(blas, .init = start, .timeout = 240);

static uint64_t calls(enum tally_outcome outcome)
{
    return tally_total(tally, outcome).calls;
}

// C = 2 A Aᵀ + beta C, column-major, with A of n x K. C has a spare row that must stay as it is.
struct problem {
    int n;
    double beta;
    enum CBLAS_UPLO triangle; // 0 for a gemm
    double *a, *c;
};

enum {
    K = 3,
};

static double whole_number(size_t index)
{
    return (double)(seeded_hash(index) % 9) - 4;
}

static bool is_written(const struct problem *p, size_t row, size_t col)
{
    if (row == (size_t)p->n)
        return false;
    return !p->triangle || (p->triangle == CblasUpper ? row <= col : row >= col);
}

// What must not be read is NaN.
static struct problem problem_make(int n, double beta, enum CBLAS_UPLO triangle)
{
    size_t size = (size_t)n;
    struct problem p = {n, beta, triangle, calloc(size * K, sizeof(double)),
                        calloc((size + 1) * size, sizeof(double))};
    if (!p.a || !p.c)
        abort();
    for (size_t i = 0; i < size * K; i++)
        p.a[i] = whole_number(i);
    for (size_t col = 0, i = 0; col < size; col++)
        for (size_t row = 0; row <= size; row++, i++)
            p.c[i] = beta != 0 && is_written(&p, row, col) ? whole_number(i) + 0.25 : NAN;
    return p;
}

static void problem_run(const struct problem *p)
{
    if (p->triangle)
        cblas_dsyrk(CblasColMajor, p->triangle, CblasNoTrans, p->n, K, 2, p->a, p->n, p->beta, p->c,
                    p->n + 1);
    else
        cblas_dgemm(CblasColMajor, CblasNoTrans, CblasTrans, p->n, p->n, K, 2, p->a, p->n, p->a,
                    p->n, p->beta, p->c, p->n + 1);
}

// Frees the problem, and returns how many elements of C were wrong.
static size_t problem_finish(struct problem *p)
{
    size_t size = (size_t)p->n, wrong = 0;
    for (size_t col = 0, i = 0; col < size; col++) {
        for (size_t row = 0; row <= size; row++, i++) {
            if (!is_written(p, row, col)) {
                wrong += isnan(p->c[i]) ? 0 : 1;
                continue;
            }
            double expected = p->beta * (whole_number(i) + 0.25);
            for (size_t l = 0; l < K; l++)
                expected += 2 * p->a[l * size + row] * p->a[l * size + col];
            wrong += p->c[i] != expected;
        }
    }
    free(p->a);
    free(p->c);
    return wrong;
}

static size_t count_wrong(int n, double beta, enum CBLAS_UPLO triangle)
{
    struct problem problem = problem_make(n, beta, triangle);
    problem_run(&problem);
    return problem_finish(&problem);
}

Test(blas, beta_zero_never_reads_c_and_syrk_never_touches_the_other_triangle)
{
    const int sizes[] = {7, 300, 2100};
    const enum CBLAS_UPLO triangles[] = {0, CblasUpper, CblasLower};
    for (size_t size = 0; size < 3; size++)
        for (size_t triangle = 0; triangle < 3; triangle++)
            for (int beta = 0; beta <= 3; beta += 3)
                cr_assert_eq(count_wrong(sizes[size], beta, triangles[triangle]), 0,
                             "n %d, beta %d, triangle %d", sizes[size], beta, triangles[triangle]);
    cr_assert_eq(calls(TALLY_OFFLOADED), 18);
    daemon_stop(&service);
}

Test(blas, alpha_zero_reads_neither_a_nor_b)
{
    double c[] = {1, 2, 3, 4};
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, 2, 2, 5, 0, NULL, 5, NULL, 2, 3, c, 2);
    cr_assert_arr_eq(c, ((double[]){3, 6, 9, 12}), sizeof c);
    cr_assert_eq(calls(TALLY_OFFLOADED), 1);
    daemon_stop(&service);
}

Test(blas, single_precision_is_not_lowered)
{
    enum {
        N = 256
    };
    static float a[N][N], identity[N][N], c[N][N];
    for (int i = 0; i < N * N; i++) {
        a[i / N][i % N] = 1024.5F;
        identity[i / N][i % N] = i / N == i % N ? 1 : 0;
    }
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, N, N, N, 1, *a, N, *identity, N, 0, *c,
                N);
    cr_assert_arr_eq(c, a, sizeof c);
    cr_assert_eq(calls(TALLY_OFFLOADED), 1);
    daemon_stop(&service);
}

// As LAPACK's trailing updates do it: A, B and C are blocks of one array, interleaved in memory.
Test(blas, blocks_of_one_array_are_not_taken_for_an_overlap)
{
    enum {
        N = 600,
        HALF = N / 2
    };
    static double m[N][N];
    for (int i = 0; i < N * N; i++)
        m[i / N][i % N] = 1;
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, HALF, HALF, HALF, -1, &m[HALF][0], N,
                &m[0][HALF], N, 1, &m[HALF][HALF], N);
    int wrong = 0;
    for (int i = 0; i < N * N; i++)
        wrong += m[i / N][i % N] != (i / N >= HALF && i % N >= HALF ? 1 - HALF : 1);
    cr_assert_eq(wrong, 0);
    cr_assert_eq(calls(TALLY_OFFLOADED), 1);
    daemon_stop(&service);
}

static atomic_bool stopping;
static atomic_size_t thread_calls, thread_wrong;

static void *multiply_until_stopped(void *unused)
{
    for (int n = 5; !stopping; n = n * 7 % 401) {
        thread_wrong += count_wrong(n, 3, n % 2 ? CblasUpper : 0);
        thread_calls++;
    }
    return unused;
}

Test(blas, children_forked_among_busy_threads_offload_on_their_own)
{
    enum {
        THREADS = 4,
        CHILDREN = 10
    };
#ifdef __SANITIZE_ADDRESS__
    daemon_stop(&service);
    cr_skip_test("a child can inherit a lock of ASan's allocator that another thread held");
#endif
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, multiply_until_stopped, NULL), 0);

    for (int i = 0; i < CHILDREN; i++) {
        cr_assert_eq(count_wrong(200, 3, 0), 0);
        pid_t child = fork();
        if (child == 0)
            _exit(count_wrong(200, 3, 0) != 0);
        int status;
        cr_assert_eq(waitpid(child, &status, 0), child);
        cr_assert_eq(status, 0);
    }
    stopping = true;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    cr_assert_eq(thread_wrong, 0);
    cr_assert_eq(calls(TALLY_OFFLOADED), thread_calls + 2 * CHILDREN);
    daemon_stop(&service);
}

// The element starts as a whole number and a quarter, and with beta = 4 ends as a whole number.
static void *kill_once_written(void *element)
{
    double value = 0.25;
    while (value != floor(value))
        __atomic_load((double *)element, &value, __ATOMIC_RELAXED);
    kill(service.pid, SIGKILL);
    return NULL;
}

Test(blas, a_daemon_killed_in_mid_call_applies_beta_once_and_its_successor_is_used)
{
    // C is larger than all the staging memory, so its first panel is back before its last has left.
    struct problem problem = problem_make(7000, 4, 0);
    pthread_t killer;
    cr_assert_eq(pthread_create(&killer, NULL, kill_once_written, problem.c), 0);
    problem_run(&problem);
    pthread_join(killer, NULL);
    daemon_kill(&service);
    cr_assert_eq(problem_finish(&problem), 0);
    cr_assert_eq(calls(TALLY_FAILED), 1);

    cr_assert_eq(count_wrong(50, 3, CblasLower), 0);
    cr_assert_eq(calls(TALLY_NO_DAEMON), 1);

    service = daemon_start(NULL);
    setenv("GEMMD_SOCKET", service.socket, 1);
    cr_assert_eq(count_wrong(50, 3, 0), 0);
    cr_assert_eq(calls(TALLY_OFFLOADED), 1);
    daemon_stop(&service);
}
