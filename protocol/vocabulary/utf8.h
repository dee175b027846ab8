// What counts as UTF-8, which msgpack requires of a string and msgpack-c does not check.
#pragma once

#include <stddef.h>
#include <stdint.h>

// The length of the first character, or 0 if it is not well formed. `size` is at least 1.
size_t utf8_decode(const char *text, size_t size, uint32_t *code_point);
// How many of the first bytes are whole, well-formed characters.
size_t utf8_valid_prefix(const char *text, size_t size);
