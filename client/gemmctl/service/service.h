// gemmctl's connection to a daemon, which may be a private one that it started. The struct owns
// both.
#pragma once

#include <gemmd.h>
#include <jansson.h>
#include <limits.h>
#include <sys/types.h>

#include "matrix/matrix.h"
#include "terminal/bar.h"
#include "terminal/options.h"

enum {
    SERVICE_PATH_SIZE = PATH_MAX + sizeof "gemmd",
};

struct service {
    gemmd_client *client;
    pid_t private_daemon; // or 0
    struct bar *bar;      // drawn while a call waits, or NULL
    bool has_waited;
};

// Heeds --socket and --device. If no socket is named and none is held, `may_start` starts a private
// daemon.
bool service_connect(struct service *service, const struct options *given, bool may_start,
                     struct error *error);
void service_disconnect(struct service *service);
// The program beside this one, else the one on PATH.
void service_find_daemon(char path[SERVICE_PATH_SIZE]);

// Whether a call of the library succeeded. If not, `error` has its message.
bool service_ok(gemmd_code code, struct error *error);

// Takes and frees the text of a report. The caller owns the result; NULL on failure.
json_t *service_parse(char *text, struct error *error);
// Asks for one of the library's reports. The caller owns the result; NULL on failure.
json_t *service_ask(gemmd_client *client, gemmd_code (*ask)(gemmd_client *, char **),
                    struct error *error);
// The same on a connection of its own.
json_t *service_report(const struct options *options, gemmd_code (*ask)(gemmd_client *, char **),
                       struct error *error);
// Prints it, as ASCII, and releases it.
bool service_print_json(json_t *report, struct error *error);
// The extents of the matrix's axes, as an array.
json_t *service_json_shape(const struct matrix *matrix);

// The matrix's elements, as the library takes them.
gemmd_view service_view(const struct matrix *matrix);
// Opens a named matrix, and describes it as one without data. `name` may start with @.
bool service_open(gemmd_client *client, const char *name, gemmd_buffer **buffer,
                  struct matrix *matrix, struct error *error);
// Fetches the elements of one that service_open described.
bool service_download(gemmd_client *client, gemmd_buffer *buffer, uint32_t flags,
                      struct matrix *matrix, struct error *error);
