// Where a thin product runs, when stand-ins play the program's BLAS, the daemon and the clock.
#include <criterion/criterion.h>
#include <setjmp.h>
#include <stdlib.h>
#include <time.h>

#include "blas/call.h"
#include "blas/connection.h"
#include "blas/dispatch.h"

TestSuite(blas_dispatch, .timeout = 60);

static time_t now = 1, host_seconds = 10, device_seconds = 1;
static struct connection_device device = {.is_gpu = true, .rate = 55e6};
static unsigned descriptions;
static char side;

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = (struct timespec){.tv_sec = now};
    return 0;
}

bool __wrap_connection_describe(gemmd_dtype dtype, struct connection_device *found,
                                struct error *error)
{
    (void)dtype, (void)error;
    descriptions++;
    *found = device;
    return true;
}

bool __wrap_connection_multiply(const gemmd_product *product, struct error *error)
{
    (void)product, (void)error;
    now += device_seconds;
    side = 'D';
    return true;
}

static void host_dgemm(void)
{
    now += host_seconds;
    side = 'h';
}

static int64_t columns = 2;
static double output;

static const char *run_five(void)
{
    static char sides[6];
    struct host host = {"dgemm_", ROUTINE_GEMM, GEMMD_F64, .function = (void *)host_dgemm};
    struct call call = {
        &host,
        {ROUTINE_GEMM, GEMMD_F64, .trans = 'N', .trans_b = 'N', .m = 8192, .n = columns, .k = 8192,
         .alpha = {1}},
        .operands[2] = &output,
        .lds = {8192, 8192, 8192},
    };
    struct call_words words;
    call_write(&call, &words);
    for (int i = 0; i < 5; i++) {
        dispatch(&host, &words.arguments);
        sides[i] = side;
    }
    return sides;
}

Test(blas_dispatch, a_kept_call_that_proves_slow_goes)
{
    cr_assert_str_eq(run_five(), "hhDDD");
    cr_assert_eq(descriptions, 1);
}

Test(blas_dispatch, it_comes_back_if_the_device_is_slower)
{
    device_seconds = 20;
    cr_assert_str_eq(run_five(), "hhDDh");
}

Test(blas_dispatch, it_stays_if_the_card_is_known_to_be_slower)
{
    device.rate = 1;
    cr_assert_str_eq(run_five(), "hhhhh");
    cr_assert_eq(descriptions, 1);
}

Test(blas_dispatch, a_call_that_only_a_faster_card_would_get_asks_the_daemon_once)
{
    columns = 1 << 20;
    device.rate = 1;
    cr_assert_str_eq(run_five(), "hhhhh");
    cr_assert_eq(descriptions, 1);
}

Test(blas_dispatch, a_daemon_without_a_gpu_is_asked_once)
{
    device.is_gpu = false;
    cr_assert_str_eq(run_five(), "hhhhh");
    cr_assert_eq(descriptions, 1);
}

Test(blas_dispatch, without_learning_no_time_matters)
{
    setenv("GEMMD_BLAS_LEARN", "0", 1);
    cr_assert_str_eq(run_five(), "hhhhh");
    cr_assert_eq(descriptions, 0);
}

static jmp_buf handler;

static void host_error(void)
{
    longjmp(handler, 1);
}

static void run_small(bool cblas, void (*function)(void), void *c)
{
    struct host host = {"dgemm", ROUTINE_GEMM, GEMMD_F64, cblas, .function = (void *)function};
    struct call call = {
        &host,
        {ROUTINE_GEMM, GEMMD_F64, .trans = 'N', .trans_b = 'N', .m = 1, .n = 1, .k = 1},
        .operands[2] = c,
    };
    struct call_words words;
    call_write(&call, &words);
    dispatch(&host, &words.arguments);
}

Test(blas_dispatch, a_cblas_call_that_leaves_by_longjmp_does_not_keep_its_output_for_ever)
{
    if (!setjmp(handler))
        run_small(true, host_error, &output);
    run_small(false, host_dgemm, &(double){0});
    cr_assert_str_eq(run_five(), "hhDDD");
}

// Fortran adds a length for each letter, and CBLAS instead puts the layout first.
Test(blas_dispatch, every_word_of_every_routine_is_passed_on)
{
    for (enum routine routine = 0; routine < ROUTINE_COUNT; routine++) {
        const struct routine_facts *facts = &routine_table[routine];
        unsigned words = 1U + !!facts->side + !!facts->uplo + !!facts->trans + !!facts->trans_b +
                         !!facts->diag + !!facts->job + !!strstr(facts->arguments, "range");
        for (const char *at = facts->arguments; *at; at++)
            words += *at == ' ';
        cr_assert_leq(words, host_has_rare_words(routine) ? HOST_WORDS : HOST_USUAL_WORDS, "%s",
                      facts->symbols[GEMMD_C128]);
    }
}

Test(blas_dispatch, a_glance_sees_the_size_and_the_output_of_every_symbols_call)
{
    for (unsigned i = 0; i < ROUTINE_COUNT * TALLY_TYPES * 4; i++) {
        struct host host = {"", i / 4 / TALLY_TYPES, tally_types[i / 4 % TALLY_TYPES],
                            .cblas = i % 2};
        const struct routine_facts *facts = &routine_table[host.routine];
        if (!facts->symbols[host.dtype] || (facts->is_lapack && host.cblas))
            continue;
        double operands[ROUTINE_OPERANDS];
        struct call read, call = {
                              &host,
                              {host.routine, host.dtype, "LR"[i / 2 % 2], 'U', 'N', 'N', 'N',
                               "NV"[i / 2 % 2], .m = 11, .n = 7, .k = 3},
                              .operands = {operands, operands + 1, operands + 2, operands + 3},
                              .lwork = i / 2 % 2 ? -1 : 1,
                          };
        struct call_words words;
        call_write(&call, &words);
        cr_assert(call_read(&read, &host, &words.arguments));
        struct glance glance =
            glance_at(host.routine, host.dtype, host.cblas, words.arguments.words);
        cr_assert_eq(glance.flops, routine_flops(&read.solve), "%s", facts->symbols[host.dtype]);
        cr_assert_eq(glance.is_query, read.lwork == -1, "%s", facts->symbols[host.dtype]);
        if (!facts->is_lapack)
            cr_assert_eq(glance.output, (uint64_t)&operands[facts->operands[2].name ? 2 : 1], "%s",
                         facts->symbols[host.dtype]);
    }
}
