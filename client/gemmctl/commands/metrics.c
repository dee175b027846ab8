// gemmctl metrics: the daemon's report in Prometheus's text format.

#include "command.h"
#include "service/service.h"
#include "terminal/listing.h"

// Metrics' names are fixed here, so only the values of labels come from outside.
struct metric {
    const char *name, *type, *help; // a summary's samples follow it, in rows without a type
    const char *over; // the array or object with a member for each sample, or NULL for one sample
    const char *path; // of the value, from the member or the report; NULL: the member itself
};

static const struct metric metrics[] = {
    {"uptime_seconds", "gauge", "Time since the daemon started.", NULL, "uptime_s"},
    {"draining", "gauge", "Whether the daemon is stopping.", NULL, "draining"},
    {"connections", "gauge", "Connected clients.", NULL, "connections"},
    {"named_matrices", "gauge", "Named matrices.", NULL, "names"},
    {"pinned_bytes", "gauge", "Pinned host memory.", NULL, "host.pinned_bytes"},
    {"jobs_active", "gauge", "Jobs that are waiting or running.", NULL, "jobs.active"},
    {"jobs_completed_total", "counter", "Jobs that succeeded.", NULL, "jobs.completed"},
    {"jobs_failed_total", "counter", "Sound jobs that did not succeed.", NULL, "jobs.failed"},
    {"jobs_rejected_total", "counter", "Jobs with a bad argument.", NULL, "jobs.rejected"},
    {"jobs_merged_total", "counter", "Jobs that shared a launch.", NULL, "jobs.merged"},
    {"jobs_rerun_total", "counter", "Jobs run again after a worker died.", NULL, "jobs.rerun"},
    {"merges_total", "counter", "Launches that several jobs shared.", NULL, "jobs.merges"},
    {"log_dropped_lines_total", "counter", "Lines that the log had no room for.", NULL,
     "dropped_log_lines"},
    {"route_jobs_total", "counter", "Jobs by the route they took.", "routes", NULL},
    {"limit_refusals_total", "counter", "Refusals by the limit behind them.", "limits", "refusals"},
    {"worker_ready", "gauge", "Whether the worker takes jobs.", "workers", "state"},
    {"worker_restarts_total", "counter", "Restarts of the worker.", "workers", "restarts"},
    {"worker_queued_jobs", "gauge", "Jobs that wait for the device.", "workers", "queued"},
    {"worker_running_tasks", "gauge", "Parts of jobs on the device.", "workers", "running"},
    {"pool_used_bytes", "gauge", "Device memory in use.", "workers", "pool.used_bytes"},
    {"pool_held_bytes", "gauge", "Device memory taken from the driver.", "workers",
     "pool.held_bytes"},
    {"pool_size_bytes", "gauge", "The most that the pool may hold.", "workers", "pool.size_bytes"},
    {"user_connections", "gauge", "The user's connections.", "users", "connections"},
    {"user_device_bytes", "gauge", "The user's device memory.", "users", "device_bytes"},
    {"user_pinned_bytes", "gauge", "The user's pinned memory.", "users", "pinned_bytes"},
    {"user_device_seconds_total", "counter", "The user's device time.", "users", "device_us"},
    {.name = "job_latency_seconds",
     "summary",
     "From a job's arrival to its end; quantiles of the last minute."},
    {"job_latency_seconds{quantile=\"0.5\"}", .path = "latency_us.p50"},
    {"job_latency_seconds{quantile=\"0.9\"}", .path = "latency_us.p90"},
    {"job_latency_seconds{quantile=\"0.99\"}", .path = "latency_us.p99"},
    {"job_latency_seconds_sum", .path = "latency_us.sum"},
    {"job_latency_seconds_count", .path = "latency_us.count"},
};

static void print_label_value(const char *text)
{
    putchar('"');
    for (const char *at = text ? text : ""; *at; at++) {
        if (*at == '\\' || *at == '"' || *at == '\n')
            printf("\\%c", *at == '\n' ? 'n' : *at);
        else // the format has no escape for other control characters
            putchar((unsigned char)*at < ' ' || *at == '\x7f' ? '?' : *at);
    }
    putchar('"');
}

// A device may be named twice, so a worker's index tells its samples apart.
static void print_labels(const char *over, const json_t *member, size_t index, const char *key)
{
    if (key) {
        printf("{%.*s=", (int)strlen(over) - 1, over); // "routes" gives route="..."
        print_label_value(key);
    } else if (strcmp(over, "workers") == 0) {
        printf("{worker=\"%zu\",device=", index);
        print_label_value(json_string_value(json_object_get(member, "device")));
    } else {
        printf("{user=");
        print_label_value(json_string_value(json_object_get(member, "user")));
    }
    putchar('}');
}

static void print_sample(const struct metric *metric, const json_t *member, size_t index,
                         const char *key)
{
    const json_t *value = metric->path ? listing_find(member, metric->path) : member;
    if (!value)
        return;
    double number = json_is_true(value) ? 1 : json_number_value(value);
    if (json_is_string(value))
        number = strcmp(json_string_value(value), "ready") == 0;
    if (metric->path && strstr(metric->path, "_us") && !strstr(metric->path, ".count"))
        number /= 1e6;

    printf("gemmd_%s", metric->name);
    if (metric->over)
        print_labels(metric->over, member, index, key);
    printf(" %.15g\n", number);
}

static void print_metric(const json_t *report, const struct metric *metric)
{
    if (metric->type)
        printf("# HELP gemmd_%s %s\n# TYPE gemmd_%s %s\n", metric->name, metric->help, metric->name,
               metric->type);
    if (!metric->over && metric->path)
        print_sample(metric, report, 0, NULL);
    json_t *members = metric->over ? json_object_get(report, metric->over) : NULL;
    for (size_t i = 0; i < json_array_size(members); i++)
        print_sample(metric, json_array_get(members, i), i, NULL);
    for (void *at = json_object_iter(members); at; at = json_object_iter_next(members, at))
        print_sample(metric, json_object_iter_value(at), 0, json_object_iter_key(at));
}

static bool print_metrics(const struct options *options, struct error *error)
{
    json_t *report = service_report(options, gemmd_status, error);
    if (!report)
        return false;
    for (size_t i = 0; i < sizeof metrics / sizeof *metrics; i++)
        print_metric(report, &metrics[i]);
    json_decref(report);
    return true;
}

const struct command command_metrics = {
    .name = "metrics",
    .arguments = "",
    .summary = "print the status in Prometheus's text format",
    .description =
        "Prints the daemon's counters and gauges, for node_exporter's textfile collector\n"
        "or any other reader of the format.\n",
    .examples = "  gemmctl metrics > gemmd.tmp && mv gemmd.tmp gemmd.prom\n",
    .run = print_metrics,
};
