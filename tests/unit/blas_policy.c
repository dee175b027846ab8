#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <stdlib.h>

#include "blas/policy.h"
#include "blas/product.h"

TestSuite(blas_policy, .timeout = 60);

static const double H100 = 55e6, SLOW_CARD = 0.5e6; // f64 operations a microsecond

static bool goes(unsigned cores, double rate, enum routine routine, int64_t m, int64_t n, int64_t k)
{
    struct policy policy = {.cores = cores, .threads = cores};
    struct call call = {.solve = {routine, GEMMD_F64, .trans = 'N', .m = m, .n = n, .k = k}};
    return policy_prefers_device(&policy, &call.solve, product_bytes(&call), rate);
}

Test(blas_policy, a_thin_panel_stays_however_many_operations_it_has)
{
    cr_assert_not(goes(16, H100, ROUTINE_GEMM, 50000, 50000, 32));
    cr_assert(goes(16, H100, ROUTINE_GEMM, 2048, 2048, 2048));
}

Test(blas_policy, a_tall_syrk_goes)
{
    cr_assert(goes(16, H100, ROUTINE_SYRK, 0, 2048, 40960));
}

Test(blas_policy, more_cores_keep_more_work)
{
    cr_assert(goes(2, H100, ROUTINE_GEMM, 1024, 1024, 1024));
    cr_assert_not(goes(64, H100, ROUTINE_GEMM, 1024, 1024, 1024));
}

Test(blas_policy, a_card_with_slow_f64_gets_only_what_it_would_do_faster)
{
    cr_assert_not(goes(16, SLOW_CARD, ROUTINE_GEMM, 8192, 8192, 8192));
    cr_assert(goes(2, SLOW_CARD, ROUTINE_GEMM, 8192, 8192, 8192));
}

Test(blas_policy, the_variable_is_the_only_rule)
{
    setenv("GEMMD_BLAS_MIN_FLOPS", "2e3", 1);
    struct policy policy = policy_from_environment();
    cr_assert_eq(policy.min_flops, 2000);
    struct solve solve = {ROUTINE_GEMM, GEMMD_F64, .m = 1000, .n = 1, .k = 1};
    cr_assert(policy_prefers_device(&policy, &solve, 1e9, SLOW_CARD));
}

Test(blas_policy, a_value_that_is_no_count_is_ignored, .init = cr_redirect_stderr)
{
    const char *values[] = {"lots", "1G", "-1", "nan"};
    for (size_t i = 0; i < sizeof values / sizeof *values; i++) {
        setenv("GEMMD_BLAS_MIN_FLOPS", values[i], 1);
        cr_assert_not(policy_from_environment().forced, "%s", values[i]);
    }
}

Test(blas_policy, learning_can_be_turned_off)
{
    unsetenv("GEMMD_BLAS_LEARN");
    cr_assert(policy_from_environment().learns);
    setenv("GEMMD_BLAS_LEARN", "0", 1);
    cr_assert_not(policy_from_environment().learns);
}
