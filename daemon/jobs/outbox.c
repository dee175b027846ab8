#include "outbox.h"

enum {
    UNSENT_DESCRIPTORS = 2,
    PAUSE_BYTES = 64 << 10, // the least --max-unread
};

static void note_queued(struct outbox *outbox, bool queued)
{
    outbox->closed |= !queued;
    waiter_wake(&outbox->waiter);
}

void outbox_reply(struct outbox *outbox, const struct reply *reply, int descriptor)
{
    struct error ignored;
    if (!outbox->closed)
        note_queued(outbox, reply_encode(&outbox->writer, reply, descriptor, &ignored));
}

void outbox_refuse(struct outbox *outbox, uint64_t id, const struct error *error)
{
    struct reply reply = reply_failure(id, error);
    outbox_reply(outbox, &reply, -1);
}

void outbox_end_report(struct outbox *outbox, struct report *report)
{
    struct error ignored;
    note_queued(outbox, reply_end_report(report, &ignored));
    outbox->paused = frame_writer_pending(&outbox->writer) >= PAUSE_BYTES;
}

bool outbox_has_room(struct outbox *outbox)
{
    outbox->throttled =
        outbox->paused || outbox->writer.attachment_count >= UNSENT_DESCRIPTORS ||
        frame_writer_pending(&outbox->writer) + outbox->promised_bytes >= outbox->limit;
    return !outbox->throttled;
}
