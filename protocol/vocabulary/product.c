#include "product.h"

#include <string.h>

#include "dtype.h"

static const char *const operand_names[OPERAND_COUNT] = {
    [OPERAND_A] = "a",
    [OPERAND_B] = "b",
    [OPERAND_C] = "c",
    [OPERAND_D] = "d",
    [OPERAND_BIAS] = "bias",
    [OPERAND_SCALE_A] = "scale_a",
    [OPERAND_SCALE_B] = "scale_b",
    [OPERAND_GATE] = "gate",
};

static const char *const activation_names[ACTIVATION_COUNT] = {
    [GEMMD_ACTIVATION_NONE] = "none",
    [GEMMD_RELU] = "relu",
    [GEMMD_GELU] = "gelu",
    [GEMMD_SILU] = "silu",
    [GEMMD_GELU_ERF] = "gelu_erf",
};

static const char *const precision_names[PRECISION_COUNT] = {
    [GEMMD_PRECISION_DEFAULT] = "default",
    [GEMMD_PRECISION_IEEE] = "ieee",
    [GEMMD_PRECISION_F16X3] = "f16x3",
    [GEMMD_PRECISION_TF32] = "tf32",
};

static const char *const route_names[ROUTE_COUNT] = {
    [GEMMD_ROUTE_AUTO] = "auto",
    [GEMMD_ROUTE_CPU] = "cpu",
    [GEMMD_ROUTE_CUBLASLT] = "cublaslt",
    [GEMMD_ROUTE_PADDED] = "padded",
    [GEMMD_ROUTE_TMA] = "tma",
    [GEMMD_ROUTE_REPACK_CUBLASLT] = "repack+cublaslt",
    [GEMMD_ROUTE_REPACK_TMA] = "repack+tma",
};

bool product_options_equal(const struct product_options *one, const struct product_options *other)
{
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-*): 0 and -0 give different results
    return memcmp(one, other, sizeof *one) == 0;
}

bool product_reads(const struct product *product, enum operand operand)
{
    if (!view_is_present(&product->operands[operand]) || view_is_empty(&product->d))
        return false;
    switch (operand) {
    case OPERAND_D:
        return false;
    case OPERAND_BIAS:
    case OPERAND_GATE:
        return true;
    case OPERAND_C:
        return !scalar_equals(product->options.beta, 0);
    default:
        return product->a.cols > 0 && !scalar_equals(product->options.alpha, 0);
    }
}

double product_flops(const struct product *product)
{
    if (!product_reads(product, OPERAND_A))
        return 0;
    const struct view *d = &product->d;
    uint64_t n = product->options.top_k ? product->b.cols : d->cols;
    double terms = (double)d->batch * (double)d->rows * (double)n * (double)product->a.cols;
    return terms * (dtype_is_complex(d->dtype) ? 8 : 2);
}

struct product product_scores(const struct product *product)
{
    struct product scores = *product;
    gemmd_dtype dtype = dtype_accumulator(product->a.dtype);
    uint64_t pitch = round_up(product->b.cols, VIEW_PITCH_ALIGNMENT / dtype_size(dtype));
    scores.d = view_packed(dtype, product->d.batch, product->d.rows, pitch, VIEW_ROW_MAJOR);
    scores.d.cols = product->b.cols;
    scores.options.top_k = 0;
    return scores;
}

static bool find_name(const char *const *names, unsigned count, const char *name, unsigned *index)
{
    for (unsigned i = 0; i < count; i++) {
        if (strcmp(name, names[i]) == 0) {
            *index = i;
            return true;
        }
    }
    return false;
}

const char *operand_name(enum operand operand)
{
    return operand_names[operand];
}

const char *activation_name(gemmd_activation activation)
{
    return (unsigned)activation < ACTIVATION_COUNT ? activation_names[activation] : "unknown";
}

bool activation_parse(const char *name, gemmd_activation *activation)
{
    return find_name(activation_names, ACTIVATION_COUNT, name, activation);
}

const char *precision_name(gemmd_precision precision)
{
    return (unsigned)precision < PRECISION_COUNT ? precision_names[precision] : "unknown";
}

bool precision_parse(const char *name, gemmd_precision *precision)
{
    return find_name(precision_names, PRECISION_COUNT, name, precision);
}

bool precision_take_tf32(gemmd_precision *precision, struct error *error)
{
    if (*precision != GEMMD_PRECISION_DEFAULT && *precision != GEMMD_PRECISION_TF32)
        return error_set(error, GEMMD_INVALID_ARGUMENT, "tf32: it contradicts the precision %s",
                         precision_name(*precision));
    *precision = GEMMD_PRECISION_TF32;
    return true;
}

const char *route_name(gemmd_route route)
{
    return (unsigned)route < ROUTE_COUNT ? route_names[route] : "unknown";
}

bool route_parse(const char *name, gemmd_route *route)
{
    return find_name(route_names, ROUTE_COUNT, name, route);
}

gemmd_route route_without_repack(gemmd_route route)
{
    if (route == GEMMD_ROUTE_REPACK_CUBLASLT)
        return GEMMD_ROUTE_CUBLASLT;
    return route == GEMMD_ROUTE_REPACK_TMA ? GEMMD_ROUTE_TMA : route;
}
