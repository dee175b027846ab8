#include "product.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "connection.h"
#include "notice.h"
#include "vocabulary/dtype.h"
#include "vocabulary/product.h"

enum {
    A,
    B,
    C,
    SYRK_C = B,
};

// A block of C.
struct block {
    int64_t row, col, rows, cols;
};

// The blocks of C that hold their results.
struct finished {
    struct block *blocks;
    size_t count, capacity;
    bool incomplete; // there was no memory to note one
};

static bool product_reads_c(const struct call *call)
{
    return call->solve.beta[0] != 0 || call->solve.beta[1] != 0;
}

// The address of op(X)[row, col].
static void *product_element(const struct call *call, unsigned operand, char trans, int64_t row,
                             int64_t col)
{
    return trans == 'N' ? call_element(call, operand, row, col)
                        : call_element(call, operand, col, row);
}

static struct call product_block(const struct call *gemm, struct block block)
{
    struct call part = *gemm;
    part.solve.m = block.rows;
    part.solve.n = block.cols;
    part.operands[A] = product_element(gemm, A, gemm->solve.trans, block.row, 0);
    part.operands[B] = product_element(gemm, B, gemm->solve.trans_b, 0, block.col);
    part.operands[C] = call_element(gemm, C, block.row, block.col);
    return part;
}

static gemmd_view product_factor(const struct call *gemm, unsigned operand, char trans)
{
    gemmd_view view = call_view(gemm, operand);
    if (trans != 'N')
        view.flags |= GEMMD_TRANSPOSE;
    if (trans == 'C' && dtype_is_complex(view.dtype))
        view.flags |= GEMMD_CONJUGATE;
    return view;
}

static gemmd_precision precision;

static void product_read_precision(void)
{
    const char *name = getenv("GEMMD_BLAS_PRECISION");
    if (name && *name && !precision_parse(name, &precision))
        notice("ignoring GEMMD_BLAS_PRECISION=%s: it is not default, ieee, f16x3 or tf32", name);
}

static gemmd_precision product_precision(gemmd_dtype dtype)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, product_read_precision);
    bool applies = dtype == GEMMD_F32 || (dtype == GEMMD_C64 && precision != GEMMD_PRECISION_TF32);
    return applies ? precision : GEMMD_PRECISION_DEFAULT;
}

static gemmd_product product_describe(struct call gemm)
{
    const struct solve *solve = &gemm.solve;
    // With alpha = 0, A and B need not even be readable.
    if (solve->alpha[0] == 0 && solve->alpha[1] == 0)
        gemm.solve.k = 0;

    gemmd_product product = gemmd_product_default();
    product.alpha = solve->alpha[0];
    product.alpha_imaginary = solve->alpha[1];
    product.beta = solve->beta[0];
    product.beta_imaginary = solve->beta[1];
    product.precision = product_precision(solve->dtype);
    product.a = product_factor(&gemm, A, solve->trans);
    product.b = product_factor(&gemm, B, solve->trans_b);
    product.d = call_view(&gemm, C);
    if (product_reads_c(&gemm))
        product.c = product.d;
    return product;
}

// gemm

static void product_note_panel(void *context, const gemmd_panel *panel)
{
    struct finished *finished = context;
    if (finished->count == finished->capacity) {
        size_t capacity = 2 * finished->capacity + 16;
        struct block *blocks = reallocarray(finished->blocks, capacity, sizeof *blocks);
        if (!blocks) {
            finished->incomplete = true;
            return;
        }
        finished->blocks = blocks;
        finished->capacity = capacity;
    }
    finished->blocks[finished->count++] =
        (struct block){(int64_t)panel->origin[1], (int64_t)panel->origin[2],
                       (int64_t)panel->shape[1], (int64_t)panel->shape[2]};
}

static int64_t product_clamp(int64_t value, int64_t first, int64_t count)
{
    if (value < first)
        return first;
    return value > first + count ? first + count : value;
}

// Computes `area` less the `count` blocks at `done`: the first one that overlaps it cuts it into
// the parts above, below and to either side.
static void product_finish_on_host(const struct call *gemm, struct block area,
                                   const struct block *done, size_t count)
{
    if (area.rows == 0 || area.cols == 0)
        return;
    for (size_t i = 0; i < count; i++) {
        int64_t top = product_clamp(done[i].row, area.row, area.rows);
        int64_t bottom = product_clamp(done[i].row + done[i].rows, area.row, area.rows);
        int64_t left = product_clamp(done[i].col, area.col, area.cols);
        int64_t right = product_clamp(done[i].col + done[i].cols, area.col, area.cols);
        if (top == bottom || left == right)
            continue;
        struct block parts[] = {
            {area.row, area.col, top - area.row, area.cols},
            {top, area.col, bottom - top, left - area.col},
            {top, right, bottom - top, area.col + area.cols - right},
            {bottom, area.col, area.row + area.rows - bottom, area.cols},
        };
        for (size_t part = 0; part < 4; part++)
            product_finish_on_host(gemm, parts[part], done + i + 1, count - i - 1);
        return;
    }
    struct call rest = product_block(gemm, area);
    call_run_on_host(&rest);
}

// Here and below, `error` is how the call has gone so far: after one failure, the rest stays here.
static void product_gemm(const struct call *gemm, struct error *error)
{
    struct finished finished = {0};
    gemmd_product product = product_describe(*gemm);
    product.on_panel = product_note_panel;
    product.context = &finished;
    if (error->code != GEMMD_OK || !connection_multiply(&product, error)) {
        if (finished.incomplete && product_reads_c(gemm)) {
            notice("the daemon failed, with no memory left to tell how much of C it wrote");
            abort();
        }
        product_finish_on_host(gemm, (struct block){0, 0, gemm->solve.m, gemm->solve.n},
                               finished.blocks, finished.count);
    }
    free(finished.blocks);
}

// syrk

// The gemm that computes both triangles. `host` may be NULL if it is only for the daemon.
static struct call product_whole(const struct call *syrk, const struct host *host)
{
    struct call gemm = {
        .host = host,
        .solve = syrk->solve,
        .operands = {syrk->operands[A], syrk->operands[A], syrk->operands[SYRK_C]},
        .lds = {syrk->lds[A], syrk->lds[A], syrk->lds[SYRK_C]},
    };
    gemm.solve.routine = ROUTINE_GEMM;
    gemm.solve.m = syrk->solve.n;
    gemm.solve.trans_b = syrk->solve.trans == 'N' ? 'T' : 'N';
    return gemm;
}

static void product_copy_triangle(const struct call *to, const struct call *from)
{
    for (int64_t col = 0; col < from->solve.n; col++) {
        struct call_span column = call_triangle_column(from, C, col);
        memcpy(call_triangle_column(to, C, col).bytes, column.bytes, column.size);
    }
}

// The daemon computes whole squares, and the other triangle of C is not ours even to read.
static bool product_square(const struct call *syrk, struct error *error)
{
    struct call whole = product_whole(syrk, NULL), aside = whole;
    size_t n = syrk->solve.n > 0 ? (size_t)syrk->solve.n : 1;
    aside.lds[C] = (int64_t)n;
    aside.operands[C] = calloc(n * n, dtype_size(syrk->solve.dtype));
    if (!aside.operands[C])
        return error_set(error, GEMMD_OUT_OF_MEMORY, "no memory for a square of a syrk");

    if (product_reads_c(syrk))
        product_copy_triangle(&aside, &whole);
    gemmd_product product = product_describe(aside);
    bool done = connection_multiply(&product, error);
    if (done)
        product_copy_triangle(&whole, &aside);
    free(aside.operands[C]);
    return done;
}

static void product_syrk(const struct call *syrk, const struct host *gemm, struct error *error)
{
    int64_t half = syrk->solve.n / 2, rest = syrk->solve.n - half;
    if (error->code != GEMMD_OK || syrk->solve.n <= PRODUCT_SQUARE) {
        if (error->code != GEMMD_OK || !product_square(syrk, error))
            call_run_on_host(syrk);
        return;
    }
    struct call first = *syrk, second = *syrk, whole = product_whole(syrk, gemm);
    first.solve.n = half;
    second.solve.n = rest;
    second.operands[A] = product_element(syrk, A, syrk->solve.trans, half, 0);
    second.operands[SYRK_C] = call_element(syrk, SYRK_C, half, half);
    struct call between =
        product_block(&whole, syrk->solve.uplo == 'U' ? (struct block){0, half, half, rest}
                                                      : (struct block){half, 0, rest, half});
    product_syrk(&first, gemm, error);
    product_gemm(&between, error);
    product_syrk(&second, gemm, error);
}

bool product_offload(const struct call *call, struct error *error)
{
    error->code = GEMMD_OK;
    if (call->solve.routine == ROUTINE_GEMM) {
        product_gemm(call, error);
        return error->code == GEMMD_OK;
    }
    const struct host *syrk = call->host;
    const char *stem = strstr(syrk->name, "syrk");
    char name[32];
    snprintf(name, sizeof name, "%.*sgemm%s", (int)(stem - syrk->name), syrk->name,
             stem + strlen("syrk"));
    struct host gemm = {name, ROUTINE_GEMM, syrk->dtype, syrk->cblas, .wide = syrk->wide};
    if (call->solve.n > PRODUCT_SQUARE)
        host_find(&gemm);
    product_syrk(call, &gemm, error);
    return error->code == GEMMD_OK;
}

double product_bytes(const struct call *call)
{
    const struct solve *solve = &call->solve;
    bool is_syrk = solve->routine == ROUTINE_SYRK;
    double n = (double)solve->n, m = is_syrk ? n : (double)solve->m, k = (double)solve->k;
    double inputs = (m + n) * k;
    // Every halving of a syrk sends A once more.
    for (int64_t size = solve->n; is_syrk && size > PRODUCT_SQUARE; size /= 2)
        inputs += n * k;
    return (inputs + m * n * (product_reads_c(call) ? 2 : 1)) * dtype_size(solve->dtype);
}
