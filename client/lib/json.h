// Prints msgpack as JSON, so that the daemon's reports can grow without the library knowing.
#pragma once

#include <msgpack.h>

// The caller frees the text; NULL without memory. What JSON cannot say becomes null.
char *json_from_msgpack(const msgpack_object *object);
