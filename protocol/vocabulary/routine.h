// What is known about the BLAS and LAPACK routines of routines.h: their rules, the shapes of their
// operands, and how long they take. All matrices here are column-major, as LAPACK's are.
#pragma once

#include <stdint.h>

#include "dtype.h"
#include "error.h"

enum routine {
#define BLAS(routine, ...) routine,
#define COMPLEX_BLAS BLAS
#define LAPACK BLAS
#include "routines.h"
#undef BLAS
#undef COMPLEX_BLAS
#undef LAPACK
    ROUTINE_COUNT
};

enum {
    ROUTINE_OPERANDS = 4,
};

// One use of a routine, but for its operands. What the routine does not take is zero.
struct solve {
    enum routine routine;
    gemmd_dtype dtype;
    char side, uplo, trans, trans_b, diag, job; // LAPACK's letters, in upper case
    int64_t m, n, k;
    double alpha[2], beta[2]; // real and imaginary
};

// A row of the table.
struct routine_facts {
    const char *symbols[GEMMD_C128 + 1]; // by type, such as "zheevd"; NULL where it has none
    bool is_lapack;
    const char *name;      // of its job; NULL if the BLAS library makes it of other jobs
    const char *arguments; // in Fortran's order, as "m, n, a, lda, ipiv, info"

    // The letters that it accepts.
    const char *side, *uplo, *trans, *trans_b, *diag, *job;
    const char *complex_trans; // where that is not `trans`

    struct routine_operand {
        const char *name;
        unsigned char rows, cols;
        unsigned short use;
    } operands[ROUTINE_OPERANDS];

    double core_share;   // what each further core of a CPU adds to the rate of the first
    double device_share; // of the rate at which the device multiplies
    double column_us;    // that the device spends on each column, however short
    unsigned scratch;    // what cuSOLVER is likely to want, in sizes of the first operand
    unsigned polar;      // and more for the polar decomposition, if the routine has that method
};

extern const struct routine_facts routine_table[ROUTINE_COUNT];

enum region {
    REGION_NONE,
    REGION_UPPER, // with the diagonal
    REGION_LOWER,
    REGION_ALL,
};

// An operand of one solve. One that the solve does not use has no rows and no columns.
struct routine_shape {
    const char *name; // NULL past the routine's last operand
    gemmd_dtype dtype;
    int64_t rows, cols;
    enum region read, written;
};

// By the rules of the reference BLAS and LAPACK. Shapes and times are for solves that pass.
bool routine_check_letters(const struct solve *solve, struct error *error);
bool routine_check_extents(const struct solve *solve, struct error *error);

struct routine_shape routine_shape(const struct solve *solve, unsigned operand);

// In real operations. It is inline because the BLAS library asks at every call, however tiny.
static inline __attribute__((always_inline)) double routine_flops(const struct solve *solve)
{
    double m = (double)solve->m, n = (double)solve->n, k = (double)solve->k;
    double side = solve->side == 'L' ? m : n, least = m < n ? m : n, most = m < n ? n : m;
    double vectors = solve->job != 'N';
    double factor = dtype_is_complex(solve->dtype) ? 4 : 1;
    switch (solve->routine) {
#define BLAS(routine, s, d, c, z, arguments, flops, ...)                                           \
    case routine:                                                                                  \
        return factor * (flops);
#define COMPLEX_BLAS(routine, c, z, ...) BLAS(routine, , , c, z, __VA_ARGS__)
#define LAPACK BLAS
#include "routines.h" // NOLINT(readability-duplicate-include)
#undef BLAS
#undef COMPLEX_BLAS
#undef LAPACK
    default:
        return 0;
    }
}

// With its operands already on a device that multiplies at `rate` operations a microsecond.
double routine_device_us(const struct solve *solve, double rate);

// Jobs

bool routine_parse(const char *name, enum routine *routine, struct error *error);
// Both checks above, and the limits of a job.
bool routine_check_job(const struct solve *solve, struct error *error);

// Whether a GPU first tries the polar decomposition.
bool routine_tries_polar(const struct solve *solve);
// In sizes of the first operand.
unsigned routine_scratch(const struct solve *solve);

// Where a job's operands lie: LAPACK's `info` as an i32 at byte 0, and then each operand, packed,
// on the next multiple of 256 bytes.
struct routine_layout {
    struct routine_span {
        uint64_t offset, size;
        bool is_read, is_written;
    } info, operands[ROUTINE_OPERANDS];
    uint64_t size;
};

struct routine_layout routine_lay_out(const struct solve *solve);
