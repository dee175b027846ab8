#include "staged.h"

#include "cut.h"
#include "explain.h"
#include "operands/array_overlap.h"
#include "ranker.h"
#include "vocabulary/dtype.h"

// What one job holds in the daemon while it runs.
struct run {
    struct staging *staging;
    struct spec spec; // the job's, with buffers in the place of names and of the kept operand
    unsigned device;
    gemmd_buffer *opened[OPERAND_COUNT];
    gemmd_buffer *kept;
    // Of a tile's parts along k, in the accumulation type. Each part reads one and writes the
    // other, since the daemon could not run it again after a fault if it updated one in place.
    struct array sums[2];
    struct ranker ranker;
};

// Every part must see the same matrix, even if the name is replaced meanwhile.
static bool open_names(struct run *run, struct error *error)
{
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        struct array *array = &run->spec.operands[operand];
        if (array->name && !array_open_name(array, run->staging->buffers, &run->opened[operand],
                                            request_operand_name(run->spec.op, operand), error))
            return false;
    }
    return spec_settle(&run->spec, error);
}

// A fault in the whole might show in no part, or only after others have been written.
static bool check_whole(struct run *run, struct error *error)
{
    if (run->spec.op == OP_COPY)
        return true;
    gemmd_plan plan;
    if (!explain_spec(run->staging->buffers->channel, &run->spec, &plan, error))
        return false;
    run->device = plan.device;
    return true;
}

static gemmd_buffer *allocate_like(const struct run *run, const struct array *array,
                                   struct error *error)
{
    struct request request = array_allocation(array);
    request.has_device = true;
    request.device = run->device;
    return buffer_create(run->staging->buffers, &request, error);
}

static struct spec spec_of_part(const struct spec *spec, const struct part *part)
{
    struct spec own = *spec;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (array_is_present(&spec->operands[operand]))
            own.operands[operand] = cut_operand(spec, operand, part);
    }
    return own;
}

// Parts become smaller if the daemon has no room for the staging memory that they would need.
static bool fit_cut(struct staging *staging, const struct spec *spec, bool may_keep,
                    struct cut *cut, struct error *error)
{
    *cut = cut_choose(spec, staging->slot_limit, may_keep);
    uint64_t size = staging_reserve(staging, cut->bytes, error);
    if (size > 0 && size < cut->bytes)
        *cut = cut_choose(spec, size, may_keep);
    return size > 0;
}

static bool send_copy(struct run *run, const struct array *to, const struct array *from,
                      struct error *error)
{
    struct spec copy = {
        .op = OP_COPY, .priority = run->spec.priority, .deadline_ns = run->spec.deadline_ns};
    copy.operands[OPERAND_A] = *from;
    copy.operands[OPERAND_D] = *to;
    copy.operands[OPERAND_A].conjugate = copy.operands[OPERAND_D].conjugate = false;

    struct cut cut;
    if (!fit_cut(run->staging, &copy, false, &cut, error))
        return false;
    struct part part = cut_first(&cut);
    struct spec own;
    do
        own = spec_of_part(&copy, &part);
    while (staging_send(run->staging, &own, cut.bytes, NULL) && cut_next(&cut, &part));
    return true;
}

static struct array transposed(struct array array)
{
    array_transpose(&array);
    return array;
}

// Of a matrix and its own transpose, as in a Gram matrix, one copy serves for both.
static bool upload_kept(struct run *run, struct cut *cut, struct error *error)
{
    struct array *kept = &run->spec.operands[cut->kept], ordinary = *kept;
    struct array *other = &run->spec.operands[cut->kept == OPERAND_A ? OPERAND_B : OPERAND_A];
    *kept = array_in_matrix(kept, run->kept);
    struct array turned = transposed(*other);
    if (array_is_ordinary(other) && other->rank > 1 && other->rank == ordinary.rank &&
        array_is_same(&ordinary, &turned)) {
        bool conjugate = other->conjugate;
        *other = transposed(*kept);
        other->conjugate = conjugate;
        if (!fit_cut(run->staging, &run->spec, false, cut, error))
            return false;
    }
    return send_copy(run, kept, &ordinary, error);
}

// Without room on the device for the kept operand, it goes with the parts.
static bool choose_cut(struct run *run, struct cut *cut, struct error *error)
{
    if (!fit_cut(run->staging, &run->spec, true, cut, error))
        return false;
    if (cut->kept == OPERAND_COUNT)
        return true;
    run->kept = allocate_like(run, &run->spec.operands[cut->kept], error);
    return run->kept ? upload_kept(run, cut, error)
                     : fit_cut(run->staging, &run->spec, false, cut, error);
}

static bool allocate_sums(struct run *run, const struct cut *cut, struct error *error)
{
    struct part part = cut_first(cut);
    struct array sums = cut_operand(&run->spec, OPERAND_D, &part);
    sums.dtype = dtype_accumulator(run->spec.operands[OPERAND_A].dtype);
    gemmd_buffer *first = allocate_like(run, &sums, error);
    if (!first)
        return false;
    // Without room for two, the job is still right, and only a fault can fail it.
    struct error ignored;
    gemmd_buffer *second = allocate_like(run, &sums, &ignored);
    run->sums[0] = array_in_matrix(&sums, first);
    run->sums[1] = array_in_matrix(&sums, second ? second : first);
    return true;
}

static void carry_sums(const struct run *run, const struct part *part, uint64_t index, bool is_last,
                       struct spec *own)
{
    static const uint64_t corner[AXIS_COUNT];
    part_carry_options(&own->options, index == 0, is_last);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        enum part_source source = part_source(operand, index == 0, is_last);
        const struct array *sums = &run->sums[(index + (operand == OPERAND_C)) % 2];
        if (source != PART_OWN)
            own->operands[operand] =
                source == PART_SUMS ? array_block(sums, corner, part->size) : (struct array){0};
    }
}

static bool send_part(struct run *run, const struct cut *cut, const struct part *part)
{
    struct spec own = spec_of_part(&run->spec, part);
    bool is_last = part->start[DIMENSION_K] + part->size[DIMENSION_K] == cut->whole[DIMENSION_K];
    if (run->sums[0].buffer)
        carry_sums(run, part, part->start[DIMENSION_K] / cut->extents[DIMENSION_K], is_last, &own);
    if (run->ranker.whole.data)
        ranker_redirect(&run->ranker, &own);
    gemmd_panel panel;
    memcpy(panel.origin, part->start, sizeof panel.origin);
    memcpy(panel.shape, part->size, sizeof panel.shape);
    return staging_send(run->staging, &own, cut->bytes, is_last ? &panel : NULL);
}

// The daemon sees only parts, so it cannot tell that they overwrite a spoiled buffer whole.
static void clear_overwritten(const struct spec *spec)
{
    const struct array *d = &spec->operands[OPERAND_D];
    if (!d->buffer || packing_is_present(&d->buffer->packing))
        return;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (operand != OPERAND_D && spec->operands[operand].buffer == d->buffer)
            return;
    }
    const struct layout *layout = &d->buffer->layout;
    if (array_bytes(d) == (layout->rank > 0 ? operand_bytes(layout) : d->buffer->size))
        buffer_clear(d->buffer);
}

static bool send_parts(struct run *run, struct error *error)
{
    if (array_bytes(&run->spec.operands[OPERAND_D]) == 0)
        return true;
    struct cut cut;
    if (!choose_cut(run, &cut, error))
        return false;
    if (cut.extents[DIMENSION_K] < cut.whole[DIMENSION_K] && !allocate_sums(run, &cut, error))
        return false;
    struct part part = cut_first(&cut);
    bool joins = run->spec.options.top_k && cut.extents[DIMENSION_N] < cut.whole[DIMENSION_N];
    if (joins && !ranker_init(&run->ranker, &run->spec, &part, error))
        return false;
    clear_overwritten(&run->spec);
    while (send_part(run, &cut, &part) && cut_next(&cut, &part))
        continue;
    if (!joins)
        return true;
    staging_drain(run->staging);
    return send_copy(run, &run->spec.operands[OPERAND_D], &run->ranker.whole, error);
}

bool staged_is_one_request(const struct staging *staging, const struct spec *spec)
{
    const struct array *d = &spec->operands[OPERAND_D];
    const gemmd_buffer *slot = staging->slots[0].buffer;
    return array_is_ordinary(d) && array_bytes(d) > 0 && !spec_needs_layouts(spec) && slot &&
           cut_staged_bytes(spec) <= smaller(slot->size, CUT_LEAST_BYTES);
}

static bool send_whole(struct staging *staging, const struct spec *spec)
{
    gemmd_panel panel = {0};
    memcpy(panel.shape, spec->operands[OPERAND_D].shape, sizeof panel.shape);
    return staging_send(staging, spec, cut_staged_bytes(spec), &panel);
}

bool staged_start(struct staging *staging, const struct spec *spec, struct progress *progress)
{
    const struct exchange *exchange = &staging->slots[0].exchange;
    staging->progress = progress;
    if (!send_whole(staging, spec))
        return true;
    struct wait wait = {.deadline_ns = thread_now_ns() + CHANNEL_SLICE_NS};
    while (!exchange->done && channel_await_replies(staging->buffers->channel, &wait))
        continue;
    return exchange->done && exchange->error.code == GEMMD_OK;
}

// It is not done if something was not found, which may be the slot that the daemon has taken back.
static bool run_as_one_request(struct staging *staging, const struct spec *spec)
{
    if (!staged_is_one_request(staging, spec))
        return false;
    if (!staging->slots[0].busy)
        send_whole(staging, spec);
    staging_drain(staging);
    if (staging->progress->error.code != GEMMD_NOT_FOUND || staging->progress->is_cancelled)
        return true;
    staging->progress->error.code = GEMMD_OK;
    return false;
}

static void run_in_parts(struct staging *staging, const struct spec *spec,
                         struct progress *progress)
{
    struct run run = {.staging = staging, .spec = *spec};
    struct error error;
    staging_begin(staging);
    if (!open_names(&run, &error) || !check_whole(&run, &error))
        progress_fail(progress, &error);
    if (!staging_confirm(staging, &error) ||
        (!progress_has_failed(progress) && !send_parts(&run, &error)))
        progress_fail(progress, &error);
    staging_drain(staging);
    staging_end(staging);

    if (run.sums[1].buffer != run.sums[0].buffer)
        buffer_free(run.sums[1].buffer);
    buffer_free(run.sums[0].buffer);
    buffer_free(run.kept);
    ranker_destroy(&run.ranker);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        buffer_free(run.opened[operand]);
}

static bool may_start_over(const struct spec *spec)
{
    const struct array *d = &spec->operands[OPERAND_D];
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (operand != OPERAND_D &&
            reach_meets(array_reach(&spec->operands[operand]), array_reach(d)))
            return false;
    }
    bool mends_spoiling = d->buffer && d->data && array_bytes(d) == d->buffer->size;
    return (array_is_ordinary(d) || mends_spoiling) && !spec->on_panel;
}

// What a job keeps on the device between its parts is lost if the daemon restarts.
void staged_run(struct staging *staging, const struct spec *spec, struct progress *progress)
{
    const struct channel *channel = staging->buffers->channel;
    staging->progress = progress;
    if (run_as_one_request(staging, spec))
        return;
    for (;;) {
        uint64_t resumptions = channel->resumptions;
        run_in_parts(staging, spec, progress);
        if (channel->resumptions == resumptions || progress->error.code != GEMMD_NOT_FOUND ||
            progress->is_cancelled || !may_start_over(spec))
            return;
        progress->error.code = GEMMD_OK;
    }
}
