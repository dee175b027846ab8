#include "claim.h"

#include <string.h>

#include "vocabulary/dtype.h"
#include "vocabulary/element.h"

unsigned claim_parts(const struct claim *claim)
{
    return dtype_is_complex(claim->operands[OPERAND_D]->view.dtype) ? 2 : 1;
}

uint64_t claim_k(const struct claim *claim)
{
    return claim->alpha == 0 ? 0 : claim->operands[OPERAND_A]->view.cols * claim_parts(claim);
}

uint64_t claim_n(const struct claim *claim)
{
    return claim->operands[OPERAND_D]->view.cols * claim_parts(claim);
}

static void load_line(const struct matrix *matrix, const char *first, uint64_t count,
                      uint64_t stride, double *values)
{
    gemmd_dtype dtype = matrix->view.dtype;
    bool is_complex = dtype_is_complex(dtype);
    gemmd_dtype wide = is_complex ? GEMMD_C128 : GEMMD_F64;
    if (stride == 1) {
        element_convert(values, wide, first, dtype, count);
        return;
    }
    for (uint64_t i = 0; i < count; i++) {
        const char *element = first + i * stride * matrix->type.size;
        if (is_complex)
            element_convert(values + 2 * i, wide, element, dtype, 1);
        else
            values[i] = element_load(element, dtype);
    }
}

void claim_load_result(const struct matrix *result, uint64_t batch, uint64_t row, double *values)
{
    const struct view *view = &result->view;
    load_line(result, matrix_at(result, view->batch > 1 ? batch : 0, row, 0), view->cols,
              view->col_stride, values);
}

// A vector is packed whichever way it lies.
static double scale_at(const struct matrix *scale, uint64_t index)
{
    if (!scale)
        return 1;
    return element_load(scale->data + (matrix_count(scale) > 1 ? index : 0) * scale->type.size,
                        scale->view.dtype);
}

double claim_load_row(const struct claim *claim, uint64_t batch, uint64_t row, double *terms)
{
    if (claim_k(claim) == 0)
        return 0;
    claim_load_result(claim->operands[OPERAND_A], batch, row, terms);
    return claim->alpha * scale_at(claim->operands[OPERAND_SCALE_A], row);
}

void claim_load_column(const struct claim *claim, uint64_t batch, uint64_t col, double *terms)
{
    const struct matrix *b = claim->operands[OPERAND_B];
    uint64_t k = claim_k(claim);
    if (k == 0)
        return;
    load_line(b, matrix_at(b, b->view.batch > 1 ? batch : 0, 0, col / claim_parts(claim)),
              b->view.rows, b->view.row_stride, terms);

    // (x + iy)(u + iv) has the real part (x, y)·(u, -v), and the imaginary part (x, y)·(v, u).
    for (uint64_t i = 0; i < k && claim_parts(claim) == 2; i += 2) {
        double u = terms[i], v = terms[i + 1];
        terms[i] = col % 2 ? v : u;
        terms[i + 1] = col % 2 ? u : -v;
    }
    if (claim->operands[OPERAND_SCALE_B]) {
        double scale = scale_at(claim->operands[OPERAND_SCALE_B], col);
        for (uint64_t i = 0; i < k; i++)
            terms[i] *= scale;
    }
}

void claim_load_bias(const struct claim *claim, double *values)
{
    const struct matrix *bias = claim->operands[OPERAND_BIAS];
    if (bias)
        load_line(bias, bias->data, matrix_count(bias), 1, values);
    else
        memset(values, 0, claim_n(claim) * sizeof *values);
}

void claim_load_c(const struct claim *claim, uint64_t batch, uint64_t row, double *values)
{
    if (claim->beta == 0)
        return;
    claim_load_result(claim->operands[OPERAND_C], batch, row, values);
    for (uint64_t col = 0, n = claim_n(claim); col < n; col++)
        values[col] *= claim->beta;
}
