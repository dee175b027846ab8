#include "frame.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    SMALL_CAPACITY = 4 << 10,  // what an idle connection keeps
    BATCH_CAPACITY = 64 << 10, // what a busy one grows to, for many small frames in one read
    LOST = -1,                 // in the place of a descriptor that the kernel dropped
};

struct header {
    uint32_t size, descriptors;
};

void frame_reader_init(struct frame_reader *reader, size_t limit)
{
    *reader = (struct frame_reader){.limit = limit, .current = -1};
}

static void discard(const struct frame_reader *reader, int descriptor)
{
    if (descriptor == LOST)
        return;
    if (reader->discard)
        reader->discard(descriptor);
    else
        close(descriptor);
}

void frame_reader_destroy(struct frame_reader *reader)
{
    discard(reader, frame_take_descriptor(reader));
    for (unsigned i = 0; i < reader->waiting_count; i++)
        discard(reader, reader->waiting[i]);
    free(reader->bytes);
    frame_reader_init(reader, reader->limit);
}

static bool peek_header(const struct frame_reader *reader, struct header *header)
{
    if (frame_reader_pending(reader) < FRAME_HEADER_SIZE)
        return false;
    memcpy(header, reader->bytes + reader->start, FRAME_HEADER_SIZE);
    header->size = le32toh(header->size);
    header->descriptors = le32toh(header->descriptors);
    return true;
}

// The buffer doubles only once real bytes have filled it.
static size_t next_capacity(const struct frame_reader *reader)
{
    if (reader->capacity == 0)
        return SMALL_CAPACITY;
    if (reader->end < reader->capacity)
        return reader->capacity;
    size_t doubled = 2 * reader->capacity;
    if (reader->capacity < BATCH_CAPACITY)
        return doubled;
    if (reader->start > 0)
        return reader->capacity;
    struct header header;
    size_t needed = peek_header(reader, &header) ? FRAME_HEADER_SIZE + (size_t)header.size : 0;
    return needed > reader->capacity && needed < doubled ? needed : doubled;
}

static bool make_room(struct frame_reader *reader, struct error *error)
{
    size_t capacity = next_capacity(reader);
    if (reader->start > 0) {
        memmove(reader->bytes, reader->bytes + reader->start, frame_reader_pending(reader));
        reader->end -= reader->start;
        reader->start = 0;
    }
    if (capacity == reader->capacity)
        return true;
    char *bytes = realloc(reader->bytes, capacity);
    if (!bytes)
        return error_from_errno(error, "cannot hold a frame of %zu bytes", capacity);
    reader->bytes = bytes;
    reader->capacity = capacity;
    return true;
}

static bool keep_descriptor(struct frame_reader *reader, int descriptor)
{
    if (reader->waiting_count < FRAME_WAITING_DESCRIPTORS) {
        reader->waiting[reader->waiting_count++] = descriptor;
        return true;
    }
    discard(reader, descriptor);
    return false;
}

static bool keep_descriptors(struct frame_reader *reader, struct msghdr *message,
                             struct error *error)
{
    bool kept = true;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part; part = CMSG_NXTHDR(message, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
            int descriptor;
            memcpy(&descriptor, CMSG_DATA(part) + at, sizeof descriptor);
            kept &= keep_descriptor(reader, descriptor);
        }
    }
    if (message->msg_flags & MSG_CTRUNC)
        kept &= keep_descriptor(reader, LOST);
    return kept || error_set(error, GEMMD_LIMIT_EXCEEDED,
                             "frame: more than %d descriptors came ahead of their frames",
                             FRAME_WAITING_DESCRIPTORS);
}

enum frame_status frame_reader_fill(struct frame_reader *reader, int socket, struct error *error)
{
    if (!make_room(reader, error))
        return FRAME_FAILED;
    union {
        struct cmsghdr alignment;
        char bytes[CMSG_SPACE(FRAME_WAITING_DESCRIPTORS * sizeof(int))];
    } control;
    struct iovec room = {reader->bytes + reader->end, reader->capacity - reader->end};
    struct msghdr message = {.msg_iov = &room,
                             .msg_iovlen = 1,
                             .msg_control = control.bytes,
                             .msg_controllen = sizeof control.bytes};
    ssize_t received = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (received > 0) {
        reader->end += (size_t)received;
        return keep_descriptors(reader, &message, error) ? FRAME_OK : FRAME_FAILED;
    }
    if (received == 0 || errno == ECONNRESET)
        return FRAME_CLOSED;
    if (errno == EAGAIN || errno == EINTR)
        return FRAME_AGAIN;
    error_from_errno(error, "cannot read from the socket");
    return FRAME_FAILED;
}

static bool check_header(const struct frame_reader *reader, const struct header *header,
                         struct error *error)
{
    if (header->size > reader->limit)
        return error_set(error, GEMMD_LIMIT_EXCEEDED,
                         "frame: its body has %u bytes, but the limit is %zu", header->size,
                         reader->limit);
    if (header->descriptors > 1)
        return error_set(error, GEMMD_PROTOCOL_ERROR,
                         "frame: it counts %u descriptors, but may carry only one",
                         header->descriptors);
    return true;
}

static bool claim_descriptor(struct frame_reader *reader, struct error *error)
{
    if (reader->waiting_count == 0)
        return error_set(error, GEMMD_PROTOCOL_ERROR,
                         "frame: it counts a descriptor, but none came with it");
    reader->current = reader->waiting[0];
    reader->waiting_count--;
    memmove(reader->waiting, reader->waiting + 1, reader->waiting_count * sizeof(int));
    return true;
}

enum frame_status frame_reader_next(struct frame_reader *reader, struct frame *frame,
                                    struct error *error)
{
    discard(reader, frame_take_descriptor(reader));
    if (frame_reader_pending(reader) == 0 && reader->waiting_count > 0) {
        error_set(error, GEMMD_PROTOCOL_ERROR, "frame: a descriptor came that no frame counts");
        return FRAME_FAILED;
    }
    struct header header;
    if (!peek_header(reader, &header))
        return FRAME_AGAIN;
    if (!check_header(reader, &header, error))
        return FRAME_FAILED;
    if (frame_reader_pending(reader) - FRAME_HEADER_SIZE < header.size)
        return FRAME_AGAIN;
    if (header.descriptors > 0 && !claim_descriptor(reader, error))
        return FRAME_FAILED;

    *frame = (struct frame){.body = reader->bytes + reader->start + FRAME_HEADER_SIZE,
                            .size = header.size,
                            .has_descriptor = header.descriptors > 0};
    reader->start += FRAME_HEADER_SIZE + frame->size;
    return FRAME_OK;
}

int frame_take_descriptor(struct frame_reader *reader)
{
    int descriptor = reader->current;
    reader->current = -1;
    return descriptor;
}

size_t frame_reader_pending(const struct frame_reader *reader)
{
    return reader->end - reader->start;
}

void frame_reader_trim(struct frame_reader *reader)
{
    if (frame_reader_pending(reader) > 0 || reader->capacity <= SMALL_CAPACITY)
        return;
    free(reader->bytes);
    reader->bytes = NULL;
    reader->capacity = reader->start = reader->end = 0;
}
