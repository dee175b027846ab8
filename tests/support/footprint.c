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
    "the worker's memfd mappings",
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

struct footprint footprint_take(const struct daemon *daemon, struct raw *observer)
{
    struct footprint footprint;
    pid_t worker = raw_await_worker(observer);
    unsigned i = 0;
    for (; i < FOOTPRINT_MEASURES - 3; i++)
        footprint.values[i] = raw_reported(observer, names[i]);
    footprint.values[i++] = count_descriptors(daemon->pid);
    footprint.values[i++] = count_mappings(daemon->pid);
    footprint.values[i] = count_mappings(worker);
    return footprint;
}

void footprint_await(const struct daemon *daemon, struct raw *observer,
                     const struct footprint *start)
{
    for (int waited = 0;; waited += LOOK_MS) {
        struct footprint now = footprint_take(daemon, observer);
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
