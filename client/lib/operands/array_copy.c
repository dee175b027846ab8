#include "array_copy.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "vocabulary/dtype.h"

enum {
    OUTER,
    MIDDLE,
    INNER,
};

enum {
    CACHE_LINE = 64,
    LEAST_STREAMED = 4 << 10, // bytes of a line, to repay the fence
    READ_AHEAD = 4 << 10,     // the processor's own prefetching stops at the end of a page
};

// Makes one longer line of lines that follow each other on both sides.
static void merge_into_inner(struct array_copy *copy, unsigned loop)
{
    int64_t length = (int64_t)copy->extents[INNER];
    if (copy->to_steps[loop] == length * copy->to_steps[INNER] &&
        copy->from_steps[loop] == length * copy->from_steps[INNER]) {
        copy->extents[INNER] *= copy->extents[loop];
        copy->extents[loop] = 1;
    }
}

static struct array_copy plan_loops(const struct array *to, const struct array *from)
{
    enum axis inner = array_inner_axis(to);
    const enum axis axes[] = {AXIS_BATCH, inner == AXIS_COL ? AXIS_ROW : AXIS_COL, inner};
    struct array_copy copy = {
        .to = to->data, .from = from->data, .element_size = dtype_size(to->dtype), .elements = 1};
    for (unsigned loop = OUTER; loop <= INNER; loop++) {
        copy.extents[loop] = to->shape[axes[loop]];
        copy.elements *= copy.extents[loop];
    }
    if (copy.elements == 0)
        return copy;
    for (unsigned loop = OUTER; loop <= INNER; loop++) {
        copy.to_steps[loop] = to->strides[axes[loop]] * (int64_t)copy.element_size;
        copy.from_steps[loop] = from->strides[axes[loop]] * (int64_t)copy.element_size;
    }
    return copy;
}

struct array_copy array_copy_plan(const struct array *to, const struct array *from)
{
    struct array_copy copy = plan_loops(to, from);
    merge_into_inner(&copy, MIDDLE);
    if (copy.extents[MIDDLE] == 1)
        merge_into_inner(&copy, OUTER);
    return copy;
}

struct array_copy array_copy_plan_triangle(const struct array *to, const struct array *from,
                                           bool upper, int64_t diagonal)
{
    struct array_copy copy = plan_loops(to, from);
    bool by_columns = array_inner_axis(to) == AXIS_ROW;
    copy.cut = upper == by_columns ? ARRAY_COPY_TO_DIAGONAL : ARRAY_COPY_FROM_DIAGONAL;
    copy.diagonal = by_columns ? diagonal : -diagonal;
    return copy;
}

// Inlined for each constant size, so that an element is one load and one store.
static inline void copy_spaced(const struct array_copy *copy, char *to, const char *from,
                               uint64_t count, size_t size)
{
    int64_t to_step = copy->to_steps[INNER];
    int64_t from_step = copy->from_steps[INNER];
    for (int64_t i = 0; i < (int64_t)count; i++)
        memcpy(to + i * to_step, from + i * from_step, size);
}

// An ordinary store first reads the memory that it overwrites. memcpy avoids that only for far more
// than one thread's share of a copy.
static void stream(char *to, const char *from, size_t size)
{
    size_t done = 0;
#ifdef __SSE2__
    done = -(uintptr_t)to % CACHE_LINE;
    memcpy(to, from, done);
    for (; size - done >= CACHE_LINE; done += CACHE_LINE) {
        _mm_prefetch((const char *)((uintptr_t)from + done + READ_AHEAD), _MM_HINT_T1);
        for (size_t i = done; i < done + CACHE_LINE; i += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(to + i), _mm_loadu_si128((const __m128i *)(from + i)));
    }
    _mm_sfence();
#endif
    memcpy(to + done, from + done, size - done);
}

static void copy_line(const struct array_copy *copy, char *to, const char *from, uint64_t count)
{
    size_t size = copy->element_size;
    bool is_dense =
        copy->to_steps[INNER] == (int64_t)size && copy->from_steps[INNER] == (int64_t)size;
    if (is_dense && copy->streams && count * size >= LEAST_STREAMED)
        stream(to, from, count * size);
    else if (is_dense)
        memcpy(to, from, count * size);
    else if (size == 2)
        copy_spaced(copy, to, from, count, 2);
    else if (size == 4)
        copy_spaced(copy, to, from, count, 4);
    else if (size == 8)
        copy_spaced(copy, to, from, count, 8);
    else
        copy_spaced(copy, to, from, count, size);
}

static int64_t distance(const uint64_t index[AXIS_COUNT], int64_t place,
                        const int64_t steps[AXIS_COUNT])
{
    return (int64_t)index[OUTER] * steps[OUTER] + (int64_t)index[MIDDLE] * steps[MIDDLE] +
           place * steps[INNER];
}

static void copy_cut_line(const struct array_copy *copy, const uint64_t index[AXIS_COUNT],
                          uint64_t count)
{
    int64_t first = (int64_t)index[INNER], end = first + (int64_t)count;
    int64_t diagonal = copy->diagonal + (int64_t)index[MIDDLE];
    if (copy->cut == ARRAY_COPY_FROM_DIAGONAL && first < diagonal)
        first = diagonal;
    if (copy->cut == ARRAY_COPY_TO_DIAGONAL && end > diagonal)
        end = diagonal + 1;
    if (first < end)
        copy_line(copy, copy->to + distance(index, first, copy->to_steps),
                  copy->from + distance(index, first, copy->from_steps), (uint64_t)(end - first));
}

void array_copy_range(const struct array_copy *copy, uint64_t first, uint64_t count)
{
    if (count == 0)
        return;
    const uint64_t *extents = copy->extents;
    uint64_t line = first / extents[INNER];
    uint64_t index[] = {line / extents[MIDDLE], line % extents[MIDDLE], first % extents[INNER]};
    while (count > 0) {
        uint64_t length = smaller(extents[INNER] - index[INNER], count);
        copy_cut_line(copy, index, length);
        count -= length;
        index[INNER] = 0;
        if (++index[MIDDLE] == extents[MIDDLE]) {
            index[MIDDLE] = 0;
            index[OUTER]++;
        }
    }
}

void array_copy_all(const struct array *to, const struct array *from)
{
    struct array_copy copy = array_copy_plan(to, from);
    array_copy_range(&copy, 0, copy.elements);
}
