#include "cuda_packed.h"

#include "packed/packed.h"
#include "plain/unpack.h"

bool cuda_packed_is_read(const struct product *product)
{
    return packing_is_present(&product->options.packing) &&
           (!view_is_present(&product->a) || product_reads(product, OPERAND_A));
}

// Like any copy, it zeroes the padding of a rounded D.
static launch_status read_back(const struct launch_context *context, const struct product *product,
                               const struct kernel_weight *weight)
{
    struct kernel_product turned = kernel_product_row_major(product), whole = turned;
    struct kernel_matrix from = kernel_product_matrix(&product->b, &product->d);
    if (product->d.rounded) {
        whole.m = round_up(whole.m, VIEW_EXTENT_MULTIPLE);
        whole.n = round_up(whole.n, VIEW_EXTENT_MULTIPLE);
    }
    return unpack_launch_values(context, &whole, weight, &from, turned.m, turned.n);
}

launch_status cuda_packed_multiply(const struct launch_context *context, const struct plan *plan,
                                   const struct binding *binding)
{
    struct kernel_weight weight = kernel_weight_of(&binding->inner);
    if (!view_is_present(&binding->inner.a))
        return read_back(context, &binding->inner, &weight);
    struct kernel_product product = kernel_product_from(&binding->inner);
    if (plan->route == GEMMD_ROUTE_PADDED)
        return unpack_launch_product(context, &product, &weight);

    if (plan->steps[0].kind == STEP_REORDER) {
        struct product given = binding->inner;
        given.a = binding->copies[0].from;
        struct kernel_product source = kernel_product_from(&given);
        launch_status status = unpack_launch_reorder(context, &source, &weight, &product.a);
        if (status != 0)
            return status;
        weight.first -= weight.first % weight.cols;
    }
    return packed_launch(context, &product, &weight,
                         (struct packed_options){plan->tile, plan->splits});
}
