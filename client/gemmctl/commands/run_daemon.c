#include "run_daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "service/service.h"

enum {
    PASSED_DESCRIPTOR = 3,
};

// It gets a session of its own, so that it is still there for a command that catches Ctrl-C.
static _Noreturn void run_daemon_execute(int listener)
{
    char program[SERVICE_PATH_SIZE];
    service_find_daemon(program);
    unsetenv("NOTIFY_SOCKET"); // which would be the command's
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGXFSZ, SIG_IGN);
    if (dup2(listener, PASSED_DESCRIPTOR) >= 0 && fcntl(PASSED_DESCRIPTOR, F_SETFD, 0) == 0) {
        dup2(STDERR_FILENO, STDOUT_FILENO);
        closefrom(PASSED_DESCRIPTOR + 1);
        execlp(program, program, "--serve-fd", "3", NULL);
    }
    fprintf(stderr, "gemmctl: cannot start %s: %s\n", program, strerror(errno));
    _exit(EXIT_FAILURE);
}

static void run_daemon_remove_folder(const struct run_daemon *daemon)
{
    unlink(daemon->address.sun_path);
    rmdir(daemon->folder);
}

// Waits for gemmctl to die.
static _Noreturn void run_daemon_sweep(const struct run_daemon *daemon, pid_t parent)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    closefrom(0);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    while (getppid() == parent)
        sigwaitinfo(&all, NULL);
    run_daemon_remove_folder(daemon);
    _exit(EXIT_SUCCESS);
}

bool run_daemon_start(struct run_daemon *daemon, struct error *error)
{
    // Not in TMPDIR: a batch job's is often too long for a socket, or on a shared file system.
    *daemon = (struct run_daemon){.folder = "/tmp/gemmd-run-XXXXXX", .address.sun_family = AF_UNIX};
    if (!mkdtemp(daemon->folder)) {
        daemon->folder[0] = '\0';
        return error_from_errno(error, "cannot make a folder in /tmp");
    }
    snprintf(daemon->address.sun_path, sizeof daemon->address.sun_path, "%s/socket",
             daemon->folder);
    pid_t parent = getpid();
    daemon->sweeper = fork(); // We can do without.
    if (daemon->sweeper == 0)
        run_daemon_sweep(daemon, parent);
    if (daemon->sweeper > 0) // so that it outlives a kill of the whole job
        setpgid(daemon->sweeper, daemon->sweeper);

    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0)
        return error_from_errno(error, "cannot make a socket");

    pid_t pid = -1;
    if (bind(listener, (struct sockaddr *)&daemon->address, sizeof daemon->address) == 0 &&
        listen(listener, SOMAXCONN) == 0)
        pid = fork();
    if (pid == 0)
        run_daemon_execute(listener);
    if (pid < 0)
        error_from_errno(error, "cannot start a daemon at %s", daemon->address.sun_path);
    else
        daemon->pid = pid;
    close(listener); // so that a daemon which fails leaves nobody waiting
    return pid > 0;
}

static void run_daemon_kill(pid_t pid)
{
    if (pid > 0) {
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
    }
}

// It keeps nothing, so there is nothing to drain. Its workers die with it.
void run_daemon_stop(struct run_daemon *daemon)
{
    run_daemon_kill(daemon->pid);
    if (daemon->folder[0])
        run_daemon_remove_folder(daemon);
    run_daemon_kill(daemon->sweeper);
}
