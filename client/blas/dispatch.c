#include "dispatch.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <time.h>

#include "connection.h"
#include "exclusion.h"
#include "experience.h"
#include "notice.h"
#include "policy.h"
#include "product.h"
#include "solver.h"

enum {
    // Reading the clock would show in a call of fewer operations, so only some of those are timed.
    TIMED_FLOPS = 200000,
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct policy policy;
static struct experience experience = EXPERIENCE_NONE;
static struct tally *tally;

// GCC does not take the model from the declaration.
_Thread_local struct dispatch_thread dispatch_thread __attribute__((tls_model("initial-exec")));

static void dispatch_reset_in_child(void)
{
    connection_forget();
    experience = (struct experience)EXPERIENCE_NONE;
    dispatch_thread = (struct dispatch_thread){0};
}

// At the first call, not on loading: most processes of a command never use BLAS.
static void dispatch_prepare_process(void)
{
    policy = policy_from_environment();
    if (exclusion_applies())
        policy.min_flops = INFINITY;
    tally = tally_attach();
    pthread_atfork(NULL, NULL, dispatch_reset_in_child);
}

// To its callers BLAS is arithmetic: no cancellation point, and no change to errno.
struct interlude {
    int saved_errno, cancel_state;
};

static struct interlude interlude_begin(void)
{
    struct interlude interlude = {.saved_errno = errno};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &interlude.cancel_state);
    return interlude;
}

static void interlude_end(struct interlude interlude)
{
    pthread_setcancelstate(interlude.cancel_state, NULL);
    errno = interlude.saved_errno;
}

static void dispatch_prepare(struct host *host)
{
    struct interlude interlude = interlude_begin();
    if (!dispatch_thread.ready) {
        pthread_once(&once, dispatch_prepare_process);
        dispatch_thread.row = tally ? tally_claim_row(tally) : NULL;
        dispatch_thread.untimed_flops = fmin(TIMED_FLOPS, policy.min_flops);
        dispatch_thread.ready = true;
    }
    if (!host->function)
        host_find(host);
    interlude_end(interlude);
}

// Choosing

static enum tally_outcome dispatch_fall_back(enum tally_outcome outcome, const struct error *error)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&said))
        notice("using the program's own BLAS: %s", error->message);
    return outcome;
}

// The device's rate for a type: INFINITY until the daemon is asked, and 0 if there is no GPU.
static _Atomic double rates[TALLY_TYPES] = {INFINITY, INFINITY, INFINITY, INFINITY};

// TALLY_OFFLOADED, or the reason against. Asking wakes a thread, which among the spinning ones of
// the program's BLAS can take as long as the call: so a GPU's known rate is enough to keep one.
static enum tally_outcome dispatch_judge(const struct solve *solve, double bytes)
{
    struct connection_device device;
    struct error error;
    _Atomic double *known = &rates[tally_type(solve->dtype)];
    double rate = *known;
    if (!policy_prefers_device(&policy, solve, bytes, rate > 0 ? rate : INFINITY))
        return TALLY_THIN;
    if (!connection_describe(solve->dtype, &device, &error))
        return dispatch_fall_back(TALLY_NO_DAEMON, &error);
    if (!device.is_gpu && !policy.forced)
        return TALLY_NO_GPU;
    *known = device.rate;
    return policy_prefers_device(&policy, solve, bytes, device.rate) ? TALLY_OFFLOADED : TALLY_THIN;
}

static uint64_t dispatch_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

// A call that the policy would keep, and that is timed wherever it runs.
struct trial {
    uint64_t start_ns; // 0 if the call is no trial
    struct solve solve;
    struct forecast forecast;
    bool on_device;
};

// The daemon is asked only once a GPU might win, since a kept call must not wait for it.
static bool dispatch_try(struct trial *trial, const struct solve *solve, double bytes)
{
    _Atomic double *known = &rates[tally_type(solve->dtype)];
    double rate = *known;
    if (rate == 0)
        return false;
    struct forecast forecast = policy_forecast(&policy, solve, bytes, rate);
    bool goes = experience_prefers_device(&experience, solve, forecast);
    if (goes && isinf(rate)) {
        struct connection_device device;
        struct error error;
        bool has_gpu = connection_describe(solve->dtype, &device, &error) && device.is_gpu;
        *known = rate = has_gpu ? device.rate : 0;
        if (!has_gpu)
            return false;
        forecast = policy_forecast(&policy, solve, bytes, rate);
        goes = experience_prefers_device(&experience, solve, forecast);
    }
    *trial = (struct trial){dispatch_now_ns(), *solve, forecast, goes};
    return goes;
}

static void dispatch_end_trial(const struct trial *trial, enum tally_outcome outcome)
{
    double us = (double)(dispatch_now_ns() - trial->start_ns) / 1e3;
    bool failed = trial->on_device && outcome != TALLY_OFFLOADED;
    experience_note(&experience, &trial->solve, trial->forecast, trial->on_device,
                    failed ? INFINITY : us);
}

static enum tally_outcome dispatch_choose(const struct solve *solve, double bytes,
                                          struct trial *trial)
{
    enum tally_outcome outcome = dispatch_judge(solve, bytes);
    bool overrules = outcome == TALLY_THIN && policy.learns && dispatch_try(trial, solve, bytes);
    return overrules ? TALLY_OFFLOADED : outcome;
}

static enum tally_outcome dispatch_product(const struct call *call, struct trial *trial, bool *done)
{
    if (!call_is_valid(call))
        return TALLY_INVALID;
    enum tally_outcome outcome = dispatch_choose(&call->solve, product_bytes(call), trial);
    struct error error;
    *done = outcome == TALLY_OFFLOADED;
    if (*done && !product_offload(call, &error))
        return dispatch_fall_back(TALLY_FAILED, &error);
    return outcome;
}

static enum tally_outcome dispatch_solve(const struct call *call, struct trial *trial, bool *done)
{
    struct error error;
    enum tally_outcome outcome = solver_screen(call);
    if (outcome == TALLY_OFFLOADED)
        outcome = dispatch_choose(&call->solve, solver_bytes(call), trial);
    if (outcome == TALLY_OFFLOADED)
        outcome = solver_offload(call, policy.forced, &error);
    *done = outcome == TALLY_OFFLOADED;
    if (outcome == TALLY_FAILED || outcome == TALLY_NO_ROOM)
        return dispatch_fall_back(outcome, &error);
    return outcome;
}

// Unless it sets `done`, the call is still to be made.
static enum tally_outcome dispatch_consider(const struct host *host,
                                            const struct arguments *arguments, double *flops,
                                            struct trial *trial, bool *done)
{
    struct interlude interlude = interlude_begin();
    dispatch_thread.offloading = true;
    struct call call;
    bool is_product = host->routine == ROUTINE_GEMM || host->routine == ROUTINE_SYRK;
    enum tally_outcome outcome = TALLY_INVALID;
    if (call_read(&call, host, arguments))
        outcome =
            is_product ? dispatch_product(&call, trial, done) : dispatch_solve(&call, trial, done);
    *flops = outcome == TALLY_INVALID ? 0 : routine_flops(&call.solve);
    dispatch_thread.offloading = false;
    interlude_end(interlude);
    return outcome;
}

// Counting

// How many calls this one's time stands for.
static unsigned dispatch_weigh(double flops)
{
    if (!dispatch_thread.row)
        return 0;
    if (flops >= dispatch_thread.untimed_flops)
        return 1;
    if (++dispatch_thread.untimed < DISPATCH_TIMED_ONE_IN)
        return 0;
    dispatch_thread.untimed = 0;
    return DISPATCH_TIMED_ONE_IN;
}

// A clock that stands still during the calls that are counted already.
static uint64_t dispatch_uncounted_ns(void)
{
    return dispatch_now_ns() - dispatch_thread.counted_ns;
}

static void dispatch_counted(const struct host *host, const struct arguments *arguments,
                             struct glance glance)
{
    double flops = glance.flops;
    unsigned weight = dispatch_weigh(flops);
    uint64_t start = weight ? dispatch_uncounted_ns() : 0;
    bool done = false;
    struct trial trial = {0};
    enum tally_outcome outcome = flops < policy.min_flops
                                     ? TALLY_SMALL
                                     : dispatch_consider(host, arguments, &flops, &trial, &done);
    struct tally_count *count =
        dispatch_thread.row ? tally_find(dispatch_thread.row, host->routine, host->dtype, outcome)
                            : NULL;
    if (count)
        tally_note(count, flops);
    if (!done) {
        dispatch_mark(host->cblas, glance);
        host_run(host, arguments);
        dispatch_unmark(host->cblas);
    }
    if (trial.start_ns)
        dispatch_end_trial(&trial, outcome);
    if (count && weight) {
        int64_t ns = (int64_t)(dispatch_uncounted_ns() - start);
        count->ns += ns > 0 ? (uint64_t)ns * weight : 0;
        dispatch_thread.counted_ns += ns > 0 ? (uint64_t)ns : 0;
    }
}

static bool dispatch_is_nested(const struct host *host, struct glance glance)
{
    return dispatch_thread.offloading || (dispatch_thread.cblas_output && !host->cblas &&
                                          !routine_table[host->routine].is_lapack &&
                                          dispatch_thread.cblas_output == glance.output);
}

void dispatch(struct host *host, const struct arguments *arguments)
{
    if (!dispatch_thread.ready || !host->function)
        dispatch_prepare(host);
    struct glance glance = glance_at(host->routine, host->dtype, host->cblas, arguments->words);
    if (glance.is_query || dispatch_is_nested(host, glance))
        host_run(host, arguments);
    else
        dispatch_counted(host, arguments, glance);
}
