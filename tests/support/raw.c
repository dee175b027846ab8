#include "raw.h"

#include <criterion/criterion.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "protocol/unpack.h"

enum {
    LONGEST_REPLY = 64 << 20, // bytes in a body
};

struct raw raw_adopt(int socket)
{
    struct raw raw = {
        .socket = socket,
        .unpacker = unpack_create(),
        .answers = calloc(RAW_ANSWERS, sizeof *raw.answers),
        .descriptor = -1,
    };
    frame_reader_init(&raw.reader, LONGEST_REPLY);
    return raw;
}

struct raw raw_open(const struct daemon *daemon)
{
    struct raw raw = raw_adopt(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, daemon->socket, sizeof address.sun_path);
    cr_assert_eq(connect(raw.socket, (struct sockaddr *)&address, sizeof address), 0);
    return raw;
}

static void greet(struct raw *raw, const struct daemon *daemon)
{
    struct request hello = raw_request(OP_HELLO);
    hello.has_device = daemon->has_spare_device;
    RAW_OK(raw_call(raw, hello));
}

struct raw raw_connect(const struct daemon *daemon)
{
    struct raw raw = raw_open(daemon);
    greet(&raw, daemon);
    return raw;
}

struct raw raw_connect_as(struct daemon *daemon, uid_t uid)
{
    cr_assert_eq(chmod(daemon->folder, 0711) | chmod(daemon->socket, 0666), 0);
    if (geteuid() != 0 || seteuid(uid) != 0) {
        daemon_kill(daemon);
        cr_skip_test("connecting as other users takes root");
    }
    struct raw raw = raw_open(daemon);
    cr_assert_eq(seteuid(0), 0);
    greet(&raw, daemon);
    return raw;
}

void raw_close(struct raw *raw)
{
    close(raw->socket);
    if (raw->descriptor >= 0)
        close(raw->descriptor);
    frame_reader_destroy(&raw->reader);
    frame_writer_destroy(&raw->writer);
    unpack_destroy(raw->unpacker);
    free(raw->answers);
    free(raw->chunks);
}

void raw_close_all(struct raw *clients, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        raw_close(&clients[i]);
}

// Sending and receiving

static void await_socket(const struct raw *raw, short events)
{
    struct pollfd watched = {.fd = raw->socket, .events = events};
    if (poll(&watched, 1, DAEMON_PATIENCE_MS / 3) == 1)
        return;
    fprintf(stderr, "[SLOW] %s::%s waits for the daemon for over a third of its patience\n",
            criterion_current_test->category, criterion_current_test->name);
    if (poll(&watched, 1, DAEMON_PATIENCE_MS - DAEMON_PATIENCE_MS / 3) != 1)
        cr_assert_fail("the daemon neither %s nor hangs up",
                       events == POLLIN ? "answers" : "reads");
}

uint64_t raw_queue(struct raw *raw, struct request request, int descriptor)
{
    struct error error;
    request.id = ++raw->last_id;
    raw->answers[request.id % RAW_ANSWERS] = (struct raw_answer){0};
    if (!request_encode(&raw->writer, &request, descriptor, &error))
        cr_assert_fail("%s", error.message);
    return request.id;
}

void raw_flush(struct raw *raw)
{
    struct error error;
    while (frame_writer_flush(&raw->writer, raw->socket, &error) == FRAME_AGAIN)
        await_socket(raw, POLLOUT);
}

uint64_t raw_send(struct raw *raw, struct request request)
{
    uint64_t id = raw_queue(raw, request, -1);
    raw_flush(raw);
    return id;
}

void raw_write(struct raw *raw, const void *bytes, size_t size)
{
    cr_assert_eq(send(raw->socket, bytes, size, MSG_NOSIGNAL), (ssize_t)size);
}

static void keep_chunk(struct raw *raw, const struct reply *reply)
{
    if (reply->offset != 0 && reply->offset != raw->chunks_size)
        cr_assert_fail("a chunk starts at %ju, after %zu bytes", reply->offset, raw->chunks_size);
    raw->chunks_size = reply->offset + reply->data.size;
    raw->chunks = realloc(raw->chunks, raw->chunks_size);
    memcpy(raw->chunks + reply->offset, reply->data.start, reply->data.size);
}

static void keep(struct raw *raw, const struct reply *reply)
{
    struct raw_answer *answer = &raw->answers[reply->id % RAW_ANSWERS];
    if (reply->id != 0 && answer->complete)
        cr_assert_fail("request %ju got a reply after its last", reply->id);
    if (reply->kind == REPLY_CHUNK) {
        keep_chunk(raw, reply);
    } else if (reply->kind == REPLY_PANEL) {
        answer->panels++;
        answer->panel_elements +=
            reply->panel.shape[0] * reply->panel.shape[1] * reply->panel.shape[2];
    } else {
        answer->complete = true;
        answer->reply = *reply;
        snprintf(answer->message, sizeof answer->message, "%.*s", (int)reply->message.size,
                 reply->message.size > 0 ? reply->message.start : "");
    }
}

bool raw_receive(struct raw *raw)
{
    struct frame frame;
    struct error error;
    enum frame_status status;
    while ((status = frame_reader_next(&raw->reader, &frame, &error)) == FRAME_AGAIN) {
        await_socket(raw, POLLIN);
        if (frame_reader_fill(&raw->reader, raw->socket, &error) > FRAME_AGAIN)
            return false;
    }
    if (status != FRAME_OK ||
        !reply_decode(raw->unpacker, &frame, &raw->last, &raw->greeting, &error))
        cr_assert_fail("%s", error.message);
    if (frame.has_descriptor) {
        if (raw->descriptor >= 0)
            close(raw->descriptor);
        raw->descriptor = frame_take_descriptor(&raw->reader);
    }
    keep(raw, &raw->last);
    return true;
}

struct raw_answer *raw_await(struct raw *raw, uint64_t id)
{
    struct raw_answer *answer = &raw->answers[id % RAW_ANSWERS];
    if (raw->last_id - id >= RAW_ANSWERS)
        cr_assert_fail("the answer to request %ju is no longer remembered", id);
    raw_flush(raw);
    while (!answer->complete) {
        if (!raw_receive(raw))
            cr_assert_fail("the daemon hung up on request %ju: %s", id, raw->answers[0].message);
    }
    return answer;
}

struct raw_answer *raw_call(struct raw *raw, struct request request)
{
    return raw_await(raw, raw_send(raw, request));
}

struct raw_answer *raw_await_hang_up(struct raw *raw)
{
    while (raw_receive(raw))
        continue;
    return &raw->answers[0];
}

struct raw_answer *raw_expect(struct raw_answer *answer, gemmd_code code, const char *text,
                              const char *file, int line)
{
    cr_assert(answer->complete && answer->reply.code == code && strstr(answer->message, text),
              "%s:%d: wanted %s with \"%s\", but got %s: %s", file, line, error_code_name(code),
              text, answer->complete ? error_code_name(answer->reply.code) : "nothing",
              answer->message);
    return answer;
}

// Reports

static const msgpack_object *find_entry(const msgpack_object *object, const char *key, size_t size)
{
    if (object->type == MSGPACK_OBJECT_ARRAY) {
        unsigned long index = strtoul(key, NULL, 10);
        return index < object->via.array.size ? &object->via.array.ptr[index] : NULL;
    }
    for (uint32_t i = 0; object->type == MSGPACK_OBJECT_MAP && i < object->via.map.size; i++) {
        const msgpack_object_kv *entry = &object->via.map.ptr[i];
        if (entry->key.via.str.size == size && memcmp(entry->key.via.str.ptr, key, size) == 0)
            return &entry->val;
    }
    return NULL;
}

static const msgpack_object *find_path(const struct raw *raw, const char *path)
{
    const msgpack_object *object = raw->last.report;
    for (const char *key = path; object && *key; key += *key == '.') {
        size_t size = strcspn(key, ".");
        object = find_entry(object, key, size);
        key += size;
    }
    if (!object)
        cr_assert_fail("the report has no %s", path);
    return object;
}

double raw_reported(const struct raw *raw, const char *path)
{
    const msgpack_object *object = find_path(raw, path);
    if (object->type == MSGPACK_OBJECT_ARRAY)
        return object->via.array.size;
    if (object->type == MSGPACK_OBJECT_BOOLEAN)
        return object->via.boolean;
    return object->type == MSGPACK_OBJECT_POSITIVE_INTEGER ? (double)object->via.u64
                                                           : object->via.f64;
}

// Its id is used again, so that no amount of polling pushes other answers out.
static void ask_status(struct raw *raw)
{
    raw_call(raw, raw_request(OP_STATUS));
    raw->last_id--;
}

double raw_status(struct raw *raw, const char *path)
{
    ask_status(raw);
    return raw_reported(raw, path);
}

bool raw_status_is(struct raw *raw, const char *path, const char *text)
{
    ask_status(raw);
    const msgpack_object_str *found = &find_path(raw, path)->via.str;
    return memmem(found->ptr, found->size, text, strlen(text)) != NULL;
}

void raw_await_status(struct raw *raw, const char *path, double value)
{
    for (int waited = 0; raw_status(raw, path) != value; waited += 2) {
        if (waited > DAEMON_PATIENCE_MS)
            cr_assert_fail("%s stays at %.0f, not %.0f", path, raw_reported(raw, path), value);
        poll(NULL, 0, 2);
    }
}

pid_t raw_await_worker(struct raw *raw)
{
    for (int waited = 0; !raw_status_is(raw, "workers.0.state", "ready"); waited += 2) {
        if (waited > DAEMON_PATIENCE_MS)
            cr_assert_fail("no worker becomes ready");
        poll(NULL, 0, 2);
    }
    return (pid_t)raw_reported(raw, "workers.0.pid");
}
