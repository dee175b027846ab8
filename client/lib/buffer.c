#include "buffer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client.h"
#include "export.h"
#include "fork_guard.h"
#include "last_error.h"

// A mapping cannot be empty, and the device pins whole pages.
static uint64_t host_span(uint64_t size)
{
    return round_up(size > 0 ? size : 1, (uint64_t)sysconf(_SC_PAGESIZE));
}

static void destroy(gemmd_buffer *buffer)
{
    fork_guard_enter();
    LIST_REMOVE(buffer, link);
    if (buffer->descriptor >= 0)
        close(buffer->descriptor);
    fork_guard_leave();
    if (buffer->data)
        munmap(buffer->data, host_span(buffer->size));
    export_unmap(buffer);
    free(buffer);
}

void buffer_destroy_all(gemmd_client *client)
{
    for (gemmd_buffer *next, *buffer = LIST_FIRST(&client->buffers); buffer; buffer = next) {
        next = LIST_NEXT(buffer, link);
        destroy(buffer);
    }
}

static void tell(const gemmd_buffer *buffer, enum op op)
{
    struct request request;
    request_init(&request, op, 0);
    request.buffer = buffer->handle;
    channel_send(&buffer->client->channel, &request, -1, NULL);
}

void buffer_free(gemmd_buffer *buffer)
{
    if (!buffer)
        return;
    if (buffer->handle != 0)
        tell(buffer, OP_FREE);
    destroy(buffer);
}

void buffer_clear(const gemmd_buffer *buffer)
{
    tell(buffer, OP_CLEAR);
}

static void take_reply(struct call *call, const struct reply *reply)
{
    gemmd_buffer *buffer = call->owner;
    if (reply->kind != REPLY_BUFFER)
        return;
    buffer->handle = reply->buffer;
    buffer->size = buffer->mapped_size = reply->size;
    buffer->device = reply->device;
    buffer->layout = reply->layout;
    fork_guard_enter();
    buffer->descriptor = frame_take_descriptor(&buffer->client->channel.reader);
    fork_guard_leave();
}

static gemmd_buffer *ask_for(gemmd_client *client, struct request *request, int descriptor,
                             struct error *error)
{
    gemmd_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer) {
        error_from_errno(error, "cannot make a buffer");
        return NULL;
    }
    *buffer = (gemmd_buffer){.client = client, .descriptor = -1};
    fork_guard_enter();
    LIST_INSERT_HEAD(&client->buffers, buffer, link);
    fork_guard_leave();

    struct call call = {.on_reply = take_reply, .owner = buffer};
    bool made = channel_ask(&client->channel, request, descriptor, &call, error);
    if (made && request->exportable && buffer->descriptor < 0)
        made = error_set(error, GEMMD_SYSTEM_ERROR,
                         "the buffer's descriptor was lost: this process has too many open");
    if (!made) {
        buffer_free(buffer);
        return NULL;
    }
    if (request->op != OP_OPEN && request->layout.rank == 0)
        buffer->size = request->size;
    return buffer;
}

gemmd_buffer *buffer_create(gemmd_client *client, struct request *request, struct error *error)
{
    return ask_for(client, request, -1, error);
}

static gemmd_buffer *attach(gemmd_client *client, int memfd, uint64_t size, struct error *error)
{
    uint64_t span = host_span(size);
    void *data = MAP_FAILED;
    if (ftruncate(memfd, (off_t)span) == 0 &&
        fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        data = mmap(NULL, span, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    if (data == MAP_FAILED) {
        error_from_errno(error, "cannot make a host buffer of %" PRIu64 " bytes", size);
        return NULL;
    }
    struct request request;
    request_init(&request, OP_ATTACH, 0);
    request.size = size;
    gemmd_buffer *buffer = ask_for(client, &request, memfd, error);
    if (buffer)
        buffer->data = data;
    else
        munmap(data, span);
    return buffer;
}

gemmd_buffer *buffer_create_host(gemmd_client *client, uint64_t size, struct error *error)
{
    if (size > INT64_MAX / 2) {
        error_set(error, GEMMD_OUT_OF_MEMORY, "no host buffer can have %" PRIu64 " bytes", size);
        return NULL;
    }
    int memfd = memfd_create("gemmd-buffer", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memfd < 0) {
        error_from_errno(error, "cannot make a host buffer");
        return NULL;
    }
    gemmd_buffer *buffer = attach(client, memfd, size, error);
    close(memfd);
    return buffer;
}

gemmd_buffer *buffer_open(gemmd_client *client, const char *name, struct error *error)
{
    struct request request;
    request_init(&request, OP_OPEN, 0);
    request.name = (struct bytes){name, strlen(name)};
    return operand_check_name(request.name, "name", error) ? buffer_create(client, &request, error)
                                                           : NULL;
}

gemmd_buffer *buffer_holding(gemmd_client *client, uintptr_t first, uintptr_t end)
{
    for (gemmd_buffer *buffer = LIST_FIRST(&client->buffers); buffer;
         buffer = LIST_NEXT(buffer, link)) {
        uintptr_t start = (uintptr_t)buffer->data;
        if (buffer->data && first >= start && end <= start + buffer->size)
            return buffer;
    }
    return NULL;
}

// The public interface

static gemmd_code allocate(gemmd_client *client, struct request *request, uint32_t flags,
                           gemmd_buffer **buffer)
{
    if (!buffer)
        return last_error_null("buffer");
    *buffer = NULL;
    request->exportable = flags & GEMMD_EXPORTABLE;
    request->column_major = flags & GEMMD_COLUMN_MAJOR;
    struct error error;
    if (flags & ~(uint32_t)(GEMMD_EXPORTABLE | GEMMD_COLUMN_MAJOR)) {
        error_set(&error, GEMMD_UNSUPPORTED, "flags: 0x%x are not all known", flags);
    } else if (client_enter(client, &error)) {
        *buffer = request->op == OP_ATTACH ? buffer_create_host(client, request->size, &error)
                                           : buffer_create(client, request, &error);
        client_leave(client);
    }
    return last_error_report(*buffer != NULL, &error);
}

gemmd_code gemmd_allocate_host(gemmd_client *client, uint64_t size, gemmd_buffer **buffer)
{
    return allocate(client, &(struct request){.op = OP_ATTACH, .size = size}, 0, buffer);
}

gemmd_code gemmd_allocate_device(gemmd_client *client, uint64_t size, uint32_t flags,
                                 gemmd_buffer **buffer)
{
    return allocate(client, &(struct request){.op = OP_ALLOCATE, .size = size}, flags, buffer);
}

gemmd_code gemmd_allocate_matrix(gemmd_client *client, gemmd_dtype dtype, uint64_t rank,
                                 const uint64_t *shape, uint32_t flags, gemmd_buffer **buffer)
{
    if (!shape || !buffer)
        return last_error_null("shape and buffer");
    *buffer = NULL;
    if (rank < 1 || rank > MAX_RANK) {
        struct error error;
        error_set(&error, GEMMD_INVALID_ARGUMENT, "rank: it must be 1, 2 or 3, not %" PRIu64, rank);
        return last_error_report(false, &error);
    }
    struct request request = {.op = OP_ALLOCATE,
                              .layout = {.dtype = dtype, .rank = (unsigned)rank}};
    memcpy(request.layout.shape, shape, rank * sizeof *shape);
    return allocate(client, &request, flags, buffer);
}

void gemmd_free(gemmd_buffer *buffer)
{
    struct error error;
    if (!buffer || !client_enter_in_order(buffer->client, &error))
        return;
    gemmd_client *client = buffer->client;
    buffer_free(buffer);
    client_leave(client);
}

gemmd_code gemmd_clear(gemmd_buffer *buffer)
{
    if (!buffer)
        return last_error_null("buffer");
    struct error error;
    if (!client_enter_in_order(buffer->client, &error))
        return last_error_report(false, &error);
    struct request request = {.op = OP_CLEAR, .buffer = buffer->handle};
    struct call call = {0};
    bool cleared = channel_ask(&buffer->client->channel, &request, -1, &call, &error);
    client_leave(buffer->client);
    return last_error_report(cleared, &error);
}

uint64_t gemmd_buffer_size(const gemmd_buffer *buffer)
{
    return buffer ? buffer->size : 0;
}

void *gemmd_buffer_data(const gemmd_buffer *buffer)
{
    return buffer ? buffer->data : NULL;
}

gemmd_view gemmd_buffer_view(gemmd_buffer *buffer)
{
    gemmd_view view = {.buffer = buffer};
    if (!buffer)
        return view;
    view.dtype = buffer->layout.dtype;
    view.rank = buffer->layout.rank;
    for (unsigned i = 0; i < buffer->layout.rank; i++) {
        view.shape[i] = buffer->layout.shape[i];
        view.strides[i] = (int64_t)buffer->layout.strides[i];
    }
    return view;
}
