// An array of JSON objects as a table for people, with its columns aligned and its text escaped.
#pragma once

#include <jansson.h>

enum listing_style {
    LISTING_PLAIN, // a string, a count, yes or no, or a shape
    LISTING_BYTES,
    LISTING_MICROSECONDS,
};

struct listing_column {
    const char *heading; // NULL ends the columns
    const char *path;
    enum listing_style style;
};

// A column that no row has is left out.
void listing_print(const json_t *rows, const struct listing_column *columns);

// The member at a path such as "pool.used_bytes", or NULL.
json_t *listing_find(const json_t *object, const char *path);
double listing_number(const json_t *object, const char *path); // 0 if there is none
