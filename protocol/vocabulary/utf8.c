#include "utf8.h"

#include <stdbool.h>

size_t utf8_decode(const char *text, size_t size, uint32_t *code_point)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *code_point = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 0;
    size_t length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    if (length > size)
        return 0;
    uint32_t point = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (bytes[i] & 0x3fU);
    }
    *code_point = point;
    bool is_surrogate = point >= 0xd800 && point <= 0xdfff;
    return point >= least[length] && point <= 0x10ffff && !is_surrogate ? length : 0;
}

size_t utf8_valid_prefix(const char *text, size_t size)
{
    uint32_t point;
    size_t at = 0;
    while (at < size) {
        bool is_ascii = (unsigned char)text[at] < 0x80;
        size_t length = is_ascii ? 1 : utf8_decode(text + at, size - at, &point);
        if (length == 0)
            break;
        at += length;
    }
    return at;
}
