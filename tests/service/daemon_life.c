// Starting and stopping, under systemd and without it.
#include <criterion/criterion.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "support/raw.h"

static pid_t run_gemmd(const struct daemon *gemmd, const char *flag, const char *value)
{
    return daemon_run(gemmd,
                      (const char *[]){daemon_find("../bin/gemmd"), "--socket", gemmd->socket,
                                       "--device", daemon_test_device(), flag, value, NULL});
}

static struct request small(void)
{
    return raw_gemm(raw_inline(2, 2, 1), raw_inline(2, 2, 1), RAW_CHUNKS);
}

// The job stays on the device until the worker gets SIGCONT.
static uint64_t hold_job(struct raw *client, pid_t *worker)
{
    raw_check_service(client);
    *worker = raw_await_worker(client);
    kill(*worker, SIGSTOP);
    uint64_t id = raw_send(client, small());
    raw_await_status(client, "workers.0.running", 1);
    return id;
}

TestSuite(life, .timeout = 120);

Test(life, wrong_usage_is_explained)
{
    static const char *const cases[][3] = {
        {"--pool-size", "lots", "not a size"}, {"--pool-size", "1K", "not between"},
        {"--max-in-flight", "1.5", "whole"},   {"--drain-timeout", "nan", "not between"},
        {"--device", "cuda", "--device"},      {"--device", "cpu,", "--device"},
        {"--serve-fd", "3", "not both"},       {"extra", NULL, "not an option"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct daemon gemmd = daemon_make_folder();
        cr_expect_eq(daemon_await_exit(run_gemmd(&gemmd, cases[i][0], cases[i][1])), 2);
        cr_expect(daemon_has_logged(&gemmd, cases[i][2]), "%s", cases[i][0]);
        daemon_remove_folder(&gemmd);
    }
}

Test(life, a_missing_gpu_is_an_error_if_named_and_the_cpu_if_not)
{
    struct daemon gemmd = daemon_make_folder();
    cr_assert_eq(daemon_await_exit(run_gemmd(&gemmd, "--device", "cuda:999")), 1);
    cr_assert(daemon_has_logged(&gemmd, "cannot use cuda:999"));
    cr_assert_neq(access(gemmd.socket, F_OK), 0);
    daemon_remove_folder(&gemmd);

    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    gemmd = daemon_start("--device", "auto", NULL);
    struct raw client = raw_connect(&gemmd);
    cr_assert_str_eq(client.greeting.devices[0].name, "cpu");
    cr_assert(daemon_has_logged(&gemmd, "no GPU"));
    raw_check_service(&client);
    raw_close(&client);
    daemon_stop(&gemmd);
}

Test(life, a_live_socket_is_refused_and_a_stale_one_replaced)
{
    struct daemon gemmd = daemon_start(NULL);
    cr_assert_eq(daemon_await_exit(run_gemmd(&gemmd, NULL, NULL)), 1);
    cr_assert(daemon_has_logged(&gemmd, "another daemon is listening"));

    prctl(PR_SET_CHILD_SUBREAPER, 1);
    struct raw client = raw_connect(&gemmd);
    pid_t worker;
    hold_job(&client, &worker);
    kill(gemmd.pid, SIGKILL);
    daemon_await_exit(gemmd.pid);
    cr_assert_not(raw_receive(&client), "a client of a dead daemon gets a hang-up");
    cr_assert_eq(daemon_await_exit(worker), 128 + SIGKILL);
    cr_assert_eq(access(gemmd.socket, F_OK), 0);
    raw_close(&client);

    daemon_hear_notices(&gemmd);
    gemmd.pid = run_gemmd(&gemmd, NULL, NULL);
    daemon_await_notice(&gemmd, "READY=1");
    client = raw_connect(&gemmd);
    raw_check_service(&client);
    raw_close(&client);
    daemon_stop(&gemmd);
}

Test(life, a_file_in_the_sockets_place_is_left_alone)
{
    struct daemon gemmd = daemon_make_folder();
    close(open(gemmd.socket, O_WRONLY | O_CREAT, 0600));
    cr_assert_eq(daemon_await_exit(run_gemmd(&gemmd, NULL, NULL)), 1);
    cr_assert(daemon_has_logged(&gemmd, "not a socket") && access(gemmd.socket, F_OK) == 0);
    daemon_remove_folder(&gemmd);
}

Test(life, sigterm_finishes_the_jobs_and_takes_no_more)
{
    struct daemon gemmd = daemon_start(NULL);
    struct raw client = raw_connect(&gemmd);
    pid_t worker;
    uint64_t id = hold_job(&client, &worker);
    daemon_hear_notices(&gemmd);
    kill(gemmd.pid, SIGTERM);
    daemon_await_notice(&gemmd, "STOPPING=1");
    RAW_EXPECT(raw_call(&client, small()), GEMMD_UNAVAILABLE, "stopping");
    cr_assert_neq(access(gemmd.socket, F_OK), 0);
    kill(worker, SIGCONT);
    RAW_OK(raw_await(&client, id));
    cr_assert(raw_chunks_hold(&client, 4, 2));
    RAW_EXPECT(raw_await_hang_up(&client), GEMMD_UNAVAILABLE, "stopped");
    cr_assert_eq(daemon_await_exit(gemmd.pid), 0);
    raw_close(&client);
    daemon_remove_folder(&gemmd);
}

Test(life, the_drain_is_bounded)
{
    struct daemon gemmd = daemon_start("--drain-timeout", "0.1", NULL);
    struct raw client = raw_connect(&gemmd);
    pid_t worker;
    hold_job(&client, &worker);
    daemon_stop(&gemmd);
    RAW_EXPECT(raw_await_hang_up(&client), GEMMD_UNAVAILABLE, "stopped");
    cr_assert_neq(kill(worker, 0), 0);
    raw_close(&client);
}

Test(life, it_feeds_the_watchdog)
{
    setenv("WATCHDOG_USEC", "300000", 1);
    struct daemon gemmd = daemon_start(NULL);
    daemon_hear_notices(&gemmd);
    daemon_await_notice(&gemmd, "WATCHDOG=1");
    daemon_await_notice(&gemmd, "WATCHDOG=1");
    daemon_stop(&gemmd);
}

// Passes a socket as systemd does, or as gemmctl does to a private daemon.
static pid_t run_with_socket(const struct daemon *gemmd, int socket, const char *script)
{
    char errors[DAEMON_PATH_SIZE];
    snprintf(errors, sizeof errors, "%s/log", gemmd->folder);
    pid_t pid = fork();
    if (pid > 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(open(errors, O_WRONLY | O_CREAT | O_CLOEXEC, 0600), STDERR_FILENO);
    dup2(fcntl(socket, F_DUPFD_CLOEXEC, 4), 3);
    execl("/bin/sh", "sh", "-c", script, daemon_find("../bin/gemmd"), daemon_test_device(), NULL);
    _exit(127);
}

Test(life, it_serves_a_socket_from_systemd_and_leaves_it_there)
{
    struct daemon gemmd = daemon_make_folder();
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, gemmd.socket, sizeof address.sun_path);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    cr_assert(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
              listen(listener, 1) == 0);
    gemmd.pid =
        run_with_socket(&gemmd, listener, "LISTEN_FDS=1 LISTEN_PID=$$ exec \"$0\" --device $1");
    struct raw client = raw_connect(&gemmd);
    raw_check_service(&client);
    raw_close(&client);
    kill(gemmd.pid, SIGTERM);
    cr_assert_eq(daemon_await_exit(gemmd.pid), 0);
    cr_assert_eq(access(gemmd.socket, F_OK), 0);
    close(listener);
    daemon_remove_folder(&gemmd);
}

Test(life, a_private_daemon_is_quiet_and_ends_with_its_connection)
{
    struct daemon gemmd = daemon_make_folder();
    int ends[2];
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    gemmd.pid = run_with_socket(&gemmd, ends[1], "exec \"$0\" --device $1 --serve-fd 3");
    close(ends[1]);
    struct raw client = raw_adopt(ends[0]);
    RAW_OK(raw_call(&client, raw_request(OP_HELLO)));
    raw_check_service(&client);
    raw_close(&client);
    cr_assert_eq(daemon_await_exit(gemmd.pid), 0);
    cr_assert_not(daemon_has_logged(&gemmd, "gemmd"));
    daemon_remove_folder(&gemmd);
}
