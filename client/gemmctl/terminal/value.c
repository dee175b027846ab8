#include "value.h"

#include <math.h>
#include <string.h>

#include "text/number.h"
#include "vocabulary/packing.h"
#include "vocabulary/product.h"

enum {
    MOST_PRIORITY = 10,
};

struct unit {
    const char *name;
    double size;
};

static const struct unit no_units[] = {{"", 1}, {0}};
static const struct unit time_units[] = {{"", 1e6}, {"s", 1e6}, {"ms", 1e3}, {"us", 1}, {0}};
static const struct unit size_units[] = {{"", 1},       {"K", 0x1p10}, {"M", 0x1p20},
                                         {"G", 0x1p30}, {"T", 0x1p40}, {0}};

static bool parse_number(const char *text, const struct unit *units, double *value)
{
    struct spelling spelling;
    const char *rest = number_parse(text, text + strlen(text), '.', value, &spelling);
    for (; rest && units->name; units++) {
        if (strcmp(rest, units->name) == 0) {
            *value *= units->size;
            return isfinite(*value);
        }
    }
    return false;
}

static bool parse_amount(const char *text, const struct unit *units, uint64_t *amount)
{
    double value;
    if (!parse_number(text, units, &value) || value < 1 || value > 0x1p62)
        return false;
    *amount = (uint64_t)value;
    return true;
}

bool value_number(const char *text, double *number)
{
    return parse_number(text, no_units, number);
}

bool value_bytes(const char *text, uint64_t *bytes)
{
    return parse_amount(text, size_units, bytes);
}

bool value_microseconds(const char *text, uint64_t *microseconds)
{
    return parse_amount(text, time_units, microseconds);
}

bool value_priority(const char *text, int *priority)
{
    double value;
    if (!parse_number(text, no_units, &value) || fabs(value) > MOST_PRIORITY)
        return false;
    *priority = (int)value;
    return *priority == value;
}

bool value_integer(const char *text, uint32_t least, uint32_t most, uint32_t *integer)
{
    double value;
    if (!parse_number(text, no_units, &value) || value < least || value > most)
        return false;
    *integer = (uint32_t)value;
    return *integer == value;
}

bool value_group(const char *text, gemmd_scheme *scheme)
{
    uint32_t *group = &scheme->group;
    scheme->flags = strcmp(text, "128x128") == 0 ? GEMMD_BLOCKS : 0;
    *group = scheme->flags ? PACKING_BLOCK : 0;
    return scheme->flags || strcmp(text, "row") == 0 ||
           (value_integer(text, 32, 128, group) && (*group == 32 || *group == 64 || *group == 128));
}

bool value_character(const char *text, const char *allowed, char *character)
{
    static const struct {
        const char *name;
        char character;
    } names[] = {{"comma", ','}, {"semicolon", ';'}, {"tab", '\t'},
                 {"\\t", '\t'},  {"space", ' '},     {"point", '.'}};
    *character = '\0';
    if (strlen(text) == 1)
        *character = text[0];
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (strcmp(text, names[i].name) == 0)
            *character = names[i].character;
    }
    return *character && strchr(allowed, *character);
}

bool value_operands(const char *list, unsigned *operands)
{
    *operands = list ? 0 : ~0U;
    for (const char *at = list; at;) {
        size_t length = strcspn(at, ",");
        char name[sizeof "scale_a"] = "";
        for (size_t i = 0; i < length && length < sizeof name; i++)
            name[i] = (char)(at[i] == '-' ? '_' : at[i]);
        enum operand operand = 0;
        while (operand < OPERAND_COUNT && strcasecmp(name, operand_name(operand)) != 0)
            operand++;
        if (operand == OPERAND_COUNT || operand == OPERAND_D)
            return false;
        *operands |= 1U << operand;
        at = at[length] ? at + length + 1 : NULL;
    }
    return true;
}
