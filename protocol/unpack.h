// Turns a frame's body into msgpack objects, and checks it in the same pass. msgpack-c's own parser
// allocates whatever a header claims, so five bytes could ask for 128 GiB. Checking first and then
// calling it takes 3,500 instructions for a small product, where this takes 1,500: a tenth more
// than all the 20,300 that gemmd spends on such a job when it is merged (callgrind, 32 clients).
//
// An unpacker owns the objects until its next use, and their strings and bytes point into the
// frame. One unpacker can serve all the connections of a thread.
#pragma once

#include <msgpack.h>
#include <stdbool.h>
#include <stddef.h>

#include "frame.h"
#include "vocabulary/error.h"

enum {
    UNPACK_LEAST_DEPTH = 3, // what requests need: the request, an operand, its shape
    UNPACK_DEFAULT_DEPTH = 8,
    UNPACK_MAX_DEPTH = 16,
    UNPACK_STEADY_VALUES = 512, // so many keys and values are unpacked with no allocation
};

struct unpacker;

struct unpacker *unpack_create(void); // NULL without memory
void unpack_destroy(struct unpacker *unpacker);
void unpack_limit_depth(struct unpacker *unpacker, int depth); // at most UNPACK_MAX_DEPTH

// The body must be exactly one map. Too much nesting or too many values is GEMMD_LIMIT_EXCEEDED,
// anything else GEMMD_PROTOCOL_ERROR.
bool unpack_frame(struct unpacker *unpacker, const struct frame *frame, size_t max_values,
                  msgpack_object *root, struct error *error);
