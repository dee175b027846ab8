// The program's own BLAS and LAPACK: finds their functions, and passes calls on to them untouched.
#pragma once

#include <stdatomic.h>

#include "vocabulary/routine.h"

// On the 64-bit ABIs of Linux, integers and pointers take one word each, in registers and then on
// the stack, and floating-point values have registers of their own. So one signature fits every
// routine: it takes the words that the caller passed, and some that follow and are never used.
// Nothing is narrowed on the way, whatever the width of the program's integers.
#if !defined(__x86_64__) && !(defined(__aarch64__) && defined(__AARCH64EL__))
#error "the BLAS library knows the calling conventions of x86-64 and AArch64"
#endif

// Only syevr has the rare words, which the smallest calls do not pay for.
// clang-format off
#define HOST_EACH_USUAL_WORD(X)                                                                    \
    X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
#define HOST_EACH_RARE_WORD(X) X(16) X(17) X(18) X(19) X(20) X(21) X(22) X(23) X(24) X(25)
#define HOST_EACH_WORD(X) HOST_EACH_USUAL_WORD(X) HOST_EACH_RARE_WORD(X)
// clang-format on

enum {
    HOST_USUAL_WORDS = 16,
    HOST_WORDS = 26, // heevr has 23 arguments, and Fortran adds the lengths of three strings
};

static inline bool host_has_rare_words(enum routine routine)
{
    return routine == ROUTINE_SYEVR;
}

struct arguments {
    double reals[2]; // CBLAS's real alpha and beta; a float is the low half of one
    uint64_t words[HOST_WORDS];
};

// One symbol, such as scipy_cblas_dgemm64_. Threads that come first together store the same values
// in its atomic fields.
struct host {
    const char *name;
    enum routine routine;
    gemmd_dtype dtype;
    bool cblas;
    atomic_bool wide; // its integers have 64 bits
    _Atomic(void *) function;
};

// Sets `wide`, and then `function` if the program has one.
void host_find(struct host *host);
// These abort if it has none: BLAS has no way to report a failure.
void *host_require(const struct host *host);
void host_run(const struct host *host, const struct arguments *arguments);

static inline int64_t host_load(const struct host *host, const void *integers, int64_t index)
{
    return host->wide ? ((const int64_t *)integers)[index] : ((const int32_t *)integers)[index];
}

static inline void host_store(const struct host *host, void *integers, int64_t index, int64_t value)
{
    if (host->wide)
        ((int64_t *)integers)[index] = value;
    else
        ((int32_t *)integers)[index] = (int32_t)value;
}

// The integer that a word holds or, in Fortran, points to.
static inline int64_t host_integer(const struct host *host, uint64_t word)
{
    if (!host->cblas)
        return host_load(host, (const void *)word, 0);
    return host->wide ? (int64_t)word : (int32_t)word;
}
