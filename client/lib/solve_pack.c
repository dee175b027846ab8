// Copies a solve's operands between the program's memory and their packed places in the staging
// buffer. Of a triangular one, it touches only the triangle.
#include "solve_inner.h"
#include "staging/crew.h"
#include "vocabulary/dtype.h"

enum {
    LEAF_EXTENT = 64, // of the triangles that are copied a column at a time
};

struct copying {
    struct crew *crew;
    struct array to, from;
};

// Copies a block, and those like it that follow every `step` places along the diagonal.
static void copy_blocks(const struct copying *copying, uint64_t row, uint64_t col,
                        const uint64_t shape[AXIS_COUNT], uint64_t step)
{
    const uint64_t origin[] = {0, row, col};
    struct array to = array_block(&copying->to, origin, shape);
    struct array from = array_block(&copying->from, origin, shape);
    to.strides[AXIS_BATCH] = (int64_t)step * (to.strides[AXIS_ROW] + to.strides[AXIS_COL]);
    from.strides[AXIS_BATCH] = (int64_t)step * (from.strides[AXIS_ROW] + from.strides[AXIS_COL]);
    crew_copy(copying->crew, &to, &from);
}

// Two triangles and the square between them make one of twice the size. All squares of a size are
// one copy, since each copy ends with a wait for the slowest of the crew.
static void copy_triangle(const struct copying *copying, bool upper)
{
    uint64_t n = copying->to.shape[AXIS_ROW];
    for (uint64_t col = 0; col < n; col++) {
        uint64_t leaf = col - col % LEAF_EXTENT;
        uint64_t first = upper ? leaf : col, end = upper ? col + 1 : smaller(leaf + LEAF_EXTENT, n);
        copy_blocks(copying, first, col, (uint64_t[]){1, end - first, 1}, 0);
    }
    for (uint64_t size = LEAF_EXTENT; size < n; size *= 2) {
        uint64_t pairs = n / (2 * size), last = 2 * size * pairs;
        copy_blocks(copying, upper ? 0 : size, upper ? size : 0, (uint64_t[]){pairs, size, size},
                    2 * size);
        if (last + size < n && upper)
            copy_blocks(copying, last, last + size, (uint64_t[]){1, size, n - last - size}, 0);
        else if (last + size < n)
            copy_blocks(copying, last + size, last, (uint64_t[]){1, n - last - size, size}, 0);
    }
}

static void zero_other_triangle(char *matrix, struct routine_shape shape)
{
    size_t n = (size_t)shape.rows, size = dtype_size(shape.dtype);
    bool upper = shape.read == REGION_UPPER;
    for (size_t col = 0; col < n; col++)
        memset(matrix + (col * n + (upper ? col + 1 : 0)) * size, 0,
               (upper ? n - col - 1 : col) * size);
}

enum region solve_region(const struct solving *solving, unsigned operand, bool inwards)
{
    struct routine_shape shape = routine_shape(&solving->request.solve, operand);
    if (solving->layout.operands[operand].size == 0)
        return REGION_NONE;
    return inwards ? shape.read : shape.written;
}

struct columns solve_whole_operand(const struct solving *solving, unsigned operand)
{
    return (struct columns){operand, 0, solving->operands[operand].shape[AXIS_COL],
                            solving->layout.operands[operand].offset};
}

void solve_copy_panel(struct solving *solving, struct columns panel, bool inwards)
{
    enum region region = solve_region(solving, panel.operand, inwards);
    const struct array *own = &solving->operands[panel.operand];
    struct array staged = array_packed(own, AXIS_ROW, solving->staging->data + panel.offset);
    struct copying copying = {&solving->client->staging.crew, inwards ? staged : *own,
                              inwards ? *own : staged};
    uint64_t top = region == REGION_LOWER ? panel.col + panel.cols : 0;
    uint64_t bottom = region == REGION_UPPER ? panel.col : own->shape[AXIS_ROW];
    client_leave(solving->client);
    if (top < bottom)
        copy_blocks(&copying, top, panel.col, (uint64_t[]){1, bottom - top, panel.cols}, 0);
    if (region != REGION_ALL) {
        const uint64_t corner[] = {0, panel.col, panel.col}, square[] = {1, panel.cols, panel.cols};
        copying.to = array_block(&copying.to, corner, square);
        copying.from = array_block(&copying.from, corner, square);
        copy_triangle(&copying, region == REGION_UPPER);
    }
    // The daemon looks for NaN in all of it.
    if (inwards && solving->request.solve.routine == ROUTINE_SYEVD)
        zero_other_triangle(staged.data, routine_shape(&solving->request.solve, panel.operand));
    channel_lock(&solving->client->channel);
}
