#include "reply.h"

#include <string.h>

#include "operand_codec.h"
#include "request.h"

// What a request can have that the first release's could not.
static const char *const later_options[] = {"precision", "gate",    "silu",
                                            "gelu_erf",  "packing", "publish_once"};

static void encode_greeting(struct pack *map, const struct greeting *greeting)
{
    pack_uint(map, "version", PROTOCOL_VERSION);
    pack_string(map, "release", greeting->release);
    pack_uint(map, "device", greeting->home);

    struct pack devices = pack_array(map, "devices");
    for (unsigned i = 0; i < greeting->device_count; i++) {
        struct pack device = pack_map(&devices, NULL);
        pack_string(&device, "name", greeting->devices[i].name);
        pack_string(&device, "model", greeting->devices[i].model);
        pack_close(&device);
    }
    pack_close(&devices);

    struct pack features = pack_array(map, "features");
    for (enum op op = 0; op < OP_COUNT; op++)
        pack_string(&features, NULL, request_op_name(op));
    for (size_t i = 0; i < sizeof later_options / sizeof *later_options; i++)
        pack_string(&features, NULL, later_options[i]);
    pack_close(&features);

    struct pack limits = pack_map(map, "limits");
    pack_uint(&limits, "frame_bytes", greeting->frame_bytes);
    pack_uint(&limits, "in_flight", greeting->in_flight);
    pack_uint(&limits, "inline_result_bytes", greeting->inline_result_bytes);
    pack_close(&limits);
}

static void encode_result(struct pack *map, const struct reply *reply)
{
    struct layout layout = reply->layout;
    layout.has_strides = false;
    pack_uint(map, "device", reply->device);
    operand_encode_layout(map, &layout);
    if (reply->route != GEMMD_ROUTE_AUTO)
        pack_string(map, "route", route_name(reply->route));
}

static void encode_job(struct pack *map, const struct reply *reply)
{
    encode_result(map, reply);
    struct pack timing = pack_map(map, "timing");
    pack_uint(&timing, "queue_ns", reply->timing.queue_ns);
    pack_uint(&timing, "copy_ns", reply->timing.copy_ns);
    pack_uint(&timing, "compute_ns", reply->timing.compute_ns);
    pack_close(&timing);
}

static void encode_plan(struct pack *map, const struct reply *reply)
{
    encode_result(map, reply);
    pack_text(map, "reason", reply->reason.start, reply->reason.size);
    pack_double(map, "predicted_us", reply->predicted_us);
    pack_uint(map, "scratch_bytes", reply->scratch_bytes);
}

static void encode_buffer(struct pack *map, const struct reply *reply)
{
    pack_uint(map, "buffer", reply->buffer);
    pack_uint(map, "size", reply->size);
    if (reply->publication != 0)
        pack_uint(map, "publication", reply->publication);
    pack_uint(map, "device", reply->device);
    operand_encode_layout(map, &reply->layout);
    operand_encode_packing(map, &reply->packing);
}

static void encode_chunk(struct pack *map, const struct reply *reply)
{
    struct pack chunk = pack_map(map, "chunk");
    pack_uint(&chunk, "offset", reply->offset);
    pack_bytes(&chunk, "data", reply->data.start, reply->data.size);
    pack_close(&chunk);
}

static void encode_panel(struct pack *map, const struct reply *reply)
{
    struct pack panel = pack_map(map, "panel");
    pack_uints(&panel, "origin", reply->panel.origin, MAX_RANK);
    pack_uints(&panel, "shape", reply->panel.shape, MAX_RANK);
    pack_close(&panel);
}

static void encode_success(struct pack *map, const struct reply *reply)
{
    pack_bool(map, "ok", true);
    if (reply->kind == REPLY_HELLO)
        encode_greeting(map, reply->greeting);
    else if (reply->kind == REPLY_JOB)
        encode_job(map, reply);
    else if (reply->kind == REPLY_PLAN)
        encode_plan(map, reply);
    else if (reply->kind == REPLY_BUFFER)
        encode_buffer(map, reply);
}

bool reply_encode(struct frame_writer *writer, const struct reply *reply, int descriptor,
                  struct error *error)
{
    struct pack map = pack_root(writer);
    pack_uint(&map, "id", reply->id);
    if (reply->kind == REPLY_CHUNK) {
        encode_chunk(&map, reply);
    } else if (reply->kind == REPLY_PANEL) {
        encode_panel(&map, reply);
    } else if (reply->kind == REPLY_FAILURE) {
        pack_string(&map, "error", error_code_name(reply->code));
        pack_text(&map, "message", reply->message.start, reply->message.size);
        pack_flag(&map, "untouched", reply->untouched);
    } else {
        encode_success(&map, reply);
    }
    pack_close(&map);
    return frame_writer_end(writer, descriptor, error);
}

struct reply reply_failure(uint64_t id, const struct error *failure)
{
    return (struct reply){.kind = REPLY_FAILURE,
                          .id = id,
                          .code = failure->code,
                          .message = {failure->message, strlen(failure->message)}};
}

void reply_begin_report(struct frame_writer *writer, uint64_t id, struct report *report)
{
    report->root = pack_root(writer);
    pack_uint(&report->root, "id", id);
    pack_bool(&report->root, "ok", true);
    report->map = pack_map(&report->root, "report");
}

bool reply_end_report(struct report *report, struct error *error)
{
    pack_close(&report->map);
    pack_close(&report->root);
    return frame_writer_end(report->root.writer, -1, error);
}
