// Which jobs against named matrices share a launch. The worker is stopped while they gather.
#include <criterion/criterion.h>
#include <signal.h>
#include <string.h>

#include "support/mischief.h"
#include "support/raw.h"

enum {
    CLIENTS = 12,
    LINKS = 3,
    WIDTH = 24,
    HIDDEN = 40,
};

struct layer {
    struct raw raw;
    struct raw_matrix x, first, second, y;
    float value; // of x
    uint64_t last_id;
};

static struct daemon gemmd;
static struct raw observer;
static struct layer layers[CLIENTS];

static void set_up(void)
{
    gemmd = daemon_start_mischievous(NULL);
    observer = raw_connect(&gemmd);
    raw_publish(&observer, "first", WIDTH, HIDDEN, 1);
    raw_publish(&observer, "second", WIDTH, HIDDEN, 2);
    raw_publish(&observer, "third", HIDDEN, WIDTH, 1);
    for (unsigned i = 0; i < CLIENTS; i++) {
        struct layer *layer = &layers[i];
        uint64_t rows = 1 + i % 3;
        layer->raw = raw_connect(&gemmd);
        layer->value = (float)i + 1;
        layer->x = raw_host(&layer->raw, rows, WIDTH, layer->value);
        layer->first = raw_device(&layer->raw, rows, HIDDEN, 0);
        layer->second = raw_device(&layer->raw, rows, HIDDEN, 0);
        layer->y = raw_host(&layer->raw, rows, WIDTH, 0);
        cr_assert(raw_holds(&layer->raw, layer->x, layer->value) &&
                  raw_holds(&layer->raw, layer->y, 0));
    }
}

static void tear_down(void)
{
    for (unsigned i = 0; i < CLIENTS; i++)
        raw_close(&layers[i].raw);
    raw_close(&observer);
    daemon_stop(&gemmd);
}

static void queue_first(struct layer *layer)
{
    layer->last_id =
        raw_queue(&layer->raw, raw_gemm(layer->x, raw_named("first"), layer->first), -1);
}

// The second job adds the first's result to `alpha` times its own, and has it for a gate too.
static void queue_rest(struct layer *layer, double alpha)
{
    struct request second = raw_gemm(layer->x, raw_named("second"), layer->second);
    second.operands[OPERAND_C] = second.operands[OPERAND_GATE] = layer->first.spec;
    second.options.alpha.real = alpha;
    second.options.beta.real = 1;
    raw_queue(&layer->raw, second, -1);
    layer->last_id =
        raw_queue(&layer->raw, raw_gemm(layer->second, raw_named("third"), layer->y), -1);
}

// Returns once the daemon has acted on all that was queued.
static void deliver(struct layer *layer)
{
    raw_call(&layer->raw, raw_request(OP_STATUS));
}

static void send_chains(double last_alpha)
{
    pid_t worker = raw_await_worker(&observer);
    kill(worker, SIGSTOP);
    for (unsigned i = 0; i < CLIENTS; i++) {
        queue_first(&layers[i]);
        queue_rest(&layers[i], i + 1 == CLIENTS ? last_alpha : 1);
        deliver(&layers[i]);
    }
    kill(worker, SIGCONT);
}

static void expect_result(struct layer *layer, float alpha)
{
    RAW_OK(raw_await(&layer->raw, layer->last_id));
    float first = layer->value * WIDTH;
    cr_expect(raw_holds(&layer->raw, layer->y, first * first * (1 + 2 * alpha) * HIDDEN));
}

TestSuite(merging, .init = set_up, .fini = tear_down, .timeout = 60);

// The first two clients find the matrix free, and go alone.
Test(merging, chains_that_wait_read_each_matrix_once)
{
    send_chains(1);
    for (unsigned i = 0; i < CLIENTS; i++)
        expect_result(&layers[i], 1);
    cr_assert_eq(raw_status(&observer, "jobs.merges"), LINKS);
    cr_assert_eq(raw_status(&observer, "jobs.merged"), LINKS * (CLIENTS - 2));
}

Test(merging, a_chain_that_differs_leaves_the_others_and_fails_alone)
{
    send_chains(MISCHIEF_REFUSE);
    for (unsigned i = 0; i + 1 < CLIENTS; i++)
        expect_result(&layers[i], 1);
    struct layer *last = &layers[CLIENTS - 1];
    cr_assert_neq(raw_await(&last->raw, last->last_id)->reply.code, GEMMD_OK);
    cr_assert_eq(raw_status(&observer, "jobs.failed"), 2);
}

Test(merging, merged_chains_run_again_after_a_death)
{
    send_chains(MISCHIEF_FAULT_ONCE);
    for (unsigned i = 0; i < CLIENTS; i++)
        expect_result(&layers[i], i + 1 == CLIENTS ? MISCHIEF_FAULT_ONCE : 1);
    cr_assert_eq(raw_status(&observer, "workers.0.restarts"), 1);
}

// Two clients take both rounds at the matrix, and then never let their queues run empty.
Test(merging, endless_chains_do_not_keep_a_matrix_from_others)
{
    enum {
        DEPTH = 200
    };
    struct raw_matrix weights = raw_publish(&observer, "long", 2048, 2048, 1);
    struct request requests[3];
    for (unsigned i = 0; i < 3; i++)
        requests[i] = raw_gemm(raw_device(&layers[i].raw, 8, 2048, 1), weights,
                               raw_device(&layers[i].raw, 8, 2048, 0));
    pid_t worker = raw_await_worker(&observer);
    kill(worker, SIGSTOP);
    for (unsigned i = 0; i < 3; i++) {
        for (unsigned job = 0; job < (i < 2 ? DEPTH : 1); job++)
            layers[i].last_id = raw_queue(&layers[i].raw, requests[i], -1);
        deliver(&layers[i]);
    }
    kill(worker, SIGCONT);
    const struct timing *timing =
        &RAW_OK(raw_await(&layers[2].raw, layers[2].last_id))->reply.timing;
    for (unsigned i = 0; i < 2; i++)
        cr_assert_lt(timing->queue_ns,
                     RAW_OK(raw_await(&layers[i].raw, layers[i].last_id))->reply.timing.queue_ns);
}

// Were the waiting jobs sent as soon as a round ended, its clients would never catch up with them.
Test(merging, a_second_round_waits_for_half_of_the_clients)
{
    send_chains(1);
    for (unsigned i = 0; i < CLIENTS; i++)
        expect_result(&layers[i], 1);
    pid_t worker = raw_await_worker(&observer);
    kill(worker, SIGSTOP);
    for (unsigned i = 0; i < CLIENTS - 2; i++) {
        queue_first(&layers[i]);
        deliver(&layers[i]);
    }
    cr_assert_eq(raw_status(&observer, "jobs.merges"), LINKS + 1);
    cr_assert_eq(raw_status(&observer, "jobs.merged"), LINKS * (CLIENTS - 2) + CLIENTS / 2.0);
    kill(worker, SIGCONT);
}

// The first two take both rounds. The last differs from the third only in where its row starts.
Test(merging, a_job_that_took_the_plan_of_a_cancelled_one_reads_its_own_row)
{
    enum {
        SKIPPED = 64
    };
    struct layer *third = &layers[3], *last = &layers[6];
    struct raw_matrix row = raw_host(&last->raw, 1, SKIPPED + WIDTH, 0);
    cr_assert(raw_holds(&last->raw, row, 0));
    memcpy(row.values + SKIPPED, last->x.values, WIDTH * sizeof(float));
    last->x.spec.buffer = row.spec.buffer;
    last->x.spec.offset = SKIPPED * sizeof(float);

    pid_t worker = raw_await_worker(&observer);
    kill(worker, SIGSTOP);
    struct layer *senders[] = {&layers[1], &layers[2], third, last};
    for (unsigned i = 0; i < 4; i++) {
        queue_first(senders[i]);
        deliver(senders[i]);
    }
    struct request cancel = raw_request(OP_CANCEL);
    cancel.target = third->last_id;
    RAW_OK(raw_call(&third->raw, cancel));
    kill(worker, SIGCONT);
    RAW_OK(raw_await(&last->raw, last->last_id));
    cr_assert(raw_holds(&last->raw, last->first, last->value * WIDTH));
    cr_assert_eq(raw_status(&observer, "jobs.merges"), 0);
}

// All have one row. The third has its weight on the host, so the others' plan is not for it.
Test(merging, jobs_of_one_form_that_wait_together_each_use_their_own_operands)
{
    struct layer *senders[] = {&layers[0], &layers[3], &layers[6], &layers[9]};
    struct raw_matrix weights[4];
    for (unsigned i = 0; i < 4; i++) {
        weights[i] =
            (i == 2 ? raw_host : raw_device)(&senders[i]->raw, WIDTH, HIDDEN, (float)i + 1);
        cr_assert(raw_holds(&senders[i]->raw, weights[i], (float)i + 1));
    }
    pid_t worker = raw_await_worker(&observer);
    kill(worker, SIGSTOP);
    for (unsigned i = 0; i < 4; i++) {
        struct layer *layer = senders[i];
        layer->last_id = raw_queue(&layer->raw, raw_gemm(layer->x, weights[i], layer->first), -1);
        deliver(layer);
    }
    kill(worker, SIGCONT);
    for (unsigned i = 0; i < 4; i++) {
        struct layer *layer = senders[i];
        RAW_OK(raw_await(&layer->raw, layer->last_id));
        cr_expect(raw_holds(&layer->raw, layer->first, layer->value * WIDTH * ((float)i + 1)));
    }
}
