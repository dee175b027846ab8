#include "error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *const code_names[ERROR_CODE_COUNT] = {
    [GEMMD_OK] = "ok",
    [GEMMD_INVALID_ARGUMENT] = "invalid_argument",
    [GEMMD_UNSUPPORTED] = "unsupported",
    [GEMMD_NOT_FOUND] = "not_found",
    [GEMMD_PERMISSION_DENIED] = "permission_denied",
    [GEMMD_OUT_OF_MEMORY] = "out_of_memory",
    [GEMMD_LIMIT_EXCEEDED] = "limit_exceeded",
    [GEMMD_CANCELLED] = "cancelled",
    [GEMMD_DEADLINE_EXCEEDED] = "deadline_exceeded",
    [GEMMD_SPOILED] = "spoiled",
    [GEMMD_DEVICE_ERROR] = "device_error",
    [GEMMD_UNAVAILABLE] = "unavailable",
    [GEMMD_PROTOCOL_ERROR] = "protocol_error",
    [GEMMD_SYSTEM_ERROR] = "system_error",
};

bool error_set(struct error *error, gemmd_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->code = code;
    return false;
}

bool error_from_errno(struct error *error, const char *format, ...)
{
    int number = errno;
    char what[ERROR_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);

    char cause[128];
    return error_set(error, number == ENOMEM ? GEMMD_OUT_OF_MEMORY : GEMMD_SYSTEM_ERROR, "%s: %s",
                     what, strerror_r(number, cause, sizeof cause));
}

const char *error_code_name(gemmd_code code)
{
    return (unsigned)code < ERROR_CODE_COUNT ? code_names[code] : "unknown";
}

bool error_code_parse(const char *name, gemmd_code *code)
{
    for (unsigned i = 0; i < ERROR_CODE_COUNT; i++) {
        if (strcmp(name, code_names[i]) == 0) {
            *code = (gemmd_code)i;
            return true;
        }
    }
    return false;
}
