#include "service.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "terminal/interrupt.h"

#define DAEMON "gemmd"

enum {
    PRIVATE_DESCRIPTOR = 3,
    PRIVATE_TIMEOUT_MS = 120000, // it answers once its worker has loaded the driver
};

bool service_ok(gemmd_code code, struct error *error)
{
    return code == GEMMD_OK || error_set(error, code, "%s", gemmd_last_error());
}

void service_find_daemon(char path[SERVICE_PATH_SIZE])
{
    if (realpath("/proc/self/exe", path)) {
        memcpy(strrchr(path, '/') + 1, DAEMON, sizeof DAEMON);
        if (access(path, X_OK) == 0)
            return;
    }
    memcpy(path, DAEMON, sizeof DAEMON);
}

// It gets a session of its own, so that Ctrl-C cancels our job rather than killing it.
static bool spawn_daemon(pid_t *pid, int descriptor, struct error *error)
{
    char path[SERVICE_PATH_SIZE];
    service_find_daemon(path);
    char *const arguments[] = {path, "--serve-fd", "3", NULL};

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, descriptor, PRIVATE_DESCRIPTOR);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);

    int failure = posix_spawnp(pid, path, &actions, &attributes, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    errno = failure;
    return !failure || error_from_errno(error, "cannot start %s", path);
}

static bool on_wait(void *context)
{
    struct service *service = context;
    service->has_waited = true;
    if (service->bar)
        bar_draw(service->bar);
    return false;
}

static bool start_private(struct service *service, struct error *error)
{
    interrupt_set_deadline(0); // its start is no part of the job
    fputs("gemmctl: no gemmd is running; starting a private one for this command\n", stderr);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return error_from_errno(error, "cannot make a socket pair");
    bool started = spawn_daemon(&service->private_daemon, ends[1], error);
    close(ends[1]);
    if (!started) {
        close(ends[0]);
        return false;
    }
    gemmd_options options = {.size = sizeof options,
                             .flags = GEMMD_ADOPT_SOCKET,
                             .descriptor = ends[0],
                             .timeout_ms = PRIVATE_TIMEOUT_MS};
    return service_ok(gemmd_connect(&options, &service->client), error);
}

bool service_connect(struct service *service, const struct options *given, bool may_start,
                     struct error *error)
{
    *service = (struct service){0};
    gemmd_options options = {.size = sizeof options,
                             .socket_path = given->socket,
                             .flags =
                                 GEMMD_RECONNECT | (given->has_device ? GEMMD_CHOOSE_DEVICE : 0),
                             .device = given->device,
                             .interrupted = on_wait,
                             .context = service};
    gemmd_code code = gemmd_connect(&options, &service->client);

    const char *variable = getenv("GEMMD_SOCKET");
    bool is_named = given->socket || (variable && variable[0]);
    // A socket that kept us waiting has a daemon, which may hold the GPU: its silence is the news.
    if (code == GEMMD_UNAVAILABLE && may_start && !is_named && !service->has_waited)
        return start_private(service, error);
    return service_ok(code, error);
}

void service_disconnect(struct service *service)
{
    gemmd_disconnect(service->client);
    int status;
    pid_t pid = service->private_daemon;
    if (pid > 0 && waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status))
        kill(pid, SIGKILL);
    *service = (struct service){0};
}

json_t *service_parse(char *text, struct error *error)
{
    json_error_t failure;
    json_t *report = json_loads(text, 0, &failure);
    if (!report)
        error_set(error, GEMMD_PROTOCOL_ERROR, "the daemon's report is malformed: %s",
                  failure.text);
    free(text);
    return report;
}

json_t *service_ask(gemmd_client *client, gemmd_code (*ask)(gemmd_client *, char **),
                    struct error *error)
{
    char *text;
    return service_ok(ask(client, &text), error) ? service_parse(text, error) : NULL;
}

json_t *service_report(const struct options *options, gemmd_code (*ask)(gemmd_client *, char **),
                       struct error *error)
{
    struct service service;
    json_t *report = service_connect(&service, options, false, error)
                         ? service_ask(service.client, ask, error)
                         : NULL;
    service_disconnect(&service);
    return report;
}

bool service_print_json(json_t *report, struct error *error)
{
    if (!report)
        return error_set(error, GEMMD_OUT_OF_MEMORY, "there is no memory for the report");
    json_dumpf(report, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
    putchar('\n');
    json_decref(report);
    return true;
}

json_t *service_json_shape(const struct matrix *matrix)
{
    uint64_t shape[MATRIX_MAX_RANK];
    json_t *array = json_array();
    for (size_t i = 0, rank = matrix_shape(matrix, shape); i < rank; i++)
        json_array_append_new(array, json_integer((json_int_t)shape[i]));
    return array;
}

gemmd_view service_view(const struct matrix *matrix)
{
    const struct view *view = &matrix->view;
    const uint64_t shape[] = {view->batch, view->rows, view->cols};
    const uint64_t strides[] = {view->batch_stride, view->row_stride, view->col_stride};
    gemmd_view result = {
        .data = matrix->data, .dtype = view->dtype, .rank = matrix->axes.batch ? 3 : 2};
    for (size_t i = 0, skipped = MATRIX_MAX_RANK - result.rank; i < result.rank; i++) {
        result.shape[i] = shape[skipped + i];
        result.strides[i] = (int64_t)strides[skipped + i];
    }
    return result;
}

bool service_open(gemmd_client *client, const char *name, gemmd_buffer **buffer,
                  struct matrix *matrix, struct error *error)
{
    if (!service_ok(gemmd_open(client, name + (name[0] == '@'), buffer), error))
        return false;
    gemmd_view view = gemmd_buffer_view(*buffer);
    struct source source = {.name = name, .error = error};
    uint64_t size;
    return matrix_describe(matrix, &source, stored_dtype(view.dtype), view.shape, view.rank, &size);
}

bool service_download(gemmd_client *client, gemmd_buffer *buffer, uint32_t flags,
                      struct matrix *matrix, struct error *error)
{
    if (!matrix_allocate(matrix, "the named matrix", error))
        return false;
    gemmd_view to = service_view(matrix), from = gemmd_buffer_view(buffer);
    from.flags |= flags;
    return service_ok(gemmd_copy(client, &to, &from), error);
}
