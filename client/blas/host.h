// The program's own BLAS: finds its functions, and makes calls on them.
#pragma once

#include "call.h"

// One way of naming BLAS, such as scipy_cblas_dgemm64_, and the functions found under it so far.
struct host {
    const char *prefix, *suffix;
    _Atomic(void *) functions[2][2][GEMMD_C128 + 1]; // by call.cblas, routine and dtype
};

// Aborts if the program has no such function: BLAS has no way to report a failure.
void host_run(const struct call *call);
