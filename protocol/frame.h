// Frames on a Unix stream socket: two little-endian u32 (the body's length, the count of
// descriptors sent with it) and the body. This moves bytes and knows nothing of their meaning.
//
// The caller owns the socket. No call here blocks or raises SIGPIPE, whatever the socket's mode.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "vocabulary/error.h"

enum {
    FRAME_HEADER_SIZE = 8,
    FRAME_WAITING_DESCRIPTORS = 16, // received, and not yet handed out with their frames
};

enum frame_status {
    FRAME_OK,
    FRAME_AGAIN,  // not without more bytes, or more room in the socket
    FRAME_CLOSED, // the peer hung up
    FRAME_FAILED, // the error says why; the stream cannot go on
};

// A frame carries at most one descriptor. The reader owns it until frame_take_descriptor, and
// closes it at the next frame_reader_next otherwise.
struct frame {
    const char *body; // valid until the reader's next fill, trim or destroy
    size_t size;
    bool has_descriptor;
};

struct frame_reader {
    char *bytes;
    size_t capacity, start, end;
    size_t limit; // of a body; may be changed between calls
    int waiting[FRAME_WAITING_DESCRIPTORS];
    unsigned waiting_count;
    int current; // the last frame's descriptor, or -1
    // If set, it is given each descriptor that the reader would close, since that can take long.
    void (*discard)(int descriptor);
};

// The buffer grows with the bytes that arrive, never with what a header claims.
void frame_reader_init(struct frame_reader *reader, size_t limit);
void frame_reader_destroy(struct frame_reader *reader); // leaves it as a new one
// One recvmsg. Take every whole frame with frame_reader_next before filling again.
enum frame_status frame_reader_fill(struct frame_reader *reader, int socket, struct error *error);
// FRAME_OK, FRAME_AGAIN or FRAME_FAILED. A body over the limit is GEMMD_LIMIT_EXCEEDED.
enum frame_status frame_reader_next(struct frame_reader *reader, struct frame *frame,
                                    struct error *error);
// The last frame's descriptor, now the caller's, and closed on exec. For a frame that has one, -1
// means that the kernel dropped it because this process is at its limit; the stream can go on.
int frame_take_descriptor(struct frame_reader *reader);
size_t frame_reader_pending(const struct frame_reader *reader); // bytes not yet handed out
// Gives a grown buffer back, if it is empty. For a connection that has gone quiet.
void frame_reader_trim(struct frame_reader *reader);

struct frame_attachment {
    size_t position; // of its frame's header
    int descriptor;
};

// Queues frames and sends them in batches. A zeroed struct is an empty writer.
struct frame_writer {
    char *bytes;
    size_t capacity, start, end;
    size_t open;  // the header of the frame being written
    bool starved; // that frame ran out of memory
    struct frame_attachment *attachments;
    size_t attachment_count;
};

void frame_writer_destroy(struct frame_writer *writer); // leaves it as a new one
void frame_writer_begin(struct frame_writer *writer);
bool frame_writer_grow(struct frame_writer *writer, size_t size); // for frame_writer_append

// Inline, since a request is some dozens of these, most of one byte.
static inline void frame_writer_append(struct frame_writer *writer, const void *bytes, size_t size)
{
    if (size == 0 || (size > writer->capacity - writer->end && !frame_writer_grow(writer, size)))
        return;
    memcpy(writer->bytes + writer->end, bytes, size);
    writer->end += size;
}

// Ends the frame, with a duplicate of `descriptor` unless that is -1. On failure the frame is
// dropped whole, and the earlier ones stay.
bool frame_writer_end(struct frame_writer *writer, int descriptor, struct error *error);
// Sends what the socket takes: FRAME_OK if that was everything. Not while a frame is open.
enum frame_status frame_writer_flush(struct frame_writer *writer, int socket, struct error *error);
size_t frame_writer_pending(const struct frame_writer *writer); // bytes not yet sent
void frame_writer_trim(struct frame_writer *writer);
