// Copies a solve's operands between the program's memory and their packed places in the staging
// buffer. Of a triangular one, it touches only the triangle.
#include "solve_inner.h"
#include "staging/crew.h"
#include "vocabulary/dtype.h"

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

struct array solve_panel_of(const struct array *matrix, struct columns panel, enum region region)
{
    uint64_t top = region == REGION_LOWER ? panel.col : 0;
    uint64_t bottom = region == REGION_UPPER ? panel.col + panel.cols : matrix->shape[AXIS_ROW];
    return array_block(matrix, (uint64_t[]){0, top, panel.col},
                       (uint64_t[]){1, bottom - top, panel.cols});
}

void solve_copy_panel(struct solving *solving, struct columns panel, bool inwards)
{
    enum region region = solve_region(solving, panel.operand, inwards);
    const struct array *own = &solving->operands[panel.operand];
    struct array staged = array_packed(own, AXIS_ROW, solving->staging->data + panel.offset);
    struct array to = solve_panel_of(inwards ? &staged : own, panel, region);
    struct array from = solve_panel_of(inwards ? own : &staged, panel, region);
    bool upper = region == REGION_UPPER;
    client_leave(solving->client);
    crew_run(&solving->client->staging.crew,
             region == REGION_ALL
                 ? array_copy_plan(&to, &from)
                 : array_copy_plan_triangle(&to, &from, upper, upper ? (int64_t)panel.col : 0));
    // The daemon looks for NaN in all of it.
    if (inwards && solving->request.solve.routine == ROUTINE_SYEVD)
        zero_other_triangle(staged.data, routine_shape(&solving->request.solve, panel.operand));
    channel_lock(&solving->client->channel);
}
