// Many clients, users and devices.
#include <criterion/criterion.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "support/raw.h"

enum {
    ALICE = 61001,
    BOB = 61002,
};

TestSuite(sharing, .timeout = 200);

// Rows of A differ from client to client, and the last asks for another alpha.
Test(sharing, waiting_jobs_against_one_name_are_merged)
{
    enum {
        CLIENTS = 8,
        K = 300,
        N = 200
    };
    struct daemon gemmd = daemon_start(NULL);
    struct raw clients[CLIENTS];
    struct raw_matrix a[CLIENTS], d[CLIENTS];
    for (unsigned i = 0; i < CLIENTS; i++) {
        clients[i] = raw_connect(&gemmd);
        a[i] = (i % 2 ? raw_host : raw_device)(&clients[i], i + 1, K, (float)i + 1);
        d[i] = (i % 3 ? raw_host : raw_device)(&clients[i], i + 1, N, 0);
        cr_assert(raw_holds(&clients[i], a[i], (float)i + 1) && raw_holds(&clients[i], d[i], 0));
    }
    struct raw_matrix weights = raw_publish(&clients[0], "weights", K, N, 2);
    pid_t worker = raw_await_worker(&clients[0]);
    kill(worker, SIGSTOP);
    uint64_t ids[CLIENTS];
    for (unsigned i = 0; i < CLIENTS; i++) {
        struct request request = raw_gemm(a[i], weights, d[i]);
        request.options.alpha.real = i + 1 == CLIENTS ? 2 : 1;
        ids[i] = raw_send(&clients[i], request);
        raw_await_status(&clients[i], "jobs.active", i + 1);
    }
    kill(worker, SIGCONT);
    for (unsigned i = 0; i < CLIENTS; i++) {
        RAW_OK(raw_await(&clients[i], ids[i]));
        cr_expect(
            raw_holds(&clients[i], d[i], (float)((i + 1) * 2 * K * (i + 1 == CLIENTS ? 2 : 1))));
    }
    cr_assert_eq(raw_status(&clients[0], "jobs.merges"), 1);
    cr_assert_eq(raw_status(&clients[0], "jobs.merged"), CLIENTS - 3);
    raw_close_all(clients, CLIENTS);
    daemon_stop(&gemmd);
}

Test(sharing, reproducible_jobs_keep_their_bits_when_merged)
{
    enum {
        CLIENTS = 6,
        K = 1000,
        N = 130
    };
    struct daemon gemmd = daemon_start(NULL);
    struct raw clients[CLIENTS];
    for (unsigned i = 0; i < CLIENTS; i++)
        clients[i] = raw_connect(&gemmd);
    struct raw_matrix weights = raw_device(&clients[0], K, N, 0), b = raw_inline(K, N, 0);
    struct raw_matrix a = raw_inline(1, K, 0);
    for (unsigned i = 0; i < K * N; i++)
        a.values[i % K] = b.values[i] = 1 / (float)(i % 977 + 3) - 0.004F;
    RAW_OK(raw_call(&clients[0], raw_copy(weights, b)));
    RAW_OK(raw_call(&clients[0], raw_about(OP_PUBLISH, weights, "weights")));
    struct request request = raw_gemm(a, raw_named("weights"), RAW_CHUNKS);
    request.options.reproducible = true;
    RAW_OK(raw_call(&clients[0], request));

    pid_t worker = raw_await_worker(&clients[0]);
    kill(worker, SIGSTOP);
    uint64_t ids[CLIENTS];
    for (unsigned i = 1; i < CLIENTS; i++)
        ids[i] = raw_send(&clients[i], request);
    raw_await_status(&clients[0], "jobs.active", CLIENTS - 1);
    kill(worker, SIGCONT);
    for (unsigned i = 1; i < CLIENTS; i++) {
        RAW_OK(raw_await(&clients[i], ids[i]));
        cr_expect_arr_eq(clients[i].chunks, clients[0].chunks, N * sizeof(float));
    }
    cr_assert_geq(raw_status(&clients[0], "jobs.merged"), 2);
    raw_close_all(clients, CLIENTS);
    daemon_stop(&gemmd);
}

Test(sharing, names_are_their_owners_unless_shared)
{
    struct daemon gemmd = daemon_start(NULL);
    struct raw alice = raw_connect_as(&gemmd, ALICE), bob = raw_connect_as(&gemmd, BOB);
    struct raw root = raw_connect(&gemmd);
    raw_publish(&alice, "secret", 2, 2, 1);
    struct raw_matrix open = raw_device(&alice, 2, 2, 2), bobs = raw_device(&bob, 2, 2, 3);
    struct request share = raw_about(OP_PUBLISH, open, "open");
    share.shared = true;
    RAW_OK(raw_call(&alice, share));

    RAW_EXPECT(raw_call(&bob, raw_copy(RAW_CHUNKS, raw_named("open"))), GEMMD_NOT_FOUND, "");
    RAW_EXPECT(raw_call(&bob, raw_copy(RAW_CHUNKS, raw_named("61001/secret"))),
               GEMMD_PERMISSION_DENIED, "not shared");
    open.spec = raw_named("61001/open").spec;
    cr_assert(raw_holds(&bob, open, 2));
    RAW_OK(raw_call(&bob, raw_request(OP_LIST)));
    cr_assert_eq(raw_reported(&bob, "names"), 1);
    struct request list_all = raw_request(OP_LIST);
    RAW_OK(raw_call(&root, list_all));
    cr_assert_eq(raw_reported(&root, "names"), 1);
    list_all.all = true;
    RAW_OK(raw_call(&root, list_all));
    cr_assert_eq(raw_reported(&root, "names"), 2);
    RAW_EXPECT(raw_call(&bob, list_all), GEMMD_PERMISSION_DENIED, "only root");
    struct request tune = raw_request(OP_TUNE);
    tune.subject = (struct bytes){"save", strlen("save")};
    RAW_OK(raw_call(&root, tune));
    RAW_EXPECT(raw_call(&bob, tune), GEMMD_PERMISSION_DENIED, "may tune");
    RAW_EXPECT(raw_call(&bob, raw_copy(open, bobs)), GEMMD_PERMISSION_DENIED, "read-only");
    RAW_EXPECT(raw_call(&bob, raw_about(OP_PUBLISH, bobs, "61001/open")), GEMMD_PERMISSION_DENIED,
               "replace");
    RAW_EXPECT(raw_call(&bob, raw_about(OP_REMOVE, bobs, "61001/open")), GEMMD_PERMISSION_DENIED,
               "remove");
    cr_assert(raw_holds(&alice, open, 2));
    RAW_OK(raw_call(&root, raw_about(OP_REMOVE, bobs, "61001/open")));
    cr_assert_eq(raw_status(&root, "names"), 1);
    raw_close_all((struct raw[]){alice, bob, root}, 3);
    daemon_stop(&gemmd);
}

Test(sharing, jobs_go_where_their_operands_are_and_one_devices_death_spares_the_other)
{
    struct daemon gemmd = daemon_start("--device", daemon_test_device_twice(), NULL);
    struct raw first = raw_connect(&gemmd), second = raw_connect(&gemmd);
    cr_assert(first.greeting.home == 0 && second.greeting.home == 1);
    struct raw_matrix near = raw_device(&first, 4, 4, 1),
                      far = raw_publish(&second, "far", 4, 4, 2);
    struct raw_matrix bridge = raw_host(&first, 4, 4, 0);

    uint64_t here = raw_queue(&first, raw_gemm(near, near, bridge), -1);
    cr_assert_eq(RAW_OK(raw_call(&first, raw_gemm(bridge, far, RAW_CHUNKS)))->reply.device, 1);
    cr_assert(raw_chunks_hold(&first, 16, 32));
    cr_assert_eq(RAW_OK(raw_await(&first, here))->reply.device, 0);
    RAW_OK(raw_call(&first, raw_gemm(near, far, RAW_CHUNKS)));
    cr_assert(raw_chunks_hold(&first, 16, 8));

    kill(raw_await_worker(&first), SIGKILL);
    raw_await_status(&second, "workers.0.restarts", 1);
    cr_assert(raw_holds(&second, far, 2) && raw_holds(&first, near, 1));
    cr_assert_eq(raw_status(&second, "workers.1.restarts"), 0);
    raw_close_all((struct raw[]){first, second}, 2);
    daemon_stop(&gemmd);
}
