// Named matrices: publishing, extending, opening and removing them.
#include "boundary.h"
#include "client.h"

static bool check_publication(const char *name, uint32_t flags, struct error *error)
{
    if (flags & ~(uint32_t)(GEMMD_SHARED | GEMMD_EXCLUSIVE))
        return error_set(error, GEMMD_UNSUPPORTED, "flags: 0x%x are not all known", flags);
    return operand_check_name((struct bytes){name, strlen(name)}, "name", error);
}

static gemmd_code ask_about(gemmd_client *client, struct request *request, const char *name,
                            uint32_t flags)
{
    struct error error;
    if (!check_publication(name, flags, &error))
        return boundary_report(false, &error);
    request->name = (struct bytes){name, strlen(name)};
    request->shared = flags & GEMMD_SHARED;
    request->exclusive = flags & GEMMD_EXCLUSIVE;
    return client_ask_in_order(client, request);
}

// An older daemon refuses a publish that gives an id.
static bool publishes_once(gemmd_client *client)
{
    if (!client->resume || !client_enter(client, &(struct error){0}))
        return false;
    bool does = client->channel.greeting.publishes_once;
    client_leave(client);
    return does;
}

gemmd_code gemmd_publish(gemmd_buffer *buffer, const char *name, uint32_t flags)
{
    if (!buffer || !name)
        return boundary_null("buffer and name");
    struct request request = {.op = OP_PUBLISH, .buffer = buffer->handle};
    if (atomic_exchange(&buffer->is_unnamed, false) && publishes_once(client_of(buffer)))
        request.publication = buffer->publication;
    return ask_about(client_of(buffer), &request, name, flags);
}

gemmd_code gemmd_remove(gemmd_client *client, const char *name)
{
    if (!name)
        return boundary_null("name");
    return ask_about(client, &(struct request){.op = OP_REMOVE}, name, 0);
}

gemmd_code gemmd_open(gemmd_client *client, const char *name, gemmd_buffer **buffer)
{
    if (!name || !buffer)
        return boundary_null("name and buffer");
    *buffer = NULL;
    struct error error;
    if (client_enter(client, &error)) {
        *buffer = buffer_open(&client->buffers, name, &error);
        client_leave(client);
    }
    return boundary_report(*buffer != NULL, &error);
}

// A matrix of the view's type, shape and layout, on the device that the view is on.
static gemmd_buffer *allocate_like(gemmd_client *client, const gemmd_view *view,
                                   struct error *error)
{
    if (!client_enter(client, error))
        return NULL;
    struct array array;
    gemmd_buffer *opened = NULL;
    gemmd_buffer *matrix = NULL;
    if (array_take(&array, view, &client->buffers, "from", error) &&
        (array_is_present(&array) ||
         error_set(error, GEMMD_INVALID_ARGUMENT, "from: the operand is missing")) &&
        (!array.name || array_open_name(&array, &client->buffers, &opened, "from", error))) {
        struct request request = array_allocation(&array);
        request.has_device = array.buffer && !array.buffer->data;
        request.device = array.buffer ? array.buffer->device : 0;
        matrix = buffer_create(&client->buffers, &request, error);
    }
    buffer_free(opened);
    client_leave(client);
    return matrix;
}

static gemmd_code append_matrix(gemmd_buffer *rows, const char *name, uint32_t flags)
{
    struct request request = {.op = OP_APPEND,
                              .operands[OPERAND_A] = {MEMORY_BUFFER, .buffer = rows->handle}};
    return ask_about(client_of(rows), &request, name, flags);
}

// A copy to upload, for `finish` to publish or append.
struct delivery {
    gemmd_client *client;
    const char *name;
    const gemmd_view *from;
    uint32_t flags;
    gemmd_code (*finish)(gemmd_buffer *, const char *, uint32_t);
};

static gemmd_code deliver(void *context, bool anew)
{
    (void)anew;
    const struct delivery *delivery = context;
    struct error error;
    gemmd_buffer *matrix = check_publication(delivery->name, delivery->flags, &error)
                               ? allocate_like(delivery->client, delivery->from, &error)
                               : NULL;
    if (!matrix)
        return boundary_report(false, &error);
    gemmd_code code = gemmd_copy(delivery->client, &(gemmd_view){.buffer = matrix}, delivery->from);
    if (code == GEMMD_OK)
        code = delivery->finish(matrix, delivery->name, delivery->flags);
    gemmd_free(matrix);
    return code;
}

gemmd_code gemmd_put(gemmd_client *client, const char *name, const gemmd_view *from, uint32_t flags)
{
    if (!name || !from)
        return boundary_null("name and from");
    return gemmd_retry(client, deliver,
                       &(struct delivery){client, name, from, flags, gemmd_publish});
}

static bool is_whole_matrix(const gemmd_view *view, const gemmd_client *client)
{
    return view->buffer && client_of(view->buffer) == client && view->buffer->layout.rank > 0 &&
           !view->data && !view->name && !view->offset && !view->dtype && !view->flags &&
           !view->rank;
}

gemmd_code gemmd_append(gemmd_client *client, const char *name, const gemmd_view *from)
{
    if (!name || !from)
        return boundary_null("name and from");
    if (is_whole_matrix(from, client))
        return append_matrix(from->buffer, name, 0);
    return gemmd_retry(client, deliver, &(struct delivery){client, name, from, 0, append_matrix});
}
