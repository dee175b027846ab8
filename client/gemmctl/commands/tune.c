// gemmctl tune: has the daemon time plans, one request for each product, and tells what that
// gained.

#include <math.h>
#include <stdlib.h>

#include "command.h"
#include "matrix/escape.h"
#include "protocol/shape.h"
#include "service/service.h"
#include "terminal/interrupt.h"
#include "terminal/listing.h"

struct tuner {
    const struct options *options;
    const struct shapes *shapes; // NULL: those that the daemon has seen
    gemmd_client *client;
    struct bar bar;
    json_t *devices;
    unsigned failures;
};

static bool on_wait(void *context)
{
    struct tuner *tuner = context;
    bar_draw(&tuner->bar);
    return interrupt_is_pending();
}

// The caller owns the report. NULL on failure.
static json_t *ask(struct tuner *tuner, const char *subject, struct error *error)
{
    char *text = NULL;
    if (on_wait(tuner))
        error_set(error, GEMMD_CANCELLED, "interrupted");
    else if (service_ok(gemmd_tune(tuner->client, subject, &text), error))
        return service_parse(text, error);
    return NULL;
}

// Moves one member of the report into `device`.
static bool ask_for(struct tuner *tuner, const char *subject, const char *key, json_t *device,
                    struct error *error)
{
    json_t *report = ask(tuner, subject, error);
    bool is_answered = report != NULL;
    json_object_set(device, key, json_object_get(report, key));
    json_decref(report);
    return is_answered;
}

// One that is too large for the device does not stop the others.
static bool tune_product(struct tuner *tuner, const char *subject, json_t *products,
                         struct error *error)
{
    json_t *report = ask(tuner, subject, error);
    tuner->bar.done++;
    if (!report) {
        if (error->code != GEMMD_OUT_OF_MEMORY && error->code != GEMMD_UNSUPPORTED &&
            error->code != GEMMD_INVALID_ARGUMENT)
            return false;
        bar_clear(&tuner->bar);
        escape_line(stderr, "gemmctl: %s: %s", subject, error->message);
        tuner->failures++;
        return true;
    }
    // Products that run meanwhile must not keep it going for ever.
    const json_t *left = json_object_get(report, "left");
    if (left && tuner->bar.done + (uint64_t)json_integer_value(left) < tuner->bar.total)
        tuner->bar.total = tuner->bar.done + (uint64_t)json_integer_value(left);
    json_object_del(report, "left");
    if (json_object_get(report, "product"))
        json_array_append(products, report);
    json_decref(report);
    return true;
}

static bool tune_products(struct tuner *tuner, json_t *products, struct error *error)
{
    bar_start(&tuner->bar, tuner->shapes ? tuner->shapes->count : UINT64_MAX);
    bool goes_on = true;
    while (goes_on && tuner->bar.done < tuner->bar.total) {
        char line[SHAPE_LINE_SIZE] = "seen";
        if (tuner->shapes)
            shape_line(&tuner->shapes->items[tuner->bar.done], line);
        goes_on = tune_product(tuner, line, products, error);
    }
    bar_clear(&tuner->bar);
    tuner->bar.total = 0;
    return goes_on;
}

// Devices of one model share what is measured, though each has seen its own products.
static bool tune_device(struct tuner *tuner, uint32_t index, struct error *error)
{
    const char *model = gemmd_device_model(tuner->client, index);
    bool is_first = true;
    for (uint32_t other = 0; other < index; other++)
        is_first &= strcmp(gemmd_device_model(tuner->client, other), model) != 0;
    if (!is_first && tuner->shapes)
        return true;
    json_t *device = json_pack("{ss ss s[]}", "name", gemmd_device_name(tuner->client, index),
                               "model", model, "products");
    bool has_rates = !is_first || ask_for(tuner, "rates", "rates", device, error);
    if (has_rates)
        json_array_append(tuner->devices, device);
    bool is_tuned = has_rates && tune_products(tuner, json_object_get(device, "products"), error) &&
                    ask_for(tuner, "save", "file", device, error);
    if (is_tuned && !json_object_get(device, "file"))
        fputs("gemmctl: gemmd has no --state-directory, so it will forget this when it stops\n",
              stderr);
    json_decref(device);
    return is_tuned;
}

static bool tune_devices(struct tuner *tuner, struct error *error)
{
    gemmd_options options = {.size = sizeof options,
                             .socket_path = tuner->options->socket,
                             .flags = GEMMD_CHOOSE_DEVICE,
                             .interrupted = on_wait,
                             .context = tuner};
    for (bool has_more = true; has_more; options.device++) {
        if (!service_ok(gemmd_connect(&options, &tuner->client), error))
            return false;
        bool is_tuned = tune_device(tuner, options.device, error);
        has_more = gemmd_device_name(tuner->client, options.device + 1) != NULL;
        gemmd_disconnect(tuner->client);
        if (!is_tuned)
            return false;
    }
    return true;
}

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static void print_gains(const json_t *products)
{
    static const struct listing_column columns[] = {
        {"PRODUCT", "product", LISTING_PLAIN},
        {"BEFORE", "before_us", LISTING_MICROSECONDS},
        {"AFTER", "after_us", LISTING_MICROSECONDS},
        {"GAIN", "gain", LISTING_PLAIN},
        {"PLAN", "plan", LISTING_PLAIN},
        {"ALGORITHM", "algorithm", LISTING_PLAIN},
        {0},
    };
    json_t *faster = json_array();
    double logarithms = 0, plans = 0;
    size_t count = json_array_size(products);
    for (size_t i = 0; i < count; i++) {
        json_t *product = json_array_get(products, i);
        double gain = listing_number(product, "before_us") / listing_number(product, "after_us");
        logarithms += log(gain);
        plans += listing_number(product, "timed");
        json_object_set_new(product, "gain", json_sprintf("%.2fx", gain));
        if (listing_number(product, "algorithm") == 0)
            json_object_del(product, "algorithm");
        if (gain > 1)
            json_array_append(faster, product);
    }
    if (json_array_size(faster) > 0)
        listing_print(faster, columns);
    if (count > 0)
        printf("products   %zu, with %.0f plans timed: %zu got faster; the mean gain is %.2fx\n",
               count, plans, json_array_size(faster), exp(logarithms / (double)count));
    else
        puts("products   none");
    json_decref(faster);
}

static void print_device(const json_t *device)
{
    printf("device     %s, %s\n", text_at(device, "name"), text_at(device, "model"));
    const json_t *rates = json_object_get(device, "rates");
    if (rates && json_array_size(rates) == 0)
        puts("rates      as built in");
    for (size_t i = 0; i < json_array_size(rates); i++) {
        const json_t *rate = json_array_get(rates, i);
        printf("%-10s %s on %s takes %.2f times the built-in time\n", i == 0 ? "rates" : "",
               text_at(rate, "type"), text_at(rate, "route"), listing_number(rate, "factor"));
    }
    print_gains(json_object_get(device, "products"));
    if (json_object_get(device, "file"))
        escape_line(stdout, "kept in    %s", text_at(device, "file"));
}

// What was done before a failure or an interruption still holds, and is reported.
static bool tune(const struct options *options, struct error *error)
{
    struct shapes shapes = {0};
    struct tuner tuner = {.options = options, .devices = json_array()};
    if (options->argument_count > 0)
        tuner.shapes = &shapes;
    bool ok = !tuner.shapes || shapes_read(&shapes, options->arguments[0], error);
    interrupt_hold(true);
    ok = ok && tune_devices(&tuner, error);
    if (options->json && json_array_size(tuner.devices) > 0)
        ok &= service_print_json(json_pack("{sO}", "devices", tuner.devices), error);
    for (size_t i = 0; !options->json && i < json_array_size(tuner.devices); i++)
        print_device(json_array_get(tuner.devices, i));
    fflush(stdout);
    json_decref(tuner.devices);
    free(shapes.items);
    return ok && (tuner.failures == 0 ||
                  error_set(error, GEMMD_UNSUPPORTED, "%u of the products could not be tuned",
                            tuner.failures));
}

const struct command command_tune = {
    .name = "tune",
    .arguments = "[FILE]",
    .most_arguments = 1,
    .option_groups = OPTIONS_JSON,
    .summary = "time the ways to run products, and keep the fastest",
    .description = "Times the plans for the products that the daemon has run since it was last\n"
                   "tuned, or for the shapes in FILE, and corrects the planner's rates for each\n"
                   "card. A line of FILE is\n"
                   "  dtype,m,n,k,layout[,offset_a,offset_b,offset_d[,batch[,precision]]]\n"
                   "with a layout of nn, nt, tn or tt. Only root and the daemon's user may tune.\n"
                   "Other jobs go on meanwhile, and what is done before Ctrl-C is kept.\n",
    .examples = "  sudo gemmctl tune\n"
                "  echo bf16,16,14336,4096,nt | sudo gemmctl tune /dev/stdin\n",
    .run = tune,
};
