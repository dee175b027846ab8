// Prints text that came from a file or another user, so that it cannot drive the terminal, start a
// line of its own or reorder the text around it.
#pragma once

#include <stddef.h>
#include <stdio.h>

// Printable UTF-8 passes; any other byte becomes \xNN. Returns the count of characters printed.
// With a NULL stream it only counts them.
size_t escape_print(FILE *stream, const char *text);
// Prints a line in that way, and ends it. It has room for a path and a message.
void escape_line(FILE *stream, const char *format, ...) __attribute__((format(printf, 2, 3)));
