// The order of a client's jobs, and what it is told about bad ones.
#include <math.h>
#include <poll.h>

#include "client_session.h"
#include "support/seeded.h"

TestSuite(jobs, .init = session_open, .fini = session_close, .timeout = 240);

// Each job shifts the columns of the last one's result by one, into any other place.
static void run_chain(uint64_t rows, uint64_t seed)
{
    enum {
        COLS = 37,
        LINKS = 2 * COLS
    };
    gemmd_view shift = session_matrix(NULL, COLS, COLS, 1);
    for (uint64_t i = 0; i < COLS * COLS; i++)
        *session_element(&shift, i / COLS, i % COLS) = (i / COLS + 1) % COLS == i % COLS ? 1 : 0;
    gemmd_view start = session_matrix(NULL, rows, COLS, seed);
    gemmd_view end = session_matrix(NULL, rows, COLS, 0);
    gemmd_view places[] = {session_matrix(NULL, rows, COLS, 0),
                           session_matrix(NULL, rows, COLS, 0),
                           session_matrix(session.client, rows, COLS, 0),
                           session_matrix(session.client, rows, 2 * COLS, 0),
                           {0}};
    places[3].shape[1] = COLS; // in a host buffer, but with strides that the daemon does not take
    places[3].strides[1] = 2;
    MUST(gemmd_allocate_matrix(session.client, GEMMD_F32, 2, start.shape, 0, &places[4].buffer));

    gemmd_job *jobs[LINKS];
    gemmd_view from = start;
    for (size_t place = 0, i = 0; i < LINKS; i++) {
        place = (place + 1 + seeded_below(&seed, LENGTH_OF(places) - 1)) % LENGTH_OF(places);
        gemmd_product product = session_product(from, shift, i + 1 < LINKS ? places[place] : end);
        MUST(gemmd_submit(session.client, &product, &jobs[i]));
        from = product.d;
    }
    for (size_t i = LINKS; i-- > 0;)
        MUST(gemmd_finish(jobs[i], NULL));
    cr_assert(session_is_equal(end, start), "with %d rows", (int)rows);
}

Test(jobs, a_chain_needs_no_wait_in_any_mix_of_memories)
{
    run_chain(3, 1);
    run_chain(300, 2);
    run_chain(9000, 3);
}

Test(jobs, thousands_may_be_submitted_before_any_is_finished)
{
    // More than may be in flight, and more bytes each way than the socket holds.
    enum {
        JOBS = 3000,
        SIZE = 24
    };
    gemmd_view a = session_matrix(NULL, JOBS * SIZE, SIZE, 1);
    gemmd_view b = session_matrix(NULL, SIZE, SIZE, 2);
    gemmd_view d = session_matrix(NULL, JOBS * SIZE, SIZE, 0);
    static gemmd_job *jobs[JOBS];
    for (uint64_t i = 0; i < JOBS; i++) {
        gemmd_product product = session_product(
            gemmd_view_of(session_element(&a, i * SIZE, 0), GEMMD_F32, SIZE, SIZE), b,
            gemmd_view_of(session_element(&d, i * SIZE, 0), GEMMD_F32, SIZE, SIZE));
        MUST(gemmd_submit(session.client, &product, &jobs[i]));
    }
    for (size_t i = 0; i < JOBS; i++)
        MUST(gemmd_finish(jobs[i], NULL));
    cr_assert(session_is_product(a, b, d));
    cr_assert_eq(session_status("jobs", "completed"), JOBS);
}

Test(jobs, an_event_loop_learns_of_their_end_and_then_rests)
{
    struct pollfd watched = {.events = POLLIN};
    MUST(gemmd_descriptor(session.client, &watched.fd));
    for (uint64_t size = 5; size < 1000; size *= 120) { // as one request, and staged
        gemmd_view a = session_matrix(NULL, size, size, 1);
        gemmd_product product = session_product(a, a, session_matrix(NULL, size, size, 0));
        gemmd_job *job;
        MUST(gemmd_submit(session.client, &product, &job));
        do {
            cr_assert_eq(poll(&watched, 1, -1), 1);
            MUST(gemmd_poll(session.client));
        } while (!gemmd_wait(job, 0));
        gemmd_result result = {.size = sizeof result};
        MUST(gemmd_finish(job, &result));
        cr_assert(session_is_product(a, a, product.d));
        cr_assert(result.route != GEMMD_ROUTE_AUTO && result.compute_ns > 0);
    }
    session_status("jobs", "completed");
    MUST(gemmd_poll(session.client));
    cr_assert_eq(poll(&watched, 1, 0), 0);
}

static void expect_refusal(const gemmd_product *product, const char *message)
{
    MUST_GIVE(GEMMD_INVALID_ARGUMENT, gemmd_multiply(session.client, product, NULL));
    cr_expect(strstr(gemmd_last_error(), message) == gemmd_last_error(), "\"%s\" is not \"%s\"",
              gemmd_last_error(), message);
}

Test(jobs, a_bad_one_is_refused_by_name_and_changes_nothing)
{
    gemmd_view a = session_matrix(NULL, 4, 6, 1);
    gemmd_view b = session_matrix(NULL, 6, 5, 2);
    const gemmd_product good = session_product(a, b, session_matrix(NULL, 4, 5, 0));
    gemmd_product bad = session_product(a, a, good.d);
    expect_refusal(&bad,
                   "b: it must have as many rows as a has columns, but a is 4x6 and b is 4x6");
    bad = session_product(a, b, a);
    expect_refusal(&bad, "d: it is 4x6, but a times b is 4x5");
    bad = session_product(a, b, (gemmd_view){0});
    expect_refusal(&bad, "d: the operand is missing");
    bad = good;
    bad.b.data = NULL;
    expect_refusal(&bad, "b: it needs one of data, buffer and name");
    bad = good;
    bad.d.strides[0] = 2;
    expect_refusal(&bad, "d: it overlaps itself");
    bad = good;
    bad.b.dtype = GEMMD_F16;
    expect_refusal(&bad, "b: a and b must have one type");
    bad = good;
    bad.size = 8;
    expect_refusal(&bad, "product: its size must be its sizeof");
    bad = session_product(gemmd_view_in(NULL, 4, GEMMD_F32, 4, 6), b, good.d);
    MUST(gemmd_allocate_device(session.client, 96, 0, &bad.a.buffer));
    expect_refusal(&bad, "a: the view ends at byte 100, but its buffer has 96");
    cr_assert(isnan(*session_element(&good.d, 0, 0)));

    for (unsigned ordinary = 0; ordinary < 2; ordinary++) {
        gemmd_view one = session_matrix(ordinary ? NULL : session.client, 999, 999, 3);
        bad = session_product(one, one, one);
        expect_refusal(&bad, "d: it overlaps a");
        cr_assert(session_is_equal(one, session_matrix(NULL, 999, 999, 3)));
    }
    MUST(gemmd_multiply(session.client, &good, NULL));
    cr_assert(session_is_product(a, b, good.d));
}

Test(jobs, what_blas_does_not_read_need_not_exist)
{
    gemmd_view c = session_matrix(NULL, 4, 5, 1);
    gemmd_product product =
        session_product(gemmd_view_of(NULL, GEMMD_F32, 4, 1000000),
                        gemmd_view_of(NULL, GEMMD_F32, 1000000, 5), session_matrix(NULL, 4, 5, 0));
    product.alpha = 0;
    product.beta = 1;
    product.c = c;
    MUST(gemmd_multiply(session.client, &product, NULL));
    cr_assert(session_is_equal(product.d, c));

    product = session_product(c, session_matrix(NULL, 5, 5, 2), product.d);
    product.c = gemmd_view_of(NULL, GEMMD_F32, 4, 5);
    MUST(gemmd_multiply(session.client, &product, NULL));
    cr_assert(session_is_product(c, product.b, product.d));
}

Test(jobs, explain_gives_the_result_and_a_reason_and_runs_nothing)
{
    gemmd_product product =
        session_product(gemmd_view_of(NULL, GEMMD_E4M3, 30000, 200),
                        gemmd_view_of(NULL, GEMMD_E4M3, 200, 70000), (gemmd_view){0});
    gemmd_plan plan = {.size = sizeof plan};
    MUST(gemmd_explain(session.client, &product, &plan));
    cr_assert(plan.dtype == GEMMD_BF16 && plan.rank == 2 && plan.shape[0] == 30000 &&
              plan.shape[1] == 70000);
    cr_assert(plan.route != GEMMD_ROUTE_AUTO && plan.reason[0] != '\0' && plan.predicted_us > 0);
    product.d.dtype = GEMMD_F32;
    MUST(gemmd_explain(session.client, &product, &plan));
    cr_assert_eq(plan.dtype, GEMMD_F32);
    cr_assert_eq(session_status("jobs", "completed"), 0);
}
