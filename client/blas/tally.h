// Where the BLAS calls of a command went: counters in memory that `gemmctl run` owns, and that
// every process of the command maps.
#pragma once

#include "vocabulary/routine.h"

enum tally_outcome {
    TALLY_OFFLOADED,
    TALLY_SMALL,
    TALLY_THIN, // predicted to be faster on the program's BLAS
    TALLY_INVALID,
    TALLY_NO_GPU,
    TALLY_NO_DAEMON,
    TALLY_FAILED, // begun by the daemon, and finished by the program's BLAS
    TALLY_UNCOVERED,
    TALLY_WORKSPACE, // less than LAPACK's manual demands, or its query gives
    TALLY_DECLINED,
    TALLY_NO_ROOM,
    TALLY_OUTCOMES,
};

enum {
    TALLY_TYPES = 4,
};

struct tally_count {
    uint64_t calls, ns;
    double flops;
};

// Each thread counts in a row of its own, so that the smallest calls pay for no atomic operation.
struct tally_row {
    _Alignas(64) struct tally_count counts[ROUTINE_COUNT][TALLY_TYPES][TALLY_OUTCOMES];
};

// The types in BLAS's order, s, d, c and z, and a type's place in it.
extern const gemmd_dtype tally_types[TALLY_TYPES];

static inline unsigned tally_type(gemmd_dtype dtype)
{
    static const unsigned char places[] = {
        [GEMMD_F32] = 0, [GEMMD_F64] = 1, [GEMMD_C64] = 2, [GEMMD_C128] = 3};
    return places[dtype];
}

static inline struct tally_count *tally_find(struct tally_row *row, enum routine routine,
                                             gemmd_dtype dtype, enum tally_outcome outcome)
{
    return &row->counts[routine][tally_type(dtype)][outcome];
}

static inline void tally_note(struct tally_count *count, double flops)
{
    count->calls++;
    count->flops += flops;
}

// Makes a tally that lasts as long as a process has it, and names it in the environment for this
// one's children. NULL, with errno, if that fails.
struct tally *tally_create(void);
struct tally_count tally_of(const struct tally *tally, enum routine routine, gemmd_dtype dtype,
                            enum tally_outcome outcome);
struct tally_count tally_total(const struct tally *tally, enum tally_outcome outcome);

// The tally that the environment names, or NULL.
struct tally *tally_attach(void);
// Rows come round again after 4096 threads, and two that then share one may lose a count.
struct tally_row *tally_claim_row(struct tally *tally);
