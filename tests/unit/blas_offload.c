// A daemon that fails after any set of panels must leave the same C as the program's own BLAS
// computes alone. The operands are small whole numbers, so "the same" is bit for bit.

#include <complex.h>
#include <criterion/criterion.h>
#include <stdlib.h>

#include "blas/host.h"
#include "blas/offload.h"
#include "support/seeded.h"

TestSuite(blas_offload, .timeout = 120);

static uint64_t seed = 1;
static int jobs_before_failure;

static double complex element(const gemmd_view *view, uint64_t row, uint64_t col)
{
    int64_t index = (int64_t)row * view->strides[0] + (int64_t)col * view->strides[1];
    if (view->dtype == GEMMD_F64)
        return ((double *)view->data)[index];
    double complex value = ((double complex *)view->data)[index];
    return view->flags & GEMMD_CONJUGATE ? conj(value) : value;
}

static void compute_element(const gemmd_product *p, uint64_t row, uint64_t col)
{
    double complex sum = 0;
    for (uint64_t i = 0; i < p->a.shape[1]; i++)
        sum += element(&p->a, row, i) * element(&p->b, i, col);
    sum *= p->alpha + p->alpha_imaginary * I;
    if (p->c.data)
        sum += (p->beta + p->beta_imaginary * I) * element(&p->c, row, col);

    int64_t index = (int64_t)row * p->d.strides[0] + (int64_t)col * p->d.strides[1];
    if (p->d.dtype == GEMMD_F64)
        ((double *)p->d.data)[index] = creal(sum);
    else
        ((double complex *)p->d.data)[index] = sum;
}

// Cuts the panel at random, and if the job is failing leaves some of the pieces undone.
static void compute_panel(const gemmd_product *product, gemmd_panel panel, int cuts, bool failing)
{
    uint64_t axis = 1 + seeded_below(&seed, 2);
    if (cuts > 0 && panel.shape[axis] > 1) {
        gemmd_panel rest = panel;
        panel.shape[axis] = 1 + seeded_below(&seed, panel.shape[axis] - 1);
        rest.origin[axis] += panel.shape[axis];
        rest.shape[axis] -= panel.shape[axis];
        bool backwards = seeded_one_in(&seed, 2);
        compute_panel(product, backwards ? rest : panel, cuts - 1, failing);
        compute_panel(product, backwards ? panel : rest, cuts - 1, failing);
    } else if (!failing || seeded_one_in(&seed, 2)) {
        for (uint64_t row = 0; row < panel.shape[1]; row++)
            for (uint64_t col = 0; col < panel.shape[2]; col++)
                compute_element(product, panel.origin[1] + row, panel.origin[2] + col);
        if (product->on_panel)
            product->on_panel(product->context, &panel);
    }
}

gemmd_code __wrap_gemmd_multiply(gemmd_client *client, const gemmd_product *product,
                                 gemmd_result *result)
{
    (void)client;
    (void)result;
    cr_assert_geq(jobs_before_failure, 0, "a job was sent after one had failed");
    bool failing = jobs_before_failure-- == 0;
    gemmd_panel whole = {.shape = {1, product->d.shape[0], product->d.shape[1]}};
    compute_panel(product, whole, 6, failing);
    return failing ? GEMMD_UNAVAILABLE : GEMMD_OK;
}

static double *whole_numbers(size_t count)
{
    double *values = malloc(count * sizeof *values);
    cr_assert_not_null(values);
    for (size_t i = 0; i < count; i++)
        values[i] = (double)seeded_below(&seed, 9) - 4;
    return values;
}

// Fills in the call's operands, all with the leading dimension `ld`, and compares the two ways.
static void check_call(struct call call, int64_t ld, int good_jobs, gemmd_code expected_code)
{
    static struct host host = {.prefix = "", .suffix = ""};
    static const double alpha[] = {2, -1}, beta[] = {3, 1};
    size_t count = (size_t)(ld * ld * call_element_size(&call)) / sizeof(double);
    double *a = whole_numbers(count), *c = whole_numbers(count), *expected = whole_numbers(count);
    memcpy(expected, c, count * sizeof *c);

    call.host = &host;
    call.alpha = alpha;
    call.beta = beta;
    call.a = call.b = a;
    call.lda = call.ldb = call.ldc = ld;
    cr_assert(call_is_valid(&call));
    call.c = expected;
    host_run(&call);
    call.c = c;
    jobs_before_failure = good_jobs;
    cr_assert_eq(offload_call(NULL, &call), expected_code);

    size_t i = 0;
    while (i < count && c[i] == expected[i])
        i++;
    cr_assert_eq(i, count, "order %d, uplo %d, trans %d and %d: C[%zu] is %g, not %g", call.order,
                 call.uplo, call.trans_a, call.trans_b, i, c[i], expected[i]);
    free(a);
    free(c);
    free(expected);
}

Test(blas_offload, a_failed_gemm_applies_beta_once_to_every_element)
{
    for (int round = 0; round < 400; round++) {
        bool cblas = seeded_one_in(&seed, 2);
        const int transposes[] = {cblas ? 111 : 'n', cblas ? 112 : 'T', cblas ? 113 : 'c'};
        struct call call = {.routine = CALL_GEMM, .cblas = cblas};
        call.dtype = seeded_one_in(&seed, 2) ? GEMMD_F64 : GEMMD_C128;
        call.order = 101 + (int)seeded_below(&seed, 2);
        call.trans_a = SEEDED_PICK(&seed, transposes);
        call.trans_b = SEEDED_PICK(&seed, transposes);
        call.m = (int64_t)seeded_below(&seed, 40);
        call.n = (int64_t)seeded_below(&seed, 40);
        call.k = (int64_t)seeded_below(&seed, 10);
        check_call(call, 41, 0, GEMMD_UNAVAILABLE);
    }
}

// Once halved, it is three jobs: a square, the block between, and a square.
Test(blas_offload, a_halved_syrk_is_right_wherever_it_fails)
{
    for (int form = 0; form < 8; form++) {
        struct call call = {.routine = CALL_SYRK, .dtype = GEMMD_F64, .cblas = true, .k = 2};
        call.order = 101 + (form & 1);
        call.uplo = 121 + (form >> 1 & 1);
        call.trans_a = 111 + (form >> 2);
        call.m = call.n = OFFLOAD_SQUARE + 1;
        int good_jobs = (form + form / 4) % 4;
        check_call(call, call.n + 1, good_jobs, good_jobs == 3 ? GEMMD_OK : GEMMD_UNAVAILABLE);
    }
}
