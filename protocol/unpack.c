#include "unpack.h"

#include <stdlib.h>

enum {
    // msgpack-c rounds each allocation up to a pointer's size.
    ZONE_SIZE = UNPACK_STEADY_VALUES * (sizeof(msgpack_object) + sizeof(void *)),
};

struct unpacker {
    msgpack_zone zone;
    int max_depth;
};

enum token_kind {
    TOKEN_REFUSED, // extensions, and the one byte that msgpack does not use
    TOKEN_FIXED,   // `width` bytes follow
    TOKEN_BYTES,   // a count of `width` bytes, then so many bytes
    TOKEN_ARRAY,   // a count of `width` bytes, then so many values
    TOKEN_MAP,     // likewise, and twice as many
};

struct token {
    enum token_kind kind;
    unsigned width;
    uint64_t count; // where the marker holds it
};

struct scan {
    const unsigned char *at, *end;
};

struct unpacker *unpack_create(void)
{
    struct unpacker *unpacker = malloc(sizeof *unpacker);
    if (unpacker && msgpack_zone_init(&unpacker->zone, ZONE_SIZE)) {
        unpacker->max_depth = UNPACK_DEFAULT_DEPTH;
        return unpacker;
    }
    free(unpacker);
    return NULL;
}

void unpack_destroy(struct unpacker *unpacker)
{
    if (unpacker)
        msgpack_zone_destroy(&unpacker->zone);
    free(unpacker);
}

void unpack_limit_depth(struct unpacker *unpacker, int depth)
{
    unpacker->max_depth = depth;
}

static inline struct token classify(unsigned marker)
{
    static const struct token from_0xc0[32] = {
        [0x00] = {TOKEN_FIXED, 0, 0}, [0x02] = {TOKEN_FIXED, 0, 0}, [0x03] = {TOKEN_FIXED, 0, 0},
        [0x04] = {TOKEN_BYTES, 1, 0}, [0x05] = {TOKEN_BYTES, 2, 0}, [0x06] = {TOKEN_BYTES, 4, 0},
        [0x0a] = {TOKEN_FIXED, 4, 0}, [0x0b] = {TOKEN_FIXED, 8, 0}, [0x0c] = {TOKEN_FIXED, 1, 0},
        [0x0d] = {TOKEN_FIXED, 2, 0}, [0x0e] = {TOKEN_FIXED, 4, 0}, [0x0f] = {TOKEN_FIXED, 8, 0},
        [0x10] = {TOKEN_FIXED, 1, 0}, [0x11] = {TOKEN_FIXED, 2, 0}, [0x12] = {TOKEN_FIXED, 4, 0},
        [0x13] = {TOKEN_FIXED, 8, 0}, [0x19] = {TOKEN_BYTES, 1, 0}, [0x1a] = {TOKEN_BYTES, 2, 0},
        [0x1b] = {TOKEN_BYTES, 4, 0}, [0x1c] = {TOKEN_ARRAY, 2, 0}, [0x1d] = {TOKEN_ARRAY, 4, 0},
        [0x1e] = {TOKEN_MAP, 2, 0},   [0x1f] = {TOKEN_MAP, 4, 0},
    };
    if (marker < 0x80 || marker >= 0xe0)
        return (struct token){TOKEN_FIXED, 0, 0};
    if (marker < 0xa0)
        return (struct token){marker < 0x90 ? TOKEN_MAP : TOKEN_ARRAY, 0, marker & 0x0f};
    if (marker < 0xc0)
        return (struct token){TOKEN_BYTES, 0, marker & 0x1f};
    return from_0xc0[marker - 0xc0];
}

static bool cut_short(struct error *error)
{
    return error_set(error, GEMMD_PROTOCOL_ERROR, "frame: its msgpack claims more than it holds");
}

// Steps over one value but for its children, which it counts.
static bool scan_value(struct scan *scan, uint64_t *children, struct error *error)
{
    if (scan->at == scan->end)
        return cut_short(error);
    unsigned marker = *scan->at++;
    struct token token = classify(marker);
    if (token.kind == TOKEN_REFUSED)
        return error_set(error, GEMMD_PROTOCOL_ERROR, "frame: the msgpack type 0x%x is not allowed",
                         marker);
    if (token.width > (size_t)(scan->end - scan->at))
        return cut_short(error);
    for (unsigned i = 0; i < token.width; i++)
        token.count = token.count << 8 | *scan->at++;
    *children = 0;
    if (token.kind == TOKEN_FIXED)
        return true;
    uint64_t least_bytes = token.kind == TOKEN_MAP ? 2 * token.count : token.count;
    if (least_bytes > (size_t)(scan->end - scan->at))
        return cut_short(error);
    if (token.kind == TOKEN_BYTES)
        scan->at += least_bytes;
    else
        *children = least_bytes;
    return true;
}

static bool check_body(const struct frame *frame, int max_depth, size_t max_values,
                       struct error *error)
{
    const unsigned char *body = (const unsigned char *)frame->body;
    if (frame->size == 0 || classify(body[0]).kind != TOKEN_MAP)
        return error_set(error, GEMMD_PROTOCOL_ERROR, "frame: its body must be a msgpack map");
    struct scan scan = {body, body + frame->size};
    uint64_t left[UNPACK_MAX_DEPTH + 1] = {1}; // values still to come, at each depth
    uint64_t values = 0;
    for (int depth = 0; depth >= 0;) {
        uint64_t children = 0;
        if (!scan_value(&scan, &children, error))
            return false;
        left[depth]--;
        values += children;
        if (values > max_values)
            return error_set(error, GEMMD_LIMIT_EXCEEDED,
                             "frame: it holds more than %zu keys and values", max_values);
        if (children > 0 && depth == max_depth)
            return error_set(error, GEMMD_LIMIT_EXCEEDED, "frame: it nests deeper than %d",
                             max_depth);
        if (children > 0)
            left[++depth] = children;
        while (depth >= 0 && left[depth] == 0)
            depth--;
    }
    return scan.at == scan.end || error_set(error, GEMMD_PROTOCOL_ERROR,
                                            "frame: %td bytes follow its map", scan.end - scan.at);
}

bool unpack_frame(struct unpacker *unpacker, const struct frame *frame, size_t max_values,
                  msgpack_object *root, struct error *error)
{
    if (!check_body(frame, unpacker->max_depth, max_values, error))
        return false;
    msgpack_zone_clear(&unpacker->zone);
    size_t offset = 0;
    return msgpack_unpack(frame->body, frame->size, &offset, &unpacker->zone, root) ==
               MSGPACK_UNPACK_SUCCESS ||
           error_set(error, GEMMD_OUT_OF_MEMORY, "frame: there is no memory to unpack it");
}
