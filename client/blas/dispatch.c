#include "dispatch.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "connection.h"
#include "exclusion.h"
#include "offload.h"
#include "policy.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct policy policy;
static struct tally *tally;

_Thread_local struct dispatch_thread dispatch_thread __attribute__((tls_model("initial-exec")));

static void dispatch_reset_in_child(void)
{
    connection_forget();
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

static void dispatch_prepare_thread(void)
{
    pthread_once(&once, dispatch_prepare_process);
    dispatch_thread.row = tally ? tally_claim_row(tally) : NULL;
    dispatch_thread.min_flops = policy.min_flops;
    dispatch_thread.ready = true;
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

    dispatch_thread.offloading = true;
    gemmd_code code = offload_call(connection->client, call);
    dispatch_thread.offloading = false;
    if (code != GEMMD_OK)
        dispatch_warn_once(code);
    connection_give_back(connection, code == GEMMD_UNAVAILABLE || code == GEMMD_PROTOCOL_ERROR ||
                                         code == GEMMD_SYSTEM_ERROR);
    return code == GEMMD_OK ? TALLY_OFFLOADED : TALLY_FAILED;
}

bool dispatch_consider(struct call call)
{
    // To its callers BLAS is arithmetic: no cancellation point, and no change to errno.
    int saved_errno = errno, cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    if (!dispatch_thread.ready)
        dispatch_prepare_thread();

    double flops = fabs(call_flops(&call));
    enum tally_outcome outcome =
        flops < policy.min_flops ? TALLY_SMALL : policy_judge(&policy, &call);
    if (outcome == TALLY_OFFLOADED)
        outcome = dispatch_to_daemon(&call);
    dispatch_count(outcome, outcome == TALLY_INVALID ? 0 : flops);

    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
    return outcome == TALLY_OFFLOADED || outcome == TALLY_FAILED;
}
