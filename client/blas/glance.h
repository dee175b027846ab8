// The size of a call, from a few of its arguments. A 16 x 16 product takes a fifth of a
// microsecond, so all of this is inline: for a known symbol it folds to some loads and the
// routine's count.
#pragma once

#include <math.h>

#include "host.h"

#define GLANCE_INLINE static inline __attribute__((always_inline))

enum {
    GLANCE_ABSENT = -1,
    GLANCE_CBLAS_LEFT = 141,
};

// Among a routine's arguments, in Fortran's order.
struct glance_places {
    int m, n, k, side, job, lwork;
    int count, scalars, real_scalars; // the last are real in the complex routines too
};

// A row's arguments become enumerators, and so hide the absent ones of the same names.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
GLANCE_INLINE struct glance_places glance_places_of(enum routine routine)
{
    // clang-format off
    enum { m = GLANCE_ABSENT, k = m, side = m, job = m, lwork = m };
    enum { alpha = GLANCE_ABSENT, beta = alpha, real_alpha = alpha, real_beta = alpha };
    switch (routine) {
#define GLANCE_LIST(...) __VA_ARGS__
#define BLAS(routine, s, d, c, z, arguments, ...)                                                  \
    case routine: {                                                                                \
        enum { GLANCE_LIST arguments, count };                                                     \
        return (struct glance_places){m, n, k, side, job, lwork, count,                            \
                                      .scalars = (alpha >= 0) + (beta >= 0),                       \
                                      .real_scalars = (real_alpha >= 0) + (real_beta >= 0)};       \
    }
        // clang-format on
#define COMPLEX_BLAS(routine, c, z, arguments, ...) BLAS(routine, , , c, z, arguments, )
#define LAPACK BLAS
#include "vocabulary/routines.h"
#undef GLANCE_LIST
#undef BLAS
#undef COMPLEX_BLAS
#undef LAPACK
    default:
        __builtin_unreachable();
    }
}
#pragma GCC diagnostic pop

struct glance {
    double flops;
    bool is_query;   // for the size of a workspace
    uint64_t output; // of a BLAS routine: its last argument but one
};

// Only an integer's low half is read, whatever its width. A call whose integers need more is either
// read whole afterwards, or kept.
GLANCE_INLINE int32_t glance_integer(bool cblas, const uint64_t *words, int place)
{
    if (place == GLANCE_ABSENT)
        return 0;
    return cblas ? (int32_t)words[place] : *(const int32_t *)words[place];
}

// In upper case. Only the side is ever asked of CBLAS.
GLANCE_INLINE char glance_letter(bool cblas, const uint64_t *words, int place)
{
    if (place == GLANCE_ABSENT)
        return 0;
    if (cblas)
        return (int32_t)words[place] == GLANCE_CBLAS_LEFT ? 'L' : 'R';
    return (char)(*(const char *)words[place] & ~('a' - 'A'));
}

GLANCE_INLINE struct glance glance_at(enum routine routine, gemmd_dtype dtype, bool cblas,
                                      const uint64_t *words)
{
    struct glance_places places = glance_places_of(routine);
    words += cblas; // past the layout
    struct solve solve = {.routine = routine,
                          .dtype = dtype,
                          .side = glance_letter(cblas, words, places.side),
                          .job = glance_letter(cblas, words, places.job),
                          .m = glance_integer(cblas, words, places.m),
                          .n = glance_integer(cblas, words, places.n),
                          .k = glance_integer(cblas, words, places.k)};
    // CBLAS passes real scalars by value, and they take no word.
    int reals = cblas ? places.real_scalars + (dtype_is_complex(dtype) ? 0 : places.scalars) : 0;
    return (struct glance){.flops = fabs(routine_flops(&solve)),
                           .is_query = glance_integer(cblas, words, places.lwork) == -1,
                           .output = words[places.count - reals - 2]};
}
