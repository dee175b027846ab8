#include "crowd.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LATELY_NS = 1000000,
    // Asking is three system calls, which on some hosts take as long as a small job, and news that
    // comes meanwhile has to wait. Even a job that finds all caches cold is over by this time.
    CALM_NS = 250000,
};

void crowd_init(struct crowd *crowd)
{
    *crowd = (struct crowd){.processors = sysconf(_SC_NPROCESSORS_ONLN)};
}

// The file's fourth field is the threads that can run now, a slash, and all threads.
static long count_runnable(void)
{
    char text[128] = "";
    int file = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    const char *slash = read(file, text, sizeof text - 1) > 0 ? strchr(text, '/') : NULL;
    close(file);
    const char *field = slash ? memrchr(text, ' ', (size_t)(slash - text)) : NULL;
    return field ? strtol(field, NULL, 10) : 0;
}

bool crowd_is_there(struct crowd *crowd, uint64_t now_ns, uint64_t waited_ns)
{
    if (now_ns - crowd->asked_ns > LATELY_NS) {
        bool was_calm = crowd->asked_ns != 0 && !crowd->was_found;
        if (waited_ns < (was_calm ? CALM_NS : CROWD_GLANCE_NS))
            return false;
        crowd->asked_ns = now_ns;
        crowd->was_found = count_runnable() >= crowd->processors;
    }
    return crowd->was_found;
}
