#include "sized.h"

#include <string.h>

static size_t size_of(const void *given)
{
    return *(const size_t *)given;
}

bool sized_check(const void *given, size_t known, const char *name, struct error *error)
{
    size_t size = size_of(given);
    if (size < known)
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "%s: its size must be its sizeof, at least %zu, not %zu", name, known,
                         size);
    for (size_t i = known; i < size; i++) {
        if (((const char *)given)[i] != 0)
            return error_set(error, GEMMD_UNSUPPORTED,
                             "%s: byte %zu is set, in a field that this release does not have",
                             name, i);
    }
    return true;
}

void sized_fill(void *given, const void *from, size_t known)
{
    size_t size = size_of(given) < known ? size_of(given) : known;
    if (size > sizeof size)
        memcpy((char *)given + sizeof size, (const char *)from + sizeof size, size - sizeof size);
}
