#include "operands.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "matrix/conversion.h"
#include "operands_fit.h"
#include "scheme.h"
#include "terminal/interrupt.h"
#include "text/number.h"
#include "vocabulary/dtype.h"
#include "vocabulary/element.h"

static bool is_named(const struct operand_source *source)
{
    return source->text && source->text[0] == '@';
}

// Reading

static bool reads_standard_input(const char *text)
{
    return text && text[0] == '-' && (text[1] == '\0' || text[1] == ':');
}

static bool parse_literal(const char *text, double *value)
{
    struct spelling spelling;
    const char *end = text + strlen(text);
    return number_parse(text, end, '.', value, &spelling) == end && !spelling.is_special;
}

// Returns the rank of a shape such as 8x4095x4095, or 0 if the text is none, or names a file.
static size_t parse_shape(const char *text, uint64_t shape[MATRIX_MAX_RANK])
{
    const char *at = text;
    for (size_t rank = 1; rank <= MATRIX_MAX_RANK && isdigit((unsigned char)*at); rank++) {
        char *end;
        shape[rank - 1] = strtoull(at, &end, 10);
        if (*end != 'x')
            return *end == '\0' && access(text, F_OK) != 0 ? rank : 0;
        at = end + 1;
    }
    return 0;
}

static bool read_file(struct operands *operands, enum operand operand, struct error *error)
{
    struct operand_source *source = &operands->sources[operand];
    double value;
    if (!operand_is_scale(operand) || !parse_literal(source->text, &value)) {
        uint64_t shape[MATRIX_MAX_RANK], size;
        size_t rank = operands->takes_shapes ? parse_shape(source->text, shape) : 0;
        source->is_shape = rank > 0;
        // Booleans take on the type of whatever they are multiplied with.
        if (source->is_shape)
            return matrix_describe(&source->matrix,
                                   &(struct source){.name = source->text, .error = error},
                                   stored_integer(STORED_BOOLEAN, 1), shape, rank, &size);
        return format_read_file(&source->matrix, source->text, &operands->options->reading[operand],
                                error);
    }
    source->matrix = matrix_shaped(GEMMD_F64, 1, 1, 1);
    if (!matrix_allocate(&source->matrix, source->text, error))
        return false;
    element_store(source->matrix.data, GEMMD_F64, value);
    return true;
}

static bool read_all(struct operands *operands, struct error *error)
{
    unsigned names = 0, inputs = 0;
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        names += is_named(&operands->sources[operand]);
        inputs += reads_standard_input(operands->sources[operand].text);
    }
    if (inputs > 1)
        return error_set(error, GEMMD_INVALID_ARGUMENT, "only one operand can be standard input");

    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        struct operand_source *source = &operands->sources[operand];
        if (source->text && !is_named(source) && !read_file(operands, operand, error))
            return false;
    }
    // A private daemon would know no names.
    interrupt_set_deadline(operands->options->product.deadline_us);
    bool ok = service_connect(&operands->service, operands->options, names == 0, error);
    for (enum operand operand = 0; ok && operand < OPERAND_COUNT; operand++) {
        struct operand_source *source = &operands->sources[operand];
        ok = !is_named(source) || service_open(operands->service.client, source->text,
                                               &source->named, &source->matrix, error);
        if (ok && source->named)
            source->scheme = scheme_of(source->named);
    }
    interrupt_set_deadline(0);
    return ok;
}

// Types

// C, the bias and the gate can widen a product too, unless the user has chosen its precision: by an
// option, or by storing A and B in a narrow type.
static gemmd_dtype promote(const struct operands *operands)
{
    const struct operand_source *sources = operands->sources;
    const struct options *options = operands->options;
    gemmd_dtype dtype =
        stored_promote(sources[OPERAND_A].matrix.type, sources[OPERAND_B].matrix.type);
    bool is_quick = options->product.precision == GEMMD_PRECISION_F16X3 ||
                    options->product.precision == GEMMD_PRECISION_TF32;
    bool is_chosen = dtype_size(dtype) < sizeof(float) || is_quick || options->out_dtype ||
                     options->reproducible;

    static const enum operand addends[] = {OPERAND_C, OPERAND_BIAS, OPERAND_GATE};
    for (size_t i = 0; i < sizeof addends / sizeof *addends; i++) {
        const struct operand_source *addend = &sources[addends[i]];
        if (addend->text && (!is_chosen || stored_is_complex(addend->matrix.type)))
            dtype = stored_promote(stored_dtype(dtype), addend->matrix.type);
    }
    return dtype;
}

// A named matrix cannot be converted, so the other operand follows it. A packed one takes either
// 16-bit type, of which bf16 has the range of a wider one.
static gemmd_dtype input_dtype(const struct operands *operands, enum operand operand)
{
    const struct operand_source *self = &operands->sources[operand];
    const struct operand_source *other =
        &operands->sources[operand == OPERAND_A ? OPERAND_B : OPERAND_A];
    gemmd_dtype asked = operands->options->reading[operand].dtype, own = self->matrix.type.dtype;
    if (self->scheme.packing)
        return own;
    if (asked)
        return asked;
    if (other->scheme.packing)
        return dtype_is_half(own) ? own : GEMMD_BF16;
    if (self->named || (dtype_is_fp8(own) && dtype_is_fp8(other->matrix.type.dtype)))
        return own;
    return other->named ? other->matrix.type.dtype : promote(operands);
}

static gemmd_dtype choose_dtype(const struct operands *operands, enum operand operand)
{
    if (operand == OPERAND_A || operand == OPERAND_B)
        return input_dtype(operands, operand);
    if (operand_is_scale(operand))
        return GEMMD_F32;
    gemmd_dtype input = operands->sources[OPERAND_A].matrix.view.dtype;
    gemmd_dtype own = operands->sources[operand].matrix.type.dtype;
    // i32 can be a named matrix, but not an input: the service says so.
    return dtype_can_output(input, own) || input == GEMMD_I32 ? own : dtype_accumulator(input);
}

static bool convert(struct operands *operands, enum operand operand, struct error *error)
{
    struct operand_source *source = &operands->sources[operand];
    struct source file = {
        .name = source->text, .options = operands->options->reading[operand], .error = error};
    struct stored own = source->matrix.type;
    gemmd_dtype dtype = choose_dtype(operands, operand);
    if (source->named)
        return dtype == own.dtype ||
               source_refuse(&file,
                             "it is %s, and cannot be converted to %s; put it again with "
                             "--dtype %s",
                             dtype_name(own.dtype), dtype_name(dtype), dtype_name(dtype));

    if (source->is_shape) {
        source->matrix.type = stored_dtype(dtype);
        source->matrix.view.dtype = dtype;
        return true;
    }
    bool narrows = own.kind == STORED_FLOAT && stored_promote(own, stored_dtype(dtype)) != dtype;
    if (narrows && !file.options.dtype && operand <= OPERAND_B)
        source_notice(
            &file, "its %s is converted to %s, %s", dtype_name(own.dtype), dtype_name(dtype),
            operands->sources[OPERAND_B].scheme.packing ? "since a packed matrix takes f16 or bf16"
                                                        : "the type of the named matrix");
    bool may_round = file.options.dtype && dtype != GEMMD_I32;
    return conversion_apply(&source->matrix, dtype, may_round, &file);
}

static bool settle_types(struct operands *operands, struct error *error)
{
    const struct operand_source *b = &operands->sources[OPERAND_B];
    gemmd_dtype asked = operands->options->reading[OPERAND_A].dtype;
    if (b->scheme.packing && asked && !dtype_is_half(asked))
        return error_set(error, GEMMD_INVALID_ARGUMENT,
                         "B (%.150s) is packed, so A cannot be %s; use --dtype f16 or --dtype bf16",
                         b->text, dtype_name(asked));
    // Converting A never changes the choice for B: promotion gives the same type again.
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        if (operands->sources[operand].text && !convert(operands, operand, error))
            return false;
    }
    gemmd_dtype input = operands->sources[OPERAND_A].matrix.view.dtype;
    gemmd_dtype output = operands->options->out_dtype;
    if (!dtype_accumulator(input))
        return error_set(error, GEMMD_INVALID_ARGUMENT, "%s is a type of results, not of inputs",
                         dtype_name(input));
    struct matrix *d = &operands->sources[OPERAND_D].matrix;
    d->type = stored_dtype(output ? output : dtype_default_output(input));
    d->view.dtype = d->type.dtype;
    return true;
}

bool operands_load(struct operands *operands, const struct options *options, bool takes_shapes,
                   struct error *error)
{
    *operands = (struct operands){.options = options, .takes_shapes = takes_shapes};
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        operands->sources[operand].text =
            operand <= OPERAND_B ? options->arguments[operand] : options->operands[operand];
    return read_all(operands, error) && operands_fit(operands, error) &&
           settle_types(operands, error);
}

void operands_free(struct operands *operands)
{
    // First, so that no job still uses the memory.
    service_disconnect(&operands->service);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        matrix_free(&operands->sources[operand].matrix);
}

static gemmd_view view_of(const struct operand_source *source)
{
    if (!source->text)
        return (gemmd_view){0};
    if (!source->named)
        return service_view(&source->matrix);
    gemmd_view view = gemmd_buffer_view(source->named);
    view.flags |= source->transposed ? GEMMD_TRANSPOSE : 0;
    return view;
}

gemmd_product operands_product(const struct operands *operands)
{
    const struct options *options = operands->options;
    const struct operand_source *sources = operands->sources;
    gemmd_product product = options->product;
    product.a = view_of(&sources[OPERAND_A]);
    product.b = view_of(&sources[OPERAND_B]);
    product.c = view_of(&sources[OPERAND_C]);
    product.d.dtype = sources[OPERAND_D].matrix.view.dtype;
    product.bias = view_of(&sources[OPERAND_BIAS]);
    product.scale_a = view_of(&sources[OPERAND_SCALE_A]);
    product.scale_b = view_of(&sources[OPERAND_SCALE_B]);
    product.gate = view_of(&sources[OPERAND_GATE]);
    product.flags = options->reproducible ? GEMMD_REPRODUCIBLE : 0U;
    return product;
}

bool operands_claim(struct operands *operands, struct claim *claim, struct error *error)
{
    const gemmd_product *asked = &operands->options->product;
    *claim =
        (struct claim){.alpha = asked->alpha, .beta = asked->beta, .precision = asked->precision};
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        struct operand_source *source = &operands->sources[operand];
        if (source->named &&
            !service_download(operands->service.client, source->named,
                              source->transposed ? GEMMD_TRANSPOSE : 0, &source->matrix, error))
            return false;
        if (source->text || operand == OPERAND_D)
            claim->operands[operand] = &source->matrix;
    }
    return true;
}

const char *operands_describe(const struct operands *operands, char text[2 * MATRIX_SHAPE_TEXT])
{
    const struct view *a = &operands->sources[OPERAND_A].matrix.view;
    const struct view *d = &operands->sources[OPERAND_D].matrix.view;
    gemmd_packing packing = operands->sources[OPERAND_B].scheme.packing;
    char batch[MATRIX_SHAPE_TEXT / 2] = "";
    if (d->batch != 1)
        snprintf(batch, sizeof batch, "%" PRIu64 " of ", d->batch);
    snprintf(text, 2 * MATRIX_SHAPE_TEXT, "%s%" PRIu64 "x%" PRIu64 "x%" PRIu64 " %s%s%s", batch,
             d->rows, d->cols, a->cols, dtype_name(a->dtype), packing ? " by " : "",
             packing ? packing_name(packing) : "");
    return text;
}

double operands_flops(const struct operands *operands)
{
    struct product product = {.a = operands->sources[OPERAND_A].matrix.view,
                              .d = operands->sources[OPERAND_D].matrix.view,
                              .options.alpha.real = operands->options->product.alpha};
    return product_flops(&product);
}
