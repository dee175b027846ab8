#include "kernel_weight.h"

#include "vocabulary/dtype.h"
#include "vocabulary/product.h"

struct kernel_weight kernel_weight_of(const struct product *product)
{
    const struct packing *packing = &product->options.packing;
    struct packing_record record = packing_record(packing);
    uint64_t start = product->b.start - product->packed_offset;
    return (struct kernel_weight){
        .records = start + record.preface * record.size,
        .positions = packing->reordered ? start : 0,
        .first = product->packed_offset / dtype_size(product->b.dtype),
        .cols = (unsigned)packing->cols,
        .groups = (unsigned)record.groups,
        .group_log2 = packing->group ? (unsigned)__builtin_ctz(packing->group) : 31,
        .scales = (unsigned)record.scales,
        .zeros = (unsigned)record.zeros,
        .size = (unsigned)record.size,
        .type = packing->type,
    };
}
