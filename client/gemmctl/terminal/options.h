// The command line: one table of options, from which they are parsed and their help is printed.
// The strings stay argv's.
#pragma once

#include <gemmd.h>

#include "formats/format.h"
#include "vocabulary/product.h"

enum option_group {
    OPTIONS_COMMON = 1 << 0,
    OPTIONS_OUTPUT = 1 << 1,
    OPTIONS_PRODUCT = 1 << 2,
    OPTIONS_JOB = 1 << 3,
    OPTIONS_READING = 1 << 4,
    OPTIONS_SHARED = 1 << 5,
    OPTIONS_JSON = 1 << 6,
    OPTIONS_RUN = 1 << 7,
    OPTIONS_DTYPE = 1 << 8,
    OPTIONS_LOAD = 1 << 9,
    OPTIONS_ALL = 1 << 10,
    OPTIONS_PUT = 1 << 11,
    OPTIONS_TOP = 1 << 12,
    OPTIONS_QUANTIZE = 1 << 13,
};

struct options {
    char **arguments; // those after the command's name that are no options, and then NULL
    int argument_count;
    bool help, json, shared, append, all;
    const char *socket;
    bool private_daemon, has_device;
    uint32_t device;
    uint64_t interval_us; // of top, like the next; 0: not given
    uint32_t count;
    const char *pattern; // for the tensors to load, or NULL

    gemmd_scheme scheme; // without --quantize, its packing is GEMMD_PACKING_NONE
    bool has_group;

    const char *output; // NULL: standard output
    enum format output_format;

    const char *operands[OPERAND_COUNT]; // those that options name
    bool transpose_a, transpose_b;
    gemmd_product product; // without operands or flags; its precision takes in `tf32`
    bool has_beta, tf32, reproducible;
    gemmd_dtype out_dtype;

    uint32_t top_k; // 0: the whole product
    bool check;

    struct read_options reading[OPERAND_COUNT];
};

// Once, with the options of `groups`. Reorders argv, whose first plain word is the command's name.
bool options_parse(struct options *options, int argc, char **argv, unsigned groups,
                   struct error *error);
void options_print(FILE *stream, unsigned groups);
