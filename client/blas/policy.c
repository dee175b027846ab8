#include "policy.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "notice.h"

// Times are in microseconds, and rates are for one. All err towards the CPU: a wrong guess must not
// slow a program down.

static const double POLICY_MIN_FLOPS = 1e8;  // 2 ms of one core: less never repays the trip
static const double POLICY_CORE_RATE = 50e3; // in double precision
static const double POLICY_TRIP_US = 1500;   // mostly for waking processes that have gone to sleep

// A call's first bytes are copied beside the program's BLAS threads, which spin for a while after
// their last work. Later ones move as fast as the cores can copy them, up to what the bus takes.
static const double POLICY_EARLY_BYTES = 128 << 20;
static const double POLICY_CORE_BYTE_RATE = 6e3;
static const double POLICY_BUS_BYTE_RATE = 16e3;
static const double POLICY_GOOD_BUS_BYTE_RATE = 32e3; // only for deciding what is worth measuring

void policy_count_cores(struct policy *policy)
{
    cpu_set_t allowed;
    long cores =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
    const char *text = getenv("OPENBLAS_NUM_THREADS");
    if (!text)
        text = getenv("OMP_NUM_THREADS");
    long threads = text ? strtol(text, NULL, 10) : 0;
    policy->cores = (unsigned)cores;
    policy->threads = (unsigned)(threads > 0 && threads < cores ? threads : cores);
}

static bool policy_may_learn(void)
{
    const char *text = getenv("GEMMD_BLAS_LEARN");
    if (!text || !*text || strcmp(text, "1") == 0)
        return true;
    if (strcmp(text, "0") == 0)
        return false;
    notice("ignoring GEMMD_BLAS_LEARN=%s: it is not 0 or 1", text);
    return true;
}

struct policy policy_from_environment(void)
{
    struct policy policy = {.min_flops = POLICY_MIN_FLOPS, .learns = policy_may_learn()};
    policy_count_cores(&policy);
    const char *text = getenv("GEMMD_BLAS_MIN_FLOPS");
    if (!text || !*text)
        return policy;

    char *end;
    double flops = strtod(text, &end);
    if (*end || !isgreaterequal(flops, 0)) {
        notice("ignoring GEMMD_BLAS_MIN_FLOPS=%s: it is not a count, such as 1e9", text);
        return policy;
    }
    policy.min_flops = flops;
    policy.forced = true;
    return policy;
}

static double policy_host_us(const struct policy *policy, const struct solve *solve)
{
    bool single = solve->dtype == GEMMD_F32 || solve->dtype == GEMMD_C64;
    double cores = 1 + (policy->threads - 1) * routine_table[solve->routine].core_share;
    return routine_flops(solve) / (POLICY_CORE_RATE * cores * (single ? 2 : 1));
}

static double policy_moving_us(const struct policy *policy, double bytes, double bus_rate)
{
    double early = fmin(bytes, POLICY_EARLY_BYTES);
    double later_rate = fmin(POLICY_CORE_BYTE_RATE * ceil(policy->cores / 2.0), bus_rate);
    return early / POLICY_CORE_BYTE_RATE + (bytes - early) / later_rate;
}

struct forecast policy_forecast(const struct policy *policy, const struct solve *solve,
                                double bytes, double rate)
{
    double moving_us = policy_moving_us(policy, bytes, POLICY_BUS_BYTE_RATE);
    return (struct forecast){
        .host_us = policy_host_us(policy, solve),
        .device_us = POLICY_TRIP_US + moving_us + routine_device_us(solve, rate),
        .caution_us = moving_us - policy_moving_us(policy, bytes, POLICY_GOOD_BUS_BYTE_RATE),
    };
}

bool policy_prefers_device(const struct policy *policy, const struct solve *solve, double bytes,
                           double rate)
{
    struct forecast forecast = policy_forecast(policy, solve, bytes, rate);
    return policy->forced || forecast.device_us < forecast.host_us;
}
