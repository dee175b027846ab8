// gemmd_solve: packs the operands into a host buffer, has the daemon solve them there, and unpacks
// the results only once it has succeeded.
//
// Packing takes longer than the bus. So a large problem is solved in a device buffer, which its
// panels reach while the next are packed, and leave while the last are unpacked. The host buffer
// then keeps the inputs, to put them back if the daemon fails before the last panel.
#include <inttypes.h>
#include <sys/mman.h>

#include "boundary.h"
#include "client.h"
#include "staging/crew.h"
#include "vocabulary/dtype.h"

enum {
    LEAST_STAGING = 1 << 20,
    LEAF_EXTENT = 64, // of the triangles that are copied a column at a time
    LEAST_OVERLAPPED = 128 << 20,
    PANEL_BYTES = 16 << 20,
    PANELS = 4, // on their way at once
};

// Some columns of an operand.
struct columns {
    unsigned operand;
    uint64_t col, cols;
    uint64_t offset; // in the staging buffer, of where the operand's first column would be
};

struct crossing {
    bool is_busy;
    struct columns panel;
    struct exchange exchange;
};

struct solving {
    struct request request;
    struct routine_layout layout;
    struct array operands[ROUTINE_OPERANDS];
    gemmd_client *client;
    gemmd_buffer *staging; // the layout, and then the panels of results if they overlap
    gemmd_buffer *device;
    struct crossing crossings[PANELS];
    unsigned crossed;
    struct error failure; // the first of a crossing
};

static bool take_operand(gemmd_client *client, struct solving *solving, unsigned operand,
                         const gemmd_view *view, struct error *error)
{
    struct routine_shape shape = routine_shape(&solving->request.solve, operand);
    struct array *array = &solving->operands[operand];
    if (solving->layout.operands[operand].size == 0)
        return true;
    if (!array_take(array, view, &client->buffers, shape.name, error))
        return false;
    if (array->data && !array->conjugate && array->dtype == shape.dtype &&
        array->shape[AXIS_BATCH] == 1 && array->shape[AXIS_ROW] == (uint64_t)shape.rows &&
        array->shape[AXIS_COL] == (uint64_t)shape.cols)
        return true;
    return error_set(error, GEMMD_INVALID_ARGUMENT,
                     "%s: it must be %" PRId64 "x%" PRId64
                     " of %s in this process's memory, and not conjugated",
                     shape.name, shape.rows, shape.cols, dtype_name(shape.dtype));
}

static bool take_problem(gemmd_client *client, struct solving *solving,
                         const gemmd_problem *problem, struct error *error)
{
    struct solve *solve = &solving->request.solve;
    request_init(&solving->request, OP_SOLVE, 0);
    *solve = (struct solve){
        .dtype = problem->operands[0].dtype,
        .side = problem->side,
        .uplo = problem->uplo,
        .trans = problem->trans,
        .diag = problem->diag,
        .job = problem->job,
        .m = problem->m,
        .n = problem->n,
        .k = problem->k,
        .alpha = {problem->alpha, problem->alpha_imaginary},
        .beta = {problem->beta, problem->beta_imaginary},
    };
    if (!routine_parse(problem->routine ? problem->routine : "", &solve->routine, error) ||
        !routine_check_job(solve, error))
        return false;
    solving->layout = routine_lay_out(solve);
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++) {
        if (!take_operand(client, solving, operand, &problem->operands[operand], error))
            return false;
    }
    return true;
}

static uint64_t column_bytes(const struct solving *solving, unsigned operand)
{
    struct routine_shape shape = routine_shape(&solving->request.solve, operand);
    return (uint64_t)shape.rows * dtype_size(shape.dtype);
}

// syevd's triangle does not stay one, and its time is the device's.
static bool overlaps(const struct solving *solving)
{
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++) {
        if (column_bytes(solving, operand) > PANEL_BYTES)
            return false;
    }
    return solving->layout.size >= LEAST_OVERLAPPED &&
           solving->request.solve.routine != ROUTINE_SYEVD;
}

// It grows by half at least, so that a program whose problems grow slowly seldom pays for that.
static bool make_room(gemmd_client *client, struct solving *solving, struct error *error)
{
    uint64_t had = solving->staging ? solving->staging->size : 0, size = solving->layout.size;
    size += overlaps(solving) ? PANELS * PANEL_BYTES : 0;
    if (had >= size)
        return true;
    uint64_t least = had > LEAST_STAGING ? had + had / 2 : LEAST_STAGING;
    buffer_free(solving->staging);
    solving->staging = buffer_create_host(&client->buffers, size > least ? size : least, error);
    if (solving->staging)
        madvise(solving->staging->data, solving->staging->size, MADV_DONTFORK);
    return solving->staging != NULL;
}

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

static enum region region_of(const struct solving *solving, unsigned operand, bool inwards)
{
    struct routine_shape shape = routine_shape(&solving->request.solve, operand);
    if (solving->layout.operands[operand].size == 0)
        return REGION_NONE;
    return inwards ? shape.read : shape.written;
}

static struct columns whole_operand(const struct solving *solving, unsigned operand)
{
    return (struct columns){operand, 0, solving->operands[operand].shape[AXIS_COL],
                            solving->layout.operands[operand].offset};
}

// Between the program's memory and the staging buffer. It releases the lock meanwhile.
static void copy_panel(struct solving *solving, struct columns panel, bool inwards)
{
    enum region region = region_of(solving, panel.operand, inwards);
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

static void copy_operands(struct solving *solving, bool inwards)
{
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++) {
        if (region_of(solving, operand, inwards))
            copy_panel(solving, whole_operand(solving, operand), inwards);
    }
}

static bool ask(struct solving *solving, const gemmd_buffer *buffer, struct error *error)
{
    struct exchange exchange = {0};
    solving->request.operands[OPERAND_D].buffer = buffer->handle;
    return channel_ask(&solving->client->channel, &solving->request, -1, &exchange, error);
}

static bool run_in_staging(struct solving *solving, struct error *error)
{
    copy_operands(solving, true);
    if (ask(solving, solving->staging, error)) {
        copy_operands(solving, false);
        return true;
    }
    if (error->code == GEMMD_CANCELLED) { // The daemon may yet write to it.
        buffer_free(solving->staging);
        solving->staging = NULL;
    } else {
        buffer_clear(solving->staging);
    }
    return false;
}

// Overlapping

static bool is_sound(const struct solving *solving)
{
    return solving->failure.code == GEMMD_OK;
}

// Waits for the oldest crossing, and unpacks its panel if it has one. Its place is then free.
static struct crossing *end_crossing(struct solving *solving)
{
    struct crossing *crossing = &solving->crossings[solving->crossed++ % PANELS];
    if (!crossing->is_busy)
        return crossing;
    while (!crossing->exchange.done)
        channel_await_replies(&solving->client->channel, NULL);
    if (is_sound(solving))
        solving->failure = crossing->exchange.error;
    if (is_sound(solving) && crossing->panel.cols > 0)
        copy_panel(solving, crossing->panel, false);
    *crossing = (struct crossing){0};
    return crossing;
}

static bool end_crossings(struct solving *solving)
{
    for (unsigned i = 0; i < PANELS; i++)
        end_crossing(solving);
    return is_sound(solving);
}

// `block` has its offset in the device buffer, and lies `shift` bytes further on in the other.
static void begin_crossing(struct solving *solving, struct crossing *crossing, struct array block,
                           uint64_t shift, bool inwards)
{
    struct request request;
    request_init(&request, OP_COPY, 0);
    block.buffer = solving->device;
    array_describe(&block, &request.operands[inwards ? OPERAND_D : OPERAND_A]);
    block.buffer = solving->staging;
    block.offset += shift;
    array_describe(&block, &request.operands[inwards ? OPERAND_A : OPERAND_D]);
    crossing->is_busy = true;
    channel_send(&solving->client->channel, &request, -1, &crossing->exchange);
}

// Of a triangle, the rectangle around it.
static struct array panel_on_device(const struct solving *solving, struct columns panel,
                                    enum region region)
{
    struct array whole = array_packed(&solving->operands[panel.operand], AXIS_ROW, NULL);
    whole.buffer = solving->device;
    whole.offset = solving->layout.operands[panel.operand].offset;
    uint64_t top = region == REGION_LOWER ? panel.col : 0;
    uint64_t bottom = region == REGION_UPPER ? panel.col + panel.cols : whole.shape[AXIS_ROW];
    return array_block(&whole, (uint64_t[]){0, top, panel.col},
                       (uint64_t[]){1, bottom - top, panel.cols});
}

// A result that has an input to be put back is unpacked as it comes. Any other goes to its place in
// the layout.
static void cross_operand(struct solving *solving, unsigned operand, bool inwards)
{
    enum region region = region_of(solving, operand, inwards);
    if (region == REGION_NONE)
        return;
    const struct columns whole = whole_operand(solving, operand);
    uint64_t pitch = column_bytes(solving, operand), width = PANEL_BYTES / pitch;
    for (uint64_t col = 0; col < whole.cols && is_sound(solving); col += width) {
        struct columns panel = {operand, col, smaller(width, whole.cols - col), whole.offset};
        struct crossing *crossing = end_crossing(solving);
        if (inwards) {
            copy_panel(solving, panel, true);
        } else if (region_of(solving, operand, true)) {
            uint64_t place = (uint64_t)(crossing - solving->crossings);
            panel.offset = solving->layout.size + place * PANEL_BYTES - col * pitch;
            crossing->panel = panel;
        }
        begin_crossing(solving, crossing, panel_on_device(solving, panel, region),
                       panel.offset - whole.offset, inwards);
    }
}

static bool cross_operands(struct solving *solving, bool inwards)
{
    static const struct array info = {
        .dtype = GEMMD_I32, .rank = 2, .shape = {1, 1, 1}, .strides = {1, 1, 1}};
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++)
        cross_operand(solving, operand, inwards);
    if (!inwards)
        begin_crossing(solving, end_crossing(solving), info, 0, false);
    return end_crossings(solving);
}

static bool fetch_results(struct solving *solving)
{
    bool fetched = cross_operands(solving, false);
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++) {
        bool has_input = region_of(solving, operand, true) != REGION_NONE;
        if (region_of(solving, operand, false) && (fetched ? !has_input : has_input))
            copy_panel(solving, whole_operand(solving, operand), false);
    }
    if (!fetched)
        buffer_clear(solving->staging);
    return fetched;
}

static bool run_on_device(struct solving *solving, struct error *error)
{
    struct request request;
    request_init(&request, OP_ALLOCATE, 0);
    request.size = solving->layout.size;
    solving->device = buffer_create(&solving->client->buffers, &request, error);
    bool solved = solving->device && cross_operands(solving, true) &&
                  ask(solving, solving->device, error) && fetch_results(solving);
    if (!is_sound(solving))
        *error = solving->failure;
    buffer_free(solving->device);
    return solved;
}

// A device buffer needs room, is lost if the daemon restarts, and is refused by an older one.
static bool run(struct solving *solving, struct error *error)
{
    if (!overlaps(solving))
        return run_in_staging(solving, error);
    if (run_on_device(solving, error))
        return true;
    gemmd_code code = error->code;
    return (code == GEMMD_OUT_OF_MEMORY || code == GEMMD_LIMIT_EXCEEDED ||
            code == GEMMD_NOT_FOUND || code == GEMMD_INVALID_ARGUMENT) &&
           run_in_staging(solving, error);
}

gemmd_code gemmd_solve(gemmd_client *client, const gemmd_problem *problem, int32_t *info)
{
    if (!problem || !info)
        return boundary_null("problem and info");
    struct error error;
    gemmd_problem own;
    if (!boundary_take(&own, sizeof own, sizeof own, problem, "problem", &error) ||
        !client_enter_in_order(client, &error))
        return boundary_report(false, &error);

    struct solving solving = {.client = client, .staging = own.staging ? *own.staging : NULL};
    bool solved = take_problem(client, &solving, &own, &error) &&
                  make_room(client, &solving, &error) && run(&solving, &error);
    if (solved)
        memcpy(info, solving.staging->data, sizeof *info);
    if (own.staging)
        *own.staging = solving.staging;
    else
        buffer_free(solving.staging);
    client_leave(client);
    return boundary_report(solved, &error);
}
