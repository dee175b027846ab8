// The daemon's log, on standard error: one line a message, with control characters escaped, since
// messages quote clients. Under the journal each line carries its priority.
#pragma once

#include <stdbool.h>

// A quiet log drops what log_info is given.
void log_init(bool quiet);

void log_info(const char *format, ...) __attribute__((format(printf, 1, 2)));
void log_notice(const char *format, ...) __attribute__((format(printf, 1, 2)));
void log_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));
void log_error(const char *format, ...) __attribute__((format(printf, 1, 2)));
