#include "listing.h"

#include <stdbool.h>
#include <string.h>

#include "matrix/escape.h"
#include "quantity.h"

enum {
    MOST_COLUMNS = 16,
    TEXT_SIZE = 96,
    GAP = 2,
};

json_t *listing_find(const json_t *object, const char *path)
{
    char key[TEXT_SIZE];
    size_t length = strcspn(path, ".");
    snprintf(key, sizeof key, "%.*s", (int)length, path);
    json_t *member = json_object_get(object, key);
    return path[length] ? listing_find(member, path + length + 1) : member;
}

double listing_number(const json_t *object, const char *path)
{
    return json_number_value(listing_find(object, path));
}

static const char *cell_text(const json_t *row, const struct listing_column *column,
                             char text[TEXT_SIZE])
{
    const json_t *value = listing_find(row, column->path);
    if (json_is_string(value))
        return json_string_value(value);
    if (json_is_boolean(value))
        return json_is_true(value) ? "yes" : "no";

    snprintf(text, TEXT_SIZE, "-");
    if (json_is_number(value) && column->style == LISTING_BYTES)
        snprintf(text, TEXT_SIZE, "%s", quantity_bytes(json_number_value(value)).text);
    else if (json_is_number(value) && column->style == LISTING_MICROSECONDS)
        snprintf(text, TEXT_SIZE, "%s", quantity_time(json_number_value(value) * 1e-6).text);
    else if (json_is_number(value))
        snprintf(text, TEXT_SIZE, "%.0f", json_number_value(value));
    for (size_t i = 0, length = 0; i < json_array_size(value) && length < TEXT_SIZE; i++)
        length += (size_t)snprintf(text + length, TEXT_SIZE - length, "%s%lld", i ? "x" : "",
                                   json_integer_value(json_array_get(value, i)));
    return text;
}

// 0 for a column that no row has.
static size_t column_width(const json_t *rows, const struct listing_column *column)
{
    size_t width = strlen(column->heading);
    bool is_present = json_array_size(rows) == 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        char text[TEXT_SIZE];
        size_t length = escape_print(NULL, cell_text(json_array_get(rows, i), column, text));
        width = length > width ? length : width;
        is_present |= listing_find(json_array_get(rows, i), column->path) != NULL;
    }
    return is_present ? width : 0;
}

// The headings, if `row` is NULL.
static void print_row(const json_t *row, const struct listing_column *columns, const size_t *widths)
{
    size_t padding = 0;
    for (size_t i = 0; i < MOST_COLUMNS && columns[i].heading; i++) {
        char text[TEXT_SIZE];
        if (widths[i] == 0)
            continue;
        printf("%*s", (int)padding, "");
        padding =
            widths[i] + GAP -
            escape_print(stdout, row ? cell_text(row, &columns[i], text) : columns[i].heading);
    }
    putchar('\n');
}

void listing_print(const json_t *rows, const struct listing_column *columns)
{
    size_t widths[MOST_COLUMNS] = {0};
    for (size_t i = 0; i < MOST_COLUMNS && columns[i].heading; i++)
        widths[i] = column_width(rows, &columns[i]);
    print_row(NULL, columns, widths);
    for (size_t i = 0; i < json_array_size(rows); i++)
        print_row(json_array_get(rows, i), columns, widths);
}
