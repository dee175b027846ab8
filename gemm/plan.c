#include "plan.h"

#include "vocabulary/dtype.h"

enum {
    CPU_FLOPS_PER_MICROSECOND = 20000, // for each thread
};

static bool can_reproduce(gemmd_dtype dtype)
{
    return dtype_is_half(dtype) || dtype == GEMMD_F32 || dtype == GEMMD_I8;
}

bool plan_choose(const struct product *product, const struct device_traits *device,
                 struct plan *plan, struct error *error)
{
    if (product->reproducible && (!can_reproduce(product->a.dtype) || product->tf32))
        return error_set(error, GEMMD_UNSUPPORTED,
                         "reproducible: it is kept for f16, bf16, f32 and i8, not for %s",
                         product->tf32 ? "TF32" : dtype_name(product->a.dtype));
    if (product->route != GEMMD_ROUTE_AUTO && product->route != GEMMD_ROUTE_CPU)
        return error_set(error, GEMMD_UNSUPPORTED, "route: %s needs a GPU, and this device is %s",
                         route_name(product->route), device->name);
    *plan = (struct plan){
        .route = GEMMD_ROUTE_CPU,
        .microseconds = 1 + product_flops(product) / CPU_FLOPS_PER_MICROSECOND / device->processors,
        .reason = "the device is a CPU",
    };
    return true;
}

bool plan_choose_in_place(const struct product *product, const struct device_traits *device,
                          struct plan *plan, struct error *error)
{
    return plan_choose(product, device, plan, error);
}
