// One call of gemm or syrk, with its arguments as the program gave them, so that the program's own
// BLAS can be given the same. The program owns all the memory.
#pragma once

#include <gemmd.h>
#include <stdbool.h>
#include <stdint.h>

enum call_routine {
    CALL_GEMM,
    CALL_SYRK,
};

struct call {
    struct host *host;
    enum call_routine routine;
    gemmd_dtype dtype;
    bool cblas;
    int order, uplo, trans_a, trans_b; // CBLAS's numbers, or Fortran's letters
    int64_t m, n, k;                   // for syrk, m is n and B is unset
    const void *alpha, *a, *b, *beta;
    void *c;
    int64_t lda, ldb, ldc;
};

// A part of C.
struct call_block {
    int64_t row, col, rows, cols;
};

static inline bool call_is_complex(const struct call *call)
{
    return call->dtype == GEMMD_C64 || call->dtype == GEMMD_C128;
}

static inline int64_t call_element_size(const struct call *call)
{
    if (call->dtype == GEMMD_F32)
        return 4;
    return call->dtype == GEMMD_C128 ? 16 : 8;
}

// In real operations.
static inline double call_flops(const struct call *call)
{
    double terms = (double)call->m * (double)call->n * (double)call->k;
    return terms * (call->routine == CALL_GEMM ? 2 : 1) * (call_is_complex(call) ? 4 : 1);
}

// By the rules of the reference BLAS. What follows is for valid calls only.
bool call_is_valid(const struct call *call);

bool call_reads_c(const struct call *call);
bool call_is_upper(const struct call *call);
bool call_is_row_major(const struct call *call);

// The gemm that computes one block of a gemm's or a syrk's C.
struct call call_gemm_of_block(const struct call *call, struct call_block block);
// The syrk that computes one square on the diagonal of a syrk's C.
struct call call_syrk_of_square(const struct call *call, int64_t first, int64_t size);

gemmd_product call_to_product(const struct call *gemm);
