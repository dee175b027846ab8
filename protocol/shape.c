#include "shape.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "vocabulary/dtype.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    MAX_FIELDS = 10,
};

static bool parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *number)
{
    char *end;
    *number = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && *number >= least && *number <= most;
}

static char *trimmed(char *text)
{
    text += strspn(text, " \t\"");
    size_t length = strlen(text);
    while (length > 0 && strchr(" \t\r\n\"", text[length - 1]))
        text[--length] = '\0';
    return text;
}

static bool parse_precision(const char *text, struct shape *shape)
{
    text = strcmp(text, "0") == 0 ? "default" : strcmp(text, "1") == 0 ? "tf32" : text;
    return precision_parse(text, &shape->precision) &&
           (shape->precision == GEMMD_PRECISION_DEFAULT || shape->dtype == GEMMD_F32 ||
            shape->dtype == GEMMD_C64);
}

const char *shape_parse(char *line, struct shape *shape)
{
    const char *fields[MAX_FIELDS] = {"", "", "", "", "", "0", "0", "0", "1", "0"};
    for (size_t count = 0; line; count++) {
        if (count == MAX_FIELDS)
            return "a line has at most 10 fields";
        const char *field = trimmed(strsep(&line, ",;"));
        fields[count] = *field ? field : fields[count];
    }
    if (!dtype_parse(fields[0], &shape->dtype) || shape->dtype == GEMMD_I32)
        return "dtype must be f64, f32, f16, bf16, e4m3, e5m2, i8, c64 or c128";
    if (!parse_number(fields[1], 1, INT32_MAX, &shape->m) ||
        !parse_number(fields[2], 1, INT32_MAX, &shape->n) ||
        !parse_number(fields[3], 1, INT32_MAX, &shape->k) ||
        !parse_number(fields[8], 1, INT32_MAX, &shape->batch))
        return "m, n, k and batch must be positive numbers below 2^31";
    if (strlen(fields[4]) != 2 || strspn(fields[4], "nt") != 2)
        return "layout must be nn, nt, tn or tt";
    memcpy(shape->layout, fields[4], sizeof shape->layout);
    for (unsigned i = 0; i < 3; i++) {
        if (!parse_number(fields[5 + i], 0, INT32_MAX, &shape->offsets[i]))
            return "an offset must be a number below 2^31";
    }
    if (!parse_precision(fields[9], shape))
        return "tf32 or another precision must be 0, or with f32 or c64 one of default, ieee, "
               "f16x3 and tf32 (or 1)";
    return NULL;
}

void shape_line(const struct shape *shape, char line[SHAPE_LINE_SIZE])
{
    snprintf(line, SHAPE_LINE_SIZE,
             "%s,%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%s,%" PRIu64 ",%" PRIu64 ",%" PRIu64
             ",%" PRIu64 ",%s",
             dtype_name(shape->dtype), shape->m, shape->n, shape->k, shape->layout,
             shape->offsets[0], shape->offsets[1], shape->offsets[2],
             shape->batch > 0 ? shape->batch : 1, precision_name(shape->precision));
}

void shape_name(const struct shape *shape, char name[SHAPE_NAME_SIZE])
{
    memset(name, 0, SHAPE_NAME_SIZE);
    FILE *text = fmemopen(name, SHAPE_NAME_SIZE - 1, "w");
    if (!text)
        return;
    if (shape->precision != GEMMD_PRECISION_TF32)
        fprintf(text, "%s-", dtype_name(shape->dtype));
    if (shape->precision != GEMMD_PRECISION_DEFAULT)
        fprintf(text, "%s-", precision_name(shape->precision));
    if (shape->batch > 1)
        fprintf(text, "%" PRIu64 "x", shape->batch);
    fprintf(text, "%" PRIu64 "x%" PRIu64 "x%" PRIu64 "-%s", shape->m, shape->n, shape->k,
            shape->layout);
    if (shape->offsets[0] | shape->offsets[1] | shape->offsets[2])
        fprintf(text, "+%" PRIu64 ".%" PRIu64 ".%" PRIu64, shape->offsets[0], shape->offsets[1],
                shape->offsets[2]);
    fclose(text);
}

static struct view operand(const struct shape *shape, gemmd_dtype dtype, uint64_t rows,
                           uint64_t cols, char layout, uint64_t offset)
{
    struct view view = view_packed(dtype, shape->batch > 0 ? shape->batch : 1, rows, cols,
                                   layout == 'n' ? VIEW_ROW_MAJOR : VIEW_COLUMN_MAJOR);
    view.start = offset * dtype_size(dtype);
    return view;
}

struct product shape_product(const struct shape *shape)
{
    gemmd_dtype output = dtype_default_output(shape->dtype);
    return (struct product){
        .a = operand(shape, shape->dtype, shape->m, shape->k, shape->layout[0], shape->offsets[0]),
        .b = operand(shape, shape->dtype, shape->k, shape->n, shape->layout[1], shape->offsets[1]),
        .d = operand(shape, output, shape->m, shape->n, 'n', shape->offsets[2]),
        .options.alpha = {1, 0},
        .options.route = shape->route,
        .options.precision = shape->precision,
        .options.reproducible = shape->reproducible,
    };
}

struct shape shape_of(const struct product *product)
{
    return (struct shape){
        .dtype = product->a.dtype,
        .m = product->d.rows,
        .n = product->d.cols,
        .k = product->a.cols,
        .layout = {view_layout(&product->a) == VIEW_ROW_MAJOR ? 'n' : 't',
                   view_layout(&product->b) == VIEW_ROW_MAJOR ? 'n' : 't'},
        .batch = product->d.batch,
        .precision = product->options.precision,
    };
}

bool shapes_add(struct shapes *shapes, const struct shape *shape, struct error *error)
{
    struct shape *items = reallocarray(shapes->items, shapes->count + 1, sizeof *items);
    if (!items)
        return error_from_errno(error, "cannot keep %zu shapes", shapes->count + 1);
    shapes->items = items;
    items[shapes->count++] = *shape;
    return true;
}

// Columns are told by their places, so a header must not promise another order of the extents.
static const char *check_header(char *line)
{
    static const char *const extents[] = {"m", "n", "k"};
    strsep(&line, ",;");
    for (size_t column = 0; line && column < 4; column++) {
        const char *name = trimmed(strsep(&line, ",;"));
        for (size_t i = 0; i < sizeof extents / sizeof *extents; i++) {
            if (i != column && strcasecmp(name, extents[i]) == 0)
                return "the columns must be in the order dtype, m, n, k, layout";
        }
    }
    return NULL;
}

// NULL, or the rule that the line breaks. Only a shape's line gives `shape` a type.
static const char *parse_file_line(char *line, struct shape *shape)
{
    if (strchr(trimmed(line), '\r'))
        return "lines must end with LF or CRLF, not with CR alone";
    char *text = trimmed(strsep(&line, "#"));
    if (!text[strspn(text, ",;")])
        return NULL;
    if (strncasecmp(text, "dtype", strlen("dtype")) == 0)
        return check_header(text);
    if (!strpbrk(text, ",;"))
        return "a line must be UTF-8, with commas or semicolons between its fields";
    return shape_parse(text, shape);
}

bool shapes_read(struct shapes *shapes, const char *path, struct error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return error_from_errno(error, "%s", path);
    char *line = NULL;
    size_t capacity = 0;
    bool is_sound = true;
    for (unsigned number = 1; is_sound && getline(&line, &capacity, file) >= 0; number++) {
        bool has_mark = strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0;
        struct shape shape = {0};
        const char *rule =
            parse_file_line(has_mark ? line + strlen(BYTE_ORDER_MARK) : line, &shape);
        if (rule)
            is_sound = error_set(error, GEMMD_INVALID_ARGUMENT, "%s:%u: %s", path, number, rule);
        else if (shape.dtype != GEMMD_DTYPE_NONE)
            is_sound = shapes_add(shapes, &shape, error);
    }
    is_sound = is_sound && (!ferror(file) || error_from_errno(error, "%s", path));
    free(line);
    fclose(file);
    return is_sound;
}
