// The functions that programs call. This file is compiled once for each way of naming BLAS: with
// integers of type BLAS_INTEGER, and each name put between BLAS_PREFIX and BLAS_SUFFIX by the
// build.

#include "dispatch.h"

typedef BLAS_INTEGER integer;

static struct host host = {.prefix = BLAS_PREFIX, .suffix = BLAS_SUFFIX};

static inline __attribute__((always_inline)) void
entry_gemm(gemmd_dtype dtype, bool cblas, int order, int trans_a, int trans_b, integer m, integer n,
           integer k, const void *alpha, const void *a, integer lda, const void *b, integer ldb,
           const void *beta, void *c, integer ldc)
{
    dispatch_call(&(struct call){&host, CALL_GEMM, dtype, cblas, order, 0, trans_a, trans_b, m, n,
                                 k, alpha, a, b, beta, c, lda, ldb, ldc});
}

static inline __attribute__((always_inline)) void
entry_syrk(gemmd_dtype dtype, bool cblas, int order, int uplo, int trans, integer n, integer k,
           const void *alpha, const void *a, integer lda, const void *beta, void *c, integer ldc)
{
    dispatch_call(&(struct call){&host, CALL_SYRK, dtype, cblas, order, uplo, trans, 0, n, n, k,
                                 alpha, a, NULL, beta, c, lda, 0, ldc});
}

#pragma GCC visibility push(default)

// Fortran

void sgemm_(const char *trans_a, const char *trans_b, const integer *m, const integer *n,
            const integer *k, const void *alpha, const void *a, const integer *lda, const void *b,
            const integer *ldb, const void *beta, void *c, const integer *ldc)
{
    entry_gemm(GEMMD_F32, false, 0, *trans_a, *trans_b, *m, *n, *k, alpha, a, *lda, b, *ldb, beta,
               c, *ldc);
}

void dgemm_(const char *trans_a, const char *trans_b, const integer *m, const integer *n,
            const integer *k, const void *alpha, const void *a, const integer *lda, const void *b,
            const integer *ldb, const void *beta, void *c, const integer *ldc)
{
    entry_gemm(GEMMD_F64, false, 0, *trans_a, *trans_b, *m, *n, *k, alpha, a, *lda, b, *ldb, beta,
               c, *ldc);
}

void cgemm_(const char *trans_a, const char *trans_b, const integer *m, const integer *n,
            const integer *k, const void *alpha, const void *a, const integer *lda, const void *b,
            const integer *ldb, const void *beta, void *c, const integer *ldc)
{
    entry_gemm(GEMMD_C64, false, 0, *trans_a, *trans_b, *m, *n, *k, alpha, a, *lda, b, *ldb, beta,
               c, *ldc);
}

void zgemm_(const char *trans_a, const char *trans_b, const integer *m, const integer *n,
            const integer *k, const void *alpha, const void *a, const integer *lda, const void *b,
            const integer *ldb, const void *beta, void *c, const integer *ldc)
{
    entry_gemm(GEMMD_C128, false, 0, *trans_a, *trans_b, *m, *n, *k, alpha, a, *lda, b, *ldb, beta,
               c, *ldc);
}

void ssyrk_(const char *uplo, const char *trans, const integer *n, const integer *k,
            const void *alpha, const void *a, const integer *lda, const void *beta, void *c,
            const integer *ldc)
{
    entry_syrk(GEMMD_F32, false, 0, *uplo, *trans, *n, *k, alpha, a, *lda, beta, c, *ldc);
}

void dsyrk_(const char *uplo, const char *trans, const integer *n, const integer *k,
            const void *alpha, const void *a, const integer *lda, const void *beta, void *c,
            const integer *ldc)
{
    entry_syrk(GEMMD_F64, false, 0, *uplo, *trans, *n, *k, alpha, a, *lda, beta, c, *ldc);
}

void csyrk_(const char *uplo, const char *trans, const integer *n, const integer *k,
            const void *alpha, const void *a, const integer *lda, const void *beta, void *c,
            const integer *ldc)
{
    entry_syrk(GEMMD_C64, false, 0, *uplo, *trans, *n, *k, alpha, a, *lda, beta, c, *ldc);
}

void zsyrk_(const char *uplo, const char *trans, const integer *n, const integer *k,
            const void *alpha, const void *a, const integer *lda, const void *beta, void *c,
            const integer *ldc)
{
    entry_syrk(GEMMD_C128, false, 0, *uplo, *trans, *n, *k, alpha, a, *lda, beta, c, *ldc);
}

// CBLAS

void cblas_sgemm(int order, int trans_a, int trans_b, integer m, integer n, integer k, float alpha,
                 const void *a, integer lda, const void *b, integer ldb, float beta, void *c,
                 integer ldc)
{
    entry_gemm(GEMMD_F32, true, order, trans_a, trans_b, m, n, k, &alpha, a, lda, b, ldb, &beta, c,
               ldc);
}

void cblas_dgemm(int order, int trans_a, int trans_b, integer m, integer n, integer k, double alpha,
                 const void *a, integer lda, const void *b, integer ldb, double beta, void *c,
                 integer ldc)
{
    entry_gemm(GEMMD_F64, true, order, trans_a, trans_b, m, n, k, &alpha, a, lda, b, ldb, &beta, c,
               ldc);
}

void cblas_cgemm(int order, int trans_a, int trans_b, integer m, integer n, integer k,
                 const void *alpha, const void *a, integer lda, const void *b, integer ldb,
                 const void *beta, void *c, integer ldc)
{
    entry_gemm(GEMMD_C64, true, order, trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c,
               ldc);
}

void cblas_zgemm(int order, int trans_a, int trans_b, integer m, integer n, integer k,
                 const void *alpha, const void *a, integer lda, const void *b, integer ldb,
                 const void *beta, void *c, integer ldc)
{
    entry_gemm(GEMMD_C128, true, order, trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c,
               ldc);
}

void cblas_ssyrk(int order, int uplo, int trans, integer n, integer k, float alpha, const void *a,
                 integer lda, float beta, void *c, integer ldc)
{
    entry_syrk(GEMMD_F32, true, order, uplo, trans, n, k, &alpha, a, lda, &beta, c, ldc);
}

void cblas_dsyrk(int order, int uplo, int trans, integer n, integer k, double alpha, const void *a,
                 integer lda, double beta, void *c, integer ldc)
{
    entry_syrk(GEMMD_F64, true, order, uplo, trans, n, k, &alpha, a, lda, &beta, c, ldc);
}

void cblas_csyrk(int order, int uplo, int trans, integer n, integer k, const void *alpha,
                 const void *a, integer lda, const void *beta, void *c, integer ldc)
{
    entry_syrk(GEMMD_C64, true, order, uplo, trans, n, k, alpha, a, lda, beta, c, ldc);
}

void cblas_zsyrk(int order, int uplo, int trans, integer n, integer k, const void *alpha,
                 const void *a, integer lda, const void *beta, void *c, integer ldc)
{
    entry_syrk(GEMMD_C128, true, order, uplo, trans, n, k, alpha, a, lda, beta, c, ldc);
}

#pragma GCC visibility pop
