// Products as a busy worker queues them: many at once, and some straight on host memory.
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "plan/plan_candidates.h"
#include "support/fixture.h"

enum {
    JOBS = 4 * BACKEND_STREAMS,
    SKINNY = 8,  // rows
    REPEATS = 3, // so that the streams overlap however slowly the host queues
};

TestSuite(streams, .timeout = 120);

struct job {
    struct trial_data data;
    struct plan plan;
    uint64_t offset; // of its image, which its scratch follows
};

static void queue(struct fixture *fixture, const struct job *job, unsigned stream, uint64_t memory)
{
    struct product product = trial_data_product_at(&job->data, memory + job->offset);
    uint64_t scratch = fixture->slab.address + job->offset + job->data.size;
    struct error error;
    gemmd_route route;
    cr_assert(
        backend_multiply(fixture->backend, stream, &product, &job->plan, scratch, &route, &error),
        "%s", error.message);
}

static void finish_all(struct fixture *fixture)
{
    struct error error;
    for (unsigned stream = 0; stream < BACKEND_STREAMS; stream++) {
        fixture->stream = stream;
        cr_assert(fixture_wait(fixture, &error), "%s", error.message);
    }
}

static void feed_if_possible(const struct fixture *fixture, struct job *job, unsigned choice)
{
    struct plan_candidates candidates;
    size_t fed[PLAN_MAX_CANDIDATES], count = 0;
    plan_candidates_list(&candidates, &job->data.product, fixture->device);
    for (size_t i = 0; i < candidates.count; i++) {
        if (candidates.plans[i].steps[0].kind == STEP_FEED)
            fed[count++] = i;
    }
    if (count > 0)
        job->plan = candidates.plans[fed[choice % count]];
}

enum manner {
    AS_PLANNED,
    ON_HOST,
    FEEDING,
};

// Gives the number of plans that fed.
static unsigned run_together(struct fixture *fixture, struct trial trials[JOBS], enum manner manner)
{
    struct job *jobs = calloc(JOBS, sizeof *jobs);
    if (!jobs)
        abort();
    uint64_t size = 0;
    unsigned fed = 0;
    bool on_host = manner == ON_HOST;
    for (unsigned i = 0; i < JOBS; i++) {
        cr_assert(fixture_plan(fixture, &trials[i], GEMMD_ROUTE_AUTO, &jobs[i].plan));
        jobs[i].data = trial_data_make(&trials[i]);
        if (manner == FEEDING && trials[i].product.d.rows > SKINNY)
            feed_if_possible(fixture, &jobs[i], i);
        fed += jobs[i].plan.steps[0].kind == STEP_FEED;
        jobs[i].offset = size;
        size += jobs[i].data.size + jobs[i].plan.scratch_size;
    }
    fixture_reserve(fixture, size);
    memset(fixture->host, TRIAL_POISON, size);
    for (unsigned i = 0; i < JOBS; i++)
        memcpy(fixture->host + jobs[i].offset, jobs[i].data.image, jobs[i].data.size);
    fixture_upload(fixture, size);
    finish_all(fixture);

    for (unsigned i = 0; i < REPEATS * JOBS; i++) {
        if (i < JOBS || !trials[i % JOBS].c_is_d)
            queue(fixture, &jobs[i % JOBS], i % BACKEND_STREAMS,
                  on_host ? (uint64_t)fixture->host : fixture->slab.address);
    }
    finish_all(fixture);
    if (!on_host) {
        fixture_download(fixture, size);
        finish_all(fixture);
    }
    unsigned failures = 0;
    for (unsigned i = 0; i < JOBS; i++) {
        if (failures < 4 &&
            !trial_data_check_image(&jobs[i].data, fixture->host + jobs[i].offset, stderr)) {
            failures++;
            cr_expect_fail("job %u on %s (%s)", i, route_name(jobs[i].plan.route),
                           jobs[i].plan.reason);
        }
        trial_data_free(&jobs[i].data);
    }
    free(jobs);
    return fed;
}

// A long k is split, and the parts of one stream must not meet those of another.
Test(streams, products_on_all_streams_at_once_are_right)
{
    struct fixture fixture = fixture_open();
    struct trial trials[JOBS];
    for (unsigned i = 0; i < JOBS; i++) {
        bool is_skinny = i % 5 != 0;
        trials[i] = trial_make("concurrent", GEMMD_BF16, 1, is_skinny ? SKINNY : 520, 136,
                               (is_skinny ? 4096 : 320) + i % 2, i % 3 ? "nt" : "nn");
        trials[i].seed = i;
    }
    run_together(&fixture, trials, AS_PLANNED);
    fixture_close(&fixture);
}

// Each begins to claim patches while the one before it ends, which may be one that splits k.
Test(streams, kernels_that_feed_themselves_may_follow_each_other)
{
    struct fixture fixture = fixture_open();
    bool is_hopper = fixture.device->capability == 90;
    struct trial trials[JOBS];
    for (unsigned i = 0; is_hopper && i < JOBS; i++) {
        bool is_skinny = i % 4 == 0;
        trials[i] = trial_make("fed", GEMMD_BF16, 1, is_skinny ? SKINNY : 601 + 256 * (i % 3), 777,
                               is_skinny ? 4097 : 515 + 300 * (i % 5), "nt");
        trials[i].seed = i;
    }
    if (is_hopper)
        cr_expect_eq(run_together(&fixture, trials, FEEDING), JOBS * 3 / 4);
    fixture_close(&fixture);
    if (!is_hopper)
        cr_skip_test("only Hopper feeds");
}

Test(streams, operands_may_lie_in_pinned_host_memory)
{
    struct fixture fixture = fixture_open();
    for (uint64_t seed = 0; seed < 4; seed++) {
        struct trial_list list = product_table_random(seed, JOBS, 130);
        run_together(&fixture, list.trials, ON_HOST);
        free(list.trials);
    }
    fixture_close(&fixture);
}

// Another process's turn on the device can spoil a lap's clock, so one in many must have it.
Test(streams, a_lap_times_each_burst_and_on_a_gpu_finds_its_clock)
{
    struct fixture fixture = fixture_open();
    struct trial trial = trial_make("lap", GEMMD_BF16, 1, 64, 64, 512, "nt");
    struct plan plan;
    cr_assert(fixture_plan(&fixture, &trial, GEMMD_ROUTE_AUTO, &plan));
    struct trial_data data = trial_data_make(&trial);
    cr_assert(fixture_run(&fixture, &data, &plan));
    struct product product = trial_data_product_at(&data, fixture.slab.address);
    const struct lap lap = {.launches = 16, .bursts = LAP_MOST_BURSTS};
    bool has_clock = false;
    for (unsigned i = 0; i < 20; i++) {
        struct lap_times times = {0};
        struct error error;
        cr_assert(backend_time(fixture.backend, fixture.stream, &product, &plan,
                               fixture.slab.address + data.size, &lap, &times, &error),
                  "%s", error.message);
        for (unsigned burst = 0; burst < lap.bursts; burst++)
            cr_expect_gt(times.bursts[burst], 0);
        has_clock |= times.megahertz > 100 && times.megahertz < 5000;
    }
    cr_expect_eq(has_clock, fixture.device->kind != DEVICE_CPU);
    trial_data_free(&data);
    fixture_close(&fixture);
}
