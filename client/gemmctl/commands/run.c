// gemmctl run: starts a command with the BLAS library preloaded, and reports where its calls went.

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "command.h"
#include "matrix/escape.h"
#include "run_daemon.h"
#include "run_report.h"
#include "service/service.h"

enum {
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
};

static bool run_prepend(const char *variable, const char *entry, struct error *error)
{
    const char *old = getenv(variable);
    char *list;
    if (asprintf(&list, "%s%s%s", entry, old && *old ? ":" : "", old ? old : "") < 0)
        return error_set(error, GEMMD_OUT_OF_MEMORY, "no memory to set %s", variable);
    bool ok = setenv(variable, list, 1) == 0;
    free(list);
    return ok || error_set(error, GEMMD_OUT_OF_MEMORY, "no memory to set %s", variable);
}

// The library's folder, as it lies in a build or as it is installed.
static bool run_find_folder(char folder[PATH_MAX], struct error *error)
{
    static const char *const choices[] = {"../lib", GEMMCTL_LIBRARY_FOLDER};
    char program[PATH_MAX], path[2 * PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return error_from_errno(error, "/proc/self/exe");
    *strrchr(program, '/') = '\0';

    for (size_t i = 0; i < sizeof choices / sizeof *choices; i++) {
        snprintf(path, sizeof path, "%s/%s/" GEMMCTL_BLAS_LIBRARY, program, choices[i]);
        if (access(path, R_OK) == 0) {
            *strrchr(path, '/') = '\0';
            if (realpath(path, folder))
                return true;
        }
    }
    return error_set(error, GEMMD_NOT_FOUND, "cannot find %s", path);
}

static bool run_preload(struct error *error)
{
    char folder[PATH_MAX], path[2 * PATH_MAX];
    // The library says the same to AddressSanitizer, but a program's own defaults replace that.
    if (!run_find_folder(folder, error) ||
        !run_prepend("ASAN_OPTIONS", "verify_asan_link_order=0", error))
        return false;
    if (strchr(folder, ':'))
        return error_set(error, GEMMD_UNSUPPORTED, "cannot preload from %s: it has a colon",
                         folder);
    // LD_PRELOAD splits at spaces too, and LD_LIBRARY_PATH does not.
    if (strchr(folder, ' '))
        return run_prepend("LD_LIBRARY_PATH", folder, error) &&
               run_prepend("LD_PRELOAD", GEMMCTL_BLAS_LIBRARY, error);
    snprintf(path, sizeof path, "%s/" GEMMCTL_BLAS_LIBRARY, folder);
    return run_prepend("LD_PRELOAD", path, error);
}

// As an absolute path, since the command may change its folder.
static bool run_name_socket(const char *socket, struct error *error)
{
    char folder[PATH_MAX] = "", path[2 * PATH_MAX];
    if (socket[0] != '/' && !getcwd(folder, sizeof folder))
        return error_from_errno(error, "the current folder");
    snprintf(path, sizeof path, "%s%s%s", folder, *folder ? "/" : "", socket);
    unsetenv("GEMMD_SOCKET");
    return run_prepend("GEMMD_SOCKET", path, error);
}

static _Noreturn void run_execute(char **command)
{
    execvp(command[0], command);
    int cause = errno;
    escape_line(stderr, "gemmctl: cannot run %s: %s", command[0], strerror(cause));
    _exit(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE);
}

// Passes signals on until the child ends. The terminal's keys reach it without our help.
static int run_await(pid_t child, const sigset_t *signals)
{
    int status;
    while (waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t info;
        int number = sigwaitinfo(signals, &info);
        if (number < 0 || number == SIGCHLD || info.si_pid == child)
            continue;
        // A hang-up is sent to the session's leader alone, which may be us.
        if (info.si_code != SI_KERNEL || number == SIGHUP)
            kill(child, number);
    }
    return status;
}

static bool run_command(char **command, int *status, struct error *error)
{
    // These stop and resume us along with the command, so that a shell sees its job stop.
    static const int job_control[] = {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT};
    sigset_t signals, inherited;
    sigfillset(&signals);
    for (size_t i = 0; i < sizeof job_control / sizeof *job_control; i++)
        sigdelset(&signals, job_control[i]);
    sigprocmask(SIG_BLOCK, &signals, &inherited);
    // While SIGCHLD is ignored, a child's exit status is thrown away.
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL);

    pid_t parent = getpid(), child = fork();
    if (child < 0)
        return error_from_errno(error, "cannot start a process");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL); // the one signal that we could not pass on
        if (getppid() != parent)
            raise(SIGKILL);
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &inherited, NULL);
        run_execute(command);
    }
    *status = run_await(child, &signals);
    return true;
}

static _Noreturn void run_end_like(int status)
{
    if (WIFEXITED(status))
        exit(WEXITSTATUS(status));

    int number = WTERMSIG(status);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0}); // Our core file would replace the command's.
    signal(number, SIG_DFL);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    exit(128 + number);
}

static bool run_lacks_daemon(const struct options *options)
{
    const char *named = getenv("GEMMD_SOCKET");
    if (named && *named)
        return false;
    struct service service;
    struct error error;
    bool absent =
        !service_connect(&service, options, false, &error) && error.code == GEMMD_UNAVAILABLE;
    service_disconnect(&service);
    if (absent)
        fputs("gemmctl: no gemmd is running; starting a private one for this command\n", stderr);
    return absent;
}

// A command can do without a daemon, so one that cannot be started stops nothing.
static bool run_choose_daemon(const struct options *options, struct run_daemon *daemon,
                              struct error *error)
{
    if (options->socket && options->private_daemon)
        return error_set(error, GEMMD_INVALID_ARGUMENT, "give --socket or --private, not both");
    if (options->socket)
        return run_name_socket(options->socket, error);
    if (!options->private_daemon && !run_lacks_daemon(options))
        return true;
    if (run_daemon_start(daemon, error))
        return run_name_socket(daemon->address.sun_path, error);
    if (!options->private_daemon)
        fprintf(stderr, "gemmctl: %s\n", error->message);
    return !options->private_daemon;
}

static bool run(const struct options *options, struct error *error)
{
    const struct tally *tally = tally_create();
    if (!tally)
        return error_from_errno(error, "cannot count the calls");

    struct run_daemon daemon = {0};
    int status = 0;
    bool ran = run_choose_daemon(options, &daemon, error) && run_preload(error) &&
               run_command(options->arguments, &status, error);
    run_daemon_stop(&daemon);
    if (!ran)
        return false;
    run_report(tally);
    run_end_like(status);
}

const struct command command_run = {
    .name = "run",
    .arguments = "-- COMMAND...",
    .fewest_arguments = 1,
    .most_arguments = INT_MAX,
    .option_groups = OPTIONS_RUN,
    .keeps_signals = true,
    .summary = "run a program with its large BLAS and LAPACK calls offloaded",
    .description =
        "Runs COMMAND, and sends its products and factorisations to the daemon where\n"
        "that is faster. The rest go to its own BLAS and LAPACK, as do all if the daemon\n"
        "fails or has no GPU. Then reports where the calls went, and ends as COMMAND did.\n"
        "If no daemon is running, a private one serves all of COMMAND's processes.\n\n"
        "With GEMMD_BLAS_MIN_FLOPS=N, every call of at least N operations goes.\n",
    .examples = "  gemmctl run -- python3 analysis.py\n"
                "  gemmctl run -- mpirun -n 16 ./app\n"
                "  GEMMD_BLAS_MIN_FLOPS=0 gemmctl run -- Rscript model.R\n",
    .run = run,
};
