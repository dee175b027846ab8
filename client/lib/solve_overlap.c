// Packing takes longer than the bus. So a large problem is solved in a device buffer, which its
// panels reach while the next are packed, and leave while the last are unpacked. The host buffer
// then keeps the inputs, to put them back if the daemon fails before the last panel.
#include "solve_inner.h"
#include "vocabulary/dtype.h"

enum {
    LEAST_OVERLAPPED = 128 << 20,
};

struct crossing {
    bool is_busy;
    struct columns panel;
    struct exchange exchange;
};

struct overlapping {
    struct solving *solving;
    gemmd_buffer *device;
    struct crossing crossings[SOLVE_PANELS];
    unsigned crossed;
    struct error failure; // the first of a crossing
};

static uint64_t column_bytes(const struct solving *solving, unsigned operand)
{
    struct routine_shape shape = routine_shape(&solving->request.solve, operand);
    return (uint64_t)shape.rows * dtype_size(shape.dtype);
}

// syevd's triangle does not stay one, and its time is the device's.
bool solve_overlaps(const struct solving *solving)
{
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++) {
        if (column_bytes(solving, operand) > SOLVE_PANEL_BYTES)
            return false;
    }
    return solving->layout.size >= LEAST_OVERLAPPED &&
           solving->request.solve.routine != ROUTINE_SYEVD;
}

static bool is_sound(const struct overlapping *overlap)
{
    return overlap->failure.code == GEMMD_OK;
}

// Waits for the oldest crossing, and unpacks its panel if it has one. Its place is then free.
static struct crossing *end_crossing(struct overlapping *overlap)
{
    struct crossing *crossing = &overlap->crossings[overlap->crossed++ % SOLVE_PANELS];
    if (!crossing->is_busy)
        return crossing;
    while (!crossing->exchange.done)
        channel_await_replies(&overlap->solving->client->channel, NULL);
    if (is_sound(overlap))
        overlap->failure = crossing->exchange.error;
    if (is_sound(overlap) && crossing->panel.cols > 0)
        solve_copy_panel(overlap->solving, crossing->panel, false);
    *crossing = (struct crossing){0};
    return crossing;
}

static bool end_crossings(struct overlapping *overlap)
{
    for (unsigned i = 0; i < SOLVE_PANELS; i++)
        end_crossing(overlap);
    return is_sound(overlap);
}

// `block` has its offset in the device buffer, and lies `shift` bytes further on in the other.
static void begin_crossing(struct overlapping *overlap, struct crossing *crossing,
                           struct array block, uint64_t shift, bool inwards)
{
    struct request request;
    request_init(&request, OP_COPY, 0);
    block.buffer = overlap->device;
    array_describe(&block, &request.operands[inwards ? OPERAND_D : OPERAND_A]);
    block.buffer = overlap->solving->staging;
    block.offset += shift;
    array_describe(&block, &request.operands[inwards ? OPERAND_A : OPERAND_D]);
    crossing->is_busy = true;
    channel_send(&overlap->solving->client->channel, &request, -1, &crossing->exchange);
}

static struct array panel_on_device(const struct overlapping *overlap, struct columns panel,
                                    enum region region)
{
    const struct solving *solving = overlap->solving;
    struct array whole = array_packed(&solving->operands[panel.operand], AXIS_ROW, NULL);
    whole.buffer = overlap->device;
    whole.offset = solving->layout.operands[panel.operand].offset;
    return solve_panel_of(&whole, panel, region);
}

// A result that has an input to be put back is unpacked as it comes. Any other goes to its place in
// the layout.
static void cross_operand(struct overlapping *overlap, unsigned operand, bool inwards)
{
    struct solving *solving = overlap->solving;
    enum region region = solve_region(solving, operand, inwards);
    if (region == REGION_NONE)
        return;
    const struct columns whole = solve_whole_operand(solving, operand);
    uint64_t pitch = column_bytes(solving, operand), width = SOLVE_PANEL_BYTES / pitch;
    for (uint64_t col = 0; col < whole.cols && is_sound(overlap); col += width) {
        struct columns panel = {operand, col, smaller(width, whole.cols - col), whole.offset};
        struct crossing *crossing = end_crossing(overlap);
        if (inwards) {
            solve_copy_panel(solving, panel, true);
        } else if (solve_region(solving, operand, true)) {
            uint64_t place = (uint64_t)(crossing - overlap->crossings);
            panel.offset = solving->layout.size + place * SOLVE_PANEL_BYTES - col * pitch;
            crossing->panel = panel;
        }
        begin_crossing(overlap, crossing, panel_on_device(overlap, panel, region),
                       panel.offset - whole.offset, inwards);
    }
}

static bool cross_operands(struct overlapping *overlap, bool inwards)
{
    static const struct array info = {
        .dtype = GEMMD_I32, .rank = 2, .shape = {1, 1, 1}, .strides = {1, 1, 1}};
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++)
        cross_operand(overlap, operand, inwards);
    if (!inwards)
        begin_crossing(overlap, end_crossing(overlap), info, 0, false);
    return end_crossings(overlap);
}

static bool fetch_results(struct overlapping *overlap)
{
    struct solving *solving = overlap->solving;
    bool fetched = cross_operands(overlap, false);
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++) {
        bool has_input = solve_region(solving, operand, true) != REGION_NONE;
        if (solve_region(solving, operand, false) && (fetched ? !has_input : has_input))
            solve_copy_panel(solving, solve_whole_operand(solving, operand), false);
    }
    if (!fetched)
        buffer_clear(solving->staging);
    return fetched;
}

bool solve_run_on_device(struct solving *solving, struct error *error)
{
    struct overlapping overlap = {.solving = solving};
    struct request request;
    request_init(&request, OP_ALLOCATE, 0);
    request.size = solving->layout.size;
    overlap.device = buffer_create(&solving->client->buffers, &request, error);
    bool solved = overlap.device && cross_operands(&overlap, true) &&
                  solve_ask(solving, overlap.device, error) && fetch_results(&overlap);
    if (!is_sound(&overlap))
        *error = overlap.failure;
    buffer_free(overlap.device);
    return solved;
}
