// What the service costs its node. These rows hold no times: each names its unit, and is judged
// against a limit.
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "cases.h"
#include "support/seeded.h"

enum {
    MIB = 1 << 20,
    IDLE_CONNECTIONS = 1000,
    IDLE_SECONDS = 2,
    SLAB_MIB = 256,
    MAX_BUFFERS = 2048,
    POOL_STEPS = 6000,
};

static void report_figure(const struct service *service, struct report *report, const char *name,
                          double figure, double limit, const char *unit)
{
    struct row row = {.name = name, .microseconds = figure, .unit = unit};
    row_add_peer(&row, "limit", limit);
    service_report(service, report, row, NULL);
}

// Its user and system times are the 12th and 13th fields after its name.
static double cpu_ticks(pid_t process)
{
    FILE *stat = service_open_process_file(process, "stat");
    char line[1024];
    char *field = fgets(line, sizeof line, stat) ? strrchr(line, ')') : NULL;
    fclose(stat);
    for (unsigned i = 0; field && i < 12; i++)
        field = strchr(field + 1, ' ');
    if (!field)
        service_die("cannot read the CPU time of process %d", process);
    double user = strtod(field, &field);
    return user + strtod(field, NULL);
}

static double idle_percent(const struct service *service, gemmd_client *client)
{
    pid_t worker = (pid_t)service_worker_figure(client, "pid");
    double before = cpu_ticks(service->daemon) + cpu_ticks(worker);
    sleep(IDLE_SECONDS);
    double ticks = cpu_ticks(service->daemon) + cpu_ticks(worker) - before;
    return 100 * ticks / (double)(IDLE_SECONDS * sysconf(_SC_CLK_TCK));
}

// Buffers whose sizes spread evenly over eleven powers of two come and go at random. Returns the
// bytes that are alive at the end, which is at least `floor`.
static uint64_t churn(gemmd_client *client, uint64_t floor)
{
    static gemmd_buffer *buffers[MAX_BUFFERS];
    uint64_t state = 1;
    uint64_t live = 0;
    size_t count = 0;
    for (unsigned step = 0; step < POOL_STEPS || live < floor; step++) {
        size_t victim = count > 0 ? seeded_below(&state, count) : 0;
        if (count == MAX_BUFFERS ||
            (count > 0 && live - gemmd_buffer_size(buffers[victim]) >= floor)) {
            live -= gemmd_buffer_size(buffers[victim]);
            gemmd_free(buffers[victim]);
            buffers[victim] = buffers[--count];
            continue;
        }
        uint64_t size = (uint64_t)((double)floor / 64 * exp2(5.5 * (seeded_uniform(&state) - 1)));
        service_check(gemmd_allocate_device(client, size, 0, &buffers[count++]), "allocate");
        live += size;
    }
    return live;
}

void service_footprint(const struct service *service, struct report *report)
{
    gemmd_client *client = service_connect(service);
    uint64_t live = churn(client, (uint64_t)(service->on_gpu ? 8192 : 64) * MIB);
    report_figure(service, report, "footprint-pool",
                  (double)service_figure(client, "pool", "held_bytes") / MIB,
                  1.25 * (double)live / MIB + SLAB_MIB, "MiB");

    for (unsigned i = 0; i < IDLE_CONNECTIONS; i++)
        service_connect(service);
    report_figure(service, report, "footprint-memory", service_private_mib(service->daemon), 32,
                  "MiB");
    report_figure(service, report, "footprint-idle", idle_percent(service, client), 1,
                  "% of a core");
}
