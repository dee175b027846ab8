#include <criterion/criterion.h>
#include <math.h>

#include "blas/experience.h"

TestSuite(blas_experience, .timeout = 60);

static const struct solve THIN = {ROUTINE_GEMM, GEMMD_F64, .trans = 'N',
                                  .m = 40960,   .n = 60,   .k = 2048};
static const struct forecast FORECAST = {.host_us = 10, .device_us = 60};
static struct experience experience = EXPERIENCE_NONE;

// Where each of some calls ran, as h or D, if they take these times.
static const char *run(unsigned calls, double host_us, double device_us)
{
    static char sides[64];
    for (unsigned i = 0; i < calls; i++) {
        bool goes = experience_prefers_device(&experience, &THIN, FORECAST);
        experience_note(&experience, &THIN, FORECAST, goes, goes ? device_us : host_us);
        sides[i] = goes ? 'D' : 'h';
    }
    sides[calls] = 0;
    return sides;
}

Test(blas_experience, calls_that_are_not_clearly_slower_stay)
{
    cr_assert_str_eq(run(10, 70, 1), "hhhhhhhhhh");
}

Test(blas_experience, slow_calls_go_and_the_cpu_is_tried_ever_more_rarely)
{
    cr_assert_str_eq(run(20, 100, 40), "hh"
                                       "DDDhDDDhDDDDDDDhDD");
}

Test(blas_experience, a_device_that_measures_slower_loses_them_again)
{
    cr_assert_str_eq(run(12, 100, 110), "hh"
                                        "DDhDhhhDhh");
}

Test(blas_experience, a_device_that_is_hardly_faster_loses_them_again)
{
    cr_assert_str_eq(run(12, 100, 90), "hh"
                                       "DDhDhhhDhh");
}

Test(blas_experience, a_device_that_fails_loses_them_again)
{
    cr_assert_str_eq(run(12, 100, INFINITY), "hh"
                                             "DDhDhhhDhh");
}

Test(blas_experience, one_stray_call_on_the_cpu_changes_nothing)
{
    for (int i = 0; i < 3; i++) {
        cr_assert_str_eq(run(1, 1e6, 40), "h");
        cr_assert_str_eq(run(1, 10, 40), "h");
    }
}

Test(blas_experience, a_slow_first_call_on_the_device_changes_nothing)
{
    cr_assert_str_eq(run(3, 100, 1e6), "hhD");
    cr_assert_str_eq(run(6, 100, 40), "DDhDDD");
}

Test(blas_experience, a_slow_spell_of_the_cpu_is_forgotten)
{
    cr_assert_str_eq(run(2, 1e6, 40), "hh");
    cr_assert_str_eq(run(12, 10, 40), "DDDhhhhhhhhh");
}

Test(blas_experience, a_slow_spell_of_the_device_is_forgotten)
{
    cr_assert_str_eq(run(5, 100, 1e6), "hhDDh");
    cr_assert_str_eq(run(4, 100, 40), "DDDD");
}

// As in a randomised PCA of 40960 x 2048, on 16 cores with an H100.
Test(blas_experience, a_large_thin_call_is_tried_once_a_good_bus_would_win)
{
    const struct policy policy = {.cores = 16, .threads = 16};
    double bytes = 8.0 * (40960 * 2048 + (40960 + 2048) * 60);
    struct forecast forecast = policy_forecast(&policy, &THIN, bytes, 55e6);
    for (int ms = 45; ms <= 55; ms += 10) {
        experience_note(&experience, &THIN, forecast, false, 1e3 * ms);
        experience_note(&experience, &THIN, forecast, false, 1e3 * ms);
        cr_assert_eq(experience_prefers_device(&experience, &THIN, forecast), ms == 55);
    }
}

Test(blas_experience, only_like_calls_share_it)
{
    run(2, 100, 40);
    struct solve others[] = {THIN, THIN, THIN, THIN, THIN, THIN}, like = THIN;
    others[0].routine = ROUTINE_SYRK;
    others[1].dtype = GEMMD_F32;
    others[2].trans = 'T';
    others[3].m *= 2;
    others[4].n *= 2;
    others[5].k *= 2;
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        cr_assert_not(experience_prefers_device(&experience, &others[i], FORECAST), "%zu", i);
    like.n = 50;
    cr_assert(experience_prefers_device(&experience, &like, FORECAST));
}

Test(blas_experience, the_oldest_kind_makes_way_and_leaves_nothing_behind)
{
    run(2, 100, 40);
    for (int i = 0; i < EXPERIENCE_KINDS; i++) {
        struct solve other = {ROUTINE_GETRF, GEMMD_F64, .m = 2L << i / 8, .n = 2L << i % 8};
        cr_assert_not(experience_prefers_device(&experience, &other, FORECAST));
    }
    cr_assert_str_eq(run(3, 100, 40), "hhD");
}
