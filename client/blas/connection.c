#include "connection.h"

#include <stdlib.h>
#include <time.h>

#include "courier.h"
#include "vocabulary/dtype.h"

enum {
    IDLE_MS = 10000,
    MOST_IDLE_MS = 120000,
    KEPT_BYTES_A_MS = 16 << 10, // of idleness: a hundredth of the rate at which staging is made
    SILENCE_MS = 5000, // after which a daemon is given up, unless GEMMD_TIMEOUT says otherwise
    REST_FACTOR = 20,  // so that a silent daemon costs the program a twentieth of its time at most
    SAMPLE_EXTENT = 4096,
};

// Only the courier touches it.
static struct connection {
    gemmd_client *client;
    gemmd_buffer *staging;     // for solves
    double rates[DTYPE_COUNT]; // 0 until asked for
} connection;

static time_t resting_until;

static time_t connection_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec;
}

static void connection_close(void)
{
    gemmd_disconnect(connection.client);
    connection = (struct connection){0};
}

struct errand {
    gemmd_code (*work)(void *argument);
    void *argument;
    struct error *error;
};

static gemmd_code connection_open(void)
{
    gemmd_options options = {.size = sizeof options,
                             .timeout_ms = getenv("GEMMD_TIMEOUT") ? 0 : SILENCE_MS};
    return connection.client ? GEMMD_OK : gemmd_connect(&options, &connection.client);
}

static void connection_run_errand(void *context)
{
    const struct errand *errand = context;
    time_t start = connection_now();
    if (start < resting_until) {
        error_set(errand->error, GEMMD_UNAVAILABLE, "the daemon did not answer when last tried");
        return;
    }
    gemmd_code code = connection_open();
    time_t waited = connection_now() - start;
    if (code != GEMMD_OK && waited > 1)
        resting_until = start + REST_FACTOR * waited;
    if (code == GEMMD_OK)
        code = errand->work(errand->argument);

    error_set(errand->error, code, "%s", gemmd_last_error());
    if (code == GEMMD_UNAVAILABLE || code == GEMMD_PROTOCOL_ERROR || code == GEMMD_SYSTEM_ERROR)
        connection_close();
}

// A program that does other work between its large solves should not make their staging each time.
static unsigned connection_idle_ms(void)
{
    uint64_t ms = IDLE_MS + gemmd_buffer_size(connection.staging) / KEPT_BYTES_A_MS;
    return ms < MOST_IDLE_MS ? (unsigned)ms : MOST_IDLE_MS;
}

static bool connection_use(gemmd_code (*work)(void *), void *argument, struct error *error)
{
    struct errand errand = {work, argument, error};
    return courier_send(&(struct courier_errand){connection_run_errand, &errand, connection_idle_ms,
                                                 connection_close},
                        error) &&
           error->code == GEMMD_OK;
}

// The daemon's planner knows its device, slow double precision included.
static gemmd_code connection_ask_rate(gemmd_dtype dtype)
{
    gemmd_product product = gemmd_product_default();
    product.a = product.b = gemmd_view_of(NULL, dtype, SAMPLE_EXTENT, SAMPLE_EXTENT);
    gemmd_plan plan = {.size = sizeof plan};
    gemmd_code code = gemmd_explain(connection.client, &product, &plan);
    double flops =
        (dtype_is_complex(dtype) ? 8.0 : 2.0) * SAMPLE_EXTENT * SAMPLE_EXTENT * SAMPLE_EXTENT;
    if (code == GEMMD_OK)
        connection.rates[dtype] = flops / plan.predicted_us;
    return code;
}

struct description {
    gemmd_dtype dtype;
    struct connection_device *device;
};

static gemmd_code connection_do_describe(void *argument)
{
    const struct description *wanted = argument;
    gemmd_client *client = connection.client;
    gemmd_code code =
        connection.rates[wanted->dtype] > 0 ? GEMMD_OK : connection_ask_rate(wanted->dtype);
    wanted->device->is_gpu =
        strcmp(gemmd_device_name(client, gemmd_home_device(client)), "cpu") != 0;
    wanted->device->rate = connection.rates[wanted->dtype];
    return code;
}

bool connection_describe(gemmd_dtype dtype, struct connection_device *device, struct error *error)
{
    return connection_use(connection_do_describe, &(struct description){dtype, device}, error);
}

static gemmd_code connection_do_multiply(void *product)
{
    return gemmd_multiply(connection.client, product, NULL);
}

bool connection_multiply(const gemmd_product *product, struct error *error)
{
    return connection_use(connection_do_multiply, (void *)product, error);
}

struct solving {
    gemmd_problem *problem;
    int32_t *info;
};

static gemmd_code connection_do_solve(void *argument)
{
    const struct solving *solving = argument;
    solving->problem->staging = &connection.staging;
    return gemmd_solve(connection.client, solving->problem, solving->info);
}

bool connection_solve(gemmd_problem *problem, int32_t *info, struct error *error)
{
    return connection_use(connection_do_solve, &(struct solving){problem, info}, error);
}

void connection_forget(void)
{
    courier_forget();
    connection = (struct connection){0};
}
