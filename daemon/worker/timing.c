#include "timing.h"

#include <stdlib.h>

#include "link/spin.h"
#include "vocabulary/dtype.h"
#include "vocabulary/element.h"

enum {
    LONGEST_COPY = 64 << 20,
    ENDS = 2,
    END_BYTES = 256,        // of the board's sample, for each end of D
    SIGNALLED_LAUNCHES = 6, // that share a signal, as jobs do
};

struct timer {
    struct backend *backend;
    struct board *board;
    unsigned stream;
    struct error *error;
};

static bool copy(const struct timer *timer, enum copy_kind kind, struct view to, struct view from)
{
    return backend_copy(timer->backend, timer->stream, kind, &(struct copy){to, from}, 1,
                        timer->error);
}

static struct view bytes_at(uint64_t address, uint64_t size)
{
    struct view view = view_packed(GEMMD_I8, 1, 1, size, VIEW_ROW_MAJOR);
    view.start = address;
    return view;
}

static void make_noise(unsigned char *bytes, size_t size, gemmd_dtype dtype, unsigned short seed[3])
{
    if (dtype_is_complex(dtype))
        dtype = dtype == GEMMD_C64 ? GEMMD_F32 : GEMMD_F64;
    for (size_t at = 0; at < size; at += dtype_size(dtype))
        element_store(bytes + at, dtype, (2 * erand48(seed) - 1) * (dtype == GEMMD_I8 ? 127 : 1));
}

// Zeros would draw less power, and so run at a higher clock than real data. The noise is repeated
// through the scratch, and copied from there, which also zeroes a rounded view's padding.
static bool fill(const struct timer *timer, struct view view, uint64_t scratch,
                 unsigned short seed[3])
{
    view = view_batches(&view, 0, view.batch_stride == 0 ? 1 : view.batch);
    view.conjugate = false;
    struct view noise =
        view_packed(view.dtype, view.batch, view.rows, view.cols, view_layout(&view));
    noise.start = scratch;
    uint64_t size = view_span(&noise), done = smaller(size, sizeof timer->board->sample);
    make_noise(timer->board->sample, done, view.dtype, seed);
    if (!copy(timer, COPY_UPLOAD, bytes_at(scratch, done),
              bytes_at((uintptr_t)timer->board->sample, done)))
        return false;
    for (uint64_t more; (more = smaller(smaller(done, size - done), LONGEST_COPY)); done += more) {
        if (!copy(timer, COPY_ON_DEVICE, bytes_at(scratch + done, more), bytes_at(scratch, more)))
            return false;
    }
    return copy(timer, COPY_ON_DEVICE, view, noise) &&
           backend_finish(timer->backend, timer->stream, timer->error);
}

// The start of D's first line, or the end of its last.
static struct view end_of(const struct view *d, bool is_last)
{
    uint64_t size = dtype_size(d->dtype) * smaller(view_line_length(d), LAP_PROBES / ENDS);
    struct view elements = *d;
    elements.rounded = false;
    return bytes_at(is_last ? d->start + view_span(&elements) - size : d->start, size);
}

static bool probe(const struct timer *timer, const struct view *d, float probes[LAP_PROBES])
{
    for (size_t end = 0; end < ENDS; end++) {
        struct view from = end_of(d, end);
        unsigned char *bytes = timer->board->sample + end * END_BYTES;
        if (!copy(timer, COPY_DOWNLOAD, bytes_at((uintptr_t)bytes, from.cols), from) ||
            !backend_finish(timer->backend, timer->stream, timer->error))
            return false;
        for (size_t at = 0; at < from.cols; at += dtype_size(d->dtype))
            *probes++ = (float)element_load(bytes + at, d->dtype);
    }
    return true;
}

// Others' products would be timed too, and the last plan's result would pass for this one's.
static bool prepare(const struct timer *timer, const struct command_time *command, uint64_t scratch)
{
    const struct product *product = &command->multiply.product;
    unsigned short seed[3] = {0};
    for (enum operand operand = 0; command->lap.fills && operand < OPERAND_COUNT; operand++) {
        if (operand != OPERAND_D && product_reads(product, operand) &&
            !fill(timer, product->operands[operand], scratch, seed))
            return false;
    }
    for (unsigned end = 0; end < ENDS; end++) {
        struct view bytes = end_of(&product->d, end);
        if (!backend_zero(timer->backend, timer->stream, bytes.start, bytes.cols, timer->error))
            return false;
    }
    for (unsigned stream = BACKEND_SOLVER_STREAM + 1; stream < BACKEND_STREAMS; stream++) {
        if (!backend_finish(timer->backend, stream, timer->error))
            return false;
    }
    return true;
}

static int compare_times(const void *one, const void *other)
{
    double difference = *(const double *)one - *(const double *)other;
    return (difference > 0) - (difference < 0);
}

static bool launch_as_jobs(const struct timer *timer, const struct command_multiply *step,
                           uint64_t scratch, unsigned count)
{
    uint64_t *word = (uint64_t *)timer->board->sample;
    for (unsigned i = 0; i < count; i++) {
        gemmd_route route;
        if (!backend_multiply(timer->backend, timer->stream, &step->product, &step->plan, scratch,
                              &route, timer->error) ||
            (i % SIGNALLED_LAUNCHES == 0 &&
             !backend_signal(timer->backend, timer->stream, word, i, timer->error)))
            return false;
    }
    return backend_finish(timer->backend, timer->stream, timer->error);
}

_Static_assert(LAP_UNTIMED_LAUNCHES == BACKEND_REPEATS + 1, "a plan is timed as it is replayed");

// Jobs are launched one by one, which takes the host and the device longer than a burst's nodes do.
static bool time_launching(const struct timer *timer, const struct command_time *command,
                           uint64_t scratch, double *microseconds)
{
    if (!command->lap.streams)
        return true;
    if (!launch_as_jobs(timer, &command->multiply, scratch, LAP_UNTIMED_LAUNCHES))
        return false;
    uint64_t start = spin_clock_ns();
    bool finished = launch_as_jobs(timer, &command->multiply, scratch, LAP_STREAMED_LAUNCHES);
    *microseconds = (double)(spin_clock_ns() - start) / 1000 / LAP_STREAMED_LAUNCHES;
    return finished;
}

bool timing_run(struct backend *backend, struct board *board, unsigned stream,
                const struct command_time *command, uint64_t scratch, struct lap_result *result,
                struct error *error)
{
    const struct timer timer = {backend, board, stream, error};
    const struct command_multiply *step = &command->multiply;
    const struct lap *lap = &command->lap;
    struct lap_times times;
    *result = (struct lap_result){0};
    if (!prepare(&timer, command, scratch))
        return false;
    // A plan that cannot run, for whatever reason, only drops out.
    if (!backend_time(backend, stream, &step->product, &step->plan, scratch, lap, &times, error) ||
        !time_launching(&timer, command, scratch, &result->launching))
        return backend_finish(backend, stream, error);
    qsort(times.bursts, lap->bursts, sizeof *times.bursts, compare_times);
    result->microseconds = times.bursts[lap->bursts / 2] / lap->launches;
    result->megahertz = times.megahertz;
    return probe(&timer, &step->product.d, result->probes);
}
