#include "request.h"

#include <string.h>

#include "field.h"
#include "operand_codec.h"
#include "solve_codec.h"
#include "unpack.h"
#include "vocabulary/ranking.h"

// The keys of a steady request come first, since they are searched in order.
enum key {
    KEY_OP,
    KEY_ID,
    KEY_A, // the operands, in the order of enum operand
    KEY_B,
    KEY_C,
    KEY_D,
    KEY_BIAS,
    KEY_SCALE_A,
    KEY_SCALE_B,
    KEY_GATE,
    KEY_ALPHA,
    KEY_BETA,
    KEY_ACTIVATION,
    KEY_OUT_DTYPE,
    KEY_ROUTE,
    KEY_PRECISION,
    KEY_TF32,
    KEY_REPRODUCIBLE,
    KEY_PRIORITY,
    KEY_DEADLINE,
    KEY_PANELS,
    KEY_K,
    KEY_FROM,
    KEY_TO,
    KEY_VERSION,
    KEY_DEVICE,
    KEY_SIZE,
    KEY_DTYPE,
    KEY_SHAPE,
    KEY_COLUMN_MAJOR,
    KEY_EXPORTABLE,
    KEY_PACKING,
    KEY_BUFFER,
    KEY_NAME,
    KEY_SHARED,
    KEY_EXCLUSIVE,
    KEY_ALL,
    KEY_TARGET,
    KEY_SUBJECT,
    KEY_PUBLICATION,
    KEY_COUNT,
};

_Static_assert((int)KEY_COUNT <= (int)FIELD_MAX_KEYS, "a set of keys is one word");
_Static_assert(KEY_GATE - KEY_A == OPERAND_GATE, "the operands' keys are in their order");

static const struct bytes keys[KEY_COUNT] = {
    [KEY_OP] = FIELD_KEY("op"),
    [KEY_ID] = FIELD_KEY("id"),
    [KEY_A] = FIELD_KEY("a"),
    [KEY_B] = FIELD_KEY("b"),
    [KEY_C] = FIELD_KEY("c"),
    [KEY_D] = FIELD_KEY("d"),
    [KEY_BIAS] = FIELD_KEY("bias"),
    [KEY_SCALE_A] = FIELD_KEY("scale_a"),
    [KEY_SCALE_B] = FIELD_KEY("scale_b"),
    [KEY_GATE] = FIELD_KEY("gate"),
    [KEY_ALPHA] = FIELD_KEY("alpha"),
    [KEY_BETA] = FIELD_KEY("beta"),
    [KEY_ACTIVATION] = FIELD_KEY("activation"),
    [KEY_OUT_DTYPE] = FIELD_KEY("out_dtype"),
    [KEY_ROUTE] = FIELD_KEY("route"),
    [KEY_PRECISION] = FIELD_KEY("precision"),
    [KEY_TF32] = FIELD_KEY("tf32"),
    [KEY_REPRODUCIBLE] = FIELD_KEY("reproducible"),
    [KEY_PRIORITY] = FIELD_KEY("priority"),
    [KEY_DEADLINE] = FIELD_KEY("deadline_us"),
    [KEY_PANELS] = FIELD_KEY("panels"),
    [KEY_K] = FIELD_KEY("k"),
    [KEY_FROM] = FIELD_KEY("from"),
    [KEY_TO] = FIELD_KEY("to"),
    [KEY_VERSION] = FIELD_KEY("version"),
    [KEY_DEVICE] = FIELD_KEY("device"),
    [KEY_SIZE] = FIELD_KEY("size"),
    [KEY_DTYPE] = FIELD_KEY("dtype"),
    [KEY_SHAPE] = FIELD_KEY("shape"),
    [KEY_COLUMN_MAJOR] = FIELD_KEY("column_major"),
    [KEY_EXPORTABLE] = FIELD_KEY("exportable"),
    [KEY_PACKING] = FIELD_KEY("packing"),
    [KEY_BUFFER] = FIELD_KEY("buffer"),
    [KEY_NAME] = FIELD_KEY("name"),
    [KEY_ALL] = FIELD_KEY("all"),
    [KEY_SHARED] = FIELD_KEY("shared"),
    [KEY_EXCLUSIVE] = FIELD_KEY("exclusive"),
    [KEY_PUBLICATION] = FIELD_KEY("publication"),
    [KEY_TARGET] = FIELD_KEY("target"),
    [KEY_SUBJECT] = FIELD_KEY("subject"),
};

#define BIT(key) (UINT64_C(1) << (key))
#define RANGE(first, last) (BIT((last) + 1) - BIT(first))

static const struct {
    uint64_t required, optional;
} grammar[OP_COUNT] = {
    [OP_HELLO] = {BIT(KEY_VERSION), BIT(KEY_DEVICE)},
    [OP_GEMM] = {BIT(KEY_A) | BIT(KEY_B), RANGE(KEY_C, KEY_PANELS)},
    [OP_TOP_K] = {BIT(KEY_A) | BIT(KEY_B) | BIT(KEY_K),
                  RANGE(KEY_C, KEY_DEADLINE) & ~BIT(KEY_OUT_DTYPE)},
    [OP_EXPLAIN] = {BIT(KEY_A) | BIT(KEY_B), RANGE(KEY_C, KEY_K)},
    [OP_COPY] = {BIT(KEY_FROM), BIT(KEY_TO) | RANGE(KEY_PRIORITY, KEY_PANELS)},
    [OP_ATTACH] = {BIT(KEY_SIZE), 0},
    [OP_LEND] = {BIT(KEY_SIZE), 0},
    [OP_ALLOCATE] = {0, RANGE(KEY_DEVICE, KEY_PACKING)},
    [OP_FREE] = {BIT(KEY_BUFFER), 0},
    [OP_CLEAR] = {BIT(KEY_BUFFER), 0},
    [OP_PUBLISH] = {BIT(KEY_BUFFER) | BIT(KEY_NAME),
                    BIT(KEY_SHARED) | BIT(KEY_EXCLUSIVE) | BIT(KEY_PUBLICATION)},
    [OP_APPEND] = {BIT(KEY_FROM) | BIT(KEY_NAME), 0},
    [OP_LIST] = {0, BIT(KEY_ALL)},
    [OP_OPEN] = {0, BIT(KEY_NAME) | BIT(KEY_PUBLICATION) | BIT(KEY_SHAPE)},
    [OP_RESUME] = {0, BIT(KEY_BUFFER)},
    [OP_REMOVE] = {BIT(KEY_NAME), 0},
    [OP_CANCEL] = {BIT(KEY_TARGET), 0},
    [OP_TUNE] = {BIT(KEY_SUBJECT), 0},
};

static bool decode_envelope(const struct fields *fields, struct request *request,
                            struct error *error)
{
    char name[FIELD_WORD_SIZE];
    if (!field_require(fields, BIT(KEY_ID), error) ||
        !field_uint(fields, KEY_ID, &request->id, error) ||
        (request->id == 0 && !field_refuse(fields, KEY_ID, error, "must not be 0")) ||
        !field_require(fields, BIT(KEY_OP), error) ||
        !field_word(fields, KEY_OP, name, sizeof name, error)) {
        error->code = GEMMD_PROTOCOL_ERROR;
        return false;
    }
    for (enum op op = 0; op < OP_COUNT; op++) {
        if (strcmp(name, request_op_name(op)) == 0) {
            request->op = op;
            return true;
        }
    }
    return error_set(error, GEMMD_UNSUPPORTED, "op: there is no operation \"%s\"", name);
}

static bool check_keys(const struct fields *fields, enum op op, struct error *error)
{
    uint64_t foreign =
        fields->present & ~(RANGE(KEY_OP, KEY_ID) | grammar[op].required | grammar[op].optional);
    if (foreign != 0)
        return error_set(error, GEMMD_INVALID_ARGUMENT, "request: %s has no key \"%s\"",
                         request_op_name(op), keys[__builtin_ctzll(foreign)].start);
    return field_refuse_strays(fields, error) && field_require(fields, grammar[op].required, error);
}

static bool decode_operand(const struct fields *fields, unsigned key, struct request *request,
                           enum operand operand, struct error *error)
{
    if (!field_has(fields, key))
        return true;
    struct operand_spec *spec = &request->operands[operand];
    if (!operand_decode(fields->values[key], keys[key].start, spec, error))
        return false;
    if (spec->memory == MEMORY_IMAGINED && request->op != OP_EXPLAIN) {
        spec->memory = MEMORY_ABSENT;
        return field_refuse(fields, key, error, "needs one of data, buffer and name");
    }
    if (spec->memory == MEMORY_INLINE && operand == OPERAND_D) {
        spec->memory = MEMORY_ABSENT;
        return field_refuse(fields, key, error,
                            "cannot be inline: leave it out, and the result comes in chunks");
    }
    return true;
}

// This comes before all else that can fail, so that a refused job can spoil its output.
static bool decode_output(const struct fields *fields, struct request *request, struct error *error)
{
    if (request->op == OP_COPY)
        return decode_operand(fields, KEY_TO, request, OPERAND_D, error);
    return (request->op != OP_GEMM && request->op != OP_TOP_K && request->op != OP_EXPLAIN) ||
           decode_operand(fields, KEY_D, request, OPERAND_D, error);
}

static bool decode_schedule(const struct fields *fields, struct request *request,
                            struct error *error)
{
    return field_int(fields, KEY_PRIORITY, REQUEST_MAX_PRIORITY, &request->priority, error) &&
           field_uint(fields, KEY_DEADLINE, &request->deadline_us, error) &&
           field_bool(fields, KEY_PANELS, &request->panels, error);
}

static bool decode_top_k(const struct fields *fields, struct request *request, struct error *error)
{
    uint64_t k = 0;
    if (!field_uint(fields, KEY_K, &k, error))
        return false;
    request->options.top_k = (uint16_t)k;
    return !field_has(fields, KEY_K) || ranking_allows(k, error);
}

static bool decode_product(const struct fields *fields, struct request *request,
                           struct error *error)
{
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (operand != OPERAND_D &&
            !decode_operand(fields, KEY_A + operand, request, operand, error))
            return false;
    }
    if (!(fields->present & RANGE(KEY_ALPHA, KEY_K)))
        return true;
    if (field_has(fields, KEY_D) && field_has(fields, KEY_OUT_DTYPE))
        return field_refuse(fields, KEY_OUT_DTYPE, error, "goes only with a request that has no d");
    struct product_options *options = &request->options;
    bool tf32 = false;
    return field_scalar(fields, KEY_ALPHA, &options->alpha, error) &&
           field_scalar(fields, KEY_BETA, &options->beta, error) &&
           field_choice(fields, KEY_ACTIVATION, activation_parse, &options->activation,
                        "none, relu, gelu, silu or gelu_erf", error) &&
           field_choice(fields, KEY_ROUTE, route_parse, &options->route,
                        "auto, cpu, cublaslt, padded, tma, repack+cublaslt or repack+tma", error) &&
           decode_top_k(fields, request, error) &&
           field_dtype(fields, KEY_OUT_DTYPE, &request->out_dtype, error) &&
           field_choice(fields, KEY_PRECISION, precision_parse, &options->precision,
                        "default, ieee, f16x3 or tf32", error) &&
           field_bool(fields, KEY_TF32, &tf32, error) &&
           (!tf32 || precision_take_tf32(&options->precision, error)) &&
           field_bool(fields, KEY_REPRODUCIBLE, &options->reproducible, error) &&
           decode_schedule(fields, request, error);
}

static bool check_allocate(const struct fields *fields, struct error *error)
{
    uint64_t not_for_packed =
        BIT(KEY_SIZE) | BIT(KEY_DTYPE) | RANGE(KEY_COLUMN_MAJOR, KEY_EXPORTABLE);
    if (field_has(fields, KEY_PACKING) && (fields->present & not_for_packed))
        return field_refuse(fields, KEY_PACKING, error, "goes only with shape and device");
    if (field_has(fields, KEY_PACKING))
        return field_require(fields, BIT(KEY_SHAPE), error);
    bool is_matrix = fields->present & RANGE(KEY_DTYPE, KEY_COLUMN_MAJOR);
    if (is_matrix == field_has(fields, KEY_SIZE))
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "request: allocate takes either size, or dtype and shape");
    return !is_matrix || field_require(fields, BIT(KEY_DTYPE) | BIT(KEY_SHAPE), error);
}

static bool check_open(const struct fields *fields, struct error *error)
{
    uint64_t by_id = BIT(KEY_PUBLICATION) | BIT(KEY_SHAPE);
    if (!(fields->present & by_id))
        return field_require(fields, BIT(KEY_NAME), error);
    if (field_has(fields, KEY_NAME))
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "request: open takes either name, or publication and shape");
    return field_require(fields, by_id, error);
}

// Every operation that is no job. check_keys has refused what does not belong.
static bool decode_control(const struct fields *fields, struct request *request,
                           struct error *error)
{
    struct layout *layout = &request->layout;
    request->has_device = field_has(fields, KEY_DEVICE);
    return decode_operand(fields, KEY_FROM, request, OPERAND_A, error) &&
           (request->op != OP_ALLOCATE || check_allocate(fields, error)) &&
           (request->op != OP_OPEN || check_open(fields, error)) &&
           field_uint(fields, KEY_PUBLICATION, &request->publication, error) &&
           field_uint(fields, KEY_VERSION, &request->version, error) &&
           field_uint(fields, KEY_DEVICE, &request->device, error) &&
           field_uint(fields, KEY_SIZE, &request->size, error) &&
           field_dtype(fields, KEY_DTYPE, &layout->dtype, error) &&
           field_extents(fields, KEY_SHAPE, layout->shape, &layout->rank, error) &&
           (!field_has(fields, KEY_PACKING) ||
            operand_decode_packing(fields->values[KEY_PACKING], layout, &request->packing,
                                   error)) &&
           field_bool(fields, KEY_COLUMN_MAJOR, &request->column_major, error) &&
           field_bool(fields, KEY_EXPORTABLE, &request->exportable, error) &&
           field_uint(fields, KEY_BUFFER, &request->buffer, error) &&
           field_text(fields, KEY_NAME, &request->name, error) &&
           (!field_has(fields, KEY_NAME) || operand_check_name(request->name, "name", error)) &&
           field_bool(fields, KEY_SHARED, &request->shared, error) &&
           field_bool(fields, KEY_EXCLUSIVE, &request->exclusive, error) &&
           field_bool(fields, KEY_ALL, &request->all, error) &&
           field_text(fields, KEY_SUBJECT, &request->subject, error) &&
           field_uint(fields, KEY_TARGET, &request->target, error);
}

static bool check_descriptor(const struct frame *frame, enum op op, struct error *error)
{
    bool needs = op == OP_ATTACH || op == OP_LEND;
    return frame->has_descriptor == needs ||
           error_set(error, GEMMD_INVALID_ARGUMENT, "request: %s %s descriptor",
                     request_op_name(op), needs ? "needs a" : "takes no");
}

bool request_decode(struct unpacker *unpacker, const struct frame *frame, struct request *request,
                    struct error *error)
{
    request_init(request, OP_HELLO, 0);
    msgpack_object root;
    struct fields fields;
    if (!unpack_frame(unpacker, frame, UNPACK_STEADY_VALUES, &root, error) ||
        !field_collect(&fields, &root, NULL, keys, KEY_COUNT, error) ||
        !decode_envelope(&fields, request, error))
        return false;
    if (request->op == OP_SOLVE)
        return solve_decode(&root, request, error) && check_descriptor(frame, request->op, error);
    if (!decode_output(&fields, request, error) || !check_keys(&fields, request->op, error) ||
        !check_descriptor(frame, request->op, error))
        return false;
    switch (request->op) {
    case OP_GEMM:
    case OP_TOP_K:
    case OP_EXPLAIN:
        return decode_product(&fields, request, error);
    case OP_COPY:
        return decode_operand(&fields, KEY_FROM, request, OPERAND_A, error) &&
               decode_schedule(&fields, request, error);
    default:
        return decode_control(&fields, request, error);
    }
}
