// What comes again and again, alone or in a sequence, a GPU comes to replay from a graph.
#include <criterion/criterion.h>
#include <string.h>

#include "plan/plan_candidates.h"
#include "support/fixture.h"
#include "support/seeded.h"
#include "vocabulary/ranking.h"

TestSuite(replays, .timeout = 120);

// With new values each time, at the same addresses.
static void repeat(struct fixture *fixture, struct trial trial, unsigned times)
{
    struct plan plan;
    cr_assert(fixture_plan(fixture, &trial, trial.product.options.route, &plan) ||
              fixture_plan(fixture, &trial, GEMMD_ROUTE_AUTO, &plan));
    for (trial.seed = 0; trial.seed < times; trial.seed++) {
        struct trial_data data = trial_data_make(&trial);
        cr_assert(fixture_run(fixture, &data, &plan), "the product's run %ju",
                  (uintmax_t)trial.seed);
        cr_assert_not(fixture->was_declined);
        trial_data_free(&data);
    }
}

Test(replays, a_repeated_product_follows_its_values_and_its_arguments)
{
    struct fixture fixture = fixture_open();
    const struct {
        gemmd_route route;
        struct trial trial;
    } cases[] = {
        {GEMMD_ROUTE_CUBLASLT, trial_make("aligned", GEMMD_BF16, 1, 64, 128, 256, "nt")},
        {GEMMD_ROUTE_CUBLASLT, trial_make("split", GEMMD_F16, 1, 16, 64, 4096, "nt")},
        {GEMMD_ROUTE_CUBLASLT, trial_make("wide", GEMMD_F64, 1, 48, 64, 96, "nn")},
        {GEMMD_ROUTE_CUBLASLT, trial_make("copied", GEMMD_I8, 1, 45, 67, 89, "nn")},
        {GEMMD_ROUTE_REPACK_TMA, trial_make("ours", GEMMD_BF16, 1, 131, 135, 137, "nt")},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct trial trial = cases[i].trial;
        trial.product.options.route = cases[i].route;
        trial.product.options.alpha.real = 2;
        trial_add_c(&trial, 2, GEMMD_DTYPE_NONE, VIEW_ROW_MAJOR);
        repeat(&fixture, trial, BACKEND_REPEATS + 3);

        struct trial others[] = {trial, trial, trial};
        others[0].product.options.alpha.real = 3;
        others[1].product.options.beta.real = 3;
        others[2].product.b.start += VIEW_MAX_ALIGNMENT;
        for (size_t j = 0; j < sizeof others / sizeof *others; j++)
            repeat(&fixture, others[j], 1);
        repeat(&fixture, trial, 1);
        fixture_reserve(&fixture, fixture.slab.size + 1); // new memory, perhaps at the old address
        repeat(&fixture, trial, 1);
    }
    fixture_close(&fixture);
}

// One product, several times over.
struct sequence {
    struct multiplication members[BACKEND_LONG_SEQUENCE];
    unsigned length;
};

static struct sequence sequence_of(const struct fixture *fixture, const struct trial_data *data,
                                   const struct plan *plan, unsigned length)
{
    struct sequence sequence = {.length = length};
    uint64_t image = fixture->slab.address;
    for (unsigned i = 0; i < length; i++)
        sequence.members[i] =
            (struct multiplication){trial_data_product_at(data, image), *plan, image + data->size};
    return sequence;
}

static bool replay_within(struct fixture *fixture, const struct sequence *sequence, unsigned tries)
{
    while (tries-- > 0) {
        if (backend_replay(fixture->backend, fixture->stream, sequence->members, sequence->length))
            return true;
    }
    return false;
}

// The second values are for the graph that the first have left. False if the library refuses the
// plan.
static bool replay_twice(struct fixture *fixture, const struct trial_data data[2],
                         const struct plan *plan, unsigned length)
{
    fixture_run(fixture, data, plan);
    if (fixture->was_declined || fixture->taken != plan->route)
        return false;
    struct sequence sequence = sequence_of(fixture, data, plan, length);
    for (unsigned i = 0; i < 2; i++) {
        struct error error;
        memcpy(fixture->host, data[i].image, data[i].size);
        fixture_upload(fixture, data[i].size);
        cr_assert(replay_within(fixture, &sequence, i == 0 ? BACKEND_REPEATS : 1), "%s on %s",
                  data->trial.name, route_name(plan->route));
        fixture_download(fixture, data[i].size);
        cr_assert(fixture_wait(fixture, &error), "%s", error.message);
        cr_assert(trial_data_check_image(&data[i], fixture->host, stderr), "%s on %s",
                  data->trial.name, route_name(plan->route));
    }
    return true;
}

static void replay_every_plan(struct fixture *fixture, struct trial trial)
{
    struct plan_candidates candidates = {.count = 1};
    cr_assert(fixture_plan(fixture, &trial, GEMMD_ROUTE_AUTO, candidates.plans));
    struct trial_data data[2];
    for (trial.seed = 0; trial.seed < 2; trial.seed++)
        data[trial.seed] = trial_data_make(&trial);
    if (!trial.product.options.top_k)
        plan_candidates_list(&candidates, &data->product, fixture->device);
    unsigned replayed = 0;
    for (size_t i = 0; i < candidates.count; i++) {
        replayed += replay_twice(fixture, data, &candidates.plans[i], BACKEND_SEQUENCE) &&
                    replay_twice(fixture, data, &candidates.plans[i], BACKEND_LONG_SEQUENCE);
    }
    cr_expect_gt(replayed, 0, "%s", trial.name);
    trial_data_free(&data[0]);
    trial_data_free(&data[1]);
}

static struct fixture open_gpu(void)
{
    struct fixture fixture = fixture_open();
    if (fixture.device->kind == DEVICE_CPU) {
        fixture_close(&fixture);
        cr_skip_test("the CPU replays nothing");
    }
    return fixture;
}

static struct trial search_of(const char *name, uint64_t m, uint16_t k)
{
    struct trial trial = trial_make(name, GEMMD_F16, 1, m, 2051, 64, "nt");
    trial.product.options.top_k = k;
    trial.product.d = view_packed(GEMMD_I32, 1, m, (uint64_t)RANKING_WORDS * k, VIEW_ROW_MAJOR);
    return trial;
}

Test(replays, a_sequence_of_any_plan_follows_its_values)
{
    struct fixture fixture = open_gpu();
    struct trial packed = trial_make("packed", GEMMD_BF16, 1, 5, 384, 1024, "nt");
    trial_pack_b(&packed, (struct packing){.cols = 1024, .type = GEMMD_PACKED_INT4, .group = 128},
                 384, 0, 0);
    const struct trial trials[] = {
        trial_make("fed", GEMMD_BF16, 1, 601, 777, 515, "nt"),
        trial_make("long k", GEMMD_F16, 1, 13, 75, 9001, "nn"),
        trial_make("sliced", GEMMD_F32, 1, 261, 333, 129, "nt"),
        trial_make("thin", GEMMD_F64, 2, 3, 91, 2309, "nt"),
        trial_make("copied", GEMMD_I8, 1, 45, 67, 89, "nn"),
        search_of("search", 3, 10),
        search_of("wide search", 70, 100),
        packed,
    };
    for (size_t i = 0; i < LENGTH_OF(trials); i++)
        replay_every_plan(&fixture, trials[i]);
    cr_expect_eq(fixture.failures, 0);
    fixture_close(&fixture);
}

static void expect_no_other_is_replayed(struct fixture *fixture, const struct sequence *known)
{
    for (unsigned i = 0; i < known->length; i++) {
        struct sequence others[] = {*known, *known, *known};
        others[0].members[i].product.a.start = known->members[i].product.b.start;
        others[1].members[i].product.options.alpha.real = 2;
        others[2].members[i].product.a.cols = others[2].members[i].product.b.rows = 128;
        for (size_t j = 0; j < LENGTH_OF(others); j++)
            cr_assert_not(replay_within(fixture, &others[j], 1), "change %zu of %u", j, i);
    }
    cr_assert_not(backend_replay(fixture->backend, (fixture->stream + 1) % BACKEND_STREAMS,
                                 known->members, known->length));
}

Test(replays, a_sequence_that_differs_in_any_member_or_in_length_is_another)
{
    struct fixture fixture = open_gpu();
    struct trial trial = trial_make("aligned", GEMMD_BF16, 1, 64, 128, 256, "nt");
    struct plan plan;
    cr_assert(fixture_plan(&fixture, &trial, GEMMD_ROUTE_AUTO, &plan));
    struct trial_data data = trial_data_make(&trial);
    cr_assert(fixture_run(&fixture, &data, &plan));
    const struct sequence known[] = {sequence_of(&fixture, &data, &plan, BACKEND_SEQUENCE),
                                     sequence_of(&fixture, &data, &plan, BACKEND_LONG_SEQUENCE)};
    for (size_t i = 0; i < LENGTH_OF(known); i++) {
        unsigned repeats = BACKEND_REPEATS * BACKEND_SEQUENCE / known[i].length;
        cr_assert_not(replay_within(&fixture, &known[i], repeats - 1));
        cr_assert(replay_within(&fixture, &known[i], 1));
        expect_no_other_is_replayed(&fixture, &known[i]);
    }
    for (unsigned length = 0; length < BACKEND_LONG_SEQUENCE; length++) {
        struct sequence part = sequence_of(&fixture, &data, &plan, length);
        cr_assert_eq(replay_within(&fixture, &part, BACKEND_REPEATS * BACKEND_SEQUENCE),
                     length == BACKEND_SEQUENCE, "of %u", length);
    }
    for (size_t i = 0; i < LENGTH_OF(known); i++)
        cr_assert(replay_within(&fixture, &known[i], 1));
    struct error error;
    cr_assert(fixture_wait(&fixture, &error), "%s", error.message);
    trial_data_free(&data);
    fixture_close(&fixture);
}
