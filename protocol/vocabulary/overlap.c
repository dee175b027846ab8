// Two runs of bytes overlap if some sum of strides, each taken a bounded number of times, falls
// within a window as wide as the runs. The search tries the largest stride first, and only those
// multiples from which the smaller strides can still reach the window: for blocks of one matrix
// that is one or two.
#include "overlap.h"

#include "dtype.h"

enum {
    MAX_TERMS = 6,    // three strides for each of two lattices
    MAX_STEPS = 8192, // it runs on the daemon's loop
};

struct range {
    int64_t low, high; // both inclusive
};

struct term {
    int64_t stride; // in bytes, positive
    struct range times;
};

struct search {
    struct term terms[MAX_TERMS]; // by falling stride
    unsigned count;
    unsigned steps;
};

static int64_t divide_down(int64_t value, int64_t divisor)
{
    return value / divisor - (value % divisor < 0);
}

static int64_t common_divisor(int64_t one, int64_t other)
{
    while (other != 0) {
        int64_t rest = one % other;
        one = other;
        other = rest;
    }
    return one;
}

static void add_term(struct search *search, int64_t stride, int64_t low, int64_t high)
{
    if (stride == 0 || (low == 0 && high == 0))
        return;
    unsigned place = 0;
    while (place < search->count && search->terms[place].stride > stride)
        place++;
    if (place == search->count || search->terms[place].stride != stride) {
        for (unsigned i = search->count++; i > place; i--)
            search->terms[i] = search->terms[i - 1];
        search->terms[place] = (struct term){.stride = stride};
    }
    search->terms[place].times.low += low;
    search->terms[place].times.high += high;
}

static struct range range_from(const struct search *search, unsigned first)
{
    struct range sum = {0, 0};
    for (unsigned i = first; i < search->count; i++) {
        sum.low += search->terms[i].stride * search->terms[i].times.low;
        sum.high += search->terms[i].stride * search->terms[i].times.high;
    }
    return sum;
}

// Whether the terms from `first` on can sum to a value in the window.
static enum overlap reach(struct search *search, unsigned first, struct range window)
{
    if (first == search->count)
        return window.low <= 0 && window.high >= 0 ? OVERLAP_CERTAIN : OVERLAP_NONE;

    // The larger strides reach only multiples of their common divisor, and the others must span the
    // distance from one of those. That tells two sets of a matrix's columns apart at once.
    const struct term *term = &search->terms[first];
    int64_t divisor = 0;
    for (unsigned i = first; i < search->count; i++) {
        struct range rest = range_from(search, i + 1);
        divisor = common_divisor(divisor, search->terms[i].stride);
        if (divide_down(window.high - rest.low, divisor) * divisor < window.low - rest.high)
            return OVERLAP_NONE;
    }

    struct range rest = range_from(search, first + 1);
    int64_t low = -divide_down(rest.high - window.low, term->stride);
    int64_t high = divide_down(window.high - rest.low, term->stride);
    low = low > term->times.low ? low : term->times.low;
    high = high < term->times.high ? high : term->times.high;
    for (int64_t times = low; times <= high; times++) {
        if (++search->steps > MAX_STEPS)
            return OVERLAP_UNKNOWN;
        int64_t sum = times * term->stride;
        enum overlap found =
            reach(search, first + 1, (struct range){window.low - sum, window.high - sum});
        if (found != OVERLAP_NONE)
            return found;
    }
    return OVERLAP_NONE;
}

enum overlap overlap_between_lattices(const struct lattice *one, const struct lattice *other)
{
    struct search search = {0};
    for (unsigned i = 0; i < 3; i++) {
        add_term(&search, one->steps[i], 0, one->last[i]);
        add_term(&search, other->steps[i], -other->last[i], 0);
    }
    int64_t gap = other->start - one->start;
    return reach(&search, 0, (struct range){gap - one->length + 1, gap + other->length - 1});
}

// The usual case, which needs no search: each axis steps past all that those before it span.
static bool is_nested(const struct lattice *lattice)
{
    int64_t span = lattice->length;
    for (unsigned i = 0; i < 3; i++) {
        if (lattice->last[i] > 0 && lattice->steps[i] < span)
            return false;
        span += lattice->last[i] * lattice->steps[i];
    }
    return true;
}

// All slices along an axis lie alike, so if two of them overlap, the first overlaps a later one.
enum overlap overlap_within_lattice(const struct lattice *lattice)
{
    if (is_nested(lattice))
        return OVERLAP_NONE;
    struct lattice first = *lattice;
    enum overlap found = OVERLAP_NONE;
    for (unsigned i = 0; i < 3 && found == OVERLAP_NONE; i++) {
        struct lattice later = first;
        later.start += later.steps[i];
        first.last[i] = 0;
        if (later.last[i]-- > 0)
            found = overlap_between_lattices(&first, &later);
    }
    return found;
}

bool overlap_meets_padding(const struct lattice *own, const struct view *matrix, uint64_t bytes)
{
    if (view_is_empty(matrix))
        return false;
    int64_t size = dtype_size(matrix->dtype), last = (int64_t)matrix->batch - 1;
    int64_t line = (int64_t)view_line_length(matrix) * size, lines = (int64_t)view_lines(matrix);
    int64_t pitch = (int64_t)view_pitch(matrix) * size;
    int64_t step = last > 0 ? (int64_t)matrix->batch_stride * size : (int64_t)bytes;
    // After each line, and after the lines of each matrix.
    const struct lattice paddings[] = {
        {line, pitch - line, {lines - 1, last}, {pitch, step}},
        {lines * pitch, step - lines * pitch, {last}, {step}},
    };
    for (unsigned i = 0; i < 2; i++) {
        if (paddings[i].length > 0 &&
            overlap_between_lattices(own, &paddings[i]) == OVERLAP_CERTAIN)
            return true;
    }
    return false;
}

static struct lattice lattice_of(const struct view *view)
{
    uint64_t multiple = view->rounded ? VIEW_EXTENT_MULTIPLE : 1;
    uint64_t size = dtype_size(view->dtype);
    return (struct lattice){
        .start = (int64_t)view->start,
        .length = (int64_t)(round_up(view_line_length(view), multiple) * size),
        .last = {(int64_t)round_up(view_lines(view), multiple) - 1, (int64_t)view->batch - 1},
        .steps = {(int64_t)(view_pitch(view) * size),
                  view->batch > 1 ? (int64_t)(view->batch_stride * size) : 0},
    };
}

enum overlap overlap_between(const struct view *one, const struct view *other)
{
    if (view_is_empty(one) || view_is_empty(other))
        return OVERLAP_NONE;
    struct lattice x = lattice_of(one), y = lattice_of(other);
    return overlap_between_lattices(&x, &y);
}

enum overlap overlap_within(const struct view *view)
{
    struct lattice lattice = lattice_of(view);
    return view_is_empty(view) ? OVERLAP_NONE : overlap_within_lattice(&lattice);
}
