// A view as it crosses the socket: which memory, and whatever of its layout the client spelled out.
// It owns nothing.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "vocabulary/error.h"
#include "vocabulary/view.h"

enum {
    NAME_SIZE = 256, // with the final zero
    MAX_RANK = 3,
};

enum operand_memory {
    MEMORY_ABSENT, // the request has no such operand
    MEMORY_INLINE,
    MEMORY_BUFFER,
    MEMORY_NAME,
    MEMORY_IMAGINED, // none was given, which only `explain` allows
};

// Bytes inside a frame, or the sender's own. Text among them does not end with a zero.
struct bytes {
    const char *start;
    size_t size;
};

struct layout {
    gemmd_dtype dtype; // GEMMD_DTYPE_NONE: not given
    unsigned rank;     // entries in `shape`; 0: not given
    bool has_strides;
    uint64_t shape[MAX_RANK], strides[MAX_RANK];
};

struct operand_spec {
    enum operand_memory memory;
    struct bytes data; // MEMORY_INLINE, at any alignment
    uint64_t buffer;   // MEMORY_BUFFER
    struct bytes name; // MEMORY_NAME; it passed operand_check_name
    struct layout layout;
    uint64_t offset;
    bool transpose, conjugate;
};

// Fills in the defaults; the validator must still pass the result. `matrix` is the layout of the
// buffer or name if the service laid it out, else NULL. In a matrix, a view that is `written` must
// be a block, and a block inherits `rounded` as view_block does: clear that on the D of a product,
// or the padding may stop being zero. An imagined view without strides is laid out as a matrix.
bool operand_resolve(const struct operand_spec *spec, const struct view *matrix, bool written,
                     const char *operand, struct view *view, struct error *error);

struct view operand_view(const struct layout *layout); // which starts at 0
uint64_t operand_bytes(const struct layout *layout);   // of its elements; 0 without a shape
// A view's type, shape and strides in `rank` entries, or in more if the view needs them.
struct layout operand_layout(const struct view *view, unsigned rank);

// A name is "name" or "user/name": 1 to 255 bytes of UTF-8 without control characters, with at
// most one slash, which has text on both sides.
bool operand_check_name(struct bytes name, const char *operand, struct error *error);
