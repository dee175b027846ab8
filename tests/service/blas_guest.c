// libgemmd_blas as a guest: whatever a program does with its descriptors, limits and threads, it
// must end as it would alone.

#include <cblas.h>
#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "blas/courier.h"
#include "blas/tally.h"
#include "support/daemon.h"

static struct daemon service;
static struct tally *tally;

static void start(void)
{
    service = daemon_start(NULL);
    setenv("GEMMD_SOCKET", service.socket, 1);
    setenv("GEMMD_BLAS_MIN_FLOPS", "0", 1);
    tally = tally_create();
    cr_assert_not_null(tally);
}

TestSuite(blas_guest, .init = start, .timeout = 120);

static uint64_t calls(enum tally_outcome outcome)
{
    return tally_total(tally, outcome).calls;
}

// A program is a child that ends with the line of its first broken promise.
#define REQUIRE(condition) ((condition) ? (void)0 : _exit(__LINE__))

static void run_program(void (*program)(void))
{
    pid_t child = fork();
    if (child == 0) {
        program();
        _exit(0);
    }
    int status = daemon_await_exit(child);
    cr_assert_eq(status, 0, "the program ended with %d: a line, or 128 and a signal", status);
}

// Large enough to need staging memory.
static void multiply(void)
{
    enum {
        N = 500,
        K = 2
    };
    static double a[N * K], c[N * N];
    for (int i = 0; i < N * K; i++)
        a[i] = 3;
    errno = EDOM;
    cblas_dgemm(CblasColMajor, CblasNoTrans, CblasTrans, N, N, K, 1, a, N, a, N, 0, c, N);
    REQUIRE(errno == EDOM);
    for (int i = 0; i < N * N; i++) {
        REQUIRE(c[i] == 9 * K);
        c[i] = 0;
    }
}

static bool is_quiet(int descriptor)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, 0) == 0;
}

static void reuse_every_number(void)
{
    closefrom(3);
    multiply();
    closefrom(3);
    int ends[2];
    for (int number = 3; number < 65; number += 2)
        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && ends[0] == number);
    multiply();
    pid_t child = fork();
    if (child == 0)
        multiply();
    for (int number = 3; number < 65; number++)
        REQUIRE(is_quiet(number)); // A closed one, or one whose peer was, is not.
    REQUIRE(child == 0 || daemon_await_exit(child) == 0);
}

Test(blas_guest, descriptors_that_the_program_closes_and_reuses_stay_its_own)
{
    run_program(reuse_every_number);
    cr_assert_eq(calls(TALLY_OFFLOADED), 3);
    daemon_stop(&service);
}

static void count_on_the_lowest_numbers(void)
{
    closefrom(0);
    multiply();
    for (int number = 0; number < 1024; number++)
        REQUIRE(fcntl(number, F_GETFD) < 0);
}

Test(blas_guest, it_takes_no_number_that_the_program_could_be_given)
{
    run_program(count_on_the_lowest_numbers);
    cr_assert_eq(calls(TALLY_OFFLOADED), 1);
    daemon_stop(&service);
}

static void *keep_closing(void *unused)
{
    for (;;) {
        closefrom(3);
        sched_yield();
    }
    return unused;
}

static void close_during_calls(void)
{
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, keep_closing, NULL) == 0);
    for (int i = 0; i < 5; i++)
        multiply();
}

Test(blas_guest, a_thread_that_closes_descriptors_in_mid_call_disturbs_nothing)
{
    run_program(close_during_calls);
    cr_assert_eq(calls(TALLY_OFFLOADED), 5);
    daemon_stop(&service);
}

static void limit_file_sizes(void)
{
    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}) == 0);
    multiply();
    multiply();
}

Test(blas_guest, a_limit_on_file_sizes_raises_no_signal)
{
    run_program(limit_file_sizes);
    cr_assert_eq(calls(TALLY_OFFLOADED) + calls(TALLY_FAILED), 2);
    daemon_stop(&service);
}

static void replace_standard_error(void)
{
    int ends[2];
    REQUIRE(pipe(ends) == 0 && dup2(ends[1], STDERR_FILENO) == STDERR_FILENO);
    multiply();
    REQUIRE(is_quiet(ends[0]));
}

Test(blas_guest, its_notice_stays_out_of_a_file_that_has_become_descriptor_2)
{
    daemon_stop(&service);
    run_program(replace_standard_error);
    cr_assert_eq(calls(TALLY_NO_DAEMON), 1);
}

static unsigned idle_briefly(void)
{
    return 50;
}

static void note_leaving(void)
{
    raise(SIGUSR1); // which must go nowhere
    REQUIRE(fcntl(STDOUT_FILENO, F_GETFD) < 0);
}

static void do_nothing(void *context)
{
    (void)context;
}

static int last_words[2];

static void say_last_words(void)
{
    _exit(write(last_words[1], "!", 1) != 1);
}

static void end_before_the_courier(void)
{
    struct error error;
    REQUIRE(atexit(say_last_words) == 0);
    REQUIRE(courier_send(&(struct courier_errand){do_nothing, NULL, idle_briefly, note_leaving},
                         &error));
    pthread_exit(NULL);
}

Test(blas_guest, a_program_whose_threads_have_all_ended_exits_with_its_own_descriptors)
{
    cr_assert_eq(pipe(last_words), 0);
    run_program(end_before_the_courier);
    cr_assert_not(is_quiet(last_words[0]));
    daemon_stop(&service);
}
