// Long lines cross the bus by the copy engines, which leave the SMs to the products.
// All else is for the repack kernels: an engine is slow on short lines, and on the device with an
// odd pitch, and one launch takes many small copies.
#include "cuda_copy.h"

#include "backend/host_memory.h"
#include "copy/repack.h"
#include "cuda_memory.h"
#include "cuda_state.h"
#include "vocabulary/dtype.h"

enum {
    ENGINE_MIN_BYTES = 256 << 10, // for each call
    ENGINE_MIN_LINE = 256,
};

// Copies that wait to share a launch.
struct launch {
    const struct launch_context *context;
    bool uploads;
    struct repack_copy copies[REPACK_MAX_COPIES];
    unsigned count;
    launch_status status;
};

static void note(struct launch *launch, launch_status status)
{
    if (launch->status == cudaSuccess)
        launch->status = status;
}

static void flush(struct launch *launch)
{
    if (launch->count > 0)
        note(launch,
             repack_launch(launch->context, launch->copies, launch->count, launch->uploads));
    launch->count = 0;
}

static void add(struct launch *launch, struct repack_copy copy)
{
    if (copy.to.lines == 0 || copy.to.length == 0)
        return;
    launch->copies[launch->count++] = copy;
    if (launch->count == REPACK_MAX_COPIES)
        flush(launch);
}

static struct repack_lines lines_of(const struct view *view, bool with_padding)
{
    uint64_t multiple = with_padding && view->rounded ? VIEW_EXTENT_MULTIPLE : 1;
    unsigned size = dtype_size(view->dtype);
    return (struct repack_lines){
        .address = view->start,
        .pitch = view_pitch(view) * size,
        .batch_stride = view->batch > 1 ? view->batch_stride * size : 0,
        .lines = round_up(view_lines(view), multiple),
        .length = round_up(view_line_length(view), multiple) * size,
    };
}

// Where both sides have no gaps, a batch is one matrix and a matrix is one line.
static void merge_lines(struct repack_copy *copy)
{
    struct repack_lines *to = &copy->to, *from = &copy->from;
    if (to->lines != from->lines)
        return;
    if (to->batch_stride == to->lines * to->pitch &&
        from->batch_stride == from->lines * from->pitch) {
        to->lines = from->lines = copy->batch * from->lines;
        copy->batch = 1;
    }
    if (to->pitch == to->length && from->pitch == from->length && to->length == from->length) {
        to->pitch = to->length = from->pitch = from->length = from->lines * from->length;
        to->lines = from->lines = 1;
    }
}

static bool suits_engine(const struct repack_copy *copy)
{
    const struct repack_lines *from = &copy->from;
    bool takes_pitches =
        from->pitch >= from->length && from->pitch <= INT32_MAX && copy->to.pitch <= INT32_MAX;
    return from->length >= ENGINE_MIN_LINE && from->lines * from->length >= ENGINE_MIN_BYTES &&
           (from->lines == 1 || takes_pitches);
}

// The driver refuses a copy whose host side lies in two pinned ranges. These two stop at the end of
// each section.
static void copy_line(struct launch *launch, uint64_t to, uint64_t from, uint64_t length)
{
    for (uint64_t done = 0, size; done < length; done += size) {
        size = smaller(length - done, host_section_rest((launch->uploads ? from : to) + done));
        note(launch, cudaMemcpyAsync(cuda_pointer(to + done), cuda_pointer(from + done), size,
                                     cudaMemcpyDefault, launch->context->stream));
    }
}

static void copy_matrix(struct launch *launch, const struct repack_copy *copy, uint64_t matrix)
{
    const struct repack_lines *to = &copy->to, *from = &copy->from;
    uint64_t pitch = launch->uploads ? from->pitch : to->pitch;
    for (uint64_t line = 0, count; line < from->lines; line += count) {
        uint64_t target = to->address + matrix * to->batch_stride + line * to->pitch;
        uint64_t source = from->address + matrix * from->batch_stride + line * from->pitch;
        uint64_t rest = host_section_rest(launch->uploads ? source : target);
        count = line + 1 == from->lines || rest < from->length
                    ? 1
                    : smaller(from->lines - line, (rest - from->length) / pitch + 1);
        if (count == 1)
            copy_line(launch, target, source, from->length);
        else
            note(launch, cudaMemcpy2DAsync(cuda_pointer(target), to->pitch, cuda_pointer(source),
                                           from->pitch, from->length, count, cudaMemcpyDefault,
                                           launch->context->stream));
    }
}

static void copy_by_engine(struct launch *launch, const struct repack_copy *copy)
{
    const struct repack_lines *to = &copy->to, *from = &copy->from;
    for (uint64_t matrix = 0; matrix < copy->batch; matrix++)
        copy_matrix(launch, copy, matrix);

    // The padding, beside the lines and below them, is copied from nothing.
    struct repack_copy beside = {.to = *to, .batch = copy->batch}, below = beside;
    beside.to.address += from->length;
    beside.to.length -= from->length;
    beside.to.lines = from->lines;
    add(launch, beside);
    below.to.address += from->lines * to->pitch;
    below.to.lines -= from->lines;
    add(launch, below);
}

bool cuda_copy(const struct launch_context *context, enum copy_kind kind, const struct copy *copies,
               size_t count, struct error *error)
{
    struct launch launch;
    launch.context = context;
    launch.uploads = kind == COPY_UPLOAD;
    launch.count = 0;
    launch.status = cudaSuccess;
    for (const struct copy *copy = copies; copy < copies + count; copy++) {
        if (view_is_empty(&copy->to))
            continue;
        struct repack_copy lines = {
            .to = lines_of(&copy->to, true),
            .from = lines_of(&copy->from, false),
            .batch = copy->to.batch,
        };
        if (view_layout(&copy->from) != view_layout(&copy->to)) {
            note(&launch, transpose_launch(launch.context, &lines, dtype_size(copy->to.dtype)));
            continue;
        }
        merge_lines(&lines);
        if (kind != COPY_ON_DEVICE && suits_engine(&lines))
            copy_by_engine(&launch, &lines);
        else
            add(&launch, lines);
    }
    flush(&launch);
    return cuda_check(launch.status, "copy a matrix", error);
}

bool backend_copy(struct backend *backend, unsigned stream, enum copy_kind kind,
                  const struct copy *copies, size_t count, struct error *error)
{
    return cuda_copy(&backend->streams[stream], kind, copies, count, error);
}
