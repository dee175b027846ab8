// The one pass that checks and unpacks a frame, against msgpack-c's own parser.
#include <criterion/criterion.h>

#include "protocol/unpack.h"
#include "support/seeded.h"

enum {
    BODY_SIZE = 300,
};

static bool is_extension(unsigned marker)
{
    return (marker >= 0xc7 && marker <= 0xc9) || (marker >= 0xd4 && marker <= 0xd8);
}

// Equal as msgpack-c sees it, which no NaN is.
static bool are_same(msgpack_object one, msgpack_object other)
{
    bool is_float = one.type == MSGPACK_OBJECT_FLOAT32 || one.type == MSGPACK_OBJECT_FLOAT64;
    return is_float ? one.type == other.type && one.via.u64 == other.via.u64
                    : msgpack_object_equal(one, other);
}

// A map of one value, which begins with the marker. A count is small, and what it counts are bytes
// that stand for themselves.
static void make_body(unsigned char body[BODY_SIZE], unsigned marker, uint64_t *state)
{
    static const unsigned char count_widths[256] = {
        [0xc4] = 1, [0xc5] = 2, [0xc6] = 4, [0xd9] = 1, [0xda] = 2,
        [0xdb] = 4, [0xdc] = 2, [0xdd] = 4, [0xde] = 2, [0xdf] = 4,
    };
    bool is_number = marker >= 0xca && marker <= 0xd3;
    for (size_t i = 0; i < BODY_SIZE; i++)
        body[i] = (unsigned char)seeded_below(state, is_number ? 256 : 128);
    body[0] = 0x81;
    body[1] = 0;
    body[2] = (unsigned char)marker;
    for (unsigned i = 1; i < count_widths[marker]; i++)
        body[2 + i] = 0;
}

Test(unpack, every_marker_means_what_it_does_to_msgpack_c)
{
    struct unpacker *unpacker = unpack_create();
    msgpack_zone *zone = msgpack_zone_new(BODY_SIZE);
    uint64_t state = 1;
    for (unsigned trial = 0; trial < 256 * 16; trial++) {
        unsigned marker = trial % 256;
        unsigned char body[BODY_SIZE];
        struct frame frame = {(const char *)body, BODY_SIZE, false};
        msgpack_object ours, theirs;
        struct error error;
        make_body(body, marker, &state);
        if (marker == 0xc1 || is_extension(marker)) {
            cr_assert_not(unpack_frame(unpacker, &frame, BODY_SIZE, &ours, &error));
            cr_assert(strstr(error.message, "is not allowed"), "%s", error.message);
            continue;
        }
        frame.size = 0;
        cr_assert_eq(msgpack_unpack(frame.body, BODY_SIZE, &frame.size, zone, &theirs),
                     MSGPACK_UNPACK_EXTRA_BYTES);
        cr_assert(unpack_frame(unpacker, &frame, BODY_SIZE, &ours, &error), "0x%x: %s", marker,
                  error.message);
        cr_assert(are_same(ours.via.map.ptr->val, theirs.via.map.ptr->val), "0x%x", marker);
        frame.size--;
        cr_assert_not(unpack_frame(unpacker, &frame, BODY_SIZE, &ours, &error), "0x%x", marker);
    }
    msgpack_zone_free(zone);
    unpack_destroy(unpacker);
}
