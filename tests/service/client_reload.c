// A client with GEMMD_RECONNECT, while its daemon is reloaded.
#include <poll.h>
#include <signal.h>

#include "client_session.h"

static const gemmd_view weights = {.name = "weights"};

// It waits while workers start, which is slow on a GPU where other tests are starting theirs.
static gemmd_options reconnecting(void)
{
    return (gemmd_options){sizeof(gemmd_options), session.daemon.socket, .flags = GEMMD_RECONNECT,
                           .timeout_ms = DAEMON_PATIENCE_MS};
}

static void open_reconnecting(void)
{
    session_open();
    gemmd_disconnect(session.client);
    gemmd_options options = reconnecting();
    MUST(gemmd_connect(&options, &session.client));
    daemon_hear_notices(&session.daemon);
}

TestSuite(reload, .init = open_reconnecting, .fini = session_close, .timeout = 120);

static void reload(void)
{
    kill(session.daemon.pid, SIGHUP);
    daemon_await_notice(&session.daemon, "READY=1");
}

static gemmd_buffer *put_and_open(const gemmd_view *value)
{
    gemmd_buffer *named;
    MUST(gemmd_put(session.client, weights.name, value, 0));
    MUST(gemmd_open(session.client, weights.name, &named));
    return named;
}

Test(reload, an_event_loop_with_the_flag_rides_through)
{
    gemmd_client *client = session.client, *without_flag = session_connect(0);
    struct pollfd bell = {.events = POLLIN};
    MUST(gemmd_descriptor(client, &bell.fd));
    gemmd_view b = session_matrix(NULL, 30, 20, 2);
    gemmd_product product =
        session_product(session_matrix(client, 5, 30, 1), gemmd_buffer_view(put_and_open(&b)),
                        session_matrix(client, 5, 20, 0));

    reload();
    gemmd_job *job;
    MUST(gemmd_submit(client, &product, &job));
    while (!gemmd_wait(job, 0)) {
        cr_assert_eq(poll(&bell, 1, DAEMON_PATIENCE_MS), 1);
        MUST(gemmd_poll(client));
    }
    MUST(gemmd_finish(job, NULL));
    cr_assert(session_is_product(product.a, b, product.d));
    MUST_GIVE(GEMMD_UNAVAILABLE, gemmd_remove(without_flag, weights.name));
    gemmd_disconnect(without_flag);
}

Test(reload, jobs_keep_the_buffers_that_were_freed_after_their_submission)
{
    gemmd_view a = session_matrix(NULL, 5, 30, 1), b = session_matrix(NULL, 30, 20, 2);
    gemmd_buffer *named = put_and_open(&b), *host;
    MUST(gemmd_allocate_host(session.client, sizeof(float[5][30]), &host));
    memcpy(gemmd_buffer_data(host), a.data, gemmd_buffer_size(host));
    gemmd_product products[2];
    for (unsigned i = 0; i < 2; i++)
        products[i] =
            session_product(gemmd_view_in(host, 0, GEMMD_F32, 5, 30), gemmd_buffer_view(named),
                            session_matrix(session.client, 5, 20, 0));
    long long held = session_status("clients", "buffers");

    reload();
    session_pause_daemon(); // so that the client is greeted only after the freeing
    gemmd_job *jobs[2];
    for (unsigned i = 0; i < 2; i++)
        MUST(gemmd_submit(session.client, &products[i], &jobs[i]));
    gemmd_free(host);
    gemmd_free(named);
    session_resume_daemon();
    for (unsigned i = 0; i < 2; i++) {
        MUST(gemmd_finish(jobs[i], NULL));
        cr_assert(session_is_product(a, b, products[i].d));
    }
    cr_assert_eq(session_status("clients", "buffers"), held - 2);
}

// The worker is paused until the daemon drains: so that daemon allocates, and the next gets the
// copy.
static bool reload_while_waiting(void *is_due)
{
    if (*(bool *)is_due) {
        *(bool *)is_due = false;
        kill(session.daemon.pid, SIGHUP);
        daemon_await_notice(&session.daemon, "RELOADING=1");
        session_resume_worker();
    }
    return false;
}

Test(reload, a_put_and_an_append_start_over_and_take_effect_once)
{
    bool is_due = false;
    gemmd_client *client;
    gemmd_options options = reconnecting();
    options.interrupted = reload_while_waiting;
    options.context = &is_due;
    MUST(gemmd_connect(&options, &client));
    gemmd_view all = session_matrix(NULL, 10, 30, 1), back = session_matrix(NULL, 10, 30, 0);
    for (unsigned first = 0; first < 10; first += 5) {
        gemmd_view rows = gemmd_view_of(session_element(&all, first, 0), GEMMD_F32, 5, 30);
        session_pause_worker();
        is_due = true;
        MUST(first == 0 ? gemmd_put(client, weights.name, &rows, GEMMD_EXCLUSIVE)
                        : gemmd_append(client, weights.name, &rows));
        cr_assert(!is_due);
    }
    MUST(gemmd_copy(client, &back, &weights));
    cr_assert(session_is_equal(all, back));

    gemmd_buffer *own;
    MUST(gemmd_allocate_matrix(client, GEMMD_F32, 2, all.shape, 0, &own));
    daemon_await_notice(&session.daemon, "READY=1"); // of the last reload
    reload();
    MUST_GIVE(GEMMD_NOT_FOUND, gemmd_put(client, "other", &(gemmd_view){.buffer = own}, 0));
    cr_assert(strstr(gemmd_last_error(), "from: its buffer was lost"), "%s", gemmd_last_error());
    gemmd_disconnect(client);
}

// One input is kept on the device between its parts, and is lost.
Test(reload, a_staged_job_starts_over_if_its_output_is_a_whole_host_buffer)
{
    gemmd_client *client;
    gemmd_options options = reconnecting();
    options.staging_bytes = 512 << 10;
    MUST(gemmd_connect(&options, &client));
    gemmd_product product =
        session_product(session_matrix(NULL, 12000, 256, 1), session_matrix(NULL, 256, 256, 2),
                        session_matrix(client, 12000, 256, 0));
    gemmd_job *job;
    MUST(gemmd_submit(client, &product, &job));
    while (session_status("jobs", "completed") == 0)
        continue;
    session_pause_worker();
    reload();
    MUST(gemmd_finish(job, NULL));
    gemmd_view read_back = session_matrix(NULL, 12000, 256, 0);
    MUST(gemmd_copy(client, &read_back, &product.d)); // so it is not spoiled
    cr_assert(session_is_product(product.a, product.b, read_back));
    gemmd_disconnect(client);
}
