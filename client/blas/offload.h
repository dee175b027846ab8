// Runs a call on the daemon, and what the daemon leaves unfinished on the program's own BLAS.
#pragma once

#include "call.h"

enum {
    // A syrk is halved until its squares on the diagonal are no larger than this.
    OFFLOAD_SQUARE = 2048,
};

// C is right whatever this returns. If that is not GEMMD_OK, gemmd_last_error says what failed.
gemmd_code offload_call(gemmd_client *client, const struct call *call);
