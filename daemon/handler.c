#include "handler.h"

#include <inttypes.h>

#include "account.h"
#include "admission.h"
#include "buffer.h"
#include "connection.h"
#include "descriptor.h"
#include "device.h"
#include "protocol/unpack.h"
#include "queue.h"
#include "service.h"
#include "status.h"

enum {
    MOST_EARLY_PINS = 8, // beyond so many unanswered orders, a buffer is pinned by its first job
};

static bool greet(struct connection *connection, const struct request *request, struct error *error)
{
    struct service *service = connection->service;
    if (connection->home)
        return error_set(error, GEMMD_PROTOCOL_ERROR, "hello: it may come only once");
    if (request->version != PROTOCOL_VERSION)
        return error_set(error, GEMMD_UNSUPPORTED, "version: this daemon speaks %d, not %" PRIu64,
                         PROTOCOL_VERSION, request->version);
    connection->home = request->has_device ? device_find(service, request->device, error)
                                           : device_least_loaded(service);
    if (!connection->home)
        return false;
    connection->home->homed++;

    struct greeting greeting = {
        .release = GEMMD_RELEASE,
        .home = connection->home->index,
        .device_count = service->device_count,
        .frame_bytes = service->limits.values[LIMIT_FRAME],
        .in_flight = service->limits.values[LIMIT_IN_FLIGHT],
        .inline_result_bytes = service->limits.values[LIMIT_INLINE_RESULT],
    };
    for (unsigned i = 0; i < service->device_count; i++) {
        struct greeting_device *entry = &greeting.devices[i];
        snprintf(entry->name, sizeof entry->name, "%s", service->devices[i].name);
        snprintf(entry->model, sizeof entry->model, "%s", service->devices[i].traits.name);
    }
    struct reply reply = {.kind = REPLY_HELLO, .id = request->id, .greeting = &greeting};
    connection_reply(connection, &reply, -1);
    return true;
}

bool handler_grant(struct connection *connection, uint64_t id, struct buffer *buffer,
                   struct error *error)
{
    if (!limit_allows(&connection->service->limits, LIMIT_BUFFERS, connection->handles.count + 1,
                      "buffers on this connection", connection->account->name, error))
        return false;
    struct reply reply = {
        .kind = REPLY_BUFFER,
        .id = id,
        .buffer = handles_add(&connection->handles, buffer, error),
        .size = buffer->size,
        .device = (buffer->device ? buffer->device : connection->home)->index,
    };
    if (reply.buffer == 0)
        return false;
    if (view_is_present(&buffer->matrix))
        reply.layout = operand_layout(&buffer->matrix, buffer->rank);
    connection_reply(connection, &reply,
                     buffer->exportable ? buffer_place(buffer).memory->descriptor : -1);
    return true;
}

// Pinning begins now, while the client is still filling the buffer. A failure shows in its first
// job.
static bool attach(struct connection *connection, const struct request *request, int *descriptor,
                   struct error *error)
{
    struct account *account = connection->account;
    if (!descriptor_may_keep(connection->service, *descriptor, account->name, error))
        return false;
    struct buffer *buffer = buffer_attach(account, *descriptor, request->size, error);
    if (!buffer)
        return false;
    *descriptor = -1;
    bool granted = handler_grant(connection, request->id, buffer, error);
    struct device *home = connection->home;
    if (granted && home->state == DEVICE_READY && home->supervisor.memory_orders < MOST_EARLY_PINS)
        buffer_prepare(buffer, home, error);
    buffer_release(buffer);
    return granted;
}

static bool open_name(struct connection *connection, const struct request *request,
                      struct error *error)
{
    struct buffer *matrix = admission_find_name(connection, request->name, "name", error);
    return matrix && handler_grant(connection, request->id, matrix, error);
}

static bool report_status(struct connection *connection, const struct request *request)
{
    struct report report;
    reply_begin_report(&connection->writer, request->id, &report);
    status_report(connection->service, &report.map);
    connection_end_report(connection, &report);
    return true;
}

static bool acknowledge(struct connection *connection, const struct request *request)
{
    connection_reply(connection, &(struct reply){.kind = REPLY_DONE, .id = request->id}, -1);
    return true;
}

static bool serve(struct connection *connection, const struct request *request, int *descriptor,
                  struct error *error)
{
    if (request->op == OP_HELLO)
        return greet(connection, request, error);
    if (!connection->home)
        return error_set(error, GEMMD_PROTOCOL_ERROR, "%s: hello must come first",
                         request_op_name(request->op));
    switch (request->op) {
    case OP_STATUS:
        return report_status(connection, request);
    case OP_CANCEL:
        queue_cancel(connection, request->target);
        return acknowledge(connection, request);
    case OP_FREE:
        return handles_remove(&connection->handles, request->buffer, error) &&
               acknowledge(connection, request);
    case OP_ATTACH:
        return attach(connection, request, descriptor, error);
    case OP_OPEN:
        return open_name(connection, request, error);
    default:
        admission_admit(connection, request, NULL);
        return true;
    }
}

void handler_take(struct connection *connection, const struct frame *frame)
{
    struct service *service = connection->service;
    int descriptor = frame->has_descriptor ? frame_take_descriptor(&connection->reader) : -1;
    struct request request;
    struct error error;
    if (request_decode(service->unpacker, frame, &request, &error)) {
        if (!serve(connection, &request, &descriptor, &error))
            connection_refuse(connection, request.id, &error);
    } else {
        if (error.code == GEMMD_LIMIT_EXCEEDED)
            limit_count(&service->limits, LIMIT_NESTING, connection->account->name, &error);
        if (connection->home && request.operands[OPERAND_D].memory == MEMORY_BUFFER)
            admission_admit(connection, &request, &error);
        else
            connection_refuse(connection, request.id, &error);
    }
    descriptor_discard(service, descriptor, NULL, 0);
}
