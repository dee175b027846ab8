// Who does the parts of a copy, when stand-ins play the program's BLAS, the cores and the clock.
#include <criterion/criterion.h>
#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "blas/gather.h"
#include "blas/policy.h"

enum {
    COUNT = 1031,
    STEP = 9,
    RUN = 64, // calls before the first that is shared
};

static _Atomic int64_t now_ns = 1000000000, whole_ns = 30000, share_ns;
static atomic_int parts, helped; // in the last call
static unsigned blas_threads = 3;
static pthread_t caller;
static double matrix[2 * COUNT * STEP], vector[COUNT];

static void start(void)
{
    caller = pthread_self();
}

TestSuite(blas_gather, .init = start, .timeout = 120);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    sched_yield(); // for those who spin, since it stands still
    int64_t ns = now_ns;
    *time = (struct timespec){ns / 1000000000, ns % 1000000000};
    return 0;
}

void __wrap_policy_count_cores(struct policy *policy)
{
    *policy = (struct policy){.cores = 16, .threads = blas_threads};
}

// The caller's share lasts until the helpers have done theirs.
static void host_dcopy(const int32_t *count, const double *from, const int32_t *from_step,
                       double *to, const int32_t *to_step)
{
    for (int64_t i = 0; i < *count; i++)
        to[i * *to_step] = from[i * *from_step];
    parts++;
    if (!pthread_equal(pthread_self(), caller)) {
        helped++;
        return;
    }
    while (*count < COUNT && helped < (int)blas_threads - 1)
        sched_yield();
    now_ns += *count < COUNT ? share_ns : whole_ns;
}

// Returns the number of parts.
static int copy(const double *from, int32_t from_step, double *to, int32_t to_step)
{
    static struct host host = {"dcopy_", .dtype = GEMMD_F64, .function = (void *)host_dcopy};
    parts = helped = 0;
    gather_copy(&(int32_t){COUNT}, from, &from_step, to, &to_step, &host);
    return parts;
}

static int copy_rows(int rows)
{
    int all = 0;
    for (int i = 0; i < rows; i++)
        all += copy(matrix, STEP, vector, 1);
    return all;
}

static int count_threads(void)
{
    DIR *folder = opendir("/proc/self/task");
    int count = 0;
    cr_assert_not_null(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

Test(blas_gather, a_run_of_slow_calls_is_shared_and_every_element_is_copied)
{
    cr_assert_eq(copy_rows(RUN), RUN);
    for (int i = 0; i < COUNT * STEP; i++)
        matrix[i] = i;
    cr_assert_eq(copy(matrix + 1, STEP, vector, 1), 3);
    cr_assert_eq(helped, 2);
    cr_assert_eq(copy(vector, 1, matrix + 2, STEP), 3);
    int wrong = matrix[COUNT * STEP + 2] != 0;
    for (int i = 0; i < COUNT * STEP; i++)
        wrong += matrix[i] != i - (i % STEP == 2);
    cr_assert_eq(wrong, 0);
}

Test(blas_gather, quick_calls_and_those_far_apart_start_no_thread)
{
    for (int i = 0; i < 2 * RUN; i++) {
        now_ns += 2000000;
        cr_assert_eq(copy_rows(1), 1);
    }
    whole_ns = 10000;
    cr_assert_eq(copy_rows(2 * RUN), 2 * RUN);
}

Test(blas_gather, a_blas_with_one_thread_gets_no_more)
{
    blas_threads = 1;
    cr_assert_eq(copy_rows(2 * RUN), 2 * RUN);
}

Test(blas_gather, dense_backward_and_overlapping_copies_stay_whole)
{
    cr_assert_eq(copy_rows(RUN + 1), RUN + 3);
    cr_assert_eq(copy(matrix, 2, vector, 1), 1);
    cr_assert_eq(copy(matrix, 0, matrix + 1, STEP), 1);
    cr_assert_eq(copy(matrix + (ptrdiff_t)COUNT * STEP, -STEP, vector, 1), 1);
    cr_assert_eq(copy(matrix, STEP, matrix + STEP, STEP), 1);
}

Test(blas_gather, the_helpers_end_with_the_run)
{
    int before = count_threads();
    copy_rows(RUN + 1);
    cr_assert_gt(count_threads(), before);
    int during = count_threads();
    now_ns += 2000000;
    while (count_threads() > during - 2)
        sched_yield();
    cr_assert_eq(copy_rows(RUN + 1), RUN + 3);
}

Test(blas_gather, helpers_that_lose_time_stay_away_for_a_while)
{
    share_ns = 900000;
    cr_assert_eq(copy_rows(RUN + 6), RUN + 6 * 3);
    cr_assert_eq(copy_rows(2 * RUN), 2 * RUN);
    now_ns += 1000000000;
    cr_assert_eq(copy_rows(RUN + 1), RUN + 3);
}

Test(blas_gather, helpers_that_have_gained_time_outlast_one_long_call)
{
    cr_assert_eq(copy_rows(RUN + 100), RUN + 300);
    share_ns = 7000000;
    cr_assert_eq(copy_rows(1), 3);
    share_ns = 0;
    cr_assert_eq(copy_rows(1), 3);
}

Test(blas_gather, a_forked_child_counts_on_no_helper)
{
    copy_rows(RUN + 1);
    pid_t child = fork();
    if (child == 0)
        _exit(copy_rows(1));
    int status;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(WEXITSTATUS(status), 1);
}
