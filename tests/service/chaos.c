// Clients do checked work while workers and clients are killed at random. GEMMD_CHAOS_SECONDS says
// for how long, and GEMMD_CHAOS_SEED chooses the work and the victims.
#include "chaos.h"

#include <criterion/criterion.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "support/footprint.h"
#include "support/raw.h"
#include "support/seeded.h"

enum {
    CLIENTS = 6,
    DEFAULT_SECONDS = 3,
    LEAST_KILLS = 3, // of workers, however long they take to start
    LONGEST_PAUSE_US = 80000,
};

static uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

static pid_t start_client(const struct daemon *gemmd, uint64_t seed, struct chaos_tally *tally)
{
    pid_t pid = fork();
    cr_assert_geq(pid, 0);
    if (pid > 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    _exit(chaos_client_run(gemmd->socket, seed, tally) ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void expect_exit(const struct daemon *gemmd, pid_t client, int expected)
{
    int status = daemon_await_exit(client);
    if (status != expected)
        daemon_print_log(gemmd);
    cr_assert_eq(status, expected, "a client ended with %d (%d is a hang)", status, 128 + SIGALRM);
}

static bool has_seen_all_work(const struct chaos_tally *tally)
{
    return tally->right[CHAOS_CHAIN] > 0 && tally->right[CHAOS_STREAMED] > 0 &&
           tally->right[CHAOS_SKINNY] > 0;
}

// It has no time-out, as its length is the caller's choice, but every wait in it is bounded.
Test(chaos, no_wrong_result_no_hang_and_nothing_left_behind)
{
    uint64_t random = setting("GEMMD_CHAOS_SEED", 1);
    struct daemon gemmd = daemon_start("--pool-size", "16M", "--slab-timeout", "0.1", NULL);
    struct raw observer = raw_connect(&gemmd);
    cr_assert(chaos_publish_shift(gemmd.socket));
    raw_await_status(&observer, "connections", 1);
    struct footprint start = footprint_take(&gemmd, &observer);
    struct chaos_tally *tally =
        mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t clients[CLIENTS];
    for (unsigned i = 0; i < CLIENTS; i++)
        clients[i] = start_client(&gemmd, seeded_next(&random), tally);

    time_t end = time(NULL) + (time_t)setting("GEMMD_CHAOS_SECONDS", DEFAULT_SECONDS);
    unsigned worker_kills = 0, client_kills = 0;
    while (time(NULL) < end || worker_kills < LEAST_KILLS || !has_seen_all_work(tally)) {
        cr_assert_lt(time(NULL), end + DAEMON_PATIENCE_MS / 500, "the clients get nothing done");
        usleep((useconds_t)seeded_below(&random, LONGEST_PAUSE_US));
        if (seeded_one_in(&random, 3)) {
            kill(raw_await_worker(&observer), SIGKILL);
            raw_await_status(&observer, "workers.0.restarts", ++worker_kills);
            if (!seeded_one_in(&random, 4))
                raw_await_worker(&observer);
            continue;
        }
        pid_t *victim = &clients[seeded_below(&random, CLIENTS)];
        kill(*victim, SIGKILL);
        expect_exit(&gemmd, *victim, 128 + SIGKILL);
        *victim = start_client(&gemmd, seeded_next(&random), tally);
        client_kills++;
    }
    tally->stop = true;
    for (unsigned i = 0; i < CLIENTS; i++)
        expect_exit(&gemmd, clients[i], EXIT_SUCCESS);

    raw_check_service(&observer);
    footprint_await(&gemmd, &observer, &start);
    cr_assert_eq(raw_status(&observer, "workers.0.restarts"), worker_kills);
    cr_log_info("killed %u workers and %u clients; right: %lu chains, %lu streamed, %lu skinny; "
                "%lu failed; %.0f jobs ran again, %.0f were merged",
                worker_kills, client_kills, tally->right[CHAOS_CHAIN], tally->right[CHAOS_STREAMED],
                tally->right[CHAOS_SKINNY], tally->failed, raw_reported(&observer, "jobs.rerun"),
                raw_reported(&observer, "jobs.merged"));
    raw_close(&observer);
    daemon_stop(&gemmd);
}
