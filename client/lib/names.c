// Named matrices: publishing, opening and removing them.
#include "array.h"
#include "buffer.h"
#include "client.h"
#include "last_error.h"

static bool check_publication(const char *name, uint32_t flags, struct error *error)
{
    if (flags & ~(uint32_t)GEMMD_SHARED)
        return error_set(error, GEMMD_UNSUPPORTED, "flags: 0x%x are not all known", flags);
    return operand_check_name((struct bytes){name, strlen(name)}, "name", error);
}

static gemmd_code ask_about(gemmd_client *client, struct request *request, const char *name,
                            uint32_t flags)
{
    struct error error;
    if (!check_publication(name, flags, &error) || !client_enter_in_order(client, &error))
        return last_error_report(false, &error);
    request->name = (struct bytes){name, strlen(name)};
    request->shared = flags & GEMMD_SHARED;
    struct call call = {0};
    bool done = channel_ask(&client->channel, request, -1, &call, &error);
    client_leave(client);
    return last_error_report(done, &error);
}

gemmd_code gemmd_publish(gemmd_buffer *buffer, const char *name, uint32_t flags)
{
    if (!buffer || !name)
        return last_error_null("buffer and name");
    struct request request = {.op = OP_PUBLISH, .buffer = buffer->handle};
    return ask_about(buffer->client, &request, name, flags);
}

gemmd_code gemmd_remove(gemmd_client *client, const char *name)
{
    if (!name)
        return last_error_null("name");
    return ask_about(client, &(struct request){.op = OP_REMOVE}, name, 0);
}

gemmd_code gemmd_open(gemmd_client *client, const char *name, gemmd_buffer **buffer)
{
    if (!name || !buffer)
        return last_error_null("name and buffer");
    *buffer = NULL;
    struct error error;
    if (client_enter(client, &error)) {
        *buffer = buffer_open(client, name, &error);
        client_leave(client);
    }
    return last_error_report(*buffer != NULL, &error);
}

// A matrix of the view's type, shape and order, on the device that the view is on.
static gemmd_buffer *allocate_like(gemmd_client *client, const gemmd_view *view,
                                   struct error *error)
{
    if (!client_enter(client, error))
        return NULL;
    struct array array;
    gemmd_buffer *opened = NULL;
    gemmd_buffer *matrix = NULL;
    if (array_take(&array, view, client, "from", error) &&
        (array_is_present(&array) ||
         error_set(error, GEMMD_INVALID_ARGUMENT, "from: the operand is missing")) &&
        (!array.name || array_open_name(&array, client, &opened, "from", error))) {
        struct request request = array_allocation(&array);
        request.has_device = array.buffer && !array.buffer->data;
        request.device = array.buffer ? array.buffer->device : 0;
        matrix = buffer_create(client, &request, error);
    }
    buffer_free(opened);
    client_leave(client);
    return matrix;
}

gemmd_code gemmd_put(gemmd_client *client, const char *name, const gemmd_view *from, uint32_t flags)
{
    if (!name || !from)
        return last_error_null("name and from");
    struct error error;
    gemmd_buffer *matrix =
        check_publication(name, flags, &error) ? allocate_like(client, from, &error) : NULL;
    if (!matrix)
        return last_error_report(false, &error);
    gemmd_code code = gemmd_copy(client, &(gemmd_view){.buffer = matrix}, from);
    if (code == GEMMD_OK)
        code = gemmd_publish(matrix, name, flags);
    gemmd_free(matrix);
    return code;
}
