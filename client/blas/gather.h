// BLAS's copy, shared among threads where it walks across the lines of a large matrix. NumPy
// transposes each operand of LAPACK so, a row at a call, and every element then misses the caches:
// that takes many times as long as the device's work on the matrix. The daemon has no part in it.
#pragma once

#include "host.h"

// Fortran's copy. `host` needs no routine.
void gather_copy(const void *count, const void *from, const void *from_step, void *to,
                 const void *to_step, struct host *host);
