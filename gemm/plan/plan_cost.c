// Each unit's time is a few terms with a physical meaning, whose rates are in plan_rates.h.
#include "plan_cost.h"

#include <math.h>

#include "packed/packed.h"
#include "padded/padded.h"
#include "plain/fma.h"
#include "plain/thin.h"
#include "plain/unpack.h"
#include "plan_rates.h"
#include "tma/tma.h"
#include "tma/tma_feed.h"
#include "vocabulary/dtype.h"

// Two units that work at once take a little longer than the slower one.
static double overlapped(double one, double other)
{
    double a = one * one, b = other * other;
    return sqrt(sqrt(a * a + b * b));
}

static double bytes_of(const struct view *view)
{
    double matrices = view->batch_stride == 0 ? 1 : (double)view->batch;
    return matrices * (double)view->rows * (double)view->cols * dtype_size(view->dtype);
}

static double b_bytes(const struct product *product)
{
    const struct packing *packing = &product->options.packing;
    if (!packing_is_present(packing))
        return bytes_of(&product->b);
    return (double)product->b.cols * (double)packing_record(packing).size *
           (double)product->a.cols / (double)packing->cols;
}

static double memory_time(const struct product *product, const struct device_traits *device)
{
    double c = product_reads(product, OPERAND_C) ? bytes_of(&product->c) : 0;
    double gate = product_reads(product, OPERAND_GATE) ? bytes_of(&product->gate) : 0;
    return (bytes_of(&product->a) + b_bytes(product) + c + gate + bytes_of(&product->d)) /
           device->bandwidth;
}

// Copies that neither widen nor transpose share a launch, if they are on one side of the multiply.
static double copies_time(const struct plan *plan, const struct binding *binding,
                          const struct device_traits *device)
{
    double time = 0;
    bool has_launch = false;
    for (unsigned i = 0; i < plan->step_count; i++) {
        const struct view *to = &binding->copies[i].to, *from = &binding->copies[i].from;
        enum step_kind kind = plan->steps[i].kind;
        if (kind == STEP_MULTIPLY || kind == STEP_FEED) {
            has_launch = false;
            continue;
        }
        if (kind == STEP_SPLIT) {
            double reads = to->dtype == GEMMD_F16 ? 2 : 1;
            time += reads * slicing.launch +
                    slicing.memory * (reads * bytes_of(from) + bytes_of(to)) / device->bandwidth;
            continue;
        }
        bool finishes = kind == STEP_FINISH || to->dtype != from->dtype;
        bool is_plain = !finishes && view_layout(to) == view_layout(from) && kind != STEP_REORDER;
        double rate = finishes ? copying.finishing : is_plain ? copying.plain : copying.transposing;
        double written = plan->steps[i].operand == OPERAND_D ? bytes_of(to) : (double)view_span(to);
        time += rate * (bytes_of(from) + written) / device->bandwidth +
                (is_plain && has_launch ? 0 : copying.launch) + finishes * copying.finishing_launch;
        has_launch |= is_plain;
    }
    return time;
}

static double tma_line_time(uint64_t alignment)
{
    return tma.line * (alignment >= 128 ? 1 : alignment >= 32 ? tma.line_32 : tma.line_16);
}

static uint64_t input_alignment(const struct kernel_input *input)
{
    uint64_t bits = input->address | 2 * input->pitch | VIEW_MAX_ALIGNMENT;
    return bits & -bits;
}

static double tma_time(const struct plan *plan, const struct product *product,
                       const struct device_traits *device)
{
    struct kernel_product turned = kernel_product_row_major(product);
    struct tma_tile tile = tma_tile_at(plan->tile);
    // The schedule counts in 32 bits, and one launch's batch is bounded.
    turned.batch = 1;
    struct tma_schedule schedule = tma_schedule_of(&turned, binding_tma_options(plan));
    double blocks = (double)product->d.batch * schedule.units * plan->cluster * plan->splits;
    double waves = ceil(blocks / device->processors);
    double busy = blocks / waves / device->processors;

    uint64_t a_alignment = plan->phases > 1 ? 2 * plan->phases : input_alignment(&turned.a);
    double loads = tma_a_rows(&turned, tile) * tma_line_time(a_alignment) +
                   tile.n * tma_line_time(input_alignment(&turned.b)) *
                       (plan->cluster > 1 ? tma.shared_line : 1);
    double sums = 1e-6 * tile.m * tile.n;
    loads *= (1 + busy) / 2;
    double drag = tma.load_drag + (plan->phases > 1 ? tma.phase_drag : 0);
    double loop = schedule.steps * (overlapped(tma_steps[plan->tile], loads) + drag * loads);
    double stored = sums * dtype_size(turned.d.dtype) / 2;
    double tiles =
        (waves - 1) * overlapped(loop + tma_handovers[plan->tile], stored * tma.store) + loop;
    double kept = sums * fmin(1, (double)round_up(turned.m, TMA_WARP_ROWS) / tile.m);
    double gather = plan->splits > 1 ? tma.split + plan->splits * kept * tma.part : 0;
    return tma.launch + (plan->cluster > 1 ? tma.cluster_launch : 0) + gather +
           stored * tma.last_store + overlapped(tiles, tma.memory * memory_time(product, device));
}

static double sliced_time(const struct plan *plan, const struct product *product,
                          const struct device_traits *device)
{
    struct tma_tile tile = tma_tile_at(plan->tile);
    const struct view *d = &product->d;
    uint64_t parts = dtype_is_complex(d->dtype) ? 2 : 1;
    double blocks = (double)d->batch * plan->cluster *
                    (double)launch_tiles(view_lines(d), plan->cluster * tile.m) *
                    (double)launch_tiles(parts * view_line_length(d), tile.n);
    double steps = (double)launch_tiles(parts * product->a.cols, TMA_STEP);
    double step = plan->steps[0].dtype == GEMMD_BF16 ? slicing.bf16_step : slicing.f16_step;
    return slicing.multiply_launch +
           ceil(blocks / device->processors) *
               (slicing.tile + steps * step * (plan->cluster > 1 ? 1 : slicing.alone));
}

static double panel_time(const struct kernel_input *input, uint64_t rows, unsigned extent,
                         unsigned depth)
{
    bool is_aligned = input_alignment(input) >= LAUNCH_CHUNK;
    double elements = 1e-3 * depth * (input->k_major ? fmin((double)rows, extent) : extent);
    double length = input->k_major ? depth : extent; // short lines waste more of what they touch
    return elements * (padded.load * (1 + 32 / length) + (is_aligned ? 0 : padded.realign));
}

static double padded_time(const struct plan *plan, const struct product *product,
                          const struct device_traits *device)
{
    struct kernel_product turned = kernel_product_wide(product);
    struct padded_tile tile = padded_tile_at(plan->tile);
    double blocks = (double)turned.batch * (double)launch_tiles(turned.m, tile.m) *
                    (double)launch_tiles(turned.n, tile.n) * plan->splits;
    double turns = ceil(blocks / device->processors);
    double steps = (double)launch_tiles(launch_tiles(turned.k, tile.k), plan->splits);

    double sums = 1e-6 * tile.m * tile.n;
    double step = padded.step + sums * tile.k * padded.multiply +
                  panel_time(&turned.a, turned.m, tile.m, tile.k) +
                  panel_time(&turned.b, turned.n, tile.n, tile.k);
    double block = padded.block + steps * step + sums * padded.store;
    bool has_company =
        turns > 1 &&
        2 * padded_shared_size(tile, turned.a.k_major, turned.b.k_major) < device->shared_memory;
    double gather = plan->splits > 1 ? padded.split + plan->splits * sums * padded.part : 0;
    double time = padded.launch + gather * (1 + turns) / 2 +
                  overlapped(turns * block * (has_company ? padded.company : 1),
                             padded.memory * memory_time(product, device));
    bool splits_across = plan->splits > 1 && !(turned.a.k_major && turned.b.k_major);
    return splits_across ? time * padded.split_across : time;
}

// The rates are those of a card whose f64 runs at half the speed of its f32.
static double f64_slowdown(const struct product *product, const struct device_traits *device)
{
    bool is_f64 = product->a.dtype == GEMMD_F64 || product->a.dtype == GEMMD_C128;
    return is_f64 ? fmax(1, device->f64_ratio / 2.0) : 1;
}

// The work of a fused multiply-add, as a multiple of one in f32.
static double fma_width(const struct product *product, const struct device_traits *device)
{
    return dtype_size(dtype_accumulator(product->a.dtype)) / 4.0 *
           (dtype_is_complex(product->d.dtype) ? 2 : 1) * f64_slowdown(product, device);
}

static double thin_time(const struct product *product, const struct device_traits *device)
{
    struct kernel_product turned = kernel_product_wide(product);
    double blocks = (double)turned.batch * (double)launch_tiles(turned.m, THIN_ROWS) *
                    (double)launch_tiles(turned.n, THIN_COLS);
    double step =
        thin.step + ceil(blocks / device->processors) *
                        (thin.load + (turned.m > 1) * thin.multiply * fma_width(product, device));
    return thin.launch + overlapped((double)launch_tiles(turned.k, THIN_STEP) * step,
                                    thin.memory * memory_time(product, device));
}

static double plain_time(const struct product *product, const struct device_traits *device)
{
    const struct view *d = &product->d;
    double blocks = (double)d->batch * (double)launch_tiles(d->rows, FMA_TILE) *
                    (double)launch_tiles(d->cols, FMA_TILE);
    double width = fma_width(product, device);
    double steps = (double)launch_tiles(product->a.cols, FMA_STEP);
    double turns = overlapped(ceil(blocks / device->processors) * width, 2);
    return plain.launch +
           overlapped(turns * steps * plain.step, plain.memory * memory_time(product, device));
}

static double packed_time(const struct plan *plan, const struct product *product,
                          const struct device_traits *device)
{
    const struct packing *packing = &product->options.packing;
    struct packed_tile tile = packed_tile_at(plan->tile);
    const struct view *d = &product->d;
    double blocks = (double)packed_tiles_in(tile, d->batch, d->rows, d->cols) * plan->splits;
    double turns = ceil(blocks / device->processors), waves = ceil(turns / tile.blocks);
    double steps = (double)launch_tiles(launch_tiles(product->a.cols, PACKED_STEP), plan->splits);
    double groups = packing->group ? (double)PACKED_STEP / packing->group : 1;
    double more = packed.group * (groups - 1) + (packing->type != GEMMD_PACKED_INT4) * packed.bytes;
    double sums = 1e-6 * tile.m * tile.n;

    // Blocks that start while the last kernel ends crowd onto the SMs that it leaves first.
    turns += turns > 1 && turns < tile.blocks ? packed.crowding : 0;
    double memory = packed.memory + packed.idle * fmax(0, 1 - blocks / device->processors);
    // A block alone is bound by its chain of instructions, and several by what they share.
    double loop = steps * overlapped(waves * (packed.latency + more),
                                     turns * (packed_steps[plan->tile] + more * packed.company));
    double gather = plan->splits > 1 ? packed.split + plan->splits * sums * packed.part : 0;
    return packed.launch + waves * (gather + packed.block + sums * packed.store) +
           overlapped(loop, memory * memory_time(product, device));
}

static double unpacking_time(const struct product *product, const struct device_traits *device)
{
    const struct view *d = &product->d;
    double blocks = (double)d->batch * (double)launch_tiles(d->rows, UNPACK_ROWS) *
                    (double)launch_tiles(d->cols, UNPACK_COLS);
    double work = ceil(blocks / device->processors) *
                  (unpacking.value + unpacking.row * (double)smaller(d->rows, UNPACK_ROWS));
    return unpacking.launch +
           (double)launch_tiles(product->a.cols, 32) * overlapped(unpacking.latency, work);
}

static const struct library_rates *rates_for(const struct product *product)
{
    gemmd_dtype dtype = product->a.dtype;
    if (dtype_size(dtype) <= 2)
        return dtype_is_half(dtype) ? &library_16_bit : &library_8_bit;
    if (dtype == GEMMD_F64 || dtype == GEMMD_C128)
        return &library_f64;
    return product_is_tf32(product) ? &library_tf32 : &library_f32;
}

static double library_time(const struct plan *plan, const struct product *product,
                           const struct device_traits *device)
{
    const struct library_rates *rates = rates_for(product);
    struct product tiled = *product; // its narrowest tiles
    tiled.d.rows = round_up(tiled.d.rows, 32);
    tiled.d.cols = round_up(tiled.d.cols, 32);
    double arithmetic = 1e-6 * product_flops(&tiled) * rates->flop * f64_slowdown(product, device) /
                        device->processors;
    double memory = rates->memory * memory_time(product, device);
    double launch = rates->launch + rates->depth * sqrt(1e-3 * (double)product->a.cols);
    if (plan->alignment > 0)
        return launch + overlapped(arithmetic, memory);

    uint64_t alignments =
        view_alignment(&product->a) | view_alignment(&product->b) | view_alignment(&product->d);
    double loss = alignments & dtype_size(product->a.dtype) ? 1 : rates->half_aligned;
    return launch + loss * rates->misaligned_launch +
           overlapped(arithmetic * (1 + loss * (rates->misaligned_flop - 1)),
                      memory * (1 + loss * (rates->misaligned_memory - 1)));
}

static double multiply_time(const struct plan *plan, const struct product *product,
                            const struct device_traits *device)
{
    if (packing_is_present(&product->options.packing))
        return plan->route == GEMMD_ROUTE_PADDED ? unpacking_time(product, device)
                                                 : packed_time(plan, product, device);
    switch (route_without_repack(plan->route)) {
    case GEMMD_ROUTE_CUBLASLT:
        return library_time(plan, product, device);
    case GEMMD_ROUTE_TMA:
        return plan->steps[0].kind == STEP_SPLIT ? sliced_time(plan, product, device)
                                                 : tma_time(plan, product, device);
    default:
        if (dtype_is_half(product->a.dtype))
            return padded_time(plan, product, device);
        return plan->tile == THIN_TILE ? thin_time(product, device) : plain_time(product, device);
    }
}

// Copies that the kernel makes itself slow it a little, and hold it up if they take longer.
static double fed_time(const struct plan *plan, const struct binding *binding, double multiply,
                       const struct device_traits *device)
{
    double cells = 0;
    for (unsigned i = 0; plan->steps[i].kind == STEP_FEED; i++)
        cells += (double)tma_cells_in(binding->copies[i].to.rows, binding->copies[i].to.cols);
    struct kernel_product turned = kernel_product_row_major(&binding->inner);
    double blocks =
        (double)tma_schedule_of(&turned, binding_tma_options(plan)).units * plan->cluster;
    double feed = cells * feeding.cell / fmin(blocks, device->processors);
    return feeding.start + feeding.drag * feed + fmax(multiply, feeding.tail * feed);
}

double plan_cost(const struct plan *plan, const struct binding *binding,
                 const struct device_traits *device)
{
    double multiply = multiply_time(plan, &binding->inner, device);
    return plan->steps[0].kind == STEP_FEED ? fed_time(plan, binding, multiply, device)
                                            : copies_time(plan, binding, device) + multiply;
}
