// Where the BLAS calls of a command went: counters in memory that `gemmctl run` owns, and that
// every process of the command maps.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum tally_outcome {
    TALLY_OFFLOADED,
    TALLY_SMALL,
    TALLY_THIN,
    TALLY_INVALID,
    TALLY_NO_GPU,
    TALLY_NO_DAEMON,
    TALLY_FAILED, // begun by the daemon, and finished by the program's BLAS
    TALLY_OUTCOMES,
};

struct tally_count {
    uint64_t calls;
    double flops;
};

// Each thread counts in a row of its own, so that the smallest calls pay for no atomic operation.
struct tally_row {
    _Alignas(64) struct tally_count counts[TALLY_OUTCOMES];
};

// Makes a tally that lasts as long as this process, and names it in the environment for its
// children. NULL, with errno, if that fails.
struct tally *tally_create(void);
struct tally_count tally_total(const struct tally *tally, enum tally_outcome outcome);

// The tally that the environment names, or NULL.
struct tally *tally_attach(void);
// Rows come round again after 4096 threads, and two that then share one may lose a count.
struct tally_row *tally_claim_row(struct tally *tally);
