// The calling thread's last failure, which is how a message gets past the public interface.
#pragma once

#include "vocabulary/error.h"

// What a public function returns: GEMMD_OK if it `succeeded`, else the code of `error`, whose
// message is kept for gemmd_last_error.
gemmd_code last_error_report(bool succeeded, const struct error *error);
// Reports GEMMD_INVALID_ARGUMENT for a NULL among the `arguments` of a public function.
gemmd_code last_error_null(const char *arguments);
