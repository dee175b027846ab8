#include "call.h"

enum {
    CBLAS_ROW_MAJOR = 101,
    CBLAS_COLUMN_MAJOR = 102,
    CBLAS_PLAIN = 111,
    CBLAS_TRANSPOSED = 112,
    CBLAS_CONJUGATED = 113,
    CBLAS_UPPER = 121,
    CBLAS_LOWER = 122,
};

// Whether an argument is this CBLAS number or, in either case, this Fortran letter.
static bool call_says(const struct call *call, int argument, int number, char letter)
{
    if (call->cblas)
        return argument == number;
    return argument == letter || argument == letter - 'A' + 'a';
}

static bool call_is_plain(const struct call *call, int trans)
{
    return call_says(call, trans, CBLAS_PLAIN, 'N');
}

static bool call_is_conjugated(const struct call *call, int trans)
{
    return call_says(call, trans, CBLAS_CONJUGATED, 'C');
}

static int call_trans(const struct call *call, bool plain)
{
    if (call->cblas)
        return plain ? CBLAS_PLAIN : CBLAS_TRANSPOSED;
    return plain ? 'N' : 'T';
}

bool call_is_upper(const struct call *call)
{
    return call_says(call, call->uplo, CBLAS_UPPER, 'U');
}

bool call_is_row_major(const struct call *call)
{
    return call->cblas && call->order == CBLAS_ROW_MAJOR;
}

// Whether the elements of a row of op(X) are neighbours in memory.
static bool call_has_packed_rows(const struct call *call, int trans)
{
    return call_is_row_major(call) == call_is_plain(call, trans);
}

static bool call_operand_is_valid(const struct call *call, int trans, int64_t rows, int64_t cols,
                                  int64_t ld)
{
    bool known = call_is_plain(call, trans) || call_is_conjugated(call, trans) ||
                 call_says(call, trans, CBLAS_TRANSPOSED, 'T');
    return known && rows >= 0 && cols >= 0 && ld >= 1 &&
           ld >= (call_has_packed_rows(call, trans) ? cols : rows);
}

bool call_is_valid(const struct call *call)
{
    if (call->cblas && call->order != CBLAS_ROW_MAJOR && call->order != CBLAS_COLUMN_MAJOR)
        return false;
    if (!call_operand_is_valid(call, call->trans_a, call->m, call->k, call->lda) ||
        !call_operand_is_valid(call, call_trans(call, true), call->m, call->n, call->ldc))
        return false;
    if (call->routine == CALL_GEMM)
        return call_operand_is_valid(call, call->trans_b, call->k, call->n, call->ldb);
    if (call_is_complex(call) && call_is_conjugated(call, call->trans_a))
        return false; // That would be herk.
    return call_is_upper(call) || call_says(call, call->uplo, CBLAS_LOWER, 'L');
}

static void call_read_scalar(const struct call *call, const void *scalar, double *real,
                             double *imaginary)
{
    if (call->dtype == GEMMD_F32 || call->dtype == GEMMD_C64) {
        const float *parts = scalar;
        *real = parts[0];
        *imaginary = call_is_complex(call) ? parts[1] : 0;
    } else {
        const double *parts = scalar;
        *real = parts[0];
        *imaginary = call_is_complex(call) ? parts[1] : 0;
    }
}

bool call_reads_c(const struct call *call)
{
    double real, imaginary;
    call_read_scalar(call, call->beta, &real, &imaginary);
    return real != 0 || imaginary != 0;
}

// The address of op(X)[row, col].
static void *call_element(const struct call *call, const void *matrix, int trans, int64_t ld,
                          int64_t row, int64_t col)
{
    int64_t index = call_has_packed_rows(call, trans) ? row * ld + col : col * ld + row;
    return matrix ? (char *)matrix + index * call_element_size(call) : NULL;
}

struct call call_gemm_of_block(const struct call *call, struct call_block block)
{
    struct call gemm = *call;
    if (call->routine == CALL_SYRK) {
        gemm.routine = CALL_GEMM;
        gemm.b = call->a;
        gemm.ldb = call->lda;
        gemm.trans_b = call_trans(call, !call_is_plain(call, call->trans_a));
    }
    gemm.m = block.rows;
    gemm.n = block.cols;
    gemm.a = call_element(call, gemm.a, gemm.trans_a, gemm.lda, block.row, 0);
    gemm.b = call_element(call, gemm.b, gemm.trans_b, gemm.ldb, 0, block.col);
    gemm.c = call_element(call, gemm.c, call_trans(call, true), gemm.ldc, block.row, block.col);
    return gemm;
}

struct call call_syrk_of_square(const struct call *call, int64_t first, int64_t size)
{
    struct call syrk = call_gemm_of_block(call, (struct call_block){first, first, size, size});
    syrk.routine = CALL_SYRK;
    return syrk;
}

static gemmd_view call_view(const struct call *call, const void *matrix, int trans, int64_t ld,
                            int64_t rows, int64_t cols)
{
    // BLAS lets an empty matrix be NULL, which to libgemmd is an absent one.
    static const _Alignas(16) char nothing[16];
    if (rows == 0 || cols == 0)
        matrix = nothing;

    gemmd_view view = gemmd_view_of(matrix, call->dtype, (uint64_t)rows, (uint64_t)cols);
    bool packed_rows = call_has_packed_rows(call, trans);
    view.strides[0] = packed_rows ? ld : 1;
    view.strides[1] = packed_rows ? 1 : ld;
    if (call_is_complex(call) && call_is_conjugated(call, trans))
        view.flags = GEMMD_CONJUGATE;
    return view;
}

gemmd_product call_to_product(const struct call *gemm)
{
    gemmd_product product = gemmd_product_default();
    call_read_scalar(gemm, gemm->alpha, &product.alpha, &product.alpha_imaginary);
    call_read_scalar(gemm, gemm->beta, &product.beta, &product.beta_imaginary);

    // With alpha = 0, A and B need not even be readable.
    int64_t k = product.alpha == 0 && product.alpha_imaginary == 0 ? 0 : gemm->k;
    product.a = call_view(gemm, gemm->a, gemm->trans_a, gemm->lda, gemm->m, k);
    product.b = call_view(gemm, gemm->b, gemm->trans_b, gemm->ldb, k, gemm->n);
    product.d = call_view(gemm, gemm->c, call_trans(gemm, true), gemm->ldc, gemm->m, gemm->n);
    if (call_reads_c(gemm))
        product.c = product.d;
    return product;
}
