// Whose turn it is on a busy device. Another test's daemon on the same GPU would upset that.
#include <criterion/criterion.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "support/raw.h"

enum {
    ALICE = 61001,
    BOB = 61002,
};

// A product of some twenty slices.
static uint64_t large_side(void)
{
    return daemon_on_gpu() ? 8192 : 1024;
}

static void send_large_jobs(struct raw *raw, struct raw_matrix input, uint64_t rows, unsigned count,
                            int priority)
{
    struct raw_matrix a = input, d = raw_device(raw, rows, input.cols, 0);
    a.spec.layout = d.spec.layout;
    struct request request = raw_gemm(a, input, d);
    request.priority = priority;
    while (count-- > 0)
        raw_queue(raw, request, -1);
}

// The clients that are listed after the observer, which is the newest, in the order of their age.
static double read_times(struct raw *observer, double *times, unsigned count)
{
    double total = 0;
    raw_call(observer, raw_request(OP_STATUS));
    for (unsigned i = 0; i < count; i++) {
        char path[32];
        snprintf(path, sizeof path, "clients.%u.device_us", count - i);
        total += times[i] = raw_reported(observer, path);
    }
    return total;
}

// Of the device's time, while it does about 200 slices.
static void measure_shares(const struct daemon *gemmd, struct raw *clients, double *shares,
                           unsigned count)
{
    struct raw observer = raw_connect(gemmd);
    double start[4], slice = daemon_on_gpu() ? 1000 : 10000;
    pid_t worker = raw_await_worker(&observer);
    kill(worker, SIGSTOP);
    for (unsigned i = 0; i < count; i++)
        raw_call(&clients[i], raw_request(OP_STATUS));
    double before = read_times(&observer, start, count), total;
    kill(worker, SIGCONT);
    while ((total = read_times(&observer, shares, count) - before) < 200 * slice)
        usleep(2000);
    for (unsigned i = 0; i < count; i++)
        shares[i] = (shares[i] - start[i]) / total;
    raw_close(&observer);
}

TestSuite(turns, .timeout = 200);

Test(turns, time_is_shared_between_users_and_then_between_their_connections)
{
    struct daemon gemmd = daemon_start(NULL);
    struct raw clients[] = {raw_connect_as(&gemmd, ALICE), raw_connect_as(&gemmd, BOB),
                            raw_connect_as(&gemmd, BOB)};
    uint64_t side = large_side();
    for (unsigned i = 0; i < 3; i++)
        send_large_jobs(&clients[i], raw_device(&clients[i], side, side, 0),
                        i == 2 ? side / 2 : side, 200, i > 0 ? 5 : 0);
    double shares[3];
    measure_shares(&gemmd, clients, shares, 3);
    cr_expect_float_eq(shares[0], 0.5, 0.05, "%g", shares[0]);
    cr_expect_float_eq(shares[1], 0.25, 0.025, "%g", shares[1]);
    cr_expect_float_eq(shares[2], 0.25, 0.025, "%g", shares[2]);
    raw_close_all(clients, 3);
    daemon_stop(&gemmd);
}

Test(turns, small_jobs_do_not_wait_for_eighteen_large_ones)
{
    enum {
        LARGE = 18
    };
    struct daemon gemmd = daemon_start(NULL);
    struct raw small = raw_connect(&gemmd), large[LARGE];
    uint64_t side = 2 * large_side();
    struct raw_matrix input = raw_publish(&small, "input", side, side, 0);
    for (unsigned i = 0; i < LARGE; i++) {
        large[i] = raw_connect(&gemmd);
        send_large_jobs(&large[i], input, side / 4, 1, 0);
    }
    for (unsigned i = 0; i < LARGE; i++)
        raw_flush(&large[i]);
    raw_await_status(&small, "jobs.active", LARGE);
    for (unsigned i = 0; i < 5; i++)
        raw_check_service(&small);
    cr_assert_gt(raw_status(&small, "jobs.active"), LARGE / 2.0);
    raw_close_all(large, LARGE);
    raw_close(&small);
    daemon_stop(&gemmd);
}
