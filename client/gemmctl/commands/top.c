// gemmctl top: each device's load and memory, and who is using it, from one report to the next.

#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "command.h"
#include "service/service.h"
#include "terminal/listing.h"

#define CLEAR_SCREEN "\033[H\033[2J"

enum {
    USUAL_INTERVAL_US = 1000000,
    FIRST_INTERVAL_US = 200000,
    OTHER_LINES = 7, // of headings and gaps, and the cursor's
    LEAST_CLIENTS = 3,
};

struct reading {
    json_t *report;
    double seconds;
};

static bool take_reading(gemmd_client *client, struct reading *reading, struct error *error)
{
    struct timespec now;
    reading->report = service_ask(client, gemmd_status, error);
    clock_gettime(CLOCK_MONOTONIC, &now);
    reading->seconds = (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
    return reading->report != NULL;
}

// A counter starts again with its daemon.
static double growth(const json_t *now, const json_t *before, const char *path)
{
    double value = listing_number(now, path), earlier = listing_number(before, path);
    return value >= earlier ? value - earlier : value;
}

static const json_t *find_same(const json_t *row, const json_t *rows, const char *key)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (json_equal(json_object_get(row, key), json_object_get(json_array_get(rows, i), key)))
            return json_array_get(rows, i);
    }
    return NULL;
}

// Gives each row its load and its rate. Without a `key`, rows are matched by their places and stay
// there; otherwise the busiest come first. The caller releases the result.
static json_t *rate_rows(const struct reading *now, const struct reading *before, const char *table,
                         const char *key)
{
    const json_t *rows = json_object_get(now->report, table);
    const json_t *earlier = json_object_get(before->report, table);
    double seconds = now->seconds - before->seconds;
    json_t *rated = json_array();
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        const json_t *old = key ? find_same(row, earlier, key) : json_array_get(earlier, i);
        json_int_t load = (json_int_t)(growth(row, old, "device_us") / seconds / 1e4 + 0.5);
        json_int_t rate = (json_int_t)(growth(row, old, "completed") / seconds + 0.5);
        json_object_set_new(row, "index", json_integer((json_int_t)i));
        json_object_set_new(row, "load", json_integer(load));
        json_object_set_new(row, "rate", json_integer(rate));
        size_t place = i;
        while (key && place > 0 &&
               listing_number(json_array_get(rated, place - 1), "load") < (double)load)
            place--;
        json_array_insert(rated, place, row);
    }
    return rated;
}

static size_t print_rows(json_t *rows, const struct listing_column *columns, size_t most)
{
    while (json_array_size(rows) > most)
        json_array_remove(rows, json_array_size(rows) - 1);
    size_t count = json_array_size(rows);
    putchar('\n');
    listing_print(rows, columns);
    json_decref(rows);
    return count;
}

static void draw(const struct reading *now, const struct reading *before)
{
    static const struct listing_column devices[] = {
        {"#", "index", LISTING_PLAIN},
        {"DEVICE", "device", LISTING_PLAIN},
        {"STATE", "state", LISTING_PLAIN},
        {"LOAD%", "load", LISTING_PLAIN},
        {"QUEUED", "queued", LISTING_PLAIN},
        {"USED", "pool.used_bytes", LISTING_BYTES},
        {"REPLICAS", "pool.replica_bytes", LISTING_BYTES},
        {"POOL", "pool.size_bytes", LISTING_BYTES},
        {0},
    };
    static const struct listing_column users[] = {
        {"USER", "user", LISTING_PLAIN},           {"LOAD%", "load", LISTING_PLAIN},
        {"CLIENTS", "connections", LISTING_PLAIN}, {"USED", "device_bytes", LISTING_BYTES},
        {"PINNED", "pinned_bytes", LISTING_BYTES}, {0},
    };
    static const struct listing_column clients[] = {
        {"CLIENT", "pid", LISTING_PLAIN},
        {"USER", "user", LISTING_PLAIN},
        {"HOME", "device", LISTING_PLAIN},
        {"LOAD%", "load", LISTING_PLAIN},
        {"JOBS/S", "rate", LISTING_PLAIN},
        {"QUEUED", "queued", LISTING_PLAIN},
        {0},
    };
    struct winsize window;
    bool is_screen = ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0;
    printf("%sgemmd: %.0f jobs a second, %.0f active; named matrices: %.0f\n",
           is_screen ? CLEAR_SCREEN : "",
           growth(now->report, before->report, "jobs.completed") / (now->seconds - before->seconds),
           listing_number(now->report, "jobs.active"), listing_number(now->report, "names"));
    size_t lines = OTHER_LINES + 1;
    lines += print_rows(rate_rows(now, before, "workers", NULL), devices, SIZE_MAX);
    lines += print_rows(rate_rows(now, before, "users", "uid"), users, SIZE_MAX);
    size_t room = !is_screen                              ? SIZE_MAX
                  : window.ws_row > lines + LEAST_CLIENTS ? window.ws_row - lines
                                                          : LEAST_CLIENTS;
    print_rows(rate_rows(now, before, "clients", "serial"), clients, room);
    if (!is_screen)
        putchar('\n');
}

static bool top(const struct options *options, struct error *error)
{
    struct service service;
    struct reading before = {0}, now;
    uint64_t interval = options->interval_us ? options->interval_us : USUAL_INTERVAL_US;
    bool ok = service_connect(&service, options, false, error) &&
              take_reading(service.client, &before, error);
    for (uint64_t drawn = 0; ok && (options->count == 0 || drawn < options->count); drawn++) {
        uint64_t pause = drawn > 0 ? interval : smaller(interval, FIRST_INTERVAL_US);
        nanosleep(&(struct timespec){(time_t)(pause / 1000000), (long)(pause % 1000000) * 1000},
                  NULL);
        ok = take_reading(service.client, &now, error);
        if (ok)
            draw(&now, &before);
        json_decref(before.report);
        before = now;
        ok =
            ok && (fflush(stdout) == 0 || error_from_errno(error, "standard output: cannot write"));
    }
    json_decref(before.report);
    service_disconnect(&service);
    return ok;
}

const struct command command_top = {
    .name = "top",
    .arguments = "",
    .option_groups = OPTIONS_TOP,
    .summary = "watch each device's load and memory, and who is using it",
    .description =
        "Shows the devices, then users and clients with the busiest first, until Ctrl-C.\n"
        "A load of 100 is all of one device's time.\n",
    .examples = "  gemmctl top\n"
                "  gemmctl top --interval 10s --count 360 > load.txt\n",
    .run = top,
};
