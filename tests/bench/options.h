// gemmd-bench's command line. The strings belong to argv.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "vocabulary/packing.h"

enum {
    OPTIONS_MAX_CASES = 64,
};

enum peers {
    PEERS_ALL,
    PEERS_JUDGE, // only those that a floor refers to
    PEERS_NONE,
};

struct options {
    const char *suite; // NULL for all
    const char *cases[OPTIONS_MAX_CASES];
    size_t case_count;
    const char *shapes;
    uint64_t sweep, seed;
    gemmd_route route;
    struct packing packing; // of the listed shapes' B, without its columns
    enum peers peers;
    bool all_routes;
    bool torch;
    bool tune;
    bool json;
};

// Exits on --help and on wrong usage.
struct options options_parse(int argc, char **argv);
// Whether --shapes or --sweep takes the place of a suite's own cases.
bool options_list_shapes(const struct options *options);
// Whether --case, a shell pattern, lets this case run.
bool options_select(const struct options *options, const char *name);
