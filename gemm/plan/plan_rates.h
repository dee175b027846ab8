// The cost model's constants, in microseconds, for plan_cost.c alone. They are fitted by least
// squares on the logarithm to tests/bench/kernel/plan_survey.c's measurements on Hopper. Other
// cards enter the model through their SMs and their bandwidth only.
#pragma once

#include "packed/packed.h"
#include "tma/tma.h"

static const struct {
    double launch, finishing_launch;      // the second comes on top of the first
    double plain, transposing, finishing; // times the time that the bytes take at full bandwidth
} copying = {
    .launch = 1.43,
    .finishing_launch = 3,
    .plain = 1.17,
    .transposing = 1.04,
    .finishing = 1.4,
};

static const struct {
    double launch, cluster_launch;
    double memory;
    double line;              // to load one line of a panel, with every SM loading
    double line_16, line_32;  // times that, for a line that is aligned no better
    double shared_line;       // likewise, for each block that gets a line of a shared panel
    double load_drag;         // the part of the loads' time that is not hidden by the multiplies
    double phase_drag;        // and more with phases, whose rows share less in the L2
    double store, last_store; // for each million sums: by the storers, and by the consumers
    double split, part;       // as in `padded`
} tma = {
    .launch = 2.48,
    .cluster_launch = 0.314,
    .memory = 1.13,
    .line = 0.00147,
    .line_16 = 1.63,
    .line_32 = 1.29,
    .shared_line = 0.772,
    .load_drag = 0.0417,
    .phase_drag = 0.103,
    .store = 182,
    .last_store = 89.6,
    .split = 0.667,
    .part = 34.5,
};

// For each of its tiles: to multiply one step, and to hand the sums over.
static const double tma_steps[TMA_TILES] = {0.553, 0.383, 0.234, 0.0443, 0.0742, 0.644, 0.116};
static const double tma_handovers[TMA_TILES] = {0.962, 1.5, 1.49, 0.68, 0.639, 3.94, 1.64};

// The copies that the tma kernel makes itself.
static const struct {
    double start;
    double cell; // for one block
    double drag; // the part of their time that the multiplies do not hide
    double tail; // times their time, where they bind
} feeding = {
    .start = 3.6,
    .cell = 27,
    .drag = 0.219,
    .tail = 0.654,
};

static const struct {
    double launch, memory;
    double step, load, multiply; // a step's latency, and its work for each block of an SM
} thin = {
    .launch = 2.75,
    .memory = 1.14,
    .step = 0.309,
    .load = 0.552,
    .multiply = 0.395,
};

// f32 and c64 from slices.
static const struct {
    double launch, memory; // for each input, and each pass over it
    double multiply_launch, tile;
    double bf16_step, f16_step;
    double alone; // times a step, without a cluster
} slicing = {
    .launch = 1.57,
    .memory = 1.18,
    .multiply_launch = 6.56,
    .tile = 3.99,
    .bf16_step = 2.05,
    .f16_step = 0.939,
    .alone = 0.995,
};

static const struct {
    double launch, split, part; // `part`: each one that the last block adds, for each million sums
    double memory;
    double load, realign; // for each thousand elements of a panel
    double multiply;      // for each million terms
    double step, block, store;
    double company;      // a block's time when it shares its SM, as a part of its time alone
    double split_across; // times the whole, where k is split and an operand is not k-major
} padded = {
    .launch = 2.29,
    .split = 0.502,
    .part = 25.7,
    .memory = 1.16,
    .load = 0.0144,
    .realign = 0.0332,
    .multiply = 0.59,
    .step = 0.23,
    .block = 0.071,
    .store = 307,
    .company = 0.827,
    .split_across = 1.12,
};

static const struct {
    double launch, memory, step;
} plain = {
    .launch = 8.96,
    .memory = 4.41,
    .step = 0.762,
};

static const struct {
    double launch, memory;
    double idle;         // more of that, for the part of the SMs that has no block
    double crowding;     // more turns, where an SM has room for more blocks than its share
    double latency;      // of a step
    double group, bytes; // more for each further group in it, and for codes of 8 bits
    double company;      // the part of that which other blocks cannot hide
    double block, store;
    double split, part; // as in `padded`
} packed = {
    .launch = 0.704,
    .memory = 1.12,
    .idle = 1,
    .crowding = 0.559,
    .latency = 0.211,
    .group = 0.0784,
    .bytes = 0.0434,
    .company = 0.927,
    .block = 2.15,
    .store = 10.2,
    .split = 2.98,
    .part = 46.2,
};

// For each of its tiles: the SM's work on one step.
static const double packed_steps[PACKED_TILES] = {0.17, 0.33, 0.222, 0.448, 0.277, 0.791};

// A packed weight without tensor cores. A step is 32 of k.
static const struct {
    double launch, latency;
    double value, row; // a block's work on a step: to widen, and for each row of A
} unpacking = {
    .launch = 4,
    .latency = 0.6,
    .value = 0.05,
    .row = 0.015,
};

// cuBLASLt on aligned operands; and what misalignment multiplies its arithmetic and its loads by.
struct library_rates {
    double launch, memory;
    double flop;  // a million of them, on one SM
    double depth; // each thousand steps along k
    double misaligned_launch, misaligned_flop, misaligned_memory;
    double half_aligned; // the part of that loss that remains at twice an element's alignment
};

static const struct library_rates library_8_bit = {
    .launch = 3.41,
    .memory = 1.7,
    .flop = 0.0904,
    .depth = 0.841,
    .misaligned_launch = 7,
    .misaligned_flop = 5.5,
    .misaligned_memory = 1.7,
    .half_aligned = 1,
};

static const struct library_rates library_16_bit = {
    .launch = 2.27,
    .memory = 1.05,
    .flop = 0.161,
    .depth = 1.76,
    .misaligned_launch = 2.51,
    .misaligned_flop = 9.98,
    .misaligned_memory = 2.79,
    .half_aligned = 0.476,
};

static const struct library_rates library_tf32 = {
    .launch = 4.95,
    .memory = 1.72,
    .flop = 0.329,
    .depth = 2.64,
    .misaligned_launch = 0.195,
    .misaligned_flop = 4.84,
    .misaligned_memory = 1.99,
    .half_aligned = 0.73,
};

static const struct library_rates library_f32 = {
    .launch = 6.11,
    .memory = 1.58,
    .flop = 3.22,
    .depth = 1.91,
    .misaligned_launch = 0,
    .misaligned_flop = 1,
    .misaligned_memory = 1,
    .half_aligned = 0,
};

static const struct library_rates library_f64 = {
    .launch = 1.93,
    .memory = 1.23,
    .flop = 2.32,
    .depth = 5.07,
    .misaligned_launch = 0,
    .misaligned_flop = 1.36,
    .misaligned_memory = 1.2,
    .half_aligned = 0.5,
};
