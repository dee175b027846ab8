// Frames and descriptors that no library would send.
#include <criterion/criterion.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon_fixture.h"
#include "protocol/pack.h"
#include "support/raw.h"

static void start(void)
{
    daemon_fixture_connect(daemon_start(NULL));
}

static struct raw_answer *send_body(struct raw *raw, const void *body, uint32_t size)
{
    raw_write(raw, (uint32_t[]){size, 0}, FRAME_HEADER_SIZE);
    if (size > 0)
        raw_write(raw, body, size);
    cr_assert(raw_receive(raw));
    return &raw->answers[raw->last.id % RAW_ANSWERS];
}

static struct raw_answer *attach(int descriptor, uint64_t size)
{
    struct raw_answer *answer = raw_attach(&client, descriptor, size);
    close(descriptor);
    return answer;
}

TestSuite(frames, .timeout = 120);

Test(frames, the_documented_exchange_works_and_hello_comes_first_and_once)
{
    start();
    struct raw fresh = raw_open(&gemmd);
    RAW_EXPECT(raw_call(&fresh, raw_request(OP_STATUS)), GEMMD_PROTOCOL_ERROR, "hello must");
    struct request future = raw_request(OP_HELLO);
    future.version = 99;
    RAW_EXPECT(raw_call(&fresh, future), GEMMD_UNSUPPORTED, "speaks 1, not 99");
    RAW_OK(raw_call(&fresh, raw_request(OP_HELLO)));
    cr_assert_str_eq(fresh.greeting.devices[0].name, daemon_test_device());
    RAW_EXPECT(raw_call(&fresh, raw_request(OP_HELLO)), GEMMD_PROTOCOL_ERROR, "only once");

    struct raw_matrix a = raw_inline(2, 3, 1), b = raw_inline(1, 13, 0);
    for (int i = 0; i < 13; i++)
        b.values[i] = (float)i;
    b.spec.layout = (struct layout){GEMMD_F32, 2, true, {3, 4}, {1, 3}};
    b.spec.offset = 4;
    const struct reply *reply = &RAW_OK(raw_call(&fresh, raw_gemm(a, b, RAW_CHUNKS)))->reply;
    cr_assert(reply->layout.rank == 2 && reply->layout.shape[0] == 2 &&
              reply->layout.shape[1] == 4);
    cr_assert_arr_eq(fresh.chunks, ((float[]){6, 15, 24, 33, 6, 15, 24, 33}), 8 * sizeof(float));
    cr_assert_gt(reply->timing.compute_ns, 0);
    cr_assert_eq(reply->timing.copy_ns, 0, "so small a job is read where it lies");
    b.spec.data.size = 48;
    RAW_EXPECT(raw_call(&fresh, raw_gemm(a, b, RAW_CHUNKS)), GEMMD_INVALID_ARGUMENT,
               "b: the view ends at byte 52, but its data has 48");
    raw_close(&fresh);
    daemon_fixture_stop();
}

Test(frames, a_short_job_that_is_copied_reports_a_time_for_that)
{
    daemon_fixture_connect(daemon_start(NULL));
    struct request request =
        raw_gemm(raw_host(&client, 8, 300, 1), raw_host(&client, 300, 300, 1), RAW_CHUNKS);
    const struct timing *timing = &RAW_OK(raw_call(&client, request))->reply.timing;
    cr_assert(timing->copy_ns > 0 && timing->compute_ns > 0);
    daemon_fixture_stop();
}

Test(frames, a_body_that_is_no_request_gets_an_error_and_the_connection_goes_on)
{
    start();
    RAW_EXPECT(send_body(&client, "", 0), GEMMD_PROTOCOL_ERROR, "");
    RAW_EXPECT(send_body(&client, "\xc1", 1), GEMMD_PROTOCOL_ERROR, "");
    cr_assert_neq(send_body(&client, "\xdf\xff\xff\xff\xff", 5)->reply.code, GEMMD_OK);
    static const char deep[] = "\x81\xa1x\x91\x91\x91\x91\x91\x91\x91\x91\x91\x91\x01";
    RAW_EXPECT(send_body(&client, deep, sizeof deep - 1), GEMMD_LIMIT_EXCEEDED, "");
    cr_assert_geq(raw_status(&client, "limits.max-nesting.refusals"), 1);

    static const char unknown[] = "\x83\xa2op\xa6status\xa2id\x64\xa5gamma\x01";
    cr_assert_neq(send_body(&client, unknown, sizeof unknown - 1)->reply.code, GEMMD_OK);
    cr_assert_eq(client.last.id, 100);
    cr_assert_not_null(strstr(client.answers[100].message, "gamma"));
    daemon_fixture_stop();
}

Test(frames, a_broken_frame_ends_only_its_own_connection)
{
    start();
    struct raw huge = raw_connect(&gemmd), boastful = raw_connect(&gemmd);
    raw_write(&huge, (uint32_t[]){UINT32_MAX, 0}, FRAME_HEADER_SIZE);
    RAW_EXPECT(raw_await_hang_up(&huge), GEMMD_LIMIT_EXCEEDED, "4294967295");
    cr_assert_eq(raw_status(&client, "limits.max-frame.refusals"), 1);
    cr_assert(daemon_has_logged(&gemmd, "max-frame"));
    raw_write(&boastful, (uint32_t[]){4, 1, 0}, FRAME_HEADER_SIZE + 4);
    RAW_EXPECT(raw_await_hang_up(&boastful), GEMMD_PROTOCOL_ERROR, "descriptor");
    raw_close(&huge);
    raw_close(&boastful);
    daemon_fixture_stop();
}

Test(frames, a_client_that_sends_a_byte_at_a_time_holds_up_nobody)
{
    start();
    struct raw slow = raw_connect(&gemmd);
    uint64_t id =
        raw_queue(&slow, raw_gemm(raw_inline(1, 1, 2), raw_inline(1, 1, 3), RAW_CHUNKS), -1);
    for (; slow.writer.start < slow.writer.end; slow.writer.start++) {
        raw_write(&slow, slow.writer.bytes + slow.writer.start, 1);
        raw_check_service(&client);
    }
    RAW_OK(raw_await(&slow, id));
    cr_assert(raw_chunks_hold(&slow, 1, 6));
    raw_close(&slow);
    daemon_fixture_stop();
}

Test(frames, only_a_writable_memfd_that_cannot_shrink_is_attached)
{
    start();
    int ends[2];
    cr_assert_eq(pipe(ends), 0);
    close(ends[1]);
    RAW_EXPECT(attach(ends[0], 4096), GEMMD_INVALID_ARGUMENT, "F_SEAL_SHRINK");
    RAW_EXPECT(attach(open(gemmd.folder, O_RDONLY), 4096), GEMMD_INVALID_ARGUMENT, "memfd");
    RAW_EXPECT(attach(raw_memfd(4096, 0), 4096), GEMMD_INVALID_ARGUMENT, "F_SEAL_SHRINK");
    RAW_EXPECT(attach(raw_memfd(4096, F_SEAL_SHRINK | F_SEAL_WRITE), 4096), GEMMD_INVALID_ARGUMENT,
               "writing");
    RAW_EXPECT(attach(raw_memfd(4096, F_SEAL_SHRINK), 4097), GEMMD_INVALID_ARGUMENT, "4096 bytes");
    RAW_OK(attach(raw_memfd(4097, F_SEAL_SHRINK), 4097));
    cr_assert_eq(raw_status(&client, "host.pinned_bytes"), 4097);
    daemon_fixture_stop();
}

Test(frames, one_memfd_under_two_handles_is_one_memory)
{
    start();
    int memfd = raw_memfd(64, F_SEAL_SHRINK);
    struct raw_matrix one = raw_inline(4, 4, 0), other = one;
    one.spec.memory = other.spec.memory = MEMORY_BUFFER;
    one.spec.buffer = RAW_OK(attach(dup(memfd), 64))->reply.buffer;
    other.spec.buffer = RAW_OK(attach(memfd, 64))->reply.buffer;
    RAW_EXPECT(raw_call(&client, raw_gemm(one, one, other)), GEMMD_INVALID_ARGUMENT, "overlaps a");
    RAW_EXPECT(raw_call(&client, raw_copy(other, one)), GEMMD_INVALID_ARGUMENT, "overlaps");
    daemon_fixture_stop();
}

Test(frames, handles_are_private_to_their_connection)
{
    start();
    struct raw other = raw_connect(&gemmd);
    struct raw_matrix mine = raw_device(&client, 4, 4, 1);
    RAW_EXPECT(raw_call(&other, raw_copy(RAW_CHUNKS, mine)), GEMMD_NOT_FOUND, "from");
    RAW_EXPECT(raw_call(&other, raw_about(OP_FREE, mine, NULL)), GEMMD_NOT_FOUND, "no buffer");
    RAW_OK(raw_call(&client, raw_about(OP_FREE, mine, NULL)));
    raw_device(&client, 4, 4, 0);
    RAW_EXPECT(raw_call(&client, raw_copy(RAW_CHUNKS, mine)), GEMMD_NOT_FOUND, "from");
    raw_close(&other);
    daemon_fixture_stop();
}

Test(frames, absurd_sizes_are_refused)
{
    start();
    RAW_EXPECT(raw_call(&client, raw_allocate(UINT64_MAX)), GEMMD_OUT_OF_MEMORY, "");
    RAW_EXPECT(raw_call(&client, raw_allocate(UINT64_C(1) << 59)), GEMMD_OUT_OF_MEMORY, "");
    struct request matrix = raw_request(OP_ALLOCATE);
    matrix.layout = (struct layout){GEMMD_C128, 3, false, {UINT64_C(1) << 48, 1, 1}, {0}};
    RAW_EXPECT(raw_call(&client, matrix), GEMMD_OUT_OF_MEMORY, "");
    matrix.layout.shape[1] = UINT64_MAX;
    RAW_EXPECT(raw_call(&client, matrix), GEMMD_INVALID_ARGUMENT, "too large");

    struct raw_matrix tall = raw_inline(1, 1, 1), wide = tall;
    tall.spec.layout = (struct layout){GEMMD_F32, 2, true, {1 << 24, 1}, {0, 1}};
    wide.spec.layout = (struct layout){GEMMD_F32, 2, true, {1, 1 << 24}, {1, 0}};
    RAW_EXPECT(raw_call(&client, raw_gemm(tall, wide, RAW_CHUNKS)), GEMMD_LIMIT_EXCEEDED,
               "max-inline-result");
    daemon_fixture_stop();
}
