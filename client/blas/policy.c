#include "policy.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "offload.h"

// Below this, a few milliseconds of CPU time, the trip's fixed costs take most of the gain.
static const double POLICY_MIN_FLOPS = 1e9;

// A good core does 50 GFLOP/s in double precision, and ordinary memory reaches the device at
// 6 GB/s or more. Both err towards the CPU: a wrong guess must not slow a program down.
static const double POLICY_FLOPS_A_BYTE_A_CORE = 8;

static unsigned policy_count_cores(void)
{
    cpu_set_t allowed;
    long cores =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
    const char *text = getenv("OPENBLAS_NUM_THREADS");
    if (!text)
        text = getenv("OMP_NUM_THREADS");
    long threads = text ? strtol(text, NULL, 10) : 0;
    return (unsigned)(threads > 0 && threads < cores ? threads : cores);
}

struct policy policy_from_environment(void)
{
    struct policy policy = {.min_flops = POLICY_MIN_FLOPS, .cores = policy_count_cores()};
    const char *text = getenv("GEMMD_BLAS_MIN_FLOPS");
    if (!text || !*text)
        return policy;

    char *end;
    double flops = strtod(text, &end);
    if (*end || !(flops >= 0)) {
        fprintf(stderr, "gemmd: ignoring GEMMD_BLAS_MIN_FLOPS=%s: it is not a count, such as 1e9\n",
                text);
        return policy;
    }
    policy.min_flops = flops;
    policy.forced = true;
    return policy;
}

static double policy_bytes_moved(const struct call *call)
{
    double m = (double)call->m, n = (double)call->n, k = (double)call->k;
    double inputs = (m + n) * k;
    // Every halving of a syrk sends A once more.
    for (int64_t size = call->n; call->routine == CALL_SYRK && size > OFFLOAD_SQUARE; size /= 2)
        inputs += n * k;
    return (inputs + m * n * (call_reads_c(call) ? 2 : 1)) * (double)call_element_size(call);
}

enum tally_outcome policy_judge(const struct policy *policy, const struct call *call)
{
    if (!call_is_valid(call))
        return TALLY_INVALID;
    if (policy->forced)
        return TALLY_OFFLOADED;

    bool single = call->dtype == GEMMD_F32 || call->dtype == GEMMD_C64;
    double break_even = POLICY_FLOPS_A_BYTE_A_CORE * policy->cores * (single ? 2 : 1);
    return call_flops(call) >= break_even * policy_bytes_moved(call) ? TALLY_OFFLOADED : TALLY_THIN;
}
