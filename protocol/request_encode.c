// Only what differs from its default is sent.
#include "request.h"

#include "operand_codec.h"
#include "pack.h"
#include "solve_codec.h"
#include "vocabulary/dtype.h"

static void encode_job(struct pack *map, const struct request *request)
{
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        const struct operand_spec *spec = &request->operands[operand];
        if (spec->memory != MEMORY_ABSENT)
            operand_encode(map, request_operand_name(request->op, operand), spec);
    }
    if (request->priority != 0)
        pack_int(map, "priority", request->priority);
    if (request->deadline_us != 0)
        pack_uint(map, "deadline_us", request->deadline_us);
    pack_flag(map, "panels", request->panels);
}

static void encode_product(struct pack *map, const struct request *request)
{
    encode_job(map, request);
    pack_scalar(map, "alpha", request->options.alpha, 1);
    pack_scalar(map, "beta", request->options.beta, 0);
    if (request->options.activation != GEMMD_ACTIVATION_NONE)
        pack_string(map, "activation", activation_name(request->options.activation));
    if (request->out_dtype != GEMMD_DTYPE_NONE)
        pack_string(map, "out_dtype", dtype_name(request->out_dtype));
    if (request->options.route != GEMMD_ROUTE_AUTO)
        pack_string(map, "route", route_name(request->options.route));
    if (request->options.precision == GEMMD_PRECISION_TF32) // as older daemons know it too
        pack_bool(map, "tf32", true);
    else if (request->options.precision != GEMMD_PRECISION_DEFAULT)
        pack_string(map, "precision", precision_name(request->options.precision));
    pack_flag(map, "reproducible", request->options.reproducible);
    if (request->options.top_k != 0)
        pack_uint(map, "k", request->options.top_k);
}

static void encode_allocate(struct pack *map, const struct request *request)
{
    if (request->layout.rank == 0)
        pack_uint(map, "size", request->size);
    else
        operand_encode_layout(map, &request->layout);
    operand_encode_packing(map, &request->packing);
    pack_flag(map, "column_major", request->column_major);
    pack_flag(map, "exportable", request->exportable);
}

static void encode_open(struct pack *map, const struct request *request)
{
    if (request->layout.rank == 0) {
        pack_text(map, "name", request->name.start, request->name.size);
        return;
    }
    pack_uint(map, "publication", request->publication);
    pack_uints(map, "shape", request->layout.shape, request->layout.rank);
}

static void encode_arguments(struct pack *map, const struct request *request)
{
    switch (request->op) {
    case OP_HELLO:
        pack_uint(map, "version", request->version);
        break;
    case OP_GEMM:
    case OP_TOP_K:
    case OP_EXPLAIN:
        encode_product(map, request);
        break;
    case OP_COPY:
        encode_job(map, request);
        break;
    case OP_SOLVE:
        solve_encode(map, request);
        break;
    case OP_ATTACH:
    case OP_LEND:
        pack_uint(map, "size", request->size);
        break;
    case OP_ALLOCATE:
        encode_allocate(map, request);
        break;
    case OP_FREE:
    case OP_CLEAR:
    case OP_RESUME:
        pack_uint(map, "buffer", request->buffer);
        break;
    case OP_PUBLISH:
        pack_uint(map, "buffer", request->buffer);
        pack_text(map, "name", request->name.start, request->name.size);
        pack_flag(map, "shared", request->shared);
        pack_flag(map, "exclusive", request->exclusive);
        if (request->publication != 0)
            pack_uint(map, "publication", request->publication);
        break;
    case OP_OPEN:
        encode_open(map, request);
        break;
    case OP_REMOVE:
        pack_text(map, "name", request->name.start, request->name.size);
        break;
    case OP_APPEND:
        encode_job(map, request);
        pack_text(map, "name", request->name.start, request->name.size);
        break;
    case OP_LIST:
        pack_flag(map, "all", request->all);
        break;
    case OP_TUNE:
        pack_text(map, "subject", request->subject.start, request->subject.size);
        break;
    case OP_CANCEL:
        pack_uint(map, "target", request->target);
        break;
    default:
        break;
    }
}

bool request_encode(struct frame_writer *writer, const struct request *request, int descriptor,
                    struct error *error)
{
    struct pack map = pack_root(writer);
    pack_string(&map, "op", request_op_name(request->op));
    pack_uint(&map, "id", request->id);
    encode_arguments(&map, request);
    if (request->has_device)
        pack_uint(&map, "device", request->device);
    pack_close(&map);
    return frame_writer_end(writer, descriptor, error);
}
