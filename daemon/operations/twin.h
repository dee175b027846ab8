// A job's twin is another that differs only in its addresses. Its tiling and plan will do for both,
// which spares gemmd a fifth of its work for a short job. Twins are found among the unfinished
// jobs, so there is no cache to keep fresh.
#pragma once

#include "gemm.h"

// Among the first in line for its matrix and the last that was offered. NULL if neither is one.
const struct gemm *twin_find(const struct gemm *gemm);
// For a job that has just been planned. It must be withdrawn before it loses that plan.
void twin_offer(const struct job *job);
void twin_withdraw(const struct job *job);
