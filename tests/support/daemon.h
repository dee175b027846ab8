// Starts a real gemmd for a test, on a socket in a private folder, and asserts that it behaves. The
// daemon dies with the test. Its device is GEMMD_TEST_DEVICE, or the CPU, unless a flag names one.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

enum {
    DAEMON_PATH_SIZE = 108,
    DAEMON_PATIENCE_MS = 60000, // for anything that a test waits for
};

struct daemon {
    pid_t pid;
    char folder[64];
    char socket[DAEMON_PATH_SIZE];
    bool has_spare_device; // by GEMMD_TEST_DEVICE; raw clients, which may have to meet, ask for the
                           // first
    int notifications;     // where it reports as if to systemd
};

const char *daemon_test_device(void); // the first, if that is a list such as cpu,cpu
const char *daemon_test_device_twice(void);
bool daemon_on_gpu(void);
// A path relative to the test's own folder, such as "../bin/gemmd". Valid until the next call.
const char *daemon_find(const char *relative);

// Each takes more flags, ending with NULL, and returns when the daemon is ready.
struct daemon daemon_start(const char *flag, ...);
// The same, with the worker of mischief.h.
struct daemon daemon_start_mischievous(const char *flag, ...);

// The two halves of a start, for tests of starting: a folder, and a command that is run with its
// standard error in that folder's log.
struct daemon daemon_make_folder(void);
pid_t daemon_run(const struct daemon *daemon, const char *const *command);
// Once it is ready, its notices are refused until this is called.
void daemon_hear_notices(struct daemon *daemon);
// Waits for a notification that holds `text`, and skips those before it.
void daemon_await_notice(const struct daemon *daemon, const char *text);
// The status of a child as a shell gives it: 128 and the number for a signal.
int daemon_await_exit(pid_t pid);

bool daemon_has_logged(const struct daemon *daemon, const char *text);
void daemon_print_log(const struct daemon *daemon);

// Each removes the folder. The first sends SIGTERM, and asserts a clean exit.
void daemon_stop(struct daemon *daemon);
void daemon_kill(struct daemon *daemon);
void daemon_remove_folder(struct daemon *daemon);
