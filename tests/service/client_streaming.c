// Jobs that are cut into panels, because the pool or the staging memory is small.
#include <math.h>
#include <stdlib.h>

#include "client_session.h"
#include "support/mischief.h"

TestSuite(streaming, .init = session_open_small, .fini = session_close, .timeout = 240);

struct watch {
    gemmd_view d;
    unsigned char *announced; // how often, for each element
    unsigned panels;
    bool was_early;     // a panel came while some of D was still to be written
    bool was_premature; // or while some of itself was
    void (*at_first)(void);
};

static void watch_panel(void *context, const gemmd_panel *panel)
{
    struct watch *watch = context;
    const gemmd_view *d = &watch->d;
    watch->was_early |= isnan(*session_element(d, d->shape[0] - 1, d->shape[1] - 1));
    for (uint64_t row = panel->origin[1]; row < panel->origin[1] + panel->shape[1]; row++) {
        for (uint64_t col = panel->origin[2]; col < panel->origin[2] + panel->shape[2]; col++) {
            watch->announced[row * d->shape[1] + col]++;
            watch->was_premature |= isnan(*session_element(d, row, col));
        }
    }
    if (watch->panels++ == 0 && watch->at_first)
        watch->at_first();
}

static void begin_watch(struct watch *watch, gemmd_product *product)
{
    *watch = (struct watch){.d = product->d,
                            .announced = calloc(product->d.shape[0], product->d.shape[1])};
    product->on_panel = watch_panel;
    product->context = watch;
}

// Exactly what is written must have been announced, once. Returns how much that is.
static uint64_t end_watch(struct watch *watch)
{
    uint64_t written = 0;
    uint64_t mismatches = 0;
    for (uint64_t i = 0; i < watch->d.shape[0] * watch->d.shape[1]; i++) {
        bool is_written = !isnan(((float *)watch->d.data)[i]);
        written += is_written;
        mismatches += watch->announced[i] != is_written;
    }
    free(watch->announced);
    cr_assert(mismatches == 0 && !watch->was_premature);
    return written;
}

static gemmd_product make_product(gemmd_client *host, uint64_t m, uint64_t n, uint64_t k)
{
    return session_product(session_matrix(host, m, k, 1), session_matrix(host, k, n, 2),
                           session_matrix(host, m, n, 0));
}

static bool is_right(const gemmd_product *product)
{
    return session_is_product(product->a, product->b, product->d);
}

Test(streaming, operands_of_ten_times_the_pool_work_along_every_dimension)
{
    enum {
        LONG = 10 * SESSION_SMALL_POOL / sizeof(float) / 24 + 1
    };
    static const uint64_t shapes[][3] = {
        {LONG, 5, 24}, {5, LONG, 24}, {24, 24, LONG}, {3300, 3300, 3}};
    for (size_t i = 0; i < 2 * sizeof shapes / sizeof *shapes; i++) {
        const uint64_t *shape = shapes[i / 2];
        gemmd_client *client = session_connect(0);
        gemmd_product product = make_product(i % 2 ? client : NULL, shape[0], shape[1], shape[2]);
        MUST(gemmd_multiply(client, &product, NULL));
        cr_assert(is_right(&product), "case %zu", i);
        gemmd_disconnect(client);
    }
}

Test(streaming, two_such_jobs_run_at_once)
{
    gemmd_client *clients[] = {session.client, session_connect(0)};
    gemmd_product products[] = {make_product(clients[0], 3300, 16, 3300),
                                make_product(clients[1], 16, 3300, 3300)};
    gemmd_job *jobs[2];
    session_pause_worker();
    for (unsigned i = 0; i < 2; i++)
        MUST(gemmd_submit(clients[i], &products[i], &jobs[i]));
    session_resume_worker();
    for (unsigned i = 0; i < 2; i++) {
        MUST(gemmd_finish(jobs[i], NULL));
        cr_assert(is_right(&products[i]));
    }
    gemmd_disconnect(clients[1]);
}

Test(streaming, the_first_panel_arrives_before_its_job_ends)
{
    // The job may outrun a client that is not scheduled in time, but not every time.
    for (unsigned ordinary = 0; ordinary < 2; ordinary++) {
        struct watch watch = {0};
        for (unsigned attempt = 0; attempt < 10 && !watch.was_early; attempt++) {
            gemmd_product product = make_product(ordinary ? NULL : session.client, 2048, 2048, 256);
            begin_watch(&watch, &product);
            MUST(gemmd_multiply(session.client, &product, NULL));
            cr_assert_eq(end_watch(&watch), 2048 * 2048);
            cr_assert(is_right(&product));
        }
        cr_assert(watch.was_early && watch.panels > 1, "%u panels", watch.panels);
    }
}

// The worker is paused, so that the job cannot end before it is stopped.
static void stop_a_job(gemmd_code how)
{
    for (unsigned ordinary = 0; ordinary < 2; ordinary++) {
        gemmd_product product = make_product(ordinary ? NULL : session.client, 3300, 3300, 8);
        gemmd_product reader = session_product(product.d, session_matrix(NULL, 3300, 1, 3),
                                               session_matrix(NULL, 3300, 1, 0));
        product.deadline_us = how == GEMMD_DEADLINE_EXCEEDED ? 20000 : 0;
        gemmd_job *job, *dependent;
        session_pause_worker();
        MUST(gemmd_submit(session.client, &product, &job));
        MUST(gemmd_submit(session.client, &reader, &dependent));
        if (how == GEMMD_CANCELLED)
            gemmd_cancel(job);
        else
            gemmd_wait(job, 40);
        session_status("jobs", "active"); // by whose answer the daemon has read all that
        session_resume_worker();
        MUST_GIVE(how, gemmd_finish(job, NULL));
        MUST_GIVE(GEMMD_SPOILED, gemmd_finish(dependent, NULL));

        product.deadline_us = 100000000;
        MUST(gemmd_multiply(session.client, &product, NULL));
        cr_assert(is_right(&product));
    }
}

Test(streaming, a_cancelled_job_ends_early_and_fails_those_that_need_it)
{
    stop_a_job(GEMMD_CANCELLED);
}

Test(streaming, so_does_one_that_misses_its_deadline)
{
    stop_a_job(GEMMD_DEADLINE_EXCEEDED);
}

static void kill_daemon(void)
{
    daemon_kill(&session.daemon);
    session.daemon.pid = 0;
}

Test(streaming, when_the_daemon_dies_only_the_announced_panels_were_written)
{
    gemmd_client *client = session_connect(256 << 10);
    gemmd_product product = make_product(NULL, 900, 700, 20);
    struct watch watch;
    begin_watch(&watch, &product);
    watch.at_first = kill_daemon;
    MUST_GIVE(GEMMD_UNAVAILABLE, gemmd_multiply(client, &product, NULL));
    uint64_t written = end_watch(&watch);
    cr_assert(written > 0 && written < 900 * 700);
    MUST_GIVE(GEMMD_UNAVAILABLE, gemmd_multiply(client, &product, NULL));
    MUST_GIVE(GEMMD_UNAVAILABLE, gemmd_poll(session.client));
    gemmd_disconnect(client);
}

Test(streaming, a_fault_among_the_pieces_of_a_long_k_is_only_a_delay)
{
    gemmd_disconnect(session.client);
    daemon_stop(&session.daemon);
    session.daemon = daemon_start_mischievous(NULL);
    session.client = session_connect(256 << 10);

    gemmd_product product = make_product(NULL, 8, 8, 40000);
    product.alpha = MISCHIEF_FAULT_THIRD_ONCE;
    MUST(gemmd_multiply(session.client, &product, NULL));
    cr_assert_eq(session_status("workers", "restarts"), 1);
    for (unsigned i = 0; i < 8 * 8; i++)
        ((float *)product.d.data)[i] /= MISCHIEF_FAULT_THIRD_ONCE;
    cr_assert(session_is_product(product.a, product.b, product.d));
}
