#include "escape.h"

#include <stdbool.h>
#include <stdint.h>

static bool is_printable(uint32_t point)
{
    bool is_control = point < 0x20 || (point >= 0x7f && point < 0xa0);
    bool steers_layout = point == 0x61c || point == 0x200e || point == 0x200f ||
                         (point >= 0x2028 && point <= 0x202e) ||
                         (point >= 0x2066 && point <= 0x2069);
    bool is_surrogate = point >= 0xd800 && point <= 0xdfff;
    return !is_control && !steers_layout && !is_surrogate && point <= 0x10ffff;
}

// The bytes of the printable character at `text`, or 0 if there is none.
static size_t printable_length(const unsigned char *text)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text[0] < 0x80)
        return is_printable(text[0]);
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return 0;

    size_t length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    uint32_t point = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (text[i] & 0x3fU);
    }
    return point >= smallest[length] && is_printable(point) ? length : 0;
}

size_t escape_print(FILE *stream, const char *text)
{
    size_t characters = 0;
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        size_t length = printable_length(at);
        if (stream && length)
            fwrite(at, 1, length, stream);
        else if (stream)
            fprintf(stream, "\\x%02x", *at);
        characters += length ? 1 : sizeof "\\xNN" - 1;
        at += length ? length : 1;
    }
    return characters;
}
