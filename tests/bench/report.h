// The benchmark's output: a table and, on request, a JSON array. Each row is printed as it comes.
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

enum {
    ROW_MAX_PEERS = 4,
};

struct row_peer {
    const char *name;
    double microseconds;
};

struct row {
    const char *suite, *name, *route;
    double microseconds; // gemmd's
    struct row_peer peers[ROW_MAX_PEERS];
    unsigned peer_count;
    // The speed-up over this peer is held against the targets; a target of 0 is none.
    const char *judge;
    double must, aim;
    const char *remark; // ends the table's line; may be NULL
    json_t *details;    // more JSON fields, or NULL; the report takes the reference
};

struct report {
    FILE *table, *json; // `json` may be NULL
    unsigned rows, misses, failures;
};

struct report report_begin(bool json);
void report_add(struct report *report, const struct row *row);
// A case that was wrong or could not run.
void report_failure(struct report *report, const char *name, const char *why);
void report_end(struct report *report);
