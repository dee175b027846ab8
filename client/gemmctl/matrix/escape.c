#include "escape.h"

#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>

#include "vocabulary/utf8.h"

static bool is_printable(uint32_t point)
{
    bool is_control = point < 0x20 || (point >= 0x7f && point < 0xa0);
    bool steers_layout = point == 0x61c || point == 0x200e || point == 0x200f ||
                         (point >= 0x2028 && point <= 0x202e) ||
                         (point >= 0x2066 && point <= 0x2069);
    return !is_control && !steers_layout;
}

size_t escape_print(FILE *stream, const char *text)
{
    size_t characters = 0;
    while (*text) {
        uint32_t point;
        size_t length = utf8_decode(text, strnlen(text, 4), &point);
        bool passes = length > 0 && is_printable(point);
        if (stream && passes)
            fwrite(text, 1, length, stream);
        else if (stream)
            fprintf(stream, "\\x%02x", (unsigned char)*text);
        characters += passes ? 1 : sizeof "\\xNN" - 1;
        text += passes ? length : 1;
    }
    return characters;
}

void escape_line(FILE *stream, const char *format, ...)
{
    char line[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    escape_print(stream, line);
    fputc('\n', stream);
}
