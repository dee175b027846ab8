#include "handler.h"

#include <inttypes.h>

#include "operations/operands.h"
#include "operations/table.h"
#include "policy/descriptor.h"
#include "protocol/unpack.h"
#include "status.h"

enum {
    MOST_EARLY_PINS = 8, // beyond so many unanswered commands, a buffer is pinned by its first job
};

static bool greet(struct queue *queue, const struct request *request, struct error *error)
{
    struct devices *devices = queue->all->devices;
    if (queue->home)
        return error_set(error, GEMMD_PROTOCOL_ERROR, "hello: it may come only once");
    if (request->version != PROTOCOL_VERSION)
        return error_set(error, GEMMD_UNSUPPORTED, "version: this daemon speaks %d, not %" PRIu64,
                         PROTOCOL_VERSION, request->version);
    queue->home = request->has_device ? devices_find(devices, request->device, error)
                                      : devices_least_loaded(devices);
    if (!queue->home)
        return false;
    queue->home->homed++;
    queue->chose_home = request->has_device;

    struct greeting greeting = {
        .release = GEMMD_RELEASE,
        .home = queue->home->index,
        .device_count = devices->count,
        .frame_bytes = devices->limits->values[LIMIT_FRAME],
        .in_flight = devices->limits->values[LIMIT_IN_FLIGHT],
        .inline_result_bytes = devices->limits->values[LIMIT_INLINE_RESULT],
    };
    for (unsigned i = 0; i < devices->count; i++) {
        struct greeting_device *entry = &greeting.devices[i];
        snprintf(entry->name, sizeof entry->name, "%s", devices->list[i].name);
        snprintf(entry->model, sizeof entry->model, "%s", devices->list[i].traits.name);
    }
    struct reply reply = {.kind = REPLY_HELLO, .id = request->id, .greeting = &greeting};
    outbox_reply(&queue->outbox, &reply, -1);
    return true;
}

// Pinning begins now, while the client is still filling the buffer. A failure shows in its first
// job.
static bool attach(struct connection *connection, const struct request *request, int *descriptor,
                   struct error *error)
{
    struct queue *queue = &connection->queue;
    struct account *account = queue->account;
    if (!descriptor_may_keep(connection->all->limits, *descriptor, account->name, error))
        return false;
    struct buffer *buffer =
        buffer_attach(account, connection->all->memories, *descriptor, request->size, error);
    if (!buffer)
        return false;
    *descriptor = -1;
    buffer->is_lent = request->op == OP_LEND;
    bool granted = queue_grant(queue, request->id, buffer, error);
    struct device *home = queue->home;
    if (granted && home->state == DEVICE_READY &&
        home->supervisor.memory_commands < MOST_EARLY_PINS)
        buffer_prepare(buffer, home, error);
    buffer_release(buffer);
    return granted;
}

static bool open_name(struct queue *queue, const struct request *request, struct error *error)
{
    struct buffer *matrix = queue_find_name(queue, request->name, "name", error);
    return matrix && queue_grant(queue, request->id, matrix, error);
}

static bool open_again(struct queue *queue, const struct request *request, struct error *error)
{
    struct buffer *matrix = names_find_publication(queue->account, request->publication, error);
    if (!matrix)
        return false;
    const struct view values = buffer_values(matrix);
    const struct layout layout = operand_layout(&values, matrix->rank), *wanted = &request->layout;
    if (layout.rank != wanted->rank || wanted->shape[0] > layout.shape[0] ||
        (wanted->shape[0] < layout.shape[0] && !matrix->is_grown) ||
        memcmp(layout.shape + 1, wanted->shape + 1, (layout.rank - 1) * sizeof *layout.shape) != 0)
        return error_set(error, GEMMD_NOT_FOUND, "shape: the publication has another");
    if (wanted->shape[0] == layout.shape[0])
        return queue_grant(queue, request->id, matrix, error);
    struct buffer *shorter = buffer_create_shorter(matrix, wanted->shape[0], error);
    bool granted = shorter && queue_grant(queue, request->id, shorter, error);
    if (shorter)
        buffer_release(shorter);
    return granted;
}

static bool report_status(struct connection *connection, const struct request *request)
{
    struct report report;
    reply_begin_report(&connection->queue.outbox.writer, request->id, &report);
    status_report(connection->all, &report.map);
    outbox_end_report(&connection->queue.outbox, &report);
    return true;
}

static bool acknowledge(struct queue *queue, const struct request *request)
{
    outbox_reply(&queue->outbox, &(struct reply){.kind = REPLY_DONE, .id = request->id}, -1);
    return true;
}

// Requests between begin and end are one job to their client, which a drain lets finish.
static bool is_serving(const struct connection *connection, struct error *error)
{
    return !connection->all->draining || connection->queue.handles.has_begun ||
           error_set(error, GEMMD_UNAVAILABLE, "the daemon is stopping");
}

static bool may_admit(const struct connection *connection, struct error *error)
{
    const struct queue *queue = &connection->queue;
    return is_serving(connection, error) &&
           limit_allows(connection->all->limits, LIMIT_IN_FLIGHT, queue->unanswered,
                        "requests in flight on this connection", queue->account->name, error);
}

// A request that is refused, here or already with `refusal`, still takes its place in the queue as
// a failed job: it must spoil its output for the jobs behind it, and only for those.
static void admit(struct connection *connection, const struct request *request,
                  const struct error *refusal)
{
    const struct operation *operation = table_find(request->op);
    struct job *job = job_create(&connection->queue, operation, request);
    struct error error;
    if (!job) {
        error_from_errno(&error, "cannot keep track of another request");
        outbox_refuse(&connection->queue.outbox, 0, &error);
        connection->queue.outbox.closed = true;
    } else if (!operands_find_outputs(job, request, &error) || refusal ||
               !may_admit(connection, &error) ||
               (operation->admit && !operation->admit(job, request, &error))) {
        job_fail(job, refusal ? refusal : &error);
    }
}

static bool serve(struct connection *connection, const struct request *request, int *descriptor,
                  struct error *error)
{
    struct queue *queue = &connection->queue;
    if (request->op == OP_HELLO)
        return greet(queue, request, error);
    if (!queue->home)
        return error_set(error, GEMMD_PROTOCOL_ERROR, "%s: hello must come first",
                         request_op_name(request->op));
    switch (request->op) {
    case OP_STATUS:
        return report_status(connection, request);
    case OP_CANCEL:
        queue_cancel(queue, request->target);
        return acknowledge(queue, request);
    case OP_FREE:
        return handles_remove(&queue->handles, request->buffer, error) &&
               acknowledge(queue, request);
    case OP_BEGIN:
        return is_serving(connection, error) && handles_begin(&queue->handles, error) &&
               acknowledge(queue, request);
    case OP_END:
        handles_end(&queue->handles);
        return acknowledge(queue, request);
    case OP_ATTACH:
    case OP_LEND:
        return attach(connection, request, descriptor, error);
    case OP_OPEN:
        return request->layout.rank > 0 ? open_again(queue, request, error)
                                        : open_name(queue, request, error);
    case OP_RESUME:
        connection->resumes = true;
        return handles_resume(&queue->handles, request->buffer, error) &&
               acknowledge(queue, request);
    default:
        admit(connection, request, NULL);
        return true;
    }
}

void handler_take(struct connection *connection, const struct frame *frame)
{
    struct queue *queue = &connection->queue;
    int descriptor = frame->has_descriptor ? frame_take_descriptor(&connection->reader) : -1;
    struct request request;
    struct error error;
    if (request_decode(connection->all->unpacker, frame, &request, &error)) {
        if (!serve(connection, &request, &descriptor, &error))
            outbox_refuse(&queue->outbox, request.id, &error);
    } else {
        if (error.code == GEMMD_LIMIT_EXCEEDED)
            limit_count(connection->all->limits, LIMIT_NESTING, queue->account->name, &error);
        const struct operation *operation = table_find(request.op);
        if (queue->home && operation && operands_have_output(operation, &request)) {
            admit(connection, &request, &error);
        } else {
            if (operation && operation->is_counted)
                statistics_note_failed(&queue->all->statistics, error.code, false);
            outbox_refuse(&queue->outbox, request.id, &error);
        }
    }
    descriptor_discard(descriptor, NULL, 0);
}
