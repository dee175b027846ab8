#include "unpack.h"

#include <stdlib.h>

// The zone holds nothing but objects, so they stay aligned.
enum {
    ZONE_SIZE = UNPACK_STEADY_VALUES * sizeof(msgpack_object),
};

struct unpacker {
    msgpack_zone zone;
    int max_depth;
};

// The first byte of a value. The short forms hold a count or a number in their low bits, and each
// run of the others is followed by a number of 1, 2, 4 or 8 bytes, twice as wide as the one before.
enum marker {
    SHORT_MAP = 0x80,
    SHORT_ARRAY = 0x90,
    SHORT_STRING = 0xa0,
    NIL = 0xc0,
    BOOL_FALSE = 0xc2,
    BOOL_TRUE = 0xc3,
    BIN_8 = 0xc4,
    BIN_32 = 0xc6,
    FLOAT_32 = 0xca,
    FLOAT_64 = 0xcb,
    UINT_8 = 0xcc,
    UINT_64 = 0xcf,
    INT_8 = 0xd0,
    INT_64 = 0xd3,
    STRING_8 = 0xd9,
    STRING_32 = 0xdb,
    ARRAY_16 = 0xdc,
    ARRAY_32 = 0xdd,
    MAP_16 = 0xde,
    MAP_32 = 0xdf,
    SHORT_NEGATIVE = 0xe0,
};

struct scan {
    struct unpacker *unpacker;
    const char *at, *end;
    size_t values, max_values;
    int depth;
    struct error *error;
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

static inline bool holds(const struct scan *scan, uint64_t bytes)
{
    if (bytes <= (size_t)(scan->end - scan->at))
        return true;
    error_set(scan->error, GEMMD_PROTOCOL_ERROR, "frame: its msgpack claims more than it holds");
    return false;
}

static bool take_number(struct scan *scan, unsigned width, uint64_t *number)
{
    *number = 0;
    if (!holds(scan, width))
        return false;
    for (unsigned i = 0; i < width; i++)
        *number = *number << 8 | (unsigned char)scan->at[i];
    scan->at += width;
    return true;
}

static inline bool take_bytes(struct scan *scan, uint64_t size, msgpack_object_type type,
                              msgpack_object *object)
{
    if (!holds(scan, size))
        return false;
    object->type = type;
    if (type == MSGPACK_OBJECT_STR)
        object->via.str = (msgpack_object_str){(uint32_t)size, scan->at};
    else
        object->via.bin = (msgpack_object_bin){(uint32_t)size, scan->at};
    scan->at += size;
    return true;
}

static bool set_integer(msgpack_object *object, uint64_t bits, bool is_signed)
{
    object->type = is_signed && (int64_t)bits < 0 ? MSGPACK_OBJECT_NEGATIVE_INTEGER
                                                  : MSGPACK_OBJECT_POSITIVE_INTEGER;
    object->via.u64 = bits;
    return true;
}

static bool take_signed(struct scan *scan, unsigned width, msgpack_object *object)
{
    uint64_t bits, sign = UINT64_C(1) << (8 * width - 1);
    return take_number(scan, width, &bits) && set_integer(object, (bits ^ sign) - sign, true);
}

static bool take_float(struct scan *scan, bool is_double, msgpack_object *object)
{
    if (!take_number(scan, is_double ? 8 : 4, &object->via.u64))
        return false;
    union {
        uint32_t bits;
        float value;
    } single = {(uint32_t)object->via.u64};
    object->type = is_double ? MSGPACK_OBJECT_FLOAT64 : MSGPACK_OBJECT_FLOAT32;
    if (!is_double)
        object->via.f64 = single.value;
    return true;
}

// For the values inside a map or an array, each of which takes a byte at least. NULL on failure.
static void *make_room(struct scan *scan, uint64_t values)
{
    void *room = NULL;
    if (!holds(scan, values))
        return NULL;
    scan->values += values;
    if (scan->values > scan->max_values)
        error_set(scan->error, GEMMD_LIMIT_EXCEEDED,
                  "frame: it holds more than %zu keys and values", scan->max_values);
    else if (values > 0 && scan->depth == scan->unpacker->max_depth)
        error_set(scan->error, GEMMD_LIMIT_EXCEEDED, "frame: it nests deeper than %d", scan->depth);
    else if (!(room = msgpack_zone_malloc_no_align(&scan->unpacker->zone,
                                                   values * sizeof(msgpack_object))))
        error_set(scan->error, GEMMD_OUT_OF_MEMORY, "frame: there is no memory to unpack it");
    return room;
}

static bool take_other(struct scan *scan, unsigned marker, msgpack_object *object);

// Most of a message is short strings and small numbers, which cost no call.
static inline bool take_value(struct scan *scan, msgpack_object *object)
{
    if (!holds(scan, 1))
        return false;
    unsigned marker = (unsigned char)*scan->at++;
    if (marker >= SHORT_STRING && marker < NIL)
        return take_bytes(scan, marker - SHORT_STRING, MSGPACK_OBJECT_STR, object);
    return marker < SHORT_MAP ? set_integer(object, marker, false)
                              : take_other(scan, marker, object);
}

static bool take_array(struct scan *scan, uint64_t count, msgpack_object *object)
{
    msgpack_object *items = make_room(scan, count);
    if (!items)
        return false;
    *object = (msgpack_object){MSGPACK_OBJECT_ARRAY, {.array = {(uint32_t)count, items}}};
    scan->depth++;
    for (uint64_t i = 0; i < count; i++) {
        if (!take_value(scan, &items[i]))
            return false;
    }
    scan->depth--;
    return true;
}

static bool take_map(struct scan *scan, uint64_t count, msgpack_object *object)
{
    msgpack_object_kv *entries = make_room(scan, 2 * count);
    if (!entries)
        return false;
    *object = (msgpack_object){MSGPACK_OBJECT_MAP, {.map = {(uint32_t)count, entries}}};
    scan->depth++;
    for (uint64_t i = 0; i < count; i++) {
        if (!take_value(scan, &entries[i].key) || !take_value(scan, &entries[i].val))
            return false;
    }
    scan->depth--;
    return true;
}

static bool take_other(struct scan *scan, unsigned marker, msgpack_object *object)
{
    uint64_t number;
    switch (marker) {
    case SHORT_MAP ... SHORT_ARRAY - 1:
        return take_map(scan, marker - SHORT_MAP, object);
    case SHORT_ARRAY ... SHORT_STRING - 1:
        return take_array(scan, marker - SHORT_ARRAY, object);
    case NIL:
        object->type = MSGPACK_OBJECT_NIL;
        return true;
    case BOOL_FALSE ... BOOL_TRUE:
        *object = (msgpack_object){MSGPACK_OBJECT_BOOLEAN, {.boolean = marker == BOOL_TRUE}};
        return true;
    case BIN_8 ... BIN_32:
        return take_number(scan, 1U << (marker - BIN_8), &number) &&
               take_bytes(scan, number, MSGPACK_OBJECT_BIN, object);
    case FLOAT_32 ... FLOAT_64:
        return take_float(scan, marker == FLOAT_64, object);
    case UINT_8 ... UINT_64:
        return take_number(scan, 1U << (marker - UINT_8), &number) &&
               set_integer(object, number, false);
    case INT_8 ... INT_64:
        return take_signed(scan, 1U << (marker - INT_8), object);
    case STRING_8 ... STRING_32:
        return take_number(scan, 1U << (marker - STRING_8), &number) &&
               take_bytes(scan, number, MSGPACK_OBJECT_STR, object);
    case ARRAY_16 ... ARRAY_32:
        return take_number(scan, 2U << (marker - ARRAY_16), &number) &&
               take_array(scan, number, object);
    case MAP_16 ... MAP_32:
        return take_number(scan, 2U << (marker - MAP_16), &number) &&
               take_map(scan, number, object);
    case SHORT_NEGATIVE ... UINT8_MAX:
        return set_integer(object, (uint64_t)marker - (UINT8_MAX + 1), true);
    default: // extensions, and the one byte that msgpack does not use
        return error_set(scan->error, GEMMD_PROTOCOL_ERROR,
                         "frame: the msgpack type 0x%x is not allowed", marker);
    }
}

static bool is_map(unsigned char marker)
{
    return (marker >= SHORT_MAP && marker < SHORT_ARRAY) || marker == MAP_16 || marker == MAP_32;
}

bool unpack_frame(struct unpacker *unpacker, const struct frame *frame, size_t max_values,
                  msgpack_object *root, struct error *error)
{
    if (frame->size == 0 || !is_map((unsigned char)frame->body[0]))
        return error_set(error, GEMMD_PROTOCOL_ERROR, "frame: its body must be a msgpack map");
    struct scan scan = {.unpacker = unpacker,
                        .at = frame->body,
                        .end = frame->body + frame->size,
                        .max_values = max_values,
                        .error = error};
    msgpack_zone_clear(&unpacker->zone);
    return take_value(&scan, root) &&
           (scan.at == scan.end ||
            error_set(error, GEMMD_PROTOCOL_ERROR, "frame: %td bytes follow its map",
                      scan.end - scan.at));
}
