#include "buffer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "export.h"

// A mapping cannot be empty, and the device pins whole pages.
static uint64_t host_span(uint64_t size)
{
    return round_up(size > 0 ? size : 1, (uint64_t)sysconf(_SC_PAGESIZE));
}

static void destroy(gemmd_buffer *buffer)
{
    TAILQ_REMOVE(&buffer->owner->list, buffer, link);
    descriptor_close(&buffer->descriptor);
    descriptor_close(&buffer->memfd);
    if (buffer->data) {
        reach_remove(&buffer->owner->on_host, &buffer->node);
        munmap(buffer->data, host_span(buffer->size));
    }
    export_unmap(buffer);
    free(buffer->positions);
    free(buffer);
}

void buffer_destroy_all(struct buffers *buffers)
{
    for (gemmd_buffer *next, *buffer = TAILQ_FIRST(&buffers->list); buffer; buffer = next) {
        next = TAILQ_NEXT(buffer, link);
        destroy(buffer);
    }
}

void buffer_free(gemmd_buffer *buffer)
{
    if (!buffer)
        return;
    struct channel *channel = buffer->owner->channel;
    struct request request = {.op = OP_FREE, .buffer = buffer->handle};
    buffer->is_freed = true;
    buffer->freed_in = channel->resumptions;
    if (buffer->holds == 0)
        destroy(buffer);
    if (request.buffer != 0)
        channel_tell(channel, &request);
}

void buffer_release(gemmd_buffer *buffer)
{
    struct channel *channel = buffer->owner->channel;
    if (--buffer->holds > 0 || !buffer->is_freed)
        return;
    struct request request = {.op = OP_FREE, .buffer = buffer->handle};
    bool was_restored = buffer->freed_in != channel->resumptions;
    destroy(buffer);
    if (was_restored)
        channel_mention(channel, &request);
}

void buffer_clear(const gemmd_buffer *buffer)
{
    struct request request = {.op = OP_CLEAR, .buffer = buffer->handle};
    channel_send(buffer->owner->channel, &request, -1, NULL);
}

static void take_reply(struct exchange *exchange, const struct reply *reply)
{
    gemmd_buffer *buffer = exchange->owner;
    if (reply->kind != REPLY_BUFFER)
        return;
    buffer->handle = buffer->owner->last_handle = reply->buffer;
    TAILQ_REMOVE(&buffer->owner->list, buffer, link);
    TAILQ_INSERT_TAIL(&buffer->owner->list, buffer, link);
    buffer->publication = reply->publication;
    buffer->size = buffer->mapped_size = reply->size;
    buffer->device = reply->device;
    buffer->layout = reply->layout;
    buffer->packing = reply->packing;
    descriptor_begin();
    descriptor_keep(&buffer->descriptor, frame_take_descriptor(&buffer->owner->channel->reader));
}

// Half of the descriptors that the process may have are left to the program.
static void keep_memfd(gemmd_buffer *buffer, int memfd)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || (rlim_t)memfd >= limit.rlim_cur / 2)
        return;
    descriptor_begin();
    descriptor_keep(&buffer->memfd, fcntl(memfd, F_DUPFD_CLOEXEC, memfd));
}

static gemmd_buffer *ask_for(struct buffers *buffers, struct request *request, int descriptor,
                             struct error *error)
{
    gemmd_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer) {
        error_from_errno(error, "cannot make a buffer");
        return NULL;
    }
    *buffer = (gemmd_buffer){.owner = buffers,
                             .descriptor.number = -1,
                             .memfd.number = -1,
                             .is_unnamed = request->op == OP_ALLOCATE,
                             .is_lent = request->op == OP_LEND};
    if (descriptor >= 0 && buffers->channel->keeper)
        keep_memfd(buffer, descriptor);
    TAILQ_INSERT_TAIL(&buffers->list, buffer, link);

    struct exchange exchange = {.on_reply = take_reply, .owner = buffer};
    bool made = channel_ask(buffers->channel, request, descriptor, &exchange, error);
    if (made && request->exportable && buffer->descriptor.number < 0)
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

gemmd_buffer *buffer_create(struct buffers *buffers, struct request *request, struct error *error)
{
    return ask_for(buffers, request, -1, error);
}

static gemmd_buffer *attach(struct buffers *buffers, enum op op, int memfd, uint64_t size,
                            struct error *error)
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
    gemmd_buffer *buffer =
        ask_for(buffers, &(struct request){.op = op, .size = size}, memfd, error);
    if (!buffer) {
        munmap(data, span);
        return NULL;
    }
    buffer->data = data;
    buffer->node = (struct reach_node){{(uintptr_t)data, (uintptr_t)data + size}, .owner = buffer};
    reach_insert(&buffers->on_host, &buffer->node);
    return buffer;
}

static gemmd_buffer *create_host(struct buffers *buffers, enum op op, uint64_t size,
                                 struct error *error)
{
    if (size > INT64_MAX / 2) {
        error_set(error, GEMMD_OUT_OF_MEMORY, "no host buffer can have %" PRIu64 " bytes", size);
        return NULL;
    }
    // A memfd is a file, and to make it longer than this would raise SIGXFSZ.
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && host_span(size) > limit.rlim_cur) {
        error_set(error, GEMMD_LIMIT_EXCEEDED,
                  "a host buffer of %" PRIu64 " bytes is over this process's limit on the size of "
                  "a file (ulimit -f), which is %ju bytes",
                  size, (uintmax_t)limit.rlim_cur);
        return NULL;
    }
    struct descriptor memfd;
    descriptor_begin();
    if (!descriptor_keep(&memfd, memfd_create("gemmd-buffer", MFD_CLOEXEC | MFD_ALLOW_SEALING))) {
        error_from_errno(error, "cannot make a host buffer");
        return NULL;
    }
    gemmd_buffer *buffer = attach(buffers, op, memfd.number, size, error);
    descriptor_close(&memfd);
    return buffer;
}

gemmd_buffer *buffer_create_host(struct buffers *buffers, uint64_t size, struct error *error)
{
    return create_host(buffers, OP_ATTACH, size, error);
}

gemmd_buffer *buffer_lend(struct buffers *buffers, uint64_t size, struct error *error)
{
    enum op op = channel_knows(buffers->channel, OP_LEND) ? OP_LEND : OP_ATTACH;
    gemmd_buffer *buffer = create_host(buffers, op, size, error);
    if (buffer)
        madvise(buffer->data, size, MADV_DONTFORK);
    return buffer;
}

gemmd_buffer *buffer_open(struct buffers *buffers, const char *name, struct error *error)
{
    struct request request = {.op = OP_OPEN, .name = {name, strlen(name)}};
    return operand_check_name(request.name, "name", error) ? buffer_create(buffers, &request, error)
                                                           : NULL;
}

static bool holds(const void *buffer, const void *wanted)
{
    const struct reach *own = &((const gemmd_buffer *)buffer)->node.reach, *reach = wanted;
    return reach->first >= own->first && reach->end <= own->end;
}

gemmd_buffer *buffer_holding(struct buffers *buffers, struct reach reach)
{
    return reach_find(buffers->on_host, reach, holds, &reach);
}

gemmd_view buffer_view(gemmd_buffer *buffer)
{
    gemmd_view view = {.buffer = buffer};
    view.dtype = buffer->layout.dtype;
    view.rank = buffer->layout.rank;
    for (unsigned i = 0; i < buffer->layout.rank; i++) {
        view.shape[i] = buffer->layout.shape[i];
        view.strides[i] = (int64_t)buffer->layout.strides[i];
    }
    return view;
}
