// gemmctl status: the daemon's report, for people or as it came.

#include "command.h"
#include "matrix/escape.h"
#include "service/service.h"
#include "terminal/listing.h"
#include "terminal/quantity.h"

#define LABEL "%-9s"

static void print_daemon(const json_t *report)
{
    const char *release = json_string_value(json_object_get(report, "release"));
    escape_line(stdout, LABEL "%s, up %s%s", "gemmd", release ? release : "?",
                quantity_time(listing_number(report, "uptime_s")).text,
                json_is_true(json_object_get(report, "draining")) ? ", stopping" : "");
    printf(LABEL "%.0f completed, %.0f failed, %.0f rejected, %.0f active; "
                 "%.0f merged into %.0f launches\n",
           "jobs", listing_number(report, "jobs.completed"), listing_number(report, "jobs.failed"),
           listing_number(report, "jobs.rejected"), listing_number(report, "jobs.active"),
           listing_number(report, "jobs.merged"), listing_number(report, "jobs.merges"));
    if (listing_number(report, "latency_us.p50") > 0)
        printf(LABEL "p50 %s, p90 %s, p99 %s in the last minute\n", "latency",
               quantity_time(listing_number(report, "latency_us.p50") * 1e-6).text,
               quantity_time(listing_number(report, "latency_us.p90") * 1e-6).text,
               quantity_time(listing_number(report, "latency_us.p99") * 1e-6).text);
    printf(LABEL "%s used, %s held, of %s; named matrices: %.0f\n", "pool",
           quantity_bytes(listing_number(report, "pool.used_bytes")).text,
           quantity_bytes(listing_number(report, "pool.held_bytes")).text,
           quantity_bytes(listing_number(report, "pool.size_bytes")).text,
           listing_number(report, "names"));
    printf(LABEL "%s\n", "pinned",
           quantity_bytes(listing_number(report, "host.pinned_bytes")).text);
    if (listing_number(report, "dropped_log_lines") > 0)
        printf(LABEL "%.0f lines dropped\n", "log", listing_number(report, "dropped_log_lines"));
}

// The members of `counts` that are not 0, on one line, if there are any. With `key`, each member is
// an object that holds the count there.
static void print_counts(const char *label, json_t *counts, const char *key)
{
    bool is_first = true;
    for (void *at = json_object_iter(counts); at; at = json_object_iter_next(counts, at)) {
        const json_t *member = json_object_iter_value(at);
        double count = key ? listing_number(member, key) : json_number_value(member);
        if (count == 0)
            continue;
        if (is_first)
            printf(LABEL, label);
        else
            fputs(", ", stdout);
        escape_print(stdout, json_object_iter_key(at));
        printf(" %.0f", count);
        is_first = false;
    }
    if (!is_first)
        putchar('\n');
}

static void print_failures(const json_t *workers)
{
    for (size_t i = 0; i < json_array_size(workers); i++) {
        const json_t *worker = json_array_get(workers, i);
        const char *device = json_string_value(json_object_get(worker, "device"));
        const char *failure = json_string_value(json_object_get(worker, "last_failure"));
        if (device && failure && failure[0])
            escape_line(stdout, "The last failure of %s: %s", device, failure);
    }
}

static void print_tables(const json_t *report)
{
    static const struct listing_column workers[] = {
        {"DEVICE", "device", LISTING_PLAIN},
        {"STATE", "state", LISTING_PLAIN},
        {"PID", "pid", LISTING_PLAIN},
        {"RESTARTS", "restarts", LISTING_PLAIN},
        {"QUEUED", "queued", LISTING_PLAIN},
        {"RUNNING", "running", LISTING_PLAIN},
        {"USED", "pool.used_bytes", LISTING_BYTES},
        {"MODEL", "model", LISTING_PLAIN},
        {0},
    };
    static const struct listing_column users[] = {
        {"USER", "user", LISTING_PLAIN},
        {"CLIENTS", "connections", LISTING_PLAIN},
        {"POOL", "device_bytes", LISTING_BYTES},
        {"PINNED", "pinned_bytes", LISTING_BYTES},
        {"DEVICE TIME", "device_us", LISTING_MICROSECONDS},
        {0},
    };
    static const struct listing_column clients[] = {
        {"CLIENT", "pid", LISTING_PLAIN},
        {"USER", "user", LISTING_PLAIN},
        {"DEVICE", "device", LISTING_PLAIN},
        {"QUEUED", "queued", LISTING_PLAIN},
        {"BUFFERS", "buffers", LISTING_PLAIN},
        {"COMPLETED", "completed", LISTING_PLAIN},
        {"DEVICE TIME", "device_us", LISTING_MICROSECONDS},
        {0},
    };
    putchar('\n');
    listing_print(json_object_get(report, "workers"), workers);
    print_failures(json_object_get(report, "workers"));
    putchar('\n');
    listing_print(json_object_get(report, "users"), users);
    putchar('\n');
    listing_print(json_object_get(report, "clients"), clients);
    double unlisted = listing_number(report, "connections") -
                      (double)json_array_size(json_object_get(report, "clients"));
    if (unlisted > 0)
        printf("and %.0f more\n", unlisted);
}

static bool status(const struct options *options, struct error *error)
{
    json_t *report = service_report(options, gemmd_status, error);
    if (!report || options->json)
        return report && service_print_json(report, error);
    print_daemon(report);
    print_counts("routes", json_object_get(report, "routes"), NULL);
    print_counts("refused", json_object_get(report, "limits"), "refusals");
    print_tables(report);
    json_decref(report);
    return true;
}

const struct command command_status = {
    .name = "status",
    .arguments = "",
    .option_groups = OPTIONS_JSON,
    .summary = "show devices, pool, clients, queues, routes and latency",
    .description = "Shows what the daemon is doing. It answers even while a worker restarts.\n",
    .examples = "  gemmctl status\n"
                "  gemmctl status --json | jq .jobs.completed\n",
    .run = status,
};
