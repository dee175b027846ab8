// What the kernel suite measures: its own cases, or a list of shapes.
#pragma once

#include "bench/shape.h"

enum kernel_work {
    WORK_PRODUCT,
    WORK_REPACK,    // of the shape's A, into the service's layout
    WORK_TRANSPOSE, // the same into the other layout
};

struct kernel_case {
    char name[SHAPE_NAME_SIZE];
    struct shape shape;
    struct packing packing; // of B, whose k stands for the columns
    bool is_widened;        // B holds that weight's values, in A's type
    enum kernel_work work;
    bool has_epilogue;  // gemmd also applies a scale for each row and column, a bias and GELU
    bool has_subnormal; // one, in an f32 A
    uint64_t twin_n;    // if not n rounded up
    bool is_listed;     // by --shapes or --sweep, and so judged by cuBLASLt's first candidate
};

struct kernel_cases {
    struct kernel_case *items; // the caller frees them, also after a failure
    size_t count;
};

bool kernel_case_select(const struct options *options, struct kernel_cases *cases,
                        struct error *error);
// The aligned product that sets the limit. That of a packed weight is the peer `dense`.
struct kernel_case kernel_case_twin(const struct kernel_case *of);
