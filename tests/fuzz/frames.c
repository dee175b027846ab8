// The frame reader, on a real socket. The input is a script of sends: each is one byte, whose top
// two bits count descriptors and whose others count bytes, and then those bytes. The frames that
// come out must be the stream that went in, and no descriptor may stay open.
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "protocol/frame.h"

enum {
    LIMIT = 20000,
    MAX_DESCRIPTORS = 3,
    MAX_SENDS = 1000,
};

struct stream {
    int ends[2];
    struct frame_reader reader;
    char sent[MAX_SENDS * 64];
    size_t sent_size, framed_size;
};

static void require(bool promise)
{
    if (!promise)
        abort();
}

static void send_piece(struct stream *stream, const uint8_t *bytes, size_t size, size_t descriptors)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(MAX_DESCRIPTORS * sizeof(int))];
    } control = {.bytes = {0}};
    control.header.cmsg_len = CMSG_LEN(descriptors * sizeof(int));
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    for (size_t i = 0; i < descriptors; i++)
        memcpy(CMSG_DATA(&control.header) + i * sizeof(int), &(int){STDERR_FILENO}, sizeof(int));
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes, size},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen =
                                 descriptors ? CMSG_SPACE(descriptors * sizeof(int)) : 0};
    require(sendmsg(stream->ends[0], &message, 0) == (ssize_t)size);
    memcpy(stream->sent + stream->sent_size, bytes, size);
    stream->sent_size += size;
}

static bool take_frames(struct stream *stream)
{
    struct error error;
    struct frame frame;
    enum frame_status status;
    while ((status = frame_reader_fill(&stream->reader, stream->ends[1], &error)) == FRAME_OK) {
        while ((status = frame_reader_next(&stream->reader, &frame, &error)) == FRAME_OK) {
            stream->framed_size += FRAME_HEADER_SIZE + frame.size;
            require(frame.size <= LIMIT && stream->framed_size <= stream->sent_size);
            require(memcmp(frame.body, stream->sent + stream->framed_size - frame.size,
                           frame.size) == 0);
            if (frame.has_descriptor && frame.size % 2 == 0)
                require(close(frame_take_descriptor(&stream->reader)) == 0);
        }
        if (status == FRAME_FAILED)
            return false;
    }
    require(status == FRAME_FAILED ||
            stream->framed_size + frame_reader_pending(&stream->reader) == stream->sent_size);
    return status == FRAME_AGAIN;
}

// The sum of the lowest free descriptors, which a leak among them would raise.
static int free_descriptors(void)
{
    int taken[FRAME_WAITING_DESCRIPTORS + 2 * MAX_DESCRIPTORS];
    int sum = 0;
    for (size_t i = 0; i < sizeof taken / sizeof *taken; i++)
        sum += taken[i] = dup(STDERR_FILENO);
    for (size_t i = 0; i < sizeof taken / sizeof *taken; i++)
        close(taken[i]);
    return sum;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct stream stream;
    int free_before = free_descriptors();
    stream.sent_size = stream.framed_size = 0;
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, stream.ends) == 0);
    frame_reader_init(&stream.reader, LIMIT);

    bool goes_on = true;
    for (size_t at = 0, sends = 0; goes_on && at + 1 < size && sends < MAX_SENDS; sends++) {
        uint8_t order = data[at++];
        size_t length = (order & 63U) < size - at ? (order & 63U) + 1 : size - at;
        send_piece(&stream, data + at, length, order >> 6);
        at += length;
        goes_on = take_frames(&stream);
    }
    frame_reader_destroy(&stream.reader);
    close(stream.ends[0]);
    close(stream.ends[1]);
    require(free_descriptors() == free_before);
    return 0;
}
