#include "footprint.h"

#include <criterion/criterion.h>
#include <dirent.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

enum {
    LOOK_MS = 10,
};

static const char *const names[FOOTPRINT_MEASURES] = {
    "pool.used_bytes",
    "pool.held_bytes",
    "host.pinned_bytes",
    "connections",
    "jobs.active",
    "gemmd's descriptors",
    "gemmd's memfd mappings",
    "the workers' memfd mappings",
};

static double count_descriptors(pid_t pid)
{
    char path[32];
    double count = 0;
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    cr_assert_not_null(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static double count_mappings(pid_t pid)
{
    char line[1024];
    double count = 0;
    snprintf(line, sizeof line, "/proc/%d/maps", pid);
    FILE *maps = fopen(line, "re");
    cr_assert_not_null(maps);
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "memfd:") != NULL;
    fclose(maps);
    return count;
}

static double count_workers_mappings(const struct raw *observer)
{
    double count = 0;
    for (unsigned device = 0; device < raw_reported(observer, "workers"); device++) {
        char path[32];
        snprintf(path, sizeof path, "workers.%u.pid", device);
        count += count_mappings((pid_t)raw_reported(observer, path));
    }
    return count;
}

static struct footprint measure(const struct daemon *daemon, struct raw *observer)
{
    struct footprint footprint;
    raw_await_worker(observer);
    unsigned i = 0;
    for (; i < FOOTPRINT_MEASURES - 3; i++)
        footprint.values[i] = raw_reported(observer, names[i]);
    footprint.values[i++] = count_descriptors(daemon->pid);
    footprint.values[i++] = count_mappings(daemon->pid);
    footprint.values[i] = count_workers_mappings(observer);
    return footprint;
}

// A daemon serves before its workers have made their reserves, which a product waits for.
struct footprint footprint_take(const struct daemon *daemon, struct raw *observer)
{
    double connections = raw_status(observer, "connections");
    for (unsigned device = 0; device < raw_reported(observer, "workers"); device++) {
        struct raw visitor = raw_open(daemon);
        struct request hello = raw_request(OP_HELLO);
        hello.has_device = true;
        hello.device = device;
        RAW_OK(raw_call(&visitor, hello));
        raw_check_service(&visitor);
        raw_close(&visitor);
    }
    raw_await_status(observer, "connections", connections);
    return measure(daemon, observer);
}

void footprint_await(const struct daemon *daemon, struct raw *observer,
                     const struct footprint *start)
{
    for (int waited = 0;; waited += LOOK_MS) {
        struct footprint now = measure(daemon, observer);
        unsigned i = 0;
        while (i < FOOTPRINT_MEASURES && now.values[i] <= start->values[i])
            i++;
        if (i == FOOTPRINT_MEASURES)
            return;
        if (waited > DAEMON_PATIENCE_MS)
            cr_assert_fail("%s went from %.0f to %.0f", names[i], start->values[i], now.values[i]);
        poll(NULL, 0, LOOK_MS);
    }
}
