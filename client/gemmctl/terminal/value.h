// The values that options take. Each function says whether the text is one.
#pragma once

#include <gemmd.h>

bool value_number(const char *text, double *number);
bool value_bytes(const char *text, uint64_t *bytes);               // such as 4G
bool value_microseconds(const char *text, uint64_t *microseconds); // such as 2.5s or 100ms
bool value_priority(const char *text, int *priority);
bool value_integer(const char *text, uint32_t least, uint32_t most, uint32_t *integer);
bool value_group(const char *text, gemmd_scheme *scheme); // such as 64, row or 128x128
// One of `allowed`, as itself or by its name.
bool value_character(const char *text, const char *allowed, char *character);
// Gives a bit for each operand in a list such as "a,bias". No list means all.
bool value_operands(const char *list, unsigned *operands);
