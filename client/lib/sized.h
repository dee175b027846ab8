// Public structs that begin with their size, so that a program and the library may be of different
// releases.
#pragma once

#include <stddef.h>

#include "vocabulary/error.h"

// Checks that the library, which knows `known` bytes of it, understands all that `given` asks for.
bool sized_check(const void *given, size_t known, const char *name, struct error *error);
// Fills as much of `given` as both sides know, and leaves its size.
void sized_fill(void *given, const void *from, size_t known);
