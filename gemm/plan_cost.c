#include "plan_cost.h"

#include <math.h>

#include "kernels/fma.h"
#include "kernels/padded.h"
#include "kernels/tma.h"
#include "vocabulary/dtype.h"

static double bytes_of(const struct view *view)
{
    double matrices = view->batch_stride == 0 ? 1 : (double)view->batch;
    return matrices * (double)view->rows * (double)view->cols * dtype_size(view->dtype);
}

static double memory_time(const struct product *p, const struct device_traits *device)
{
    return (bytes_of(&p->a) + bytes_of(&p->b) + bytes_of(&p->d)) / (0.9 * device->bandwidth);
}

double plan_cost(const struct plan *plan, const struct repacking *repacking,
                 const struct device_traits *device)
{
    const struct product *p = &repacking->inner;
    double time = 0;
    if (repacking->scratch_size)
        time = 2 + 2 * (double)repacking->scratch_size / (0.85 * device->bandwidth);
    double floor = memory_time(p, device);
    unsigned alignment = view_alignment(&p->a) < view_alignment(&p->b) ? view_alignment(&p->a)
                                                                       : view_alignment(&p->b);
    if (route_without_repack(plan->route) == GEMMD_ROUTE_TMA) {
        struct kernel_product t = kernel_product_row_major(p);
        struct tma_tile tile = tma_tile_at(plan->tile);
        struct tma_schedule s =
            tma_schedule_of(&t, (struct tma_options){plan->tile, plan->cluster, plan->phases});
        double waves = (double)launch_tiles(s.units, device->processors / plan->cluster);
        double step =
            fmax(tile.m * tile.n / 52000.0, (tile.m + (double)tile.n / plan->cluster) / 700.0) *
            (alignment < 128 ? 1.15 : 1);
        return time + 2.5 + (plan->cluster - 1) * 0.3 +
               fmax(floor, waves * (s.steps * step + tile.n / 256.0));
    }
    if (plan->route == GEMMD_ROUTE_PADDED && dtype_is_half(p->a.dtype)) {
        struct kernel_product t = kernel_product_wide(p);
        struct padded_tile tile = padded_tile_at(plan->tile);
        uint64_t blocks =
            t.batch * launch_tiles(t.m, tile.m) * launch_tiles(t.n, tile.n) * plan->splits;
        double steps = (double)launch_tiles(launch_tiles(t.k, tile.k), plan->splits);
        double waves = (double)launch_tiles(blocks, device->processors);
        return 3 + (plan->splits > 1) * 2 +
               fmax(floor, waves * (0.5 + steps * (tile.m + tile.n) * tile.k / 18000.0));
    }
    if (plan->route == GEMMD_ROUTE_PADDED)
        return 3 + fmax(floor * 3, product_flops(p) / 15e6 + (double)p->a.cols / 30);
    double rate = dtype_size(p->a.dtype) == 1 ? 1300e6
                  : dtype_is_half(p->a.dtype) ? 780e6
                  : p->tf32                   ? 400e6
                                              : 55e6;
    bool slow = plan->alignment == 0 && rate > 100e6;
    return time + (slow ? 7 : 3) +
           fmax(floor * (slow ? 2.5 : 1),
                product_flops(p) / rate *
                    (slow                                              ? 5
                     : plan->alignment == 0 && p->a.dtype == GEMMD_F64 ? 1.4
                                                                       : 1));
}
