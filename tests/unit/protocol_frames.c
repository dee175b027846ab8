#include <criterion/criterion.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "protocol/frame.h"
#include "support/seeded.h"

enum {
    LIMIT = 1 << 20,
};

static int ends[2];
static struct frame_reader reader;
static struct frame_writer writer;
static struct error error;

static void open_ends(void)
{
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    frame_reader_init(&reader, LIMIT);
}

static void close_ends(void)
{
    frame_reader_destroy(&reader);
    frame_writer_destroy(&writer);
}

TestSuite(frames, .init = open_ends, .fini = close_ends, .timeout = 60);

// A descriptor that can be told from others by its size.
static int marked_descriptor(size_t mark)
{
    int descriptor = memfd_create("mark", 0);
    cr_assert(descriptor >= 0 && ftruncate(descriptor, (off_t)mark) == 0);
    return descriptor;
}

static char byte_of(size_t frame, size_t at)
{
    return (char)(frame * 31 + at * 7 + (at >> 8));
}

static size_t size_of(size_t frame)
{
    return seeded_hash(frame) % (frame % 16 == 0 ? 300000 : 200);
}

static void queue_frame(size_t frame, bool with_descriptor)
{
    frame_writer_begin(&writer);
    for (size_t at = 0; at < size_of(frame); at++)
        frame_writer_append(&writer, &(char){byte_of(frame, at)}, 1);
    int descriptor = with_descriptor ? marked_descriptor(frame) : -1;
    cr_assert(frame_writer_end(&writer, descriptor, &error));
    if (with_descriptor)
        close(descriptor);
}

static void expect_frame(const struct frame *frame, size_t index, bool with_descriptor)
{
    cr_assert_eq(frame->size, size_of(index));
    size_t at = 0;
    while (at < frame->size && frame->body[at] == byte_of(index, at))
        at++;
    cr_assert_eq(at, frame->size, "frame %zu differs at byte %zu", index, at);
    cr_assert_eq(frame->has_descriptor, with_descriptor);
    if (!with_descriptor)
        return;
    struct stat status;
    int descriptor = frame_take_descriptor(&reader);
    cr_assert(fstat(descriptor, &status) == 0 && (size_t)status.st_size == index);
    cr_assert(fcntl(descriptor, F_GETFD) & FD_CLOEXEC);
    close(descriptor);
}

static enum frame_status read_next(struct frame *frame)
{
    enum frame_status status = frame_reader_fill(&reader, ends[1], &error);
    return status == FRAME_OK ? frame_reader_next(&reader, frame, &error) : status;
}

static void send_header(uint32_t size, uint32_t descriptors)
{
    const uint32_t header[] = {htole32(size), htole32(descriptors)};
    cr_assert_eq(write(ends[0], header, sizeof header), (ssize_t)sizeof header);
}

Test(frames, arrive_whole_with_their_own_descriptors_however_the_ends_interleave)
{
    uint64_t state = 1;
    size_t queued = 0;
    for (size_t taken = 0; taken < 600;) {
        if (seeded_one_in(&state, 2) && queued < taken + 40) {
            queue_frame(queued, queued % 5 == 0);
            queued++;
        } else if (seeded_one_in(&state, 3)) {
            cr_assert_leq(frame_writer_flush(&writer, ends[0], &error), FRAME_AGAIN);
            frame_writer_trim(&writer);
        } else {
            struct frame frame;
            enum frame_status status = read_next(&frame);
            for (; status == FRAME_OK; taken++) {
                expect_frame(&frame, taken, taken % 5 == 0);
                status = frame_reader_next(&reader, &frame, &error);
            }
            cr_assert_eq(status, FRAME_AGAIN, "%s", error.message);
            if (seeded_one_in(&state, 4))
                frame_reader_trim(&reader);
        }
    }
}

Test(frames, a_header_alone_reserves_nothing)
{
    struct frame frame;
    send_header(LIMIT, 0);
    cr_assert_eq(read_next(&frame), FRAME_AGAIN);
    cr_assert_eq(read_next(&frame), FRAME_AGAIN);
    cr_assert_leq(reader.capacity, 4096);
}

Test(frames, a_body_over_the_limit_is_refused_at_its_header)
{
    struct frame frame;
    send_header(LIMIT + 1, 0);
    cr_assert_eq(read_next(&frame), FRAME_FAILED);
    cr_assert_eq(error.code, GEMMD_LIMIT_EXCEEDED);
    cr_assert_str_eq(error.message, "frame: its body has 1048577 bytes, but the limit is 1048576");
}

Test(frames, a_descriptor_that_is_counted_must_come)
{
    struct frame frame;
    send_header(0, 1);
    cr_assert_eq(read_next(&frame), FRAME_FAILED);
    cr_assert_eq(error.code, GEMMD_PROTOCOL_ERROR);
}

Test(frames, a_descriptor_that_comes_must_be_counted)
{
    struct frame frame;
    queue_frame(1, true);
    memset(writer.bytes + sizeof(uint32_t), 0, sizeof(uint32_t));
    cr_assert_eq(frame_writer_flush(&writer, ends[0], &error), FRAME_OK);
    cr_assert_eq(read_next(&frame), FRAME_OK);
    cr_assert_eq(frame_reader_next(&reader, &frame, &error), FRAME_FAILED);
    cr_assert_eq(error.code, GEMMD_PROTOCOL_ERROR);
}

Test(frames, a_descriptor_that_nobody_takes_is_closed)
{
    struct frame frame;
    queue_frame(1, true);
    cr_assert_eq(frame_writer_flush(&writer, ends[0], &error), FRAME_OK);
    cr_assert_eq(read_next(&frame), FRAME_OK);
    int descriptor = reader.current;
    cr_assert_geq(fcntl(descriptor, F_GETFD), 0);
    cr_assert_eq(frame_reader_next(&reader, &frame, &error), FRAME_AGAIN);
    cr_assert_eq(fcntl(descriptor, F_GETFD), -1);
}

Test(frames, the_stream_survives_the_descriptor_limit)
{
    queue_frame(1, true);
    queue_frame(2, true);
    cr_assert_eq(frame_writer_flush(&writer, ends[0], &error), FRAME_OK);
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    struct frame frame;
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max}), 0);
    enum frame_status status = read_next(&frame);
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &usual), 0);

    cr_assert(status == FRAME_OK && frame.has_descriptor);
    cr_assert_eq(frame_take_descriptor(&reader), -1);
    cr_assert_eq(read_next(&frame), FRAME_OK);
    expect_frame(&frame, 2, true);
}

Test(frames, a_hang_up_is_reported_both_ways_and_raises_no_signal)
{
    struct frame frame;
    close(ends[0]);
    cr_assert_eq(read_next(&frame), FRAME_CLOSED);
    queue_frame(1, false);
    cr_assert_eq(frame_writer_flush(&writer, ends[1], &error), FRAME_CLOSED);
}

static unsigned discarded;

static void count_and_close(int descriptor)
{
    discarded++;
    cr_assert_eq(close(descriptor), 0, "the reader closed it too");
}

Test(frames, every_descriptor_that_nobody_takes_goes_to_the_owner)
{
    struct frame frame;
    reader.discard = count_and_close;
    for (unsigned i = 0; i <= FRAME_WAITING_DESCRIPTORS; i++) {
        queue_frame(1, true);
        cr_assert_eq(frame_writer_flush(&writer, ends[0], &error), FRAME_OK);
        cr_assert_eq(frame_reader_fill(&reader, ends[1], &error),
                     i < FRAME_WAITING_DESCRIPTORS ? FRAME_OK : FRAME_FAILED);
    }
    cr_assert_eq(discarded, 1, "the one too many");
    cr_assert_eq(frame_reader_next(&reader, &frame, &error), FRAME_OK);
    cr_assert_eq(frame_reader_next(&reader, &frame, &error), FRAME_OK);
    cr_assert_eq(discarded, 2, "that of the frame before");
    frame_reader_destroy(&reader);
    cr_assert_eq(discarded, FRAME_WAITING_DESCRIPTORS + 1);
}
