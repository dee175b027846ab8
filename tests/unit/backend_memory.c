// Everything but products, against whichever back end the program links.
#include <criterion/criterion.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backend/host_memory.h"
#include "support/copy_trial.h"
#include "support/fixture.h"
#include "support/seeded.h"

enum {
    MOST_COPIES = 40,
    SIZE = 8 << 20,
};

#define MUST(call) cr_assert(call, "%s", error.message)

TestSuite(memory, .timeout = 120);

// Both ends of every copy are in one image, which the host and the slab each hold.
static bool run_copies(struct fixture *fixture, const struct copy_trial *trial, enum copy_kind kind)
{
    struct error error;
    fixture_reserve(fixture, trial->size);
    memcpy(fixture->host, trial->before, trial->size);
    fixture_upload(fixture, trial->size);

    uint64_t host = (uint64_t)fixture->host;
    struct copy copies[MOST_COPIES];
    for (size_t i = 0; i < trial->count; i++) {
        copies[i] = trial->copies[i];
        copies[i].from.start += kind == COPY_UPLOAD ? host : fixture->slab.address;
        copies[i].to.start += kind == COPY_DOWNLOAD ? host : fixture->slab.address;
    }
    if (!backend_copy(fixture->backend, fixture->stream, kind, copies, trial->count, &error) ||
        !fixture_wait(fixture, &error)) {
        copy_trial_print(trial, 0, stderr);
        cr_assert_fail("copy of kind %d: %s", kind, error.message);
    }
    if (kind != COPY_DOWNLOAD)
        fixture_download(fixture, trial->size);
    MUST(fixture_wait(fixture, &error));
    return copy_trial_check(trial, fixture->host, stderr);
}

Test(memory, copies_of_every_kind_move_their_views_and_nothing_else)
{
    struct fixture fixture = fixture_open();
    uint64_t state = 1;
    for (enum copy_kind kind = COPY_UPLOAD; kind <= COPY_ON_DEVICE; kind++) {
        unsigned failures = 0;
        for (unsigned i = 0; i < 300 && failures < 4; i++) {
            size_t count = i % 10 == 0 ? 1 + seeded_below(&state, MOST_COPIES) : 1;
            struct copy_trial trial = copy_trial_make(&state, count, i % 25 == 1 ? 1100 : 140);
            fixture.stream = i % BACKEND_STREAMS;
            failures += !run_copies(&fixture, &trial, kind);
            copy_trial_free(&trial);
        }
        cr_expect_eq(failures, 0, "copies of kind %d are wrong", kind);
    }
    fixture_close(&fixture);
}

// The view goes to the device from where it lies, and comes back to the same place.
static void cross_sections(struct fixture *fixture, unsigned char *host, struct view view)
{
    struct error error;
    struct view packed = view_packed(GEMMD_I8, 1, view.rows, view.cols, VIEW_ROW_MAJOR);
    uint64_t first = view.start, wrong = 0;
    view.start += (uint64_t)host;
    packed.start = fixture->slab.address;
    for (uint64_t i = 0; i < SIZE; i++)
        host[i] = (unsigned char)(seeded_hash(i) | 1);
    MUST(backend_copy(fixture->backend, fixture->stream, COPY_UPLOAD, &(struct copy){packed, view},
                      1, &error));
    MUST(fixture_wait(fixture, &error));
    memset(host, 0, SIZE);
    MUST(backend_copy(fixture->backend, fixture->stream, COPY_DOWNLOAD,
                      &(struct copy){view, packed}, 1, &error));
    MUST(fixture_wait(fixture, &error));
    for (uint64_t i = 0; i < SIZE; i++) {
        bool is_inside = i >= first && (i - first) / view.row_stride < view.rows &&
                         (i - first) % view.row_stride < view.cols;
        wrong += host[i] != (is_inside ? (unsigned char)(seeded_hash(i) | 1) : 0);
    }
    cr_expect_eq(wrong, 0, "from byte %ju, %ju rows", (uintmax_t)first, (uintmax_t)view.rows);
}

Test(memory, a_copy_may_reach_across_two_pinned_sections)
{
    // Start, rows, columns and pitch. The sections meet in the one line; in a line; between two
    // lines; where one ends; and in a copy so small that a kernel makes it.
    static const uint64_t cases[][4] = {
        {SIZE / 4 + 3, 1, SIZE / 2, SIZE / 2}, {SIZE / 4 - 100, 1000, 3000, 4096},
        {SIZE / 4 + 50, 1000, 3000, 4096},     {SIZE / 4 + 1096, 1000, 3000, 4096},
        {SIZE / 2 - 500, 10, 90, 101},
    };
    struct error error;
    struct fixture fixture = fixture_open();
    fixture_reserve(&fixture, SIZE);
    size_t size = HOST_SECTION_SIZE + SIZE;
    unsigned char *room =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(room, MAP_FAILED);
    unsigned char *host = room + host_section_rest((uint64_t)room + SIZE / 2);
    MUST(backend_pin(fixture.backend, host, SIZE / 2, &error));
    MUST(backend_pin(fixture.backend, host + SIZE / 2, SIZE / 2, &error));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct view view = view_packed(GEMMD_I8, 1, cases[i][1], cases[i][2], VIEW_ROW_MAJOR);
        view.start = cases[i][0];
        view.row_stride = cases[i][3];
        cross_sections(&fixture, host, view);
    }
    backend_unpin(fixture.backend, host);
    backend_unpin(fixture.backend, host + SIZE / 2);
    munmap(room, size);
    fixture_close(&fixture);
}

static void upload_noise(struct fixture *fixture)
{
    fixture_reserve(fixture, SIZE);
    for (uint64_t i = 0; i < SIZE; i++)
        fixture->host[i] = (unsigned char)(seeded_hash(i) | 1);
    fixture_upload(fixture, SIZE);
}

static uint64_t checksum(struct fixture *fixture, uint64_t address, uint64_t size)
{
    struct error error;
    fixture->words[1] = fixture->signals; // whatever it held must not matter
    MUST(backend_checksum(fixture->backend, fixture->stream, address, size, &fixture->words[1],
                          &error));
    MUST(fixture_wait(fixture, &error));
    return fixture->words[1];
}

static void check_zero(struct fixture *fixture)
{
    static const uint64_t ranges[][2] = {{0, 0}, {256, 256}, {1, 1}, {3, 1001}, {512, SIZE / 2}};
    struct error error;
    for (size_t r = 0; r < LENGTH_OF(ranges); r++) {
        uint64_t first = ranges[r][0];
        upload_noise(fixture);
        MUST(backend_zero(fixture->backend, fixture->stream, fixture->slab.address + first,
                          ranges[r][1], &error));
        fixture_download(fixture, SIZE);
        MUST(fixture_wait(fixture, &error));
        uint64_t wrong = 0;
        for (uint64_t i = 0; i < SIZE; i++)
            wrong += (fixture->host[i] == 0) != (i >= first && i < first + ranges[r][1]);
        cr_expect_eq(wrong, 0, "range %zu", r);
    }
}

static void check_checksum(struct fixture *fixture)
{
    upload_noise(fixture);
    uint64_t address = fixture->slab.address;
    uint64_t whole = checksum(fixture, address, SIZE);
    uint64_t most = checksum(fixture, address, SIZE - 16);
    static const uint64_t places[] = {0, 4099, SIZE / 2 + 7, SIZE - 1};
    for (size_t i = 0; i < LENGTH_OF(places); i++) {
        fixture->host[places[i]] ^= 0x80;
        fixture_upload(fixture, SIZE);
        cr_expect_neq(checksum(fixture, address, SIZE), whole, "one bit, case %zu", i);
        cr_expect_eq(checksum(fixture, address, SIZE - 16) == most, places[i] >= SIZE - 16);
        fixture->host[places[i]] ^= 0x80;
    }
    fixture_upload(fixture, SIZE);
    cr_expect_eq(checksum(fixture, address, SIZE), whole);

    unsigned char piece[16];
    memcpy(piece, fixture->host, 16);
    memcpy(fixture->host, fixture->host + 4096, 16);
    memcpy(fixture->host + 4096, piece, 16);
    fixture_upload(fixture, SIZE);
    cr_expect_neq(checksum(fixture, address, SIZE), whole, "two pieces changed places");
}

Test(memory, zero_and_checksum_cover_exactly_their_range)
{
    struct fixture fixture = fixture_open();
    check_zero(&fixture);
    check_checksum(&fixture);
    fixture_close(&fixture);
}

static void check_signals(__typeof__(backend_signal) *give_signal)
{
    struct fixture fixture = fixture_open();
    struct error error;
    fixture_reserve(&fixture, SIZE);
    for (unsigned round = 0; round < 2 * BACKEND_STREAMS; round++) {
        memset(fixture.host, 1, SIZE);
        for (unsigned i = 0; i < 4; i++) // long enough for a stream that did not wait to get ahead
            fixture_upload(&fixture, SIZE);
        MUST(backend_zero(fixture.backend, fixture.stream, fixture.slab.address, 256, &error));
        fixture_download(&fixture, 128);
        MUST(give_signal(fixture.backend, fixture.stream, &fixture.words[1], round + 1, &error));
        while (__atomic_load_n(&fixture.words[1], __ATOMIC_ACQUIRE) != round + 1)
            if (!backend_is_healthy(fixture.backend, &error))
                cr_assert_fail("%s", error.message);
        cr_assert(fixture.host[0] == 0 && fixture.host[127] == 0 && fixture.host[128] == 1);

        fixture.stream = (fixture.stream + 1) % BACKEND_STREAMS;
        fixture_download(&fixture, 512);
        MUST(backend_finish(fixture.backend, fixture.stream, &error));
        cr_assert(fixture.host[255] == 0 && fixture.host[256] == 1);
    }
    MUST(backend_is_healthy(fixture.backend, &error));
    fixture_close(&fixture);
}

Test(memory, the_host_and_other_streams_see_all_that_came_before_a_signal)
{
    check_signals(backend_signal);
}

Test(memory, the_host_and_other_streams_see_all_that_came_before_a_signal_aside)
{
    check_signals(backend_signal_aside);
}

Test(memory, signals_aside_keep_their_order_and_are_given_once_a_stream_is_finished)
{
    struct fixture fixture = fixture_open();
    struct error error;
    fixture_reserve(&fixture, SIZE);
    for (unsigned stream = 0; stream < BACKEND_STREAMS; stream++) {
        fixture.stream = stream;
        if (stream == 0) // which the last stream's signal must wait for too
            fixture_upload(&fixture, SIZE);
        MUST(backend_signal_aside(fixture.backend, stream, &fixture.words[1], stream + 1, &error));
    }
    MUST(backend_finish(fixture.backend, fixture.stream, &error));
    cr_assert_eq(__atomic_load_n(&fixture.words[1], __ATOMIC_ACQUIRE), BACKEND_STREAMS);
    fixture_close(&fixture);
}

Test(memory, a_slab_outlives_its_back_end)
{
    struct fixture fixture = fixture_open();
    struct error error;
    struct slab slab;
    int descriptor;
    MUST(backend_slab_create(fixture.backend, SIZE, &slab, &descriptor, &error));
    cr_expect_eq(slab.address % 256, 0);
    cr_expect_neq(ftruncate(descriptor, 0), 0, "whoever holds a slab can shrink it");
    upload_noise(&fixture);
    struct view bytes = view_packed(GEMMD_I8, 1, 1, SIZE, VIEW_ROW_MAJOR);
    struct copy copy = {bytes, bytes};
    copy.to.start = slab.address;
    copy.from.start = fixture.slab.address;
    MUST(backend_copy(fixture.backend, fixture.stream, COPY_ON_DEVICE, &copy, 1, &error));
    uint64_t sum = checksum(&fixture, fixture.slab.address, SIZE);
    backend_slab_unmap(fixture.backend, &slab);
    fixture_close(&fixture);

    fixture = fixture_open();
    MUST(backend_slab_map(fixture.backend, descriptor, SIZE, &slab, &error));
    cr_expect_eq(close(descriptor), 0);
    cr_expect_eq(checksum(&fixture, slab.address, SIZE), sum);
    backend_slab_unmap(fixture.backend, &slab);
    fixture_close(&fixture);
}

Test(memory, a_device_that_is_not_there_is_not_found)
{
    struct error error;
    cr_assert_null(backend_open(1000, &error));
    cr_expect_eq(error.code, GEMMD_NOT_FOUND, "%s", error.message);
}
