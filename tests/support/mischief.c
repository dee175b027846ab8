#include "mischief.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "backend/backend.h"
#include "hopper.h"

__typeof__(backend_open) __real_backend_open, __wrap_backend_open;
__typeof__(backend_traits) __real_backend_traits, __wrap_backend_traits;
__typeof__(backend_multiply) __real_backend_multiply, __wrap_backend_multiply;
__typeof__(backend_replay) __real_backend_replay, __wrap_backend_replay;
__typeof__(backend_signal_aside) __real_backend_signal_aside, __wrap_backend_signal_aside;
__typeof__(backend_pin) __real_backend_pin, __wrap_backend_pin;
__typeof__(backend_slab_create) __real_backend_slab_create, __wrap_backend_slab_create;

// The harness puts the socket for notifications in the daemon's folder.
static const char *in_folder(const char *name)
{
    static _Thread_local char path[256];
    char socket[128];
    snprintf(socket, sizeof socket, "%s", getenv("NOTIFY_SOCKET"));
    snprintf(path, sizeof path, "%s/%s", dirname(socket), name);
    return path;
}

static bool is_first_time(const char *name)
{
    int marker = open(in_folder(name), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (marker >= 0)
        close(marker);
    return marker >= 0;
}

static struct device_traits posed; // written before the worker has a second thread

static void pose(const struct device_traits *real)
{
    posed = hopper;
    posed.memory = real->memory;
    posed.slab_multiple = real->slab_multiple;
    posed.processors = 2;
    posed.bandwidth = 2000;
}

struct backend *__wrap_backend_open(unsigned ordinal, struct error *error)
{
    if (access(in_folder(MISCHIEF_BROKEN), F_OK) == 0) {
        error_set(error, GEMMD_DEVICE_ERROR, "the test has broken the device");
        return NULL;
    }
    struct backend *backend = __real_backend_open(ordinal, error);
    if (backend)
        pose(__real_backend_traits(backend));
    return backend;
}

const struct device_traits *__wrap_backend_traits(const struct backend *backend)
{
    return getenv(MISCHIEF_POSING) ? &posed : __real_backend_traits(backend);
}

bool __wrap_backend_slab_create(struct backend *backend, uint64_t size, struct slab *slab,
                                int *descriptor, struct error *error)
{
    if (access(in_folder(MISCHIEF_CROWDED), F_OK) != 0)
        return __real_backend_slab_create(backend, size, slab, descriptor, error);
    return error_set(error, GEMMD_OUT_OF_MEMORY, "the test has taken the device's memory");
}

bool __wrap_backend_pin(struct backend *backend, void *memory, size_t size, struct error *error)
{
    if (access(in_folder(MISCHIEF_SLOW_PINS), F_OK) == 0)
        usleep((useconds_t)(size >> 20) * 1000);
    return __real_backend_pin(backend, memory, size, error);
}

bool __wrap_backend_signal_aside(struct backend *backend, unsigned stream, uint64_t *word,
                                 uint64_t value, struct error *error)
{
    return unlink(in_folder(MISCHIEF_LATE_SIGNAL)) == 0 ||
           __real_backend_signal_aside(backend, stream, word, value, error);
}

static bool take_time(bool is_late, double predicted)
{
    static double seconds[2];
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    usleep((useconds_t)(predicted * (is_late ? 6 : 1)));
    int file = open(in_folder(MISCHIEF_TIMES), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    clock_gettime(CLOCK_MONOTONIC, &end);
    seconds[is_late] +=
        (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) / 1e9;
    bool written = write(file, seconds, sizeof seconds) > 0;
    close(file);
    return written;
}

static bool is_late_in_last_pass(const struct product *product)
{
    static unsigned running;
    bool ends_sums = product->options.beta.real == 1 && product->c.start != product->d.start;
    running = ends_sums ? running + 1 : 0;
    return running == 6;
}

static bool should_fault(const struct product *product)
{
    static unsigned parts;
    double alpha = product->options.alpha.real;
    if (alpha == MISCHIEF_FAULT_LAST_PASS_ONCE)
        return is_late_in_last_pass(product) && is_first_time("faulted-last-pass");
    if (alpha == MISCHIEF_FAULT_THIRD)
        return ++parts == 3;
    return alpha == MISCHIEF_FAULT || (alpha == MISCHIEF_FAULT_ONCE && is_first_time("faulted")) ||
           (alpha == MISCHIEF_FAULT_THIRD_ONCE && ++parts == 3 && is_first_time("faulted-third"));
}

// A part of a job that is there only to fault and go on for ever. Nobody reads its sums, which take
// seconds under a sanitizer.
static bool is_endless(const struct product *product)
{
    double alpha = product->options.alpha.real;
    return (alpha == MISCHIEF_FAULT_THIRD || alpha == MISCHIEF_FAULT_THIRD_ONCE) &&
           product->a.cols >= 1 << 24;
}

bool __wrap_backend_multiply(struct backend *backend, unsigned stream,
                             const struct product *product, const struct plan *plan,
                             uint64_t scratch, gemmd_route *route, struct error *error)
{
    static const struct plan on_cpu = {.route = GEMMD_ROUTE_CPU};
    double alpha = product->options.alpha.real;
    if (alpha == MISCHIEF_REFUSE || (alpha == MISCHIEF_REFUSE_FIRST && is_first_time("refused")))
        return error_set(error, GEMMD_UNSUPPORTED, "the test refuses this product");
    if (alpha == MISCHIEF_PUNCTUAL || alpha == MISCHIEF_LATE)
        return take_time(alpha == MISCHIEF_LATE, plan->microseconds);
    if (alpha == MISCHIEF_HANG_ONCE && is_first_time("hung")) {
        for (;;)
            pause();
    }
    if (getenv(MISCHIEF_POSING) && __real_backend_traits(backend)->kind == DEVICE_CPU)
        plan = &on_cpu;
    *route = plan->route;
    if (!is_endless(product) &&
        !__real_backend_multiply(backend, stream, product, plan, scratch, route, error))
        return false;
    bool scribbles = alpha == MISCHIEF_SCRIBBLE_ONCE && is_first_time("scribbled");
    if (scribbles && !backend_zero(backend, stream, product->b.start, 256, error))
        return false;
    if (scribbles || should_fault(product)) {
        backend_finish(backend, stream, error);
        _exit(70);
    }
    if (alpha == MISCHIEF_REAL_FAULT_ONCE && is_first_time(MISCHIEF_REALLY_FAULTED))
        mischief_real_fault(backend, stream, product->d.start);
    return true;
}

// Mischief is done only to products that come one by one. The CPU, which has no replays, acts one.
bool __wrap_backend_replay(struct backend *backend, unsigned stream,
                           const struct multiplication *sequence, unsigned length)
{
    for (unsigned i = 0; i < length; i++) {
        if (sequence[i].product.options.alpha.real >= MISCHIEF_FAULT)
            return false;
    }
    if (__wrap_backend_traits(backend)->kind != DEVICE_CPU)
        return __real_backend_replay(backend, stream, sequence, length);
    for (const struct multiplication *member = sequence; member < sequence + length; member++) {
        if (!__real_backend_multiply(backend, stream, &member->product, &member->plan,
                                     member->scratch, &(gemmd_route){0}, &(struct error){0}))
            abort();
    }
    return true;
}
