// Copies elements between two arrays of one type and shape in this process's memory.
#pragma once

#include "array.h"

// What is copied of each line.
enum array_copy_cut {
    ARRAY_COPY_WHOLE,
    ARRAY_COPY_TO_DIAGONAL,
    ARRAY_COPY_FROM_DIAGONAL,
};

// A copy as nested loops, the outermost first. Its elements are numbered in that order, so that
// threads can share it by ranges.
struct array_copy {
    char *to;
    const char *from;
    size_t element_size;
    uint64_t elements;
    uint64_t extents[AXIS_COUNT];
    int64_t to_steps[AXIS_COUNT], from_steps[AXIS_COUNT]; // in bytes
    bool streams;                                         // long lines are written past the caches
    enum array_copy_cut cut;
    int64_t diagonal; // its place in a matrix's first line
};

struct array_copy array_copy_plan(const struct array *to, const struct array *from);
// Touches only a triangle, with its diagonal, which meets the first column in row `diagonal`.
struct array_copy array_copy_plan_triangle(const struct array *to, const struct array *from,
                                           bool upper, int64_t diagonal);
void array_copy_range(const struct array_copy *copy, uint64_t first, uint64_t count);
void array_copy_all(const struct array *to, const struct array *from);
