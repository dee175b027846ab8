#include "reply.h"

#include <limits.h>
#include <string.h>

#include "field.h"
#include "operand_codec.h"
#include "request.h"
#include "unpack.h"
#include "vocabulary/dtype.h"
#include "vocabulary/product.h"

enum {
    MAX_VALUES = 1 << 22, // a list of some hundred thousand names
};

enum key {
    KEY_ID,
    KEY_OK,
    KEY_DEVICE,
    KEY_DTYPE,
    KEY_SHAPE,
    KEY_ROUTE,
    KEY_TIMING,
    KEY_CHUNK,
    KEY_PANEL,
    KEY_ERROR,
    KEY_MESSAGE,
    KEY_BUFFER,
    KEY_SIZE,
    KEY_STRIDES,
    KEY_REASON,
    KEY_PREDICTED,
    KEY_SCRATCH,
    KEY_REPORT,
    KEY_RELEASE,
    KEY_DEVICES,
    KEY_LIMITS,
    KEY_FEATURES,
    KEY_PUBLICATION,
    KEY_UNTOUCHED,
    KEY_PACKING,
    KEY_COUNT,
};

static const struct bytes keys[KEY_COUNT] = {
    [KEY_ID] = FIELD_KEY("id"),
    [KEY_OK] = FIELD_KEY("ok"),
    [KEY_DEVICE] = FIELD_KEY("device"),
    [KEY_DTYPE] = FIELD_KEY("dtype"),
    [KEY_SHAPE] = FIELD_KEY("shape"),
    [KEY_ROUTE] = FIELD_KEY("route"),
    [KEY_TIMING] = FIELD_KEY("timing"),
    [KEY_CHUNK] = FIELD_KEY("chunk"),
    [KEY_PANEL] = FIELD_KEY("panel"),
    [KEY_ERROR] = FIELD_KEY("error"),
    [KEY_MESSAGE] = FIELD_KEY("message"),
    [KEY_BUFFER] = FIELD_KEY("buffer"),
    [KEY_SIZE] = FIELD_KEY("size"),
    [KEY_STRIDES] = FIELD_KEY("strides"),
    [KEY_REASON] = FIELD_KEY("reason"),
    [KEY_PREDICTED] = FIELD_KEY("predicted_us"),
    [KEY_SCRATCH] = FIELD_KEY("scratch_bytes"),
    [KEY_REPORT] = FIELD_KEY("report"),
    [KEY_RELEASE] = FIELD_KEY("release"),
    [KEY_DEVICES] = FIELD_KEY("devices"),
    [KEY_LIMITS] = FIELD_KEY("limits"),
    [KEY_PUBLICATION] = FIELD_KEY("publication"),
    [KEY_UNTOUCHED] = FIELD_KEY("untouched"),
    [KEY_PACKING] = FIELD_KEY("packing"),
    [KEY_FEATURES] = FIELD_KEY("features"),
};

// A map under `key` that has all of `inner_keys`.
static bool collect_inner(struct fields *inner, const struct fields *fields, unsigned key,
                          const struct bytes *inner_keys, unsigned count, struct error *error)
{
    return field_require(fields, 1U << key, error) &&
           field_collect(inner, fields->values[key], keys[key].start, inner_keys, count, error) &&
           field_require(inner, (1U << count) - 1, error);
}

static bool decode_failure(const struct fields *fields, struct reply *reply, struct error *error)
{
    char name[FIELD_WORD_SIZE];
    if (!field_word(fields, KEY_ERROR, name, sizeof name, error))
        return false;
    if (!error_code_parse(name, &reply->code) || reply->code == GEMMD_OK)
        reply->code = GEMMD_SYSTEM_ERROR;
    reply->kind = REPLY_FAILURE;
    reply->message = (struct bytes){"", 0};
    return field_text(fields, KEY_MESSAGE, &reply->message, error) &&
           field_bool(fields, KEY_UNTOUCHED, &reply->untouched, error);
}

static bool decode_chunk(const struct fields *fields, struct reply *reply, struct error *error)
{
    static const struct bytes chunk_keys[] = {FIELD_KEY("offset"), FIELD_KEY("data")};
    struct fields chunk;
    reply->kind = REPLY_CHUNK;
    return collect_inner(&chunk, fields, KEY_CHUNK, chunk_keys, 2, error) &&
           field_uint(&chunk, 0, &reply->offset, error) &&
           field_bytes(&chunk, 1, &reply->data, error);
}

static bool decode_panel(const struct fields *fields, struct reply *reply, struct error *error)
{
    static const struct bytes panel_keys[] = {FIELD_KEY("origin"), FIELD_KEY("shape")};
    struct fields panel;
    unsigned count;
    reply->kind = REPLY_PANEL;
    return collect_inner(&panel, fields, KEY_PANEL, panel_keys, 2, error) &&
           field_extents(&panel, 0, reply->panel.origin, &count, error) &&
           field_extents(&panel, 1, reply->panel.shape, &count, error);
}

static bool decode_timing(const struct fields *fields, struct reply *reply, struct error *error)
{
    static const struct bytes timing_keys[] = {FIELD_KEY("queue_ns"), FIELD_KEY("copy_ns"),
                                               FIELD_KEY("compute_ns")};
    struct fields timing;
    reply->kind = REPLY_JOB;
    return collect_inner(&timing, fields, KEY_TIMING, timing_keys, 3, error) &&
           field_uint(&timing, 0, &reply->timing.queue_ns, error) &&
           field_uint(&timing, 1, &reply->timing.copy_ns, error) &&
           field_uint(&timing, 2, &reply->timing.compute_ns, error);
}

static bool decode_plan(const struct fields *fields, struct reply *reply, struct error *error)
{
    reply->kind = REPLY_PLAN;
    return field_text(fields, KEY_REASON, &reply->reason, error) &&
           field_double(fields, KEY_PREDICTED, &reply->predicted_us, error) &&
           field_uint(fields, KEY_SCRATCH, &reply->scratch_bytes, error);
}

static bool decode_buffer(const struct fields *fields, struct reply *reply, struct error *error)
{
    unsigned count = 0;
    reply->kind = REPLY_BUFFER;
    reply->layout.has_strides = field_has(fields, KEY_STRIDES);
    // A packing from a later release stays none, and its matrix can still be read and multiplied.
    struct packing packing = {0};
    if (field_has(fields, KEY_PACKING) &&
        operand_decode_packing(fields->values[KEY_PACKING], &reply->layout, &packing, error))
        reply->packing = packing;
    return field_uint(fields, KEY_BUFFER, &reply->buffer, error) &&
           field_uint(fields, KEY_SIZE, &reply->size, error) &&
           field_uint(fields, KEY_PUBLICATION, &reply->publication, error) &&
           field_extents(fields, KEY_STRIDES, reply->layout.strides, &count, error);
}

static bool decode_devices(const struct fields *fields, struct greeting *greeting,
                           struct error *error)
{
    static const struct bytes device_keys[] = {FIELD_KEY("name"), FIELD_KEY("model")};
    const msgpack_object *list = fields->values[KEY_DEVICES];
    if (list->type != MSGPACK_OBJECT_ARRAY)
        return field_refuse(fields, KEY_DEVICES, error, "must be an array");
    for (uint32_t i = 0; i < list->via.array.size && i < GREETING_MAX_DEVICES; i++) {
        struct greeting_device *device = &greeting->devices[greeting->device_count++];
        struct fields entry;
        if (!field_collect(&entry, &list->via.array.ptr[i], "devices", device_keys, 2, error) ||
            !field_word(&entry, 0, device->name, sizeof device->name, error) ||
            !field_word(&entry, 1, device->model, sizeof device->model, error))
            return false;
    }
    return true;
}

static bool has_feature(const struct fields *fields, const char *name)
{
    if (!field_has(fields, KEY_FEATURES) ||
        fields->values[KEY_FEATURES]->type != MSGPACK_OBJECT_ARRAY)
        return false;
    const msgpack_object_array *features = &fields->values[KEY_FEATURES]->via.array;
    msgpack_object wanted = {MSGPACK_OBJECT_STR, {.str = {(uint32_t)strlen(name), name}}};
    for (uint32_t i = 0; i < features->size; i++) {
        if (msgpack_object_equal(features->ptr[i], wanted))
            return true;
    }
    return false;
}

static bool decode_greeting(const struct fields *fields, struct reply *reply,
                            struct greeting *greeting, struct error *error)
{
    static const struct bytes limit_keys[] = {FIELD_KEY("frame_bytes"), FIELD_KEY("in_flight"),
                                              FIELD_KEY("inline_result_bytes")};
    reply->kind = REPLY_HELLO;
    reply->greeting = greeting;
    if (!greeting)
        return true;
    *greeting = (struct greeting){.home = reply->device,
                                  .publishes_once = has_feature(fields, "publish_once")};
    for (enum op op = 0; op < OP_COUNT; op++)
        greeting->ops |= (uint64_t)has_feature(fields, request_op_name(op)) << op;
    struct fields limits;
    return field_word(fields, KEY_RELEASE, greeting->release, sizeof greeting->release, error) &&
           decode_devices(fields, greeting, error) &&
           collect_inner(&limits, fields, KEY_LIMITS, limit_keys, 3, error) &&
           field_uint(&limits, 0, &greeting->frame_bytes, error) &&
           field_uint(&limits, 1, &greeting->in_flight, error) &&
           field_uint(&limits, 2, &greeting->inline_result_bytes, error);
}

// The keys that several kinds of success share.
static bool decode_shared(const struct fields *fields, struct reply *reply, struct error *error)
{
    uint64_t device = 0;
    char dtype[FIELD_WORD_SIZE] = "";
    char route[FIELD_WORD_SIZE] = "";
    if (!field_uint(fields, KEY_DEVICE, &device, error) ||
        !field_word(fields, KEY_DTYPE, dtype, sizeof dtype, error) ||
        !field_extents(fields, KEY_SHAPE, reply->layout.shape, &reply->layout.rank, error) ||
        !field_word(fields, KEY_ROUTE, route, sizeof route, error))
        return false;
    reply->device = device < UINT_MAX ? (unsigned)device : UINT_MAX;
    // A type or route from a later release stays none.
    (void)dtype_parse(dtype, &reply->layout.dtype);
    (void)route_parse(route, &reply->route);
    return true;
}

static bool decode_success(const struct fields *fields, struct reply *reply,
                           struct greeting *greeting, struct error *error)
{
    if (!decode_shared(fields, reply, error))
        return false;
    if (field_has(fields, KEY_DEVICES))
        return decode_greeting(fields, reply, greeting, error);
    if (field_has(fields, KEY_REASON))
        return decode_plan(fields, reply, error);
    if (field_has(fields, KEY_BUFFER))
        return decode_buffer(fields, reply, error);
    if (field_has(fields, KEY_REPORT)) {
        reply->kind = REPLY_REPORT;
        reply->report = fields->values[KEY_REPORT];
        return true;
    }
    reply->kind = REPLY_DONE;
    return !field_has(fields, KEY_TIMING) || decode_timing(fields, reply, error);
}

static bool decode_fields(const struct fields *fields, struct reply *reply,
                          struct greeting *greeting, struct error *error)
{
    if (!field_require(fields, 1U << KEY_ID, error) ||
        !field_uint(fields, KEY_ID, &reply->id, error))
        return false;
    if (field_has(fields, KEY_ERROR))
        return decode_failure(fields, reply, error);
    if (field_has(fields, KEY_OK))
        return decode_success(fields, reply, greeting, error);
    if (field_has(fields, KEY_CHUNK))
        return decode_chunk(fields, reply, error);
    if (field_has(fields, KEY_PANEL))
        return decode_panel(fields, reply, error);
    reply->kind = REPLY_UNKNOWN;
    return true;
}

bool reply_decode(struct unpacker *unpacker, const struct frame *frame, struct reply *reply,
                  struct greeting *greeting, struct error *error)
{
    memset(reply, 0, sizeof *reply);
    msgpack_object root;
    struct fields fields;
    if (!unpack_frame(unpacker, frame, MAX_VALUES, &root, error))
        return false;
    if (field_collect(&fields, &root, NULL, keys, KEY_COUNT, error) &&
        decode_fields(&fields, reply, greeting, error))
        return true;
    error->code = GEMMD_PROTOCOL_ERROR;
    return false;
}
