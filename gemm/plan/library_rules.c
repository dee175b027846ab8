#include "library_rules.h"

#include <stddef.h>

#include "vocabulary/dtype.h"

// Extents may yet be rounded up, and are ints to the library.
static const uint64_t max_extent = INT32_MAX - VIEW_EXTENT_MULTIPLE;

// Our i8 sums wrap, and it does not promise that its own do. Up to here none can overflow.
static const uint64_t max_integer_k =
    INT32_MAX / (128 * 128) / VIEW_EXTENT_MULTIPLE * VIEW_EXTENT_MULTIPLE;

// Versions of cuBLAS, from its release notes.
enum {
    FIRST_WITH_VECTOR_SCALES = 120900,
    FIRST_WITH_SOUND_I8 = 130002,        // CUB-8874
    FIRST_WITH_SOUND_BLACKWELL = 130300, // 5807900
};

bool library_trusts_algorithm(const struct device_traits *device, int algorithm)
{
    bool has_tensor_memory = device->capability / 10 == 10 || device->capability / 10 == 11;
    // It can be wrong while another stream's kernel runs.
    return algorithm != LIBRARY_FRAIL_ALGORITHM || !has_tensor_memory ||
           device->library_version >= FIRST_WITH_SOUND_BLACKWELL;
}

static bool is_eight_bit(const struct product *product)
{
    return dtype_size(product->a.dtype) == 1;
}

const char *library_lacks_product(const struct product *product, const struct device_traits *device)
{
    if (packing_is_present(&product->options.packing))
        return "it has no packed weights";
    if (product->d.rows > max_extent || product->d.cols > max_extent ||
        product->a.cols > max_extent)
        return "it takes no extent of 2^31";
    if (product->a.dtype == GEMMD_I8 && product->a.cols > max_integer_k)
        return "its i8 sums could overflow at this k";
    if (product->a.dtype == GEMMD_I8 && device->library_version < FIRST_WITH_SOUND_I8)
        return "its i8 products can be wrong before CUDA 13.0 Update 1";
    if (dtype_is_fp8(product->a.dtype) && device->capability < 89)
        return "it has no FP8 on this device";
    if (product->a.dtype == GEMMD_E5M2 && product->b.dtype == GEMMD_E5M2)
        return "it has no e5m2 times e5m2";
    return NULL;
}

bool library_scales_by_vector(const struct product *product)
{
    return (product_reads(product, OPERAND_SCALE_A) && product->scale_a.cols > 1) ||
           (product_reads(product, OPERAND_SCALE_B) && product->scale_b.cols > 1);
}

static const char *lacks_types(const struct product *product)
{
    gemmd_dtype input = product->a.dtype, output = product->d.dtype;
    if (dtype_is_half(input) && output != input && output != GEMMD_F32)
        return "it does not write one 16-bit type from the other";
    if (product_reads(product, OPERAND_C) && product->c.dtype != output)
        return "it needs C in D's type";
    if (!product_reads(product, OPERAND_BIAS))
        return NULL;
    if (input == GEMMD_I8 || dtype_is_complex(input))
        return "it has no bias for this type";
    gemmd_dtype bias = dtype_is_fp8(input) && output == GEMMD_F32 ? GEMMD_BF16 : output;
    return product->bias.dtype == bias ? NULL : "it needs the bias in another type";
}

const char *library_lacks_epilogue(const struct product *product,
                                   const struct device_traits *device)
{
    bool is_bare = scalar_equals(product->options.alpha, 1) &&
                   scalar_equals(product->options.beta, 0) && !product->options.activation;
    if (product->a.dtype == GEMMD_I8 && !is_bare)
        return "it has no epilogue for i8 that wraps";
    if (product_reads(product, OPERAND_GATE))
        return "it has no gate";
    if (product->options.activation == GEMMD_RELU)
        return "its relu may turn a NaN into 0";
    if (product->options.activation && product->options.activation != GEMMD_GELU)
        return "it lacks this activation";
    if (product->options.activation == GEMMD_GELU && !dtype_is_half(product->d.dtype))
        return "its GELU is good for 16-bit results only";
    bool has_both_scales = view_is_present(&product->scale_a) && view_is_present(&product->scale_b);
    if (library_scales_by_vector(product) && (!has_both_scales || device->capability != 90))
        return "it scales by row and column only on Hopper, and only by both";
    if (library_scales_by_vector(product) && device->library_version < FIRST_WITH_VECTOR_SCALES)
        return "it scales by row and column only from CUDA 12.9";
    if (library_scales_by_vector(product) && product->d.batch > 1)
        return "it does not share vectors of scales within a batch";
    return lacks_types(product);
}

enum view_layout library_layout(const struct product *product, enum operand operand,
                                enum view_layout d_layout)
{
    const struct view *view = &product->operands[operand];
    if (is_eight_bit(product))
        return operand == OPERAND_A ? VIEW_ROW_MAJOR : VIEW_COLUMN_MAJOR;
    if (view->conjugate) // which it does only together with a transpose
        return d_layout == VIEW_ROW_MAJOR ? VIEW_COLUMN_MAJOR : VIEW_ROW_MAJOR;
    return view_layout(view);
}

// Some of its kernels are wrong, or fault, with a pitch of 2^31 bytes.
bool library_takes_pitch(const struct view *view)
{
    uint64_t pitch = view_pitch(view);
    return pitch >= view_line_length(view) && pitch * dtype_size(view->dtype) <= INT32_MAX;
}

static bool rounds_only_the_sum(const struct product *product)
{
    return scalar_equals(product->options.alpha, 1) && !product_reads(product, OPERAND_C) &&
           !product_reads(product, OPERAND_BIAS) && product->options.activation != GEMMD_GELU;
}

static const char *refuses_matrix(const struct product *product, enum operand operand)
{
    const struct view *view = &product->operands[operand];
    enum view_layout layout = view_layout(&product->d);
    if (operand == OPERAND_A || operand == OPERAND_B)
        layout = library_layout(product, operand, layout);
    if (view_layout(view) != layout)
        return "it lacks this layout for this type";
    if (!library_takes_pitch(view))
        return "a pitch is shorter than its line, or 2^31 bytes";

    unsigned multiple = LIBRARY_ALIGNMENT / dtype_size(product->a.dtype);
    if (view_alignment(view) >= LIBRARY_ALIGNMENT && view_line_length(view) % multiple == 0)
        return NULL;
    bool is_in_words =
        view_alignment(view) >= 4 && view_line_length(view) * dtype_size(view->dtype) % 4 == 0;
    if (product->a.dtype == GEMMD_I8 && is_in_words)
        return NULL;
    if (is_eight_bit(product)) // its heuristic accepts some of these, and the launch then fails
        return "FP8 needs every operand and extent on 16 bytes, and i8 on 4";
    if (dtype_is_half(product->d.dtype) && !rounds_only_the_sum(product))
        return "on misaligned operands it computes the epilogue in 16 bits";
    return NULL;
}

// It has no way to be told the alignment of these.
static const char *refuses_vectors(const struct product *product)
{
    for (enum operand operand = OPERAND_BIAS; operand <= OPERAND_SCALE_B; operand++) {
        if (product_reads(product, operand) &&
            product->operands[operand].start % LIBRARY_ALIGNMENT != 0)
            return "the bias and the scales must be 16-byte aligned";
    }
    if (product_reads(product, OPERAND_BIAS) && view_layout(&product->d) != VIEW_ROW_MAJOR)
        return "a bias needs a row-major D";
    if (library_scales_by_vector(product) &&
        (product->scale_a.cols != product->d.rows || product->scale_b.cols != product->d.cols))
        return "it does not mix one scale with a vector of them";
    return NULL;
}

const char *library_refusal(const struct product *product, const struct device_traits *device)
{
    const char *reason = library_lacks_product(product, device);
    if (!reason)
        reason = library_lacks_epilogue(product, device);
    for (enum operand operand = OPERAND_A; operand <= OPERAND_D && !reason; operand++) {
        if (operand != OPERAND_C || product_reads(product, operand))
            reason = refuses_matrix(product, operand);
    }
    return reason ? reason : refuses_vectors(product);
}
