// What counts as UTF-8, which msgpack requires of a string and msgpack-c does not check.
#pragma once

#include <stddef.h>

// How many of the first bytes are whole, well-formed characters.
size_t utf8_valid_prefix(const char *text, size_t size);
