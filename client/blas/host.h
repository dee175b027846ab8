// The program's own BLAS: finds its functions, and makes calls on them. The calls are inline, for
// the reason that dispatch.h gives.
#pragma once

#include <stdatomic.h>

#include "call.h"

// One way of naming BLAS, such as scipy_cblas_dgemm64_, and the functions found under it so far.
struct host {
    const char *prefix, *suffix;
    _Atomic(void *) functions[2][2][GEMMD_C128 + 1]; // by call.cblas, routine and dtype
};

// Aborts if the program has no such function: BLAS has no way to report a failure.
void *host_find(struct call call);

// Integers are always passed as 64 bits. A BLAS that expects 32 reads the low half, whether it is
// given a value or an address, so one set of signatures serves both.
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void *) == 8,
               "integers of either width must share their low half and their argument slot");

typedef void fortran_gemm(const char *, const char *, const int64_t *, const int64_t *,
                          const int64_t *, const void *, const void *, const int64_t *,
                          const void *, const int64_t *, const void *, void *, const int64_t *,
                          size_t, size_t);
typedef void fortran_syrk(const char *, const char *, const int64_t *, const int64_t *,
                          const void *, const void *, const int64_t *, const void *, void *,
                          const int64_t *, size_t, size_t);
typedef void float_gemm(int, int, int, int64_t, int64_t, int64_t, float, const void *, int64_t,
                        const void *, int64_t, float, void *, int64_t);
typedef void double_gemm(int, int, int, int64_t, int64_t, int64_t, double, const void *, int64_t,
                         const void *, int64_t, double, void *, int64_t);
typedef void complex_gemm(int, int, int, int64_t, int64_t, int64_t, const void *, const void *,
                          int64_t, const void *, int64_t, const void *, void *, int64_t);
typedef void float_syrk(int, int, int, int64_t, int64_t, float, const void *, int64_t, float,
                        void *, int64_t);
typedef void double_syrk(int, int, int, int64_t, int64_t, double, const void *, int64_t, double,
                         void *, int64_t);
typedef void complex_syrk(int, int, int, int64_t, int64_t, const void *, const void *, int64_t,
                          const void *, void *, int64_t);

static inline __attribute__((always_inline)) void host_run_fortran(void *function,
                                                                   const struct call *c)
{
    char uplo = (char)c->uplo, trans_a = (char)c->trans_a, trans_b = (char)c->trans_b;
    // The last two arguments are the lengths of the two strings.
    if (c->routine == CALL_GEMM)
        ((fortran_gemm *)function)(&trans_a, &trans_b, &c->m, &c->n, &c->k, c->alpha, c->a, &c->lda,
                                   c->b, &c->ldb, c->beta, c->c, &c->ldc, 1, 1);
    else
        ((fortran_syrk *)function)(&uplo, &trans_a, &c->n, &c->k, c->alpha, c->a, &c->lda, c->beta,
                                   c->c, &c->ldc, 1, 1);
}

static inline __attribute__((always_inline)) void host_run_cblas_gemm(void *function,
                                                                      const struct call *c)
{
    if (c->dtype == GEMMD_F32)
        ((float_gemm *)function)(c->order, c->trans_a, c->trans_b, c->m, c->n, c->k,
                                 *(const float *)c->alpha, c->a, c->lda, c->b, c->ldb,
                                 *(const float *)c->beta, c->c, c->ldc);
    else if (c->dtype == GEMMD_F64)
        ((double_gemm *)function)(c->order, c->trans_a, c->trans_b, c->m, c->n, c->k,
                                  *(const double *)c->alpha, c->a, c->lda, c->b, c->ldb,
                                  *(const double *)c->beta, c->c, c->ldc);
    else
        ((complex_gemm *)function)(c->order, c->trans_a, c->trans_b, c->m, c->n, c->k, c->alpha,
                                   c->a, c->lda, c->b, c->ldb, c->beta, c->c, c->ldc);
}

static inline __attribute__((always_inline)) void host_run_cblas_syrk(void *function,
                                                                      const struct call *c)
{
    if (c->dtype == GEMMD_F32)
        ((float_syrk *)function)(c->order, c->uplo, c->trans_a, c->n, c->k,
                                 *(const float *)c->alpha, c->a, c->lda, *(const float *)c->beta,
                                 c->c, c->ldc);
    else if (c->dtype == GEMMD_F64)
        ((double_syrk *)function)(c->order, c->uplo, c->trans_a, c->n, c->k,
                                  *(const double *)c->alpha, c->a, c->lda, *(const double *)c->beta,
                                  c->c, c->ldc);
    else
        ((complex_syrk *)function)(c->order, c->uplo, c->trans_a, c->n, c->k, c->alpha, c->a,
                                   c->lda, c->beta, c->c, c->ldc);
}

static inline __attribute__((always_inline)) void host_run(const struct call *call)
{
    _Atomic(void *) *known = &call->host->functions[call->cblas][call->routine][call->dtype];
    void *function = atomic_load_explicit(known, memory_order_acquire);
    if (!function) {
        function = host_find(*call);
        atomic_store_explicit(known, function, memory_order_release);
    }

    if (!call->cblas)
        host_run_fortran(function, call);
    else if (call->routine == CALL_GEMM)
        host_run_cblas_gemm(function, call);
    else
        host_run_cblas_syrk(function, call);
}
