#include "operand.h"

#include <inttypes.h>
#include <string.h>

#include "vocabulary/dtype.h"
#include "vocabulary/overlap.h"
#include "vocabulary/utf8.h"

// Each extent of an imagined matrix, so that its layout cannot overflow unseen.
#define MAX_IMAGINED_EXTENT (UINT64_C(1) << 40)

static uint64_t entry_from_end(const uint64_t *values, unsigned rank, unsigned back,
                               uint64_t otherwise)
{
    return back < rank ? values[rank - 1 - back] : otherwise;
}

static struct view packed_view(gemmd_dtype dtype, const struct layout *layout)
{
    return view_packed(dtype, entry_from_end(layout->shape, layout->rank, 2, 1),
                       entry_from_end(layout->shape, layout->rank, 1, 1),
                       entry_from_end(layout->shape, layout->rank, 0, 1), VIEW_ROW_MAJOR);
}

static void take_strides(struct view *view, const struct layout *layout)
{
    view->col_stride = entry_from_end(layout->strides, layout->rank, 0, 1);
    view->row_stride =
        entry_from_end(layout->strides, layout->rank, 1, view->col_stride == 1 ? view->cols : 1);
    view->batch_stride = entry_from_end(layout->strides, layout->rank, 2, 0);
}

struct view operand_view(const struct layout *layout)
{
    struct view view = packed_view(layout->dtype, layout);
    if (layout->has_strides)
        take_strides(&view, layout);
    return view;
}

uint64_t operand_bytes(const struct layout *layout)
{
    uint64_t bytes = layout->rank > 0 ? dtype_size(layout->dtype) : 0;
    for (unsigned axis = 0; axis < layout->rank; axis++)
        bytes *= layout->shape[axis];
    return bytes;
}

static bool resolve_plain(const struct operand_spec *spec, const char *operand, struct view *view,
                          struct error *error)
{
    const struct layout *layout = &spec->layout;
    if (layout->dtype == GEMMD_DTYPE_NONE || layout->rank == 0)
        return error_set(error, GEMMD_INVALID_ARGUMENT, "%s: %s is missing", operand,
                         layout->dtype == GEMMD_DTYPE_NONE ? "dtype" : "shape");
    *view = operand_view(layout);
    if (!layout->has_strides && spec->memory == MEMORY_IMAGINED && spec->offset == 0 &&
        layout->rank > 1 && view->rows <= MAX_IMAGINED_EXTENT && view->cols <= MAX_IMAGINED_EXTENT)
        *view = view_rounded(view->dtype, view->batch, view->rows, view->cols, VIEW_ROW_MAJOR);
    view->start = spec->offset;
    return true;
}

static bool steps_alike(uint64_t extent, uint64_t stride, uint64_t other_stride)
{
    return extent <= 1 || stride == other_stride;
}

static bool fits(uint64_t first, uint64_t count, uint64_t extent)
{
    return first <= extent && count <= extent - first;
}

// If `view` is a block of `matrix`, with its rows along the matrix's rows, makes it that block.
static bool match_block(struct view *view, const struct view *matrix)
{
    unsigned size = dtype_size(matrix->dtype);
    if (view_is_empty(matrix) || view->start < matrix->start || view->start % size != 0 ||
        !steps_alike(view->batch, view->batch_stride, matrix->batch_stride) ||
        !steps_alike(view->rows, view->row_stride, matrix->row_stride) ||
        !steps_alike(view->cols, view->col_stride, matrix->col_stride))
        return false;
    uint64_t element = (view->start - matrix->start) / size;
    uint64_t batch = matrix->batch_stride > 0 ? element / matrix->batch_stride : 0;
    element -= batch * matrix->batch_stride;
    bool by_rows = view_layout(matrix) == VIEW_ROW_MAJOR;
    uint64_t pitch = by_rows ? matrix->row_stride : matrix->col_stride;
    uint64_t row = by_rows ? element / pitch : element % pitch;
    uint64_t col = by_rows ? element % pitch : element / pitch;
    if (!fits(batch, view->batch, matrix->batch) || !fits(row, view->rows, matrix->rows) ||
        !fits(col, view->cols, matrix->cols))
        return false;
    struct view batches = view_batches(matrix, batch, view->batch);
    *view = view_block(&batches, row, view->rows, col, view->cols);
    return true;
}

static bool match_block_either_way(struct view *view, const struct view *matrix)
{
    struct view transposed = view_transposed(matrix);
    return match_block(view, matrix) || match_block(view, &transposed);
}

// A view that leaves the matrix's memory is the validator's to refuse.
static bool meets_padding(const struct view *view, const struct view *matrix)
{
    const uint64_t extents[] = {view->batch, view->rows, view->cols};
    const uint64_t strides[] = {view->batch_stride, view->row_stride, view->col_stride};
    uint64_t size = dtype_size(matrix->dtype), bytes = view_span(matrix);
    if (view->start >= bytes)
        return false;
    struct lattice own = {.start = (int64_t)view->start, .length = (int64_t)size};
    for (unsigned axis = 0; axis < MAX_RANK; axis++) {
        if (extents[axis] == 1 || strides[axis] == 0)
            continue;
        if (strides[axis] > bytes / size / (extents[axis] - 1))
            return false;
        own.last[axis] = (int64_t)extents[axis] - 1;
        own.steps[axis] = (int64_t)(strides[axis] * size);
    }
    return overlap_meets_padding(&own, matrix, bytes);
}

static bool resolve_in_matrix(const struct operand_spec *spec, const struct view *matrix,
                              bool written, const char *operand, struct view *view,
                              struct error *error)
{
    const struct layout *layout = &spec->layout;
    if (layout->dtype != GEMMD_DTYPE_NONE && layout->dtype != matrix->dtype)
        return error_set(error, GEMMD_INVALID_ARGUMENT, "%s: its dtype is %s, but its matrix is %s",
                         operand, dtype_name(layout->dtype), dtype_name(matrix->dtype));
    *view = *matrix;
    if (layout->rank == 0 && spec->offset == 0)
        return true;
    if (layout->rank > 0) {
        struct view shape = packed_view(matrix->dtype, layout);
        view->batch = shape.batch;
        view->rows = shape.rows;
        view->cols = shape.cols;
    }
    if (layout->has_strides)
        take_strides(view, layout);
    view->rounded = false;
    if (__builtin_add_overflow(matrix->start, spec->offset, &view->start))
        view->start = spec->offset; // which the validator refuses
    if (view_is_empty(view))
        return true;

    // With strides of its own, a view that only reads may take the elements in any way it likes.
    // Whoever gives a name has not been told its layout, and so cannot mean the padding.
    bool is_block =
        layout->has_strides ? match_block_either_way(view, matrix) : match_block(view, matrix);
    if (is_block || (layout->has_strides && !written &&
                     (spec->memory != MEMORY_NAME || !meets_padding(view, matrix))))
        return true;
    return error_set(error, GEMMD_INVALID_ARGUMENT,
                     "%s: %" PRIu64 "x%" PRIu64 "x%" PRIu64 " at byte %" PRIu64
                     " is no block of its matrix, which is %" PRIu64 "x%" PRIu64 "x%" PRIu64
                     " with strides %" PRIu64 ", %" PRIu64 ", %" PRIu64,
                     operand, view->batch, view->rows, view->cols, spec->offset, matrix->batch,
                     matrix->rows, matrix->cols, matrix->batch_stride, matrix->row_stride,
                     matrix->col_stride);
}

bool operand_resolve(const struct operand_spec *spec, const struct view *matrix, bool written,
                     const char *operand, struct view *view, struct error *error)
{
    if (matrix ? !resolve_in_matrix(spec, matrix, written, operand, view, error)
               : !resolve_plain(spec, operand, view, error))
        return false;
    if (spec->transpose)
        *view = view_transposed(view);
    view->conjugate = spec->conjugate;
    return true;
}

struct layout operand_layout(const struct view *view, unsigned rank)
{
    const uint64_t shape[MAX_RANK] = {view->batch, view->rows, view->cols};
    const uint64_t strides[MAX_RANK] = {view->batch_stride, view->row_stride, view->col_stride};
    unsigned needed = view->batch != 1 ? 3 : view->rows != 1 ? 2 : 1;
    struct layout layout = {
        .dtype = view->dtype, .rank = rank > needed ? rank : needed, .has_strides = true};
    for (unsigned i = 0; i < layout.rank; i++) {
        layout.shape[i] = shape[MAX_RANK - layout.rank + i];
        layout.strides[i] = strides[MAX_RANK - layout.rank + i];
    }
    return layout;
}

static bool has_control_character(struct bytes name)
{
    const unsigned char *bytes = (const unsigned char *)name.start;
    for (size_t i = 0; i < name.size; i++) {
        bool is_c1 = i > 0 && bytes[i - 1] == 0xc2 && bytes[i] < 0xa0;
        if (bytes[i] < ' ' || bytes[i] == 0x7f || is_c1)
            return true;
    }
    return false;
}

bool operand_check_name(struct bytes name, const char *operand, struct error *error)
{
    if (name.size == 0 || name.size >= NAME_SIZE)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "%s: a name must have 1 to %d bytes, not %zu", operand, NAME_SIZE - 1,
                         name.size);
    if (utf8_valid_prefix(name.start, name.size) < name.size || has_control_character(name))
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "%s: a name must be UTF-8 without control characters", operand);
    const char *slash = memchr(name.start, '/', name.size);
    if (slash && (slash == name.start || slash == name.start + name.size - 1 ||
                  slash != memrchr(name.start, '/', name.size)))
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "%s: a name has no slash: give NAME or USER/NAME, not \"%.*s\"", operand,
                         (int)name.size, name.start);
    return true;
}
