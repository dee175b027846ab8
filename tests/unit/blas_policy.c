#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <stdlib.h>

#include "blas/policy.h"

TestSuite(blas_policy, .timeout = 60);

static enum tally_outcome judge_dgemm(struct policy policy, int64_t m, int64_t n, int64_t k)
{
    static const double one = 1;
    struct call call = {.dtype = GEMMD_F64, .trans_a = 'N', .trans_b = 'N', .beta = &one};
    call.m = call.lda = call.ldc = m;
    call.n = n;
    call.k = call.ldb = k;
    return policy_judge(&policy, &call);
}

Test(blas_policy, a_thin_panel_stays_however_many_operations_it_has)
{
    struct policy policy = {.cores = 16};
    cr_assert_eq(judge_dgemm(policy, 50000, 50000, 32), TALLY_THIN);
    cr_assert_eq(judge_dgemm(policy, 4096, 4096, 4096), TALLY_OFFLOADED);
}

Test(blas_policy, more_cores_keep_more_work)
{
    cr_assert_eq(judge_dgemm((struct policy){.cores = 2}, 1024, 1024, 1024), TALLY_OFFLOADED);
    cr_assert_eq(judge_dgemm((struct policy){.cores = 64}, 1024, 1024, 1024), TALLY_THIN);
}

Test(blas_policy, the_variable_is_the_only_rule_but_invalid_calls_stay)
{
    setenv("GEMMD_BLAS_MIN_FLOPS", "2e3", 1);
    struct policy policy = policy_from_environment();
    cr_assert_eq(policy.min_flops, 2000);
    cr_assert_eq(judge_dgemm(policy, 1000, 1, 1), TALLY_OFFLOADED);
    cr_assert_eq(judge_dgemm(policy, 1000, -1, 1), TALLY_INVALID);
}

Test(blas_policy, a_value_that_is_no_count_is_ignored, .init = cr_redirect_stderr)
{
    const char *values[] = {"lots", "1G", "-1", "nan"};
    for (size_t i = 0; i < sizeof values / sizeof *values; i++) {
        setenv("GEMMD_BLAS_MIN_FLOPS", values[i], 1);
        cr_assert_not(policy_from_environment().forced, "%s", values[i]);
    }
}
