// A job with a packed weight gives what it would with the weight's values.
#include "packed_weight.h"
#include "support/mischief.h"
#include "support/seeded.h"
#include "vocabulary/element.h"

TestSuite(packed_products, .init = session_open, .fini = session_close, .timeout = 240);

static const gemmd_packing packings[] = {GEMMD_PACKED_INT4, GEMMD_PACKED_INT8, GEMMD_PACKED_FP8};
static const uint32_t groups[] = {0, 32, 64, 128};

static gemmd_view transposed(gemmd_view view)
{
    return (gemmd_view){.data = view.data,
                        .dtype = view.dtype,
                        .rank = 2,
                        .shape = {view.shape[1], view.shape[0]},
                        .strides = {view.strides[1], view.strides[0]}};
}

static void expect_product(gemmd_client *client, gemmd_view b, gemmd_view values, uint64_t m,
                           gemmd_dtype dtype, uint32_t flags)
{
    gemmd_view a = session_matrix(NULL, m, values.shape[1], m);
    gemmd_product product =
        session_product(weight_converted(a, dtype), b, session_matrix(NULL, m, values.shape[0], 0));
    product.flags = flags;
    MUST(gemmd_multiply(client, &product, NULL));
    cr_expect(session_is_product(a, transposed(values), product.d), "%jux%jux%ju", (uintmax_t)m,
              (uintmax_t)values.shape[0], (uintmax_t)values.shape[1]);
}

Test(packed_products, match_the_dense_product_for_any_shape_and_group)
{
    const uint64_t ks[] = {1, 7, 31, 33, 64, 127, 129, 255, 700, 1091}, ns[] = {1, 2, 15, 129, 601};
    uint64_t state = 19;
    for (unsigned i = 0; i < 72; i++) {
        struct weight weight = weight_make(packings[i % 3], groups[i / 3 % 4], i / 12 % 3 == 0,
                                           SEEDED_PICK(&state, ns), SEEDED_PICK(&state, ks), i);
        expect_product(session.client, weight_put(&weight, "w"), weight.values,
                       1 + seeded_below(&state, 20), i % 2 ? GEMMD_F16 : GEMMD_BF16,
                       seeded_one_in(&state, 3) ? GEMMD_REPRODUCIBLE : 0);
        weight_free(&weight);
    }
}

static void expect_product_in_host_buffers(gemmd_view b, gemmd_view values, uint64_t m)
{
    gemmd_view a = session_matrix(NULL, m, values.shape[1], m),
               narrow = session_matrix(session.client, m, values.shape[1], 0);
    element_convert(narrow.data, narrow.dtype = GEMMD_F16, a.data, a.dtype, m * values.shape[1]);
    gemmd_product product =
        session_product(narrow, b, session_matrix(session.client, m, values.shape[0], 0));
    MUST(gemmd_multiply(session.client, &product, NULL));
    cr_expect(session_is_product(a, transposed(values), product.d));
}

// The daemon cuts the first along n, the second along k, and a new client's third into chunks.
// libgemmd, with little staging memory, must leave B whole.
Test(packed_products, can_be_cut)
{
    const uint64_t shapes[][3] = {{300, 2500, 70}, {260, 9, 20001}, {1, 17011, 33}};
    for (unsigned i = 0; i < LENGTH_OF(shapes); i++) {
        session_reopen(
            daemon_start("--pool-size", i < 2 ? "4M" : "12M", "--max-unread", "64K", NULL));
        struct weight weight =
            weight_make(GEMMD_PACKED_INT4, 32, i != 2, shapes[i][1], shapes[i][2], i);
        gemmd_view b = weight_put(&weight, "w");
        gemmd_client *frugal = session_connect(64 << 10);
        expect_product_in_host_buffers(b, weight.values, shapes[i][0]);
        expect_product(frugal, b, weight.values, shapes[i][0], GEMMD_F16, 0);
        gemmd_disconnect(frugal);
        weight_free(&weight);
    }
}

Test(packed_products, have_every_epilogue_and_top_k)
{
    const uint64_t m = 5, n = 611, k = 77, best = 9;
    for (gemmd_activation activation = 0; activation <= GEMMD_GELU_ERF; activation++) {
        struct weight weight = weight_make(packings[activation % 3], 32, false, n, k, activation);
        gemmd_view bs[] = {weight_put(&weight, "w"),
                           transposed(weight_converted(weight.values, GEMMD_BF16))},
                   ds[2];
        gemmd_match matches[2][5 * 9];
        for (unsigned i = 0; i < 2; i++) {
            gemmd_product product =
                session_product(weight_converted(session_matrix(NULL, m, k, 1), GEMMD_BF16), bs[i],
                                ds[i] = session_matrix(NULL, m, n, 0));
            product.alpha = 1.0 / 128;
            product.beta = 0.5;
            product.c = session_matrix(NULL, m, n, 2);
            product.bias = session_matrix(NULL, 1, n, 3);
            product.gate = session_matrix(NULL, m, n, 4);
            product.activation = activation;
            MUST(gemmd_multiply(session.client, &product, NULL));
            product.d = gemmd_view_of(matches[i], GEMMD_I32, m, 2 * best);
            MUST(gemmd_top_k(session.client, &product, best, NULL));
        }
        cr_expect(session_is_equal(ds[0], ds[1]), "activation %d", activation);
        cr_expect_arr_eq(matches[0], matches[1], sizeof *matches);
        weight_free(&weight);
    }
}

Test(packed_products, merge)
{
    enum {
        CLIENTS = 6
    };
    struct weight weight = weight_make(GEMMD_PACKED_INT4, 64, true, 301, 203, 1);
    gemmd_view b = weight_put(&weight, "w"), as[CLIENTS];
    gemmd_client *clients[CLIENTS];
    gemmd_product products[CLIENTS];
    gemmd_job *jobs[CLIENTS];
    for (unsigned i = 0; i < CLIENTS; i++) {
        as[i] = session_matrix(NULL, 1 + i, weight.k, 1 + i);
        products[i] = session_product(weight_converted(as[i], GEMMD_F16), b,
                                      session_matrix(NULL, 1 + i, weight.n, 0));
        expect_product(clients[i] = session_connect(0), b, weight.values, 1, GEMMD_F16, 0);
    }
    session_pause_worker();
    for (unsigned i = 0; i < CLIENTS; i++)
        MUST(gemmd_submit(clients[i], &products[i], &jobs[i]));
    while (session_status("jobs", "active") < CLIENTS)
        continue;
    session_resume_worker();
    for (unsigned i = 0; i < CLIENTS; i++) {
        MUST(gemmd_finish(jobs[i], NULL));
        cr_expect(session_is_product(as[i], transposed(weight.values), products[i].d));
        gemmd_disconnect(clients[i]);
    }
    cr_expect_geq(session_status("jobs", "merged"), 2);
    weight_free(&weight);
}

Test(packed_products, see_appended_rows_while_old_handles_do_not)
{
    const uint64_t edges[] = {0, 0, 37, 38, 40, 300};
    struct weight weight = weight_make(GEMMD_PACKED_INT8, 64, false, 300, 97, 2);
    gemmd_buffer *opened[LENGTH_OF(edges)];
    for (unsigned i = 1; i < LENGTH_OF(edges); i++) {
        gemmd_buffer *rows = weight_upload(&weight, edges[i - 1], edges[i] - edges[i - 1]);
        MUST(i == 1 ? gemmd_publish(rows, "w", 0)
                    : gemmd_append(session.client, "w", &(gemmd_view){.buffer = rows}));
        gemmd_free(rows);
        MUST(gemmd_open(session.client, "w", &opened[i]));
    }
    for (unsigned i = 1; i < LENGTH_OF(edges); i++) {
        gemmd_view values = weight.values;
        values.shape[0] = edges[i];
        expect_product(session.client, (gemmd_view){.buffer = opened[i], .flags = GEMMD_TRANSPOSE},
                       values, 3, GEMMD_BF16, 0);
    }
    weight_free(&weight);
}

Test(packed_products, outlive_a_fault)
{
    session_reopen(daemon_start_mischievous(NULL));
    struct weight weight = weight_make(GEMMD_PACKED_INT4, 32, true, 90, 75, 3);
    gemmd_view b = weight_put(&weight, "w"),
               a = weight_converted(session_matrix(NULL, 2, 75, 1), GEMMD_F16);
    gemmd_product product = session_product(a, b, session_matrix(NULL, 2, 90, 0));
    product.alpha = MISCHIEF_FAULT_ONCE;
    MUST(gemmd_multiply(session.client, &product, NULL));
    cr_expect_eq(session_status("jobs", "rerun"), 1);
    expect_product(session.client, b, weight.values, 2, GEMMD_F16, 0);
    weight_free(&weight);
}

Test(packed_products, refuse_every_other_use)
{
    struct weight weight = weight_make(GEMMD_PACKED_INT4, 32, false, 40, 40, 4);
    gemmd_view b = weight_put(&weight, "w"), whole = {.name = "w"}, dense = weight.values;
    gemmd_view a = weight_converted(dense, GEMMD_F16), d = session_matrix(NULL, 40, 40, 0);
    gemmd_view block = {.name = "w",
                        .dtype = GEMMD_F32,
                        .flags = GEMMD_TRANSPOSE,
                        .rank = 2,
                        .shape = {39, 40},
                        .strides = {40, 1}};
    gemmd_view records = block;
    records.dtype = GEMMD_I8;
    records.shape[0] = 40;
    records.strides[0] = 128;
    gemmd_product as_c = session_product(a, b, d);
    as_c.c = whole;
    const struct {
        gemmd_product product;
        const char *message;
    } cases[] = {
        {session_product(whole, dense, d), "a: a packed matrix can only be b"},
        {as_c, "c: a packed matrix can only be b"},
        {session_product(a, whole, d), "b: a packed matrix is used whole and transposed"},
        {session_product(a, block, session_matrix(NULL, 40, 39, 0)), "used whole and transposed"},
        {session_product(a, records, d), "used whole and transposed"},
        {session_product(dense, b, d),
         "a: against a packed matrix it must be f16 or bf16, not f32"},
    };
    for (unsigned i = 0; i < LENGTH_OF(cases); i++)
        weight_expect_refusal(gemmd_multiply(session.client, &cases[i].product, NULL),
                              cases[i].message);

    gemmd_view unnamed = {.buffer = weight_upload(&weight, 0, 40)};
    weight_expect_refusal(gemmd_copy(session.client, &unnamed, &dense), "only quantised");
    weight_expect_refusal(gemmd_append(session.client, "w", &dense),
                          "rows of 40, packed as int4 in groups of 32");
    MUST(gemmd_put(session.client, "dense", &dense, 0));
    weight_expect_refusal(gemmd_append(session.client, "dense", &unnamed), "from: it is packed");

    struct weight other = weight_make(GEMMD_PACKED_INT4, 32, true, 40, 40, 5);
    unnamed.buffer = weight_upload(&other, 0, 40);
    weight_expect_refusal(gemmd_append(session.client, "w", &unnamed),
                          "packed as int4 in groups of 32");
    weight_put(&other, "w");
    weight_expect_refusal(gemmd_append(session.client, "w", &unnamed),
                          "reordered groups cannot be appended to");
    weight_free(&other);
    weight_free(&weight);
}
