#include "offload.h"

#include <stdio.h>
#include <stdlib.h>

#include "host.h"

// The blocks of C that hold their results.
struct finished {
    struct call_block *blocks;
    size_t count, capacity;
    bool incomplete; // there was no memory to note one
};

static void offload_note_panel(void *context, const gemmd_panel *panel)
{
    struct finished *finished = context;
    if (finished->count == finished->capacity) {
        size_t capacity = 2 * finished->capacity + 16;
        struct call_block *blocks = reallocarray(finished->blocks, capacity, sizeof *blocks);
        if (!blocks) {
            finished->incomplete = true;
            return;
        }
        finished->blocks = blocks;
        finished->capacity = capacity;
    }
    finished->blocks[finished->count++] =
        (struct call_block){(int64_t)panel->origin[1], (int64_t)panel->origin[2],
                            (int64_t)panel->shape[1], (int64_t)panel->shape[2]};
}

static int64_t offload_clamp(int64_t value, int64_t first, int64_t count)
{
    if (value < first)
        return first;
    return value > first + count ? first + count : value;
}

// Computes `area` less the `count` blocks at `done`: the first one that overlaps it cuts it into
// the parts above, below and to either side.
static void offload_finish_on_host(const struct call *gemm, struct call_block area,
                                   const struct call_block *done, size_t count)
{
    if (area.rows == 0 || area.cols == 0)
        return;
    for (size_t i = 0; i < count; i++) {
        int64_t top = offload_clamp(done[i].row, area.row, area.rows);
        int64_t bottom = offload_clamp(done[i].row + done[i].rows, area.row, area.rows);
        int64_t left = offload_clamp(done[i].col, area.col, area.cols);
        int64_t right = offload_clamp(done[i].col + done[i].cols, area.col, area.cols);
        if (top == bottom || left == right)
            continue;
        struct call_block parts[] = {
            {area.row, area.col, top - area.row, area.cols},
            {top, area.col, bottom - top, left - area.col},
            {top, right, bottom - top, area.col + area.cols - right},
            {bottom, area.col, area.row + area.rows - bottom, area.cols},
        };
        for (size_t part = 0; part < 4; part++)
            offload_finish_on_host(gemm, parts[part], done + i + 1, count - i - 1);
        return;
    }
    struct call rest = call_gemm_of_block(gemm, area);
    host_run(&rest);
}

// Here and below, `code` is how the call has gone so far: after one failure, the rest stays here.
static gemmd_code offload_gemm(gemmd_client *client, const struct call *gemm, gemmd_code code)
{
    struct finished finished = {0};
    if (code == GEMMD_OK) {
        gemmd_product product = call_to_product(gemm);
        product.on_panel = offload_note_panel;
        product.context = &finished;
        code = gemmd_multiply(client, &product, NULL);
    }
    if (code != GEMMD_OK) {
        if (finished.incomplete && call_reads_c(gemm)) {
            fputs("gemmd: the daemon failed, with no memory left to tell how much of C it wrote\n",
                  stderr);
            abort();
        }
        offload_finish_on_host(gemm, (struct call_block){0, 0, gemm->m, gemm->n}, finished.blocks,
                               finished.count);
    }
    free(finished.blocks);
    return code;
}

static void offload_copy_triangle(const struct call *syrk, char *to, int64_t to_ld,
                                  const char *from, int64_t from_ld)
{
    int64_t size = call_element_size(syrk);
    bool ends_at_diagonal = call_is_upper(syrk) != call_is_row_major(syrk);
    for (int64_t line = 0; line < syrk->n; line++) {
        int64_t first = ends_at_diagonal ? 0 : line;
        int64_t count = ends_at_diagonal ? line + 1 : syrk->n - line;
        memcpy(to + (line * to_ld + first) * size, from + (line * from_ld + first) * size,
               (size_t)(count * size));
    }
}

// The daemon computes whole squares, and the other triangle of C is not ours even to read.
static gemmd_code offload_square(gemmd_client *client, const struct call *syrk)
{
    struct call gemm = call_gemm_of_block(syrk, (struct call_block){0, 0, syrk->n, syrk->n});
    gemm.ldc = syrk->n > 0 ? syrk->n : 1;
    gemm.c = calloc((size_t)(gemm.ldc * gemm.ldc), (size_t)call_element_size(syrk));
    if (!gemm.c)
        return GEMMD_OUT_OF_MEMORY;

    if (call_reads_c(syrk))
        offload_copy_triangle(syrk, gemm.c, gemm.ldc, syrk->c, syrk->ldc);
    gemmd_product product = call_to_product(&gemm);
    gemmd_code code = gemmd_multiply(client, &product, NULL);
    if (code == GEMMD_OK)
        offload_copy_triangle(syrk, syrk->c, syrk->ldc, gemm.c, gemm.ldc);
    free(gemm.c);
    return code;
}

static gemmd_code offload_syrk(gemmd_client *client, const struct call *syrk, gemmd_code code)
{
    if (code == GEMMD_OK && syrk->n > OFFLOAD_SQUARE) {
        int64_t half = syrk->n / 2, rest = syrk->n - half;
        struct call first = call_syrk_of_square(syrk, 0, half);
        struct call second = call_syrk_of_square(syrk, half, rest);
        struct call between = call_gemm_of_block(
            syrk, call_is_upper(syrk) ? (struct call_block){0, half, half, rest}
                                      : (struct call_block){half, 0, rest, half});
        code = offload_syrk(client, &first, code);
        code = offload_gemm(client, &between, code);
        return offload_syrk(client, &second, code);
    }
    if (code == GEMMD_OK)
        code = offload_square(client, syrk);
    if (code != GEMMD_OK)
        host_run(syrk);
    return code;
}

gemmd_code offload_call(gemmd_client *client, const struct call *call)
{
    if (call->routine == CALL_GEMM)
        return offload_gemm(client, call, GEMMD_OK);
    return offload_syrk(client, call, GEMMD_OK);
}
