#include "options.h"

#include <getopt.h>
#include <string.h>

#include "value.h"
#include "vocabulary/dtype.h"
#include "vocabulary/packing.h"
#include "vocabulary/ranking.h"

enum {
    HELP_COLUMN = 26,
    DEFAULT_GROUP = 128,
    FIRST_ENTRY = 256, // getopt's value for entry 0, unless it has a letter
};

// The options whose values must be read.
enum key {
    KEY_OUTPUT,
    KEY_ALPHA,
    KEY_BETA,
    KEY_ACTIVATION,
    KEY_OUT_DTYPE,
    KEY_PRECISION,
    KEY_ROUTE,
    KEY_TOP_K,
    KEY_PRIORITY,
    KEY_DEADLINE,
    KEY_DEVICE,
    KEY_QUANTIZE,
    KEY_GROUP,
    KEY_INTERVAL,
    KEY_COUNT,
    KEY_DTYPE,
    KEY_DELIMITER,
    KEY_DECIMAL,
    KEY_EXPAND_LIMIT,
};

struct entry {
    enum option_group group;
    const char *name;
    const char *value; // as the help shows it: "", " VALUE", or "[=VALUE]" if it is optional
    const char *help;
    // One of these four.
    bool *flag;           // is set
    const char **text;    // gets the value as it is
    enum choice *choices; // by operand: no if the name begins so, else yes
    enum key key;
    char letter; // of the short form, or 0
};

// What the table points into.
static struct options parsed;
static struct read_options reading; // for every operand, but for these choices
static enum choice headers[OPERAND_COUNT], row_names[OPERAND_COUNT], comments[OPERAND_COUNT];

static const struct entry entries[] = {
    {OPTIONS_OUTPUT, "output", " FILE",
     "write FILE: .npy, .safetensors, .mtx or .csv\n(default: CSV on standard output)",
     .key = KEY_OUTPUT, .letter = 'o'},
    {OPTIONS_PRODUCT, "transpose-a", "", "use the transpose of A", .flag = &parsed.transpose_a},
    {OPTIONS_PRODUCT, "transpose-b", "", "use the transpose of B", .flag = &parsed.transpose_b},
    {OPTIONS_PRODUCT, "alpha", " X", "the factor of A·B (default: 1)", .key = KEY_ALPHA},
    {OPTIONS_PRODUCT, "beta", " X", "the factor of C (default: 0)", .key = KEY_BETA},
    {OPTIONS_PRODUCT, "c", " OPERAND", "the matrix C, mxn; needs --beta",
     .text = &parsed.operands[OPERAND_C]},
    {OPTIONS_PRODUCT, "bias", " OPERAND", "n values, added to every row",
     .text = &parsed.operands[OPERAND_BIAS]},
    {OPTIONS_PRODUCT, "scale-a", " SCALE", "for FP8: a number, or an operand of 1 or m values",
     .text = &parsed.operands[OPERAND_SCALE_A]},
    {OPTIONS_PRODUCT, "scale-b", " SCALE", "for FP8: a number, or an operand of 1 or n values",
     .text = &parsed.operands[OPERAND_SCALE_B]},
    {OPTIONS_PRODUCT, "activation", " F", "none, relu, gelu, silu or gelu_erf",
     .key = KEY_ACTIVATION},
    {OPTIONS_PRODUCT, "gate", " OPERAND", "mxn factors, applied after the activation",
     .text = &parsed.operands[OPERAND_GATE]},
    {OPTIONS_PRODUCT, "out-dtype", " T", "for 16-bit and FP8 inputs: f16, bf16 or f32",
     .key = KEY_OUT_DTYPE},
    {OPTIONS_PRODUCT, "precision", " P",
     "of f32 arithmetic: default, ieee, or for speed\nf16x3 (22 bits) or tf32 (11 bits)",
     .key = KEY_PRECISION},
    {OPTIONS_PRODUCT, "tf32", "", "the same as --precision tf32", .flag = &parsed.tf32},
    {OPTIONS_PRODUCT, "reproducible", "", "make a row's bits depend on its values alone",
     .flag = &parsed.reproducible},
    {OPTIONS_PRODUCT, "route", " R",
     "auto, cpu, cublaslt, padded, tma, repack+cublaslt\nor repack+tma", .key = KEY_ROUTE},
    {OPTIONS_JOB, "top-k", " K",
     "from 1 to 1024: give only each row's K largest\n"
     "values, and then their columns, counted from 0",
     .key = KEY_TOP_K},
    {OPTIONS_JOB, "check", "", "verify the result here, and write it only if right",
     .flag = &parsed.check},
    {OPTIONS_JOB, "priority", " N", "from -10 to 10; the higher goes first", .key = KEY_PRIORITY},
    {OPTIONS_JOB, "deadline", " TIME", "fail unless done in TIME, such as 2.5s or 100ms",
     .key = KEY_DEADLINE},
    {OPTIONS_SHARED, "shared", "", "let other users read it, as @USER/NAME",
     .flag = &parsed.shared},
    {OPTIONS_SHARED, "device", " N", "keep it on the daemon's device N, counted from 0",
     .key = KEY_DEVICE},
    {OPTIONS_PUT, "append", "", "add the rows to the matrix that has the name",
     .flag = &parsed.append},
    {OPTIONS_QUANTIZE, "quantize", " Q",
     "pack weights as int4, int8 or fp8, rounding to the\nnearest value, and report the error",
     .key = KEY_QUANTIZE},
    {OPTIONS_QUANTIZE, "group", " G",
     "what shares a scale: 32, 64 or 128 columns of a row,\nrow, or 128x128 (default: 128)",
     .key = KEY_GROUP},
    {OPTIONS_RUN, "private", "", "start a private daemon even if one is running",
     .flag = &parsed.private_daemon},
    {OPTIONS_LOAD, "only", " PATTERN", "load the tensors whose names match, as '*.mlp.*'",
     .text = &parsed.pattern},
    {OPTIONS_ALL, "all", "", "for root: list others' private names too", .flag = &parsed.all},
    {OPTIONS_TOP, "interval", " TIME", "between two screens (default: 1s)", .key = KEY_INTERVAL},
    {OPTIONS_TOP, "count", " N", "stop after N screens", .key = KEY_COUNT},
    {OPTIONS_JSON, "json", "", "print a report as JSON", .flag = &parsed.json},
    {OPTIONS_DTYPE, "dtype", " T",
     "convert to f64, f32, f16, bf16, e4m3, e5m2, i8,\nc64 or c128, rounding to nearest even",
     .key = KEY_DTYPE},
    {OPTIONS_READING, "header", "[=LIST]",
     "text has a header row; LIST, such as a,bias, limits\n"
     "this and the next five to some operands",
     .choices = headers},
    {OPTIONS_READING, "no-header", "[=LIST]", "text has no header row", .choices = headers},
    {OPTIONS_READING, "row-names", "[=LIST]", "the first column of text names the rows",
     .choices = row_names},
    {OPTIONS_READING, "no-row-names", "[=LIST]", "the first column of text is numbers",
     .choices = row_names},
    {OPTIONS_READING, "comments", "[=LIST]",
     "skip every line that is blank or starts with #, %\nor //, even if it could be a row",
     .choices = comments},
    {OPTIONS_READING, "no-comments", "[=LIST]", "text has no comments", .choices = comments},
    {OPTIONS_READING, "delimiter", " D", "comma, semicolon, tab, space, or a character",
     .key = KEY_DELIMITER},
    {OPTIONS_READING, "decimal", " MARK", "point or comma; the other may separate thousands",
     .key = KEY_DECIMAL},
    {OPTIONS_READING, "empty-as-nan", "", "read an empty cell, or a spreadsheet's error, as NaN",
     .flag = &reading.empty_as_nan},
    {OPTIONS_READING, "expand-limit", " SIZE",
     "the most that a sparse or compressed file may\nexpand to (default: 4G)",
     .key = KEY_EXPAND_LIMIT},
    {OPTIONS_COMMON, "socket", " PATH",
     "the daemon's socket (default: GEMMD_SOCKET, else\ngemmd/socket in XDG_RUNTIME_DIR or /run)",
     .text = &parsed.socket},
    {OPTIONS_COMMON, "help", "", "print this help", .flag = &parsed.help, .letter = 'h'},
};

enum {
    ENTRY_COUNT = sizeof entries / sizeof *entries,
};

static bool set_choices(const struct entry *entry, const char *list)
{
    unsigned operands;
    if (!value_operands(list, &operands))
        return false;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (operands & 1U << operand)
            entry->choices[operand] = strncmp(entry->name, "no-", 3) == 0 ? CHOICE_NO : CHOICE_YES;
    }
    return true;
}

static bool set_value(enum key key, const char *value)
{
    switch (key) {
    case KEY_ALPHA:
        return value_number(value, &parsed.product.alpha);
    case KEY_BETA:
        parsed.has_beta = true;
        return value_number(value, &parsed.product.beta);
    case KEY_ACTIVATION:
        return activation_parse(value, &parsed.product.activation);
    case KEY_OUT_DTYPE:
        return dtype_parse(value, &parsed.out_dtype);
    case KEY_PRECISION:
        return precision_parse(value, &parsed.product.precision);
    case KEY_ROUTE:
        return route_parse(value, &parsed.product.route);
    case KEY_OUTPUT:
        parsed.output = strcmp(value, "-") == 0 ? NULL : value;
        parsed.output_format = FORMAT_CSV;
        return !parsed.output || strcmp(value, "/dev/null") == 0 ||
               format_from_path(value, &parsed.output_format);
    case KEY_TOP_K:
        return value_integer(value, 1, RANKING_MOST, &parsed.top_k);
    case KEY_PRIORITY:
        return value_priority(value, &parsed.product.priority);
    case KEY_DEADLINE:
        return value_microseconds(value, &parsed.product.deadline_us);
    case KEY_DEVICE:
        return parsed.has_device = value_integer(value, 0, UINT32_MAX, &parsed.device);
    case KEY_QUANTIZE:
        return packing_parse(value, &parsed.scheme.packing);
    case KEY_GROUP:
        return parsed.has_group = value_group(value, &parsed.scheme);
    case KEY_INTERVAL:
        return value_microseconds(value, &parsed.interval_us);
    case KEY_COUNT:
        return value_integer(value, 1, UINT32_MAX, &parsed.count);
    case KEY_DTYPE:
        return dtype_parse(value, &reading.dtype) && dtype_accumulator(reading.dtype);
    case KEY_DELIMITER:
        return value_character(value, ",;\t |:&~^!@", &reading.delimiter);
    case KEY_DECIMAL:
        return value_character(value, ".,", &reading.decimal);
    default:
        return value_bytes(value, &reading.expand_limit);
    }
}

static bool refuse(const struct entry *entry, const char *value, struct error *error)
{
    error_set(error, GEMMD_INVALID_ARGUMENT, "--%s cannot be '%s'; --%s%s: %s", entry->name, value,
              entry->name, entry->value, entry->help);
    for (char *line_end; (line_end = strchr(error->message, '\n'));)
        *line_end = ' ';
    return false;
}

static int getopt_value(const struct entry *entry)
{
    return entry->letter ? entry->letter : FIRST_ENTRY + (int)(entry - entries);
}

static bool set(int option, const char *value, struct error *error)
{
    const struct entry *entry = entries;
    while (getopt_value(entry) != option)
        entry++;
    if (entry->flag)
        *entry->flag = true;
    else if (entry->text)
        *entry->text = value;
    else if (!(entry->choices ? set_choices(entry, value) : set_value(entry->key, value)))
        return refuse(entry, value, error);
    return true;
}

static void list_for_getopt(struct option list[ENTRY_COUNT + 1], unsigned groups)
{
    for (const struct entry *entry = entries; entry < entries + ENTRY_COUNT; entry++) {
        int takes = entry->value[0] == '[' ? optional_argument : entry->value[0] != '\0';
        if (entry->group & groups)
            *list++ = (struct option){entry->name, takes, NULL, getopt_value(entry)};
    }
    *list = (struct option){0};
}

static bool check_together(struct options *options, struct error *error)
{
    if (options->product.beta != 0 && !options->operands[OPERAND_C])
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "--beta needs --c, the matrix that it scales");
    if (options->operands[OPERAND_C] && !options->has_beta)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "--c needs --beta; --beta 1 adds C as it is");
    if (options->append && options->shared)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "--shared does not go with --append, which leaves a name shared or not");
    if (options->has_group && !options->scheme.packing)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "--group needs --quantize, with int4, int8 or fp8");
    if (options->top_k && (options->check || options->out_dtype))
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "--top-k does not go with --%s, since the product is never stored",
                         options->check ? "check" : "out-dtype");
    return !options->tf32 || precision_take_tf32(&options->product.precision, error);
}

bool options_parse(struct options *options, int argc, char **argv, unsigned groups,
                   struct error *error)
{
    parsed = (struct options){.product = gemmd_product_default(),
                              .scheme = {.size = sizeof(gemmd_scheme), .group = DEFAULT_GROUP}};
    reading = (struct read_options){.expand_limit = DEFAULT_EXPAND_LIMIT, .notices = stderr};
    struct option list[ENTRY_COUNT + 1];
    list_for_getopt(list, groups);

    // The leading "-" hands over plain words in order, whatever POSIXLY_CORRECT says.
    const char *letters = groups & OPTIONS_OUTPUT ? "-:ho:" : "-:h";
    int words = 0;
    for (int key, at = optind; (key = getopt_long(argc, argv, letters, list, NULL)) != -1;
         at = optind) {
        if (key == 1)
            argv[words++] = optarg;
        else if (key == ':' || key == '?')
            return error_set(error, GEMMD_INVALID_ARGUMENT, "'%s' %s", argv[at],
                             key == ':' ? "needs a value" : "is not an option of this command");
        else if (!set(key, optarg, error))
            return false;
    }
    while (optind < argc)
        argv[words++] = argv[optind++];
    argv[words] = NULL;
    *options = parsed;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        reading.header = headers[operand];
        reading.row_names = row_names[operand];
        reading.comments = comments[operand];
        options->reading[operand] = reading;
    }
    options->arguments = argv + 1;
    options->argument_count = words - 1;
    return options->help || check_together(options, error);
}

void options_print(FILE *stream, unsigned groups)
{
    for (const struct entry *entry = entries; entry < entries + ENTRY_COUNT; entry++) {
        if (!(entry->group & groups))
            continue;
        int column =
            entry->letter ? fprintf(stream, "  -%c, ", entry->letter) : fprintf(stream, "      ");
        column += fprintf(stream, "--%s%s", entry->name, entry->value);
        if (column >= HELP_COLUMN) {
            fputc('\n', stream);
            column = 0;
        }
        for (const char *line = entry->help; *line; column = 0) {
            int length = (int)strcspn(line, "\n");
            fprintf(stream, "%*s%.*s\n", HELP_COLUMN - column, "", length, line);
            line += length + (line[length] != '\0');
        }
    }
}
