// A failure: a code for programs and a sentence for people. The caller owns the struct, and the
// function that finds the fault fills it.
#pragma once

#include <stdbool.h>

#include "gemmd_types.h"

enum {
    ERROR_MESSAGE_SIZE = 512,
    ERROR_CODE_COUNT = GEMMD_SYSTEM_ERROR + 1,
};

struct error {
    gemmd_code code;
    char message[ERROR_MESSAGE_SIZE];
};

// Both return false, so that a failing function can end with `return error_set(...)`.
bool error_set(struct error *error, gemmd_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
// Appends errno's text to the message, and takes the code from errno.
bool error_from_errno(struct error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

const char *error_code_name(gemmd_code code);
bool error_code_parse(const char *name, gemmd_code *code);
