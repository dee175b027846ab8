#include "last_error.h"

#include "gemmd.h"

static _Thread_local struct error last;

gemmd_code last_error_report(bool succeeded, const struct error *error)
{
    if (succeeded)
        return GEMMD_OK;
    last = *error;
    return last.code;
}

gemmd_code last_error_null(const char *arguments)
{
    error_set(&last, GEMMD_INVALID_ARGUMENT, "%s must not be NULL", arguments);
    return last.code;
}

const char *gemmd_last_error(void)
{
    return last.message;
}
