// All values are small whole numbers, so every result is exact.
#include <gemmd.h>
#include <stdio.h>
#include <unistd.h>

#include "chaos.h"
#include "support/seeded.h"

enum {
    SIDE = CHAOS_SIDE,
    CHAIN_LENGTH = 12,
    TALL = 6000,
    MOST_SKINNY_ROWS = 4,
    HANG_SECONDS = 90,
};

struct worksite {
    gemmd_client *client;
    uint64_t random;
    gemmd_buffer *matrices[2], *input, *output;
    float expected[2][SIDE * SIDE], values[TALL * SIDE];
};

static gemmd_client *connect_to(const char *socket)
{
    gemmd_client *client = NULL;
    gemmd_connect(&(gemmd_options){.size = sizeof(gemmd_options), .socket_path = socket}, &client);
    return client;
}

bool chaos_publish_shift(const char *socket)
{
    static float shift[SIDE * SIDE];
    for (unsigned i = 0; i < SIDE; i++)
        shift[i * SIDE + (i + 1) % SIDE] = 1;
    gemmd_client *client = connect_to(socket);
    gemmd_view view = gemmd_view_of(shift, GEMMD_F32, SIDE, SIDE);
    bool done = client && gemmd_put(client, "shift", &view, 0) == GEMMD_OK;
    gemmd_disconnect(client);
    return done;
}

static void fill(struct worksite *site, float *values, size_t rows)
{
    for (size_t i = 0; i < rows * SIDE; i++)
        values[i] = (float)seeded_below(&site->random, 7) - 3;
}

// What shifting does, on the host.
static void shift_into(float *d, const float *a, size_t rows, bool adds)
{
    for (size_t i = 0; i < rows * SIDE; i++) {
        size_t to = i - i % SIDE + (i + 1) % SIDE;
        d[to] = a[i] + (adds ? d[to] : 0);
    }
}

static gemmd_product shifting(gemmd_view d, gemmd_view a, bool adds)
{
    gemmd_product product = gemmd_product_default();
    product.a = a;
    product.b.name = "shift";
    product.d = d;
    if (adds) {
        product.c = d;
        product.beta = 1;
    }
    return product;
}

// A wrong result is GEMMD_PROTOCOL_ERROR, which nothing excuses.
static gemmd_code compare(gemmd_code code, const float *found, const float *expected, size_t rows)
{
    for (size_t i = 0; code == GEMMD_OK && i < rows * SIDE; i++) {
        if (found[i] != expected[i]) {
            fprintf(stderr, "WRONG: element %zu is %g, not %g\n", i, found[i], expected[i]);
            return GEMMD_PROTOCOL_ERROR;
        }
    }
    return code;
}

static bool is_excused(gemmd_code code)
{
    return code == GEMMD_OK || code == GEMMD_DEVICE_ERROR || code == GEMMD_SPOILED;
}

// The jobs' own outcomes are not what counts: if the last copy succeeds, it must be right.
static gemmd_code run_chain(struct worksite *site)
{
    gemmd_view views[] = {gemmd_buffer_view(site->matrices[0]),
                          gemmd_buffer_view(site->matrices[1])};
    gemmd_view host = gemmd_view_of(site->values, GEMMD_F32, SIDE, SIDE);
    fill(site, site->values, SIDE);
    memcpy(site->expected[0], site->values, sizeof site->expected[0]);
    gemmd_code code = gemmd_copy(site->client, &views[0], &host);
    gemmd_job *jobs[CHAIN_LENGTH];
    unsigned count = 0;
    while (code == GEMMD_OK && count < CHAIN_LENGTH) {
        unsigned from = count % 2, to = 1 - from;
        bool adds = count > 0 && seeded_one_in(&site->random, 4);
        gemmd_product product = shifting(views[to], views[from], adds);
        shift_into(site->expected[to], site->expected[from], SIDE, adds);
        code = gemmd_submit(site->client, &product, &jobs[count]);
        count += code == GEMMD_OK;
    }
    if (code == GEMMD_OK)
        code = gemmd_copy(site->client, &host, &views[CHAIN_LENGTH % 2]);
    for (unsigned i = 0; i < count; i++) {
        gemmd_code outcome = gemmd_finish(jobs[i], NULL);
        code = is_excused(outcome) ? code : outcome;
    }
    return compare(code, site->values, site->expected[CHAIN_LENGTH % 2], SIDE);
}

static gemmd_code run_streamed(struct worksite *site)
{
    float *a = gemmd_buffer_data(site->input), *d = gemmd_buffer_data(site->output);
    bool adds = seeded_one_in(&site->random, 2);
    fill(site, a, TALL);
    fill(site, d, TALL);
    memcpy(site->values, d, sizeof site->values);
    shift_into(site->values, a, TALL, adds);
    gemmd_product product = shifting(gemmd_view_in(site->output, 0, GEMMD_F32, TALL, SIDE),
                                     gemmd_view_in(site->input, 0, GEMMD_F32, TALL, SIDE), adds);
    gemmd_code code = gemmd_clear(site->output);
    if (code == GEMMD_OK)
        code = gemmd_multiply(site->client, &product, NULL);
    return compare(code, d, site->values, TALL);
}

static gemmd_code run_skinny(struct worksite *site)
{
    float a[MOST_SKINNY_ROWS * SIDE] = {0}, d[MOST_SKINNY_ROWS * SIDE] = {0};
    size_t rows = 1 + seeded_below(&site->random, MOST_SKINNY_ROWS);
    fill(site, a, rows);
    shift_into(site->values, a, rows, false);
    gemmd_product product = shifting(gemmd_view_of(d, GEMMD_F32, rows, SIDE),
                                     gemmd_view_of(a, GEMMD_F32, rows, SIDE), false);
    return compare(gemmd_multiply(site->client, &product, NULL), d, site->values, rows);
}

static gemmd_code equip(struct worksite *site)
{
    gemmd_code code = gemmd_allocate_host(site->client, sizeof site->values, &site->input);
    if (code == GEMMD_OK)
        code = gemmd_allocate_host(site->client, sizeof site->values, &site->output);
    for (unsigned i = 0; i < 2 && code == GEMMD_OK; i++) {
        do
            code = gemmd_allocate_matrix(site->client, GEMMD_F32, 2, (uint64_t[]){SIDE, SIDE}, 0,
                                         &site->matrices[i]);
        while (code == GEMMD_DEVICE_ERROR);
    }
    return code;
}

bool chaos_client_run(const char *socket, uint64_t seed, struct chaos_tally *tally)
{
    static gemmd_code (*const works[])(struct worksite *) = {run_chain, run_streamed, run_skinny};
    static const enum chaos_work mix[] = {CHAOS_CHAIN,  CHAOS_CHAIN,  CHAOS_CHAIN,  CHAOS_STREAMED,
                                          CHAOS_SKINNY, CHAOS_SKINNY, CHAOS_SKINNY, CHAOS_SKINNY};
    static struct worksite site;
    alarm(HANG_SECONDS);
    site.client = connect_to(socket);
    site.random = seed;
    gemmd_code code = site.client ? equip(&site) : GEMMD_UNAVAILABLE;
    while (is_excused(code) && !tally->stop) {
        enum chaos_work work = SEEDED_PICK(&site.random, mix);
        alarm(HANG_SECONDS);
        code = works[work](&site);
        ++*(code == GEMMD_OK ? &tally->right[work] : &tally->failed);
    }
    if (!is_excused(code))
        fprintf(stderr, "the client with seed %ju: %s: %s\n", (uintmax_t)seed,
                gemmd_code_name(code), gemmd_last_error());
    return is_excused(code);
}
