#include "dispatch.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "connection.h"
#include "exclusion.h"
#include "host.h"
#include "offload.h"
#include "policy.h"
#include "tally.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct policy policy;
static struct tally *tally;

// A 16 x 16 product takes a fifth of a microsecond, so the way to it makes no call that it can
// spare, not even the one that finds a thread's variables in the general model.
static _Thread_local __attribute__((tls_model("initial-exec"))) struct {
    bool ready;
    const void *inner_c; // the C of a CBLAS call that the program's BLAS is running
    bool offloading;
    struct tally_row *row;
} thread;

static void dispatch_reset_in_child(void)
{
    connection_forget();
    thread.ready = false;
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

static void dispatch_prepare_thread(void)
{
    pthread_once(&once, dispatch_prepare_process);
    thread.row = tally ? tally_claim_row(tally) : NULL;
    thread.ready = true;
}

static void dispatch_count(enum tally_outcome outcome, double flops)
{
    if (thread.row) {
        thread.row->counts[outcome].calls++;
        thread.row->counts[outcome].flops += flops;
    }
}

static void dispatch_warn_once(gemmd_code code)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    const char *why = gemmd_last_error();
    if (!atomic_flag_test_and_set(&warned))
        fprintf(stderr, "gemmd: using the program's own BLAS: %s\n",
                *why ? why : gemmd_code_name(code));
}

static enum tally_outcome dispatch_to_daemon(const struct call *call)
{
    struct connection *connection = connection_take();
    if (!connection) {
        dispatch_warn_once(GEMMD_UNAVAILABLE);
        return TALLY_NO_DAEMON;
    }
    if (!connection->has_gpu && !policy.forced) {
        connection_give_back(connection, false);
        return TALLY_NO_GPU;
    }

    thread.offloading = true;
    gemmd_code code = offload_call(connection->client, call);
    thread.offloading = false;
    if (code != GEMMD_OK)
        dispatch_warn_once(code);
    connection_give_back(connection, code == GEMMD_UNAVAILABLE || code == GEMMD_PROTOCOL_ERROR ||
                                         code == GEMMD_SYSTEM_ERROR);
    return code == GEMMD_OK ? TALLY_OFFLOADED : TALLY_FAILED;
}

// Returns whether C is done.
__attribute__((noinline)) static bool dispatch_large(const struct call *call)
{
    enum tally_outcome outcome = policy_judge(&policy, call);
    if (outcome == TALLY_OFFLOADED) {
        // To its callers BLAS is arithmetic: no cancellation point, and no change to errno.
        int saved_errno = errno, cancel_state;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
        outcome = dispatch_to_daemon(call);
        pthread_setcancelstate(cancel_state, NULL);
        errno = saved_errno;
    }
    dispatch_count(outcome, outcome == TALLY_INVALID ? 0 : call_flops(call));
    return outcome == TALLY_OFFLOADED || outcome == TALLY_FAILED;
}

// The reference cblas_dgemm calls dgemm_, which is ours again. A plain flag would stay set when an
// error handler leaves by longjmp, as R's does; this mark is good for one call on one C.
static bool dispatch_is_nested(const struct call *call)
{
    const void *inner_c = thread.inner_c;
    thread.inner_c = NULL;
    return thread.offloading || (inner_c && inner_c == call->c && !call->cblas);
}

void dispatch_call(const struct call *call)
{
    if (!thread.ready)
        dispatch_prepare_thread();
    if (dispatch_is_nested(call)) {
        host_run(call);
        return;
    }

    double flops = fabs(call_flops(call));
    if (flops < policy.min_flops)
        dispatch_count(TALLY_SMALL, flops);
    else if (dispatch_large(call))
        return;

    thread.inner_c = call->cblas ? call->c : NULL;
    host_run(call);
    thread.inner_c = NULL;
}
