// Jobs that libgemmd sends as many requests, when the daemon is stopping or short of pinned memory.
#include <signal.h>

#include "client_session.h"
#include "support/seeded.h"

TestSuite(staging, .init = session_open, .fini = session_close, .timeout = 120);

enum {
    IDLE = 8, // clients
};

static gemmd_product make_product(uint64_t m, uint64_t n, uint64_t k)
{
    return session_product(session_matrix(NULL, m, k, 1), session_matrix(NULL, k, n, 2),
                           session_matrix(NULL, m, n, 0));
}

static void multiply(gemmd_client *client, uint64_t m, uint64_t n, uint64_t k)
{
    gemmd_product product = make_product(m, n, k);
    MUST(gemmd_multiply(client, &product, NULL));
    cr_assert(session_is_product(product.a, product.b, product.d));
}

static void terminate_at_first_panel(void *context, const gemmd_panel *panel)
{
    (void)panel;
    if ((*(unsigned *)context)++ > 0)
        return;
    daemon_hear_notices(&session.daemon);
    kill(session.daemon.pid, SIGTERM);
    daemon_await_notice(&session.daemon, "STOPPING=1");
    gemmd_product other = make_product(900, 700, 20);
    MUST_GIVE(GEMMD_UNAVAILABLE, gemmd_multiply(session.client, &other, NULL));
}

Test(staging, a_job_that_has_begun_finishes_after_sigterm_and_no_other_begins)
{
    gemmd_client *client = session_connect(256 << 10);
    gemmd_product product = make_product(900, 700, 20);
    unsigned panels = 0;
    product.on_panel = terminate_at_first_panel;
    product.context = &panels;
    MUST(gemmd_multiply(client, &product, NULL));
    cr_assert(panels > 8 && session_is_product(product.a, product.b, product.d));
    cr_assert_eq(daemon_await_exit(session.daemon.pid), 0);
    cr_assert_not(daemon_has_logged(&session.daemon, "the time to drain is over"));
    daemon_remove_folder(&session.daemon);
    session.daemon.pid = 0;
    gemmd_disconnect(client);
}

Test(staging, idle_clients_give_way_and_work_again_afterwards)
{
    static const char *const limits[] = {"--max-user-pinned", "--max-pinned"};
    for (size_t limit = 0; limit < LENGTH_OF(limits); limit++) {
        session_reopen(daemon_start(limits[limit], "8M", NULL));
        gemmd_client *idle[IDLE];
        for (size_t i = 0; i < IDLE; i++)
            multiply(idle[i] = session_connect(1 << 20), 600, 600, 8);
        cr_assert_eq(session_status("host", "pinned_bytes"), 8 << 20);

        multiply(session.client, 4, 4, 4); // even what is inline is pinned
        multiply(session.client, 1000, 1000, 8);
        gemmd_buffer *all;
        MUST(gemmd_allocate_host(session.client, 8 << 20, &all));
        gemmd_free(all);
        session_status("host", "pinned_bytes");
        for (size_t i = 0; i < IDLE; i++) {
            multiply(idle[i], i % 2 ? 600 : 150, i % 2 ? 600 : 150, 8); // or in one request
            gemmd_disconnect(idle[i]);
        }
    }
}

Test(staging, parts_shrink_to_the_pinned_memory_that_there_is)
{
    session_reopen(daemon_start("--max-user-pinned", "1M", NULL));
    gemmd_buffer *kept;
    MUST(gemmd_allocate_host(session.client, 300 << 10, &kept));
    multiply(session.client, 1500, 1100, 300);

    gemmd_free(kept);
    MUST(gemmd_allocate_host(session.client, 1 << 20, &kept));
    gemmd_product product = make_product(600, 600, 8);
    MUST_GIVE(GEMMD_LIMIT_EXCEEDED, gemmd_multiply(session.client, &product, NULL));
    cr_assert_not_null(strstr(gemmd_last_error(), "--max-user-pinned"));
}

Test(staging, a_job_of_one_request_is_checked_like_any_other)
{
    multiply(session.client, 700, 700, 8);
    gemmd_product product = make_product(100, 300, 200);
    gemmd_view b = product.b;
    product.b = (gemmd_view){.name = "b"};
    MUST_GIVE(GEMMD_NOT_FOUND, gemmd_multiply(session.client, &product, NULL));
    MUST(gemmd_put(session.client, "b", &b, 0));
    MUST(gemmd_multiply(session.client, &product, NULL));
    cr_assert(session_is_product(product.a, b, product.d));
    product.d.shape[1]--;
    MUST_GIVE(GEMMD_INVALID_ARGUMENT, gemmd_multiply(session.client, &product, NULL));
}

static long long count_requests(gemmd_client *client, gemmd_view a, gemmd_view b)
{
    gemmd_view turned = b;
    turned.shape[0] = b.shape[1];
    turned.shape[1] = b.shape[0];
    turned.strides[0] = b.strides[1];
    turned.strides[1] = b.strides[0];
    gemmd_product product =
        session_product(a, turned, session_matrix(NULL, a.shape[0], b.shape[0], 0));
    long long before = session_status("jobs", "completed");
    MUST(gemmd_multiply(client, &product, NULL));
    cr_assert(session_is_product(a, turned, product.d));
    return session_status("jobs", "completed") - before;
}

Test(staging, a_matrix_times_its_own_transpose_is_sent_once)
{
    gemmd_client *client = session_connect(4 << 20);
    gemmd_view a = session_matrix(NULL, 601, 4001, 1), b = session_matrix(NULL, 601, 4001, 2);
    cr_assert_lt(count_requests(client, a, a), count_requests(client, a, b));
    gemmd_disconnect(client);
}
