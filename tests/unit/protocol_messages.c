// Whatever one end encodes, the other decodes.
#include <criterion/criterion.h>

#include "protocol/reply.h"
#include "protocol/request.h"
#include "protocol/unpack.h"
#include "support/seeded.h"
#include "vocabulary/dtype.h"

static struct frame_writer writer;
static struct unpacker *unpacker;
static struct error error;
static uint64_t state = 1;
static char data[70000];

static void prepare(void)
{
    unpacker = unpack_create();
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (char)seeded_hash(i);
}

static void release(void)
{
    unpack_destroy(unpacker);
    frame_writer_destroy(&writer);
}

TestSuite(messages, .init = prepare, .fini = release, .timeout = 60);

static struct frame take_frame(bool has_descriptor)
{
    struct frame frame = {writer.bytes + FRAME_HEADER_SIZE, writer.end - FRAME_HEADER_SIZE,
                          has_descriptor};
    writer.end = 0;
    return frame;
}

// Of every width that msgpack has.
static uint64_t any_number(void)
{
    return seeded_next(&state) >> seeded_below(&state, 64);
}

static bool any_flag(void)
{
    return seeded_one_in(&state, 2);
}

static gemmd_dtype any_dtype(void)
{
    return (gemmd_dtype)(1 + seeded_below(&state, DTYPE_COUNT - 1));
}

static struct bytes any_name(void)
{
    static const char *const names[] = {"w", "user/weights", "größe", "重み 1"};
    const char *name = SEEDED_PICK(&state, names);
    return (struct bytes){name, strlen(name)};
}

static struct layout any_layout(bool has_strides)
{
    struct layout layout = {any_dtype(), 1 + (unsigned)seeded_below(&state, MAX_RANK),
                            .has_strides = has_strides};
    for (unsigned i = 0; i < layout.rank; i++) {
        layout.shape[i] = any_number();
        layout.strides[i] = has_strides ? any_number() : 0;
    }
    return layout;
}

static struct operand_spec any_operand(bool may_be_inline)
{
    struct operand_spec spec = {
        .offset = any_number(), .transpose = any_flag(), .conjugate = any_flag()};
    if (any_flag())
        spec.layout = any_layout(any_flag());
    spec.memory = may_be_inline && any_flag() ? MEMORY_INLINE
                  : any_flag()                ? MEMORY_BUFFER
                                              : MEMORY_NAME;
    if (spec.memory == MEMORY_INLINE)
        spec.data = (struct bytes){data, sizeof data >> seeded_below(&state, 18)};
    spec.buffer = spec.memory == MEMORY_BUFFER ? any_number() : 0;
    if (spec.memory == MEMORY_NAME)
        spec.name = any_name();
    return spec;
}

static void add_job(struct request *request)
{
    bool is_copy = request->op == OP_COPY;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        bool is_required = operand == OPERAND_A || (operand == OPERAND_B && !is_copy);
        if (is_required || ((!is_copy || operand == OPERAND_D) && any_flag()))
            request->operands[operand] = any_operand(operand != OPERAND_D);
    }
    request->priority = (int)seeded_below(&state, 21) - REQUEST_MAX_PRIORITY;
    request->deadline_us = any_number();
    request->panels = request->op != OP_TOP_K && any_flag();
    if (is_copy)
        return;
    request->options.alpha =
        (struct scalar){any_flag() ? 1 : seeded_uniform(&state), any_flag() * 0.1};
    request->options.beta =
        (struct scalar){any_flag() ? 0 : seeded_uniform(&state), any_flag() * 0.3};
    request->options.activation = (gemmd_activation)seeded_below(&state, ACTIVATION_COUNT);
    request->options.route = (gemmd_route)seeded_below(&state, ROUTE_COUNT);
    request->options.precision = (gemmd_precision)seeded_below(&state, PRECISION_COUNT);
    request->options.reproducible = any_flag();
    if (request->op == OP_TOP_K || (request->op == OP_EXPLAIN && any_flag()))
        request->options.top_k = (uint16_t)(1 + seeded_below(&state, 1024));
    else if (request->operands[OPERAND_D].memory == MEMORY_ABSENT && any_flag())
        request->out_dtype = any_dtype();
}

static void add_solve(struct request *request)
{
    static const enum routine routines[] = {ROUTINE_TRSM, ROUTINE_GETRS, ROUTINE_GESDD};
    static const char letters[] = "LN";
    struct solve *solve = &request->solve;
    request->operands[OPERAND_D] = (struct operand_spec){MEMORY_BUFFER, .buffer = any_number()};
    request->deadline_us = any_number();
    solve->routine = SEEDED_PICK(&state, routines);
    solve->dtype = any_dtype();
    solve->side = SEEDED_PICK(&state, letters);
    solve->job = SEEDED_PICK(&state, letters);
    solve->m = (int64_t)(any_number() >> 33);
    solve->k = (int64_t)(any_number() >> 33);
    solve->alpha[any_flag()] = seeded_uniform(&state);
    solve->beta[any_flag()] = seeded_uniform(&state);
}

static struct request any_request(enum op op)
{
    struct request request;
    request_init(&request, op, any_number() | 1);
    if (op == OP_GEMM || op == OP_TOP_K || op == OP_EXPLAIN || op == OP_COPY)
        add_job(&request);
    if (op == OP_APPEND)
        request.operands[OPERAND_A] = any_operand(true);
    if (op == OP_SOLVE)
        add_solve(&request);
    request.has_device = (op == OP_HELLO || op == OP_ALLOCATE) && any_flag();
    request.device = request.has_device ? any_number() : 0;
    request.exportable = op == OP_ALLOCATE && any_flag();
    if (op == OP_ALLOCATE && !request.exportable && any_flag()) {
        request.packing = (struct packing){.cols = 1 + any_number() % INT32_MAX,
                                           .type = 1 + any_number() % 3,
                                           .group = 128,
                                           .blocks = any_flag()};
        request.packing.reordered = !request.packing.blocks && any_flag();
        request.layout = (struct layout){.rank = 2, .shape = {any_number(), request.packing.cols}};
    } else if (op == OP_ALLOCATE && any_flag()) {
        request.layout = any_layout(false);
        request.column_major = any_flag();
    } else if (op == OP_ALLOCATE || op == OP_ATTACH || op == OP_LEND) {
        request.size = any_number();
    }
    request.buffer = op == OP_FREE || op == OP_CLEAR || op == OP_PUBLISH ? any_number() : 0;
    if (op == OP_PUBLISH || op == OP_OPEN || op == OP_REMOVE || op == OP_APPEND)
        request.name = any_name();
    request.shared = op == OP_PUBLISH && any_flag();
    request.target = op == OP_CANCEL ? any_number() : 0;
    return request;
}

static bool same_bytes(struct bytes one, struct bytes other)
{
    return one.size == other.size && (one.size == 0 || !memcmp(one.start, other.start, one.size));
}

static bool same_layout(const struct layout *one, const struct layout *other)
{
    return one->dtype == other->dtype && one->rank == other->rank &&
           one->has_strides == other->has_strides &&
           !memcmp(one->shape, other->shape, sizeof one->shape) &&
           !memcmp(one->strides, other->strides, sizeof one->strides);
}

static bool same_operand(const struct operand_spec *one, const struct operand_spec *other)
{
    return one->memory == other->memory && same_bytes(one->data, other->data) &&
           one->buffer == other->buffer && same_bytes(one->name, other->name) &&
           same_layout(&one->layout, &other->layout) && one->offset == other->offset &&
           one->transpose == other->transpose && one->conjugate == other->conjugate;
}

static bool same_solve(const struct solve *one, const struct solve *other)
{
    return one->routine == other->routine && one->dtype == other->dtype &&
           one->side == other->side && one->job == other->job && one->m == other->m &&
           one->k == other->k && one->alpha[0] == other->alpha[0] &&
           one->alpha[1] == other->alpha[1] && one->beta[0] == other->beta[0] &&
           one->beta[1] == other->beta[1];
}

static bool same_request(const struct request *one, const struct request *other)
{
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (!same_operand(&one->operands[operand], &other->operands[operand]))
            return false;
    }
    return one->op == other->op && one->id == other->id && one->version == other->version &&
           one->has_device == other->has_device && one->device == other->device &&
           product_options_equal(&one->options, &other->options) &&
           one->out_dtype == other->out_dtype && one->priority == other->priority &&
           one->deadline_us == other->deadline_us && one->panels == other->panels &&
           one->size == other->size && same_layout(&one->layout, &other->layout) &&
           packing_equals(&one->packing, &other->packing) &&
           one->column_major == other->column_major && one->exportable == other->exportable &&
           one->buffer == other->buffer && same_bytes(one->name, other->name) &&
           one->shared == other->shared && one->target == other->target &&
           same_solve(&one->solve, &other->solve);
}

Test(messages, every_request_reads_back_equal)
{
    for (unsigned i = 0; i < 300 * OP_COUNT; i++) {
        struct request sent = any_request(i % OP_COUNT);
        struct request read;
        cr_assert(request_encode(&writer, &sent, -1, &error));
        struct frame frame = take_frame(sent.op == OP_ATTACH || sent.op == OP_LEND);
        unpack_limit_depth(unpacker, UNPACK_LEAST_DEPTH);
        cr_assert(request_decode(unpacker, &frame, &read, &error), "%u: %s", i, error.message);
        cr_assert(same_request(&sent, &read), "request %u, a %s", i, request_op_name(sent.op));
    }
}

Test(messages, no_request_that_is_cut_short_passes)
{
    for (unsigned i = 0; i < 2000; i++) {
        struct request request = any_request(i % OP_COUNT);
        cr_assert(request_encode(&writer, &request, -1, &error));
        struct frame frame = take_frame(request.op == OP_ATTACH || request.op == OP_LEND);
        frame.size = seeded_below(&state, frame.size);
        cr_assert_not(request_decode(unpacker, &frame, &request, &error));
        cr_assert_eq(error.code, GEMMD_PROTOCOL_ERROR, "%s", error.message);
    }
}

static struct reply read_back(const struct reply *sent, struct greeting *greeting)
{
    struct reply read;
    cr_assert(reply_encode(&writer, sent, -1, &error));
    struct frame frame = take_frame(false);
    cr_assert(reply_decode(unpacker, &frame, &read, greeting, &error), "%s", error.message);
    cr_assert(read.kind == sent->kind && read.id == sent->id);
    return read;
}

Test(messages, every_reply_reads_back_equal)
{
    for (unsigned i = 0; i < 300; i++) {
        struct reply sent = {
            .id = any_number(),
            .code = (gemmd_code)(1 + seeded_below(&state, ERROR_CODE_COUNT - 1)),
            .message = any_name(),
            .device = i,
            .layout = any_layout(false),
            .route = (gemmd_route)seeded_below(&state, ROUTE_COUNT),
            .timing = {any_number(), any_number(), any_number()},
            .reason = any_name(),
            .predicted_us = seeded_uniform(&state),
            .scratch_bytes = any_number(),
            .buffer = any_number(),
            .size = any_number(),
            .offset = any_number(),
            .data = any_name(),
            .panel = {{1, 2, any_number()}, {any_number(), 5, 6}},
        };
        read_back(&sent, NULL);
        sent.kind = REPLY_JOB;
        struct reply read = read_back(&sent, NULL);
        cr_assert(read.device == i && read.route == sent.route &&
                  same_layout(&read.layout, &sent.layout) &&
                  !memcmp(&read.timing, &sent.timing, sizeof read.timing));
        sent.kind = REPLY_PLAN;
        read = read_back(&sent, NULL);
        cr_assert(same_bytes(read.reason, sent.reason) && read.predicted_us == sent.predicted_us &&
                  read.scratch_bytes == sent.scratch_bytes);
        sent.kind = REPLY_BUFFER;
        sent.layout = any_layout(true);
        read = read_back(&sent, NULL);
        cr_assert(read.buffer == sent.buffer && read.size == sent.size &&
                  same_layout(&read.layout, &sent.layout));
        sent.kind = REPLY_FAILURE;
        read = read_back(&sent, NULL);
        cr_assert(read.code == sent.code && same_bytes(read.message, sent.message));
        sent.kind = REPLY_CHUNK;
        read = read_back(&sent, NULL);
        cr_assert(read.offset == sent.offset && same_bytes(read.data, sent.data));
        sent.kind = REPLY_PANEL;
        read = read_back(&sent, NULL);
        cr_assert_arr_eq(&read.panel, &sent.panel, sizeof sent.panel);
    }
}

Test(messages, the_greeting_reads_back_equal)
{
    struct greeting sent = {
        "1.2.3", 1, 2, {{"cpu", "a CPU"}, {"cuda:1", "a GPU"}}, 3, 4, .inline_result_bytes = 5};
    sent.ops = (UINT64_C(1) << OP_COUNT) - 1;
    struct greeting read;
    read_back(&(struct reply){.kind = REPLY_HELLO, .id = 1, .greeting = &sent}, &read);
    cr_assert_arr_eq(&read, &sent, offsetof(struct greeting, publishes_once)); // padding follows
    cr_assert(read.publishes_once);
}

Test(messages, a_message_cut_inside_a_character_is_still_utf8)
{
    struct reply sent = {.kind = REPLY_FAILURE, .code = GEMMD_NOT_FOUND, .message = {"ö\xff重", 5}};
    cr_assert(same_bytes(read_back(&sent, NULL).message, (struct bytes){"ö???", 5}));
}

Test(messages, a_reply_from_a_later_release_is_understood)
{
    struct pack map = pack_root(&writer);
    pack_uint(&map, "id", 7);
    pack_string(&map, "novelty", "ignored");
    pack_string(&map, "error", "never_heard_of");
    pack_close(&map);
    cr_assert(frame_writer_end(&writer, -1, &error));
    struct frame frame = take_frame(false);
    struct reply reply;
    cr_assert(reply_decode(unpacker, &frame, &reply, NULL, &error));
    cr_assert(reply.kind == REPLY_FAILURE && reply.id == 7 && reply.code == GEMMD_SYSTEM_ERROR);
}
