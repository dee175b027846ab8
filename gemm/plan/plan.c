#include "plan.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "library_rules.h"
#include "packed/packed.h"
#include "padded/padded.h"
#include "plain/thin.h"
#include "plan_candidates.h"
#include "selection.h"
#include "tuning.h"
#include "vocabulary/dtype.h"

// The library has kernels for more shapes than the model knows of, so it keeps a product that it
// can take unless the model expects another route to need only this part of its time.
static const double library_margin = 0.88;
// A long product runs at its kernel's steady rate, which the model knows better.
static const double long_library_margin = 0.95;
static const double long_microseconds = 200;

// Below this a product takes the host longer to launch than the device to run, and `padded` is the
// one route that needs a single cheap launch at any alignment.
static const double launch_bound_microseconds = 6.5;

// What the worker's thread spends on a launch of ours and on one of cuBLASLt.
static const double launch_microseconds = 4.5, library_call_microseconds = 14.5;

struct choice {
    const struct product *product;
    const struct device_traits *device;
    const struct tuning *tuning;
    bool may_repack, recalls; // the second: a measured plan
    struct plan_candidates candidates;
};

__attribute__((format(printf, 3, 4))) static bool decide(struct plan *plan, struct plan chosen,
                                                         const char *reason, ...)
{
    *plan = chosen;
    va_list arguments;
    va_start(arguments, reason);
    vsnprintf(plan->reason, sizeof plan->reason, reason, arguments);
    va_end(arguments);
    return true;
}

static bool can_reproduce(const struct product *product)
{
    gemmd_dtype dtype = product->a.dtype;
    return dtype_is_half(dtype) || dtype == GEMMD_I8 ||
           (dtype == GEMMD_F32 && !product_is_tf32(product));
}

// One kernel for each type and device, with k neither split nor shifted. Integer sums are exact, so
// every order gives the same bits.
static bool keeps_bits(const struct choice *choice, const struct plan *plan)
{
    gemmd_dtype dtype = choice->product->a.dtype;
    if (dtype == GEMMD_I8)
        return true;
    if (packing_is_present(&choice->product->options.packing))
        return choice->device->capability != 90 ||
               (plan->route != GEMMD_ROUTE_PADDED && plan->splits == 1 &&
                !packed_by_warps(packed_tile_at(plan->tile)));
    if (dtype_is_half(dtype) && choice->device->capability == 90)
        return route_without_repack(plan->route) == GEMMD_ROUTE_TMA && plan->phases == 1 &&
               plan->splits == 1;
    if (!dtype_is_half(dtype))
        return plan->route == GEMMD_ROUTE_PADDED && plan->tile != THIN_TILE;
    // The warps of a padded tile share out each step's k, so tiles must do that alike.
    struct padded_tile tile = padded_tile_at(plan->tile), first = padded_tile_at(0);
    return plan->route == GEMMD_ROUTE_PADDED && plan->splits == 1 && tile.k == first.k &&
           tile.warps_k == first.warps_k;
}

static bool is_allowed(const struct choice *choice, const struct plan *plan)
{
    return (choice->may_repack || plan->scratch_size == 0) &&
           (!choice->product->options.reproducible || keeps_bits(choice, plan));
}

// The fastest plan on `route`, or on any if that is GEMMD_ROUTE_AUTO; NULL if there is none.
static const struct plan *fastest(const struct choice *choice, gemmd_route route)
{
    const struct plan *best = NULL;
    for (size_t i = 0; i < choice->candidates.count; i++) {
        const struct plan *plan = &choice->candidates.plans[i];
        if ((route == GEMMD_ROUTE_AUTO || plan->route == route) && is_allowed(choice, plan) &&
            (!best || plan->microseconds < best->microseconds))
            best = plan;
    }
    return best;
}

static bool refuse(const struct choice *choice, struct error *error)
{
    const struct product *product = choice->product;
    const char *route = route_name(product->options.route);
    gemmd_route core = route_without_repack(product->options.route);
    const char *objection = library_lacks_product(product, choice->device);
    if (!objection && !product->options.reproducible && choice->may_repack)
        objection = "a line is 2^31 bytes long";
    if (core == GEMMD_ROUTE_CUBLASLT && objection)
        return error_set(error, GEMMD_UNSUPPORTED, "route: %s cannot compute this product: %s",
                         route, objection);
    if (core == GEMMD_ROUTE_TMA && !plan_candidates_has_tma(product, choice->device))
        return error_set(error, GEMMD_UNSUPPORTED,
                         "route: %s is for 16-bit and FP8 types on Hopper, with extents under "
                         "2^31, and for f32 and c64 from a k of 128 unless the precision is ieee",
                         route);
    if (!choice->may_repack)
        return error_set(error, GEMMD_UNSUPPORTED,
                         "this product needs a repack, and the pool has no room for one");
    return error_set(error, GEMMD_UNSUPPORTED, "route: %s cannot keep `reproducible` for %s on %s",
                     route, dtype_name(product->a.dtype), choice->device->name);
}

// The same multiply with a repack if the route has none, and without if it has.
static gemmd_route counterpart(gemmd_route route)
{
    if (route == GEMMD_ROUTE_CUBLASLT)
        return GEMMD_ROUTE_REPACK_CUBLASLT;
    return route == GEMMD_ROUTE_TMA ? GEMMD_ROUTE_REPACK_TMA : route_without_repack(route);
}

static bool choose_forced(const struct choice *choice, struct plan *plan, struct error *error)
{
    gemmd_route route = choice->product->options.route;
    const struct plan *best = fastest(choice, route);
    if (!best)
        best = fastest(choice, counterpart(route));
    if (!best)
        return refuse(choice, error);
    return decide(plan, *best, "the request asks for %s", route_name(route));
}

// The operand that is aligned worst.
static enum operand weakest_operand(const struct product *product)
{
    enum operand weakest = OPERAND_A;
    for (enum operand operand = OPERAND_B; operand <= OPERAND_D; operand++) {
        if ((operand != OPERAND_C || product_reads(product, operand)) &&
            view_alignment(&product->operands[operand]) <
                view_alignment(&product->operands[weakest]))
            weakest = operand;
    }
    return weakest;
}

static const char *advantage(const struct plan *plan)
{
    switch (plan->route) {
    case GEMMD_ROUTE_CUBLASLT:
        return "the library loses less than another route would cost";
    case GEMMD_ROUTE_PADDED:
        return "too little work to repay a copy";
    case GEMMD_ROUTE_TMA:
        return "our kernel needs no copy";
    default:
        return "enough work to repay a copy";
    }
}

static double launch_time(const struct plan *plan)
{
    bool is_library = route_without_repack(plan->route) == GEMMD_ROUTE_CUBLASLT;
    double host = is_library ? library_call_microseconds : launch_microseconds;
    for (unsigned i = 0; i < plan->step_count; i++) {
        const struct step *step = &plan->steps[i];
        bool joins = i > 0 && step->kind == STEP_COPY && step[-1].kind == STEP_COPY;
        if (step->kind == STEP_SPLIT)
            host += 1.5 * launch_microseconds; // three more, for the two
        else if (step->kind != STEP_MULTIPLY && step->kind != STEP_FEED && !joins)
            host += launch_microseconds;
    }
    return host;
}

// Host and device work side by side on a stream of jobs, and in turn on one that is waited for.
double plan_time_with_launches(const struct plan *plan)
{
    double host = launch_time(plan);
    return fmax(host, plan->microseconds) + fmin(host, plan->microseconds) / 2;
}

static const struct plan *quickest_to_launch(const struct choice *choice, const struct plan *best)
{
    for (size_t i = 0; i < choice->candidates.count; i++) {
        const struct plan *plan = &choice->candidates.plans[i];
        if (is_allowed(choice, plan) &&
            plan_time_with_launches(plan) < plan_time_with_launches(best))
            best = plan;
    }
    return best;
}

static bool choose_freely(const struct choice *choice, struct plan *plan, struct error *error)
{
    const struct product *product = choice->product;
    const struct plan *best = fastest(choice, GEMMD_ROUTE_AUTO);
    const struct plan *library = fastest(choice, GEMMD_ROUTE_CUBLASLT);
    const struct plan *padded = fastest(choice, GEMMD_ROUTE_PADDED);
    enum operand weakest = weakest_operand(product);
    unsigned alignment = view_alignment(&product->operands[weakest]);

    if (!best)
        return refuse(choice, error);
    if (product->options.reproducible)
        return decide(plan, *best, "the fastest way that keeps each row's bits");
    if (packing_is_present(&product->options.packing))
        return decide(plan, *best, "b is packed as %s",
                      packing_describe(&product->options.packing).text);
    if (product->options.is_launch_bound && best->microseconds < PLAN_SHORT_MICROSECONDS) {
        const struct plan *quickest = quickest_to_launch(choice, best);
        if (route_without_repack(quickest->route) != GEMMD_ROUTE_CUBLASLT)
            return decide(plan, *quickest, "a short job, which our kernel is quicker to launch");
    }
    if (best->steps[0].kind == STEP_SPLIT) {
        if (!library || best->microseconds < library_margin * library->microseconds)
            return decide(plan, *best, "enough work to repay %s slices, for the tensor cores",
                          dtype_name(best->steps[0].dtype));
        best = library;
    }
    // The thin kernel is for saving a call of the library, which is seldom slower on the device.
    if (library && best == padded && !dtype_is_half(product->a.dtype) && best->tile == THIN_TILE)
        best = library;
    if (dtype_is_half(product->a.dtype) && alignment < LIBRARY_ALIGNMENT &&
        padded->microseconds < launch_bound_microseconds)
        return decide(plan, *padded, "%s is only %u-byte aligned; %s", operand_name(weakest),
                      alignment, advantage(padded));
    if (!library)
        return decide(plan, *best, "not for cuBLASLt as it is: %s",
                      library_refusal(product, choice->device));
    if (alignment >= VIEW_PITCH_ALIGNMENT && library->alignment > 0)
        return decide(plan, *library, "every operand is %u-byte aligned", alignment);
    double margin =
        library->microseconds < long_microseconds ? library_margin : long_library_margin;
    if (best->microseconds > margin * library->microseconds)
        best = library;
    if (best == library && library->alignment > 0)
        return decide(plan, *library, "every operand is %u-byte aligned", alignment);
    if (library->alignment == 0 && alignment >= LIBRARY_ALIGNMENT)
        return decide(plan, *best, "an extent is misaligned; %s", advantage(best));
    return decide(plan, *best, "%s is only %u-byte aligned; %s", operand_name(weakest), alignment,
                  advantage(best));
}

static bool check_device(const struct product *product, const struct device_traits *device,
                         struct error *error)
{
    gemmd_route route = product->options.route;
    if (route == GEMMD_ROUTE_AUTO || (route == GEMMD_ROUTE_CPU) == (device->kind == DEVICE_CPU))
        return true;
    return error_set(error, GEMMD_UNSUPPORTED, "route: %s needs a %s, and this device is %s",
                     route_name(route), route == GEMMD_ROUTE_CPU ? "CPU" : "GPU", device->name);
}

static bool choose(struct choice *choice, struct plan *plan, struct error *error)
{
    const struct product *product = choice->product;
    const struct device_traits *device = choice->device;
    if (product->options.reproducible && !can_reproduce(product))
        return error_set(error, GEMMD_UNSUPPORTED,
                         "reproducible: it is kept for f16, bf16, f32 and i8, not for %s",
                         product_is_tf32(product) ? "TF32" : dtype_name(product->a.dtype));
    if (!check_device(product, device, error))
        return false;
    if (device->kind != DEVICE_CPU && !product_reads(product, OPERAND_A)) {
        double time = 2 + 2 * (double)view_span(&product->d) / device->bandwidth;
        return decide(plan, plan_candidates_bare(GEMMD_ROUTE_PADDED, time),
                      "there is nothing to multiply");
    }

    plan_candidates_list(&choice->candidates, product, device);
    tuning_correct(choice->tuning, product, &choice->candidates);
    if (choice->recalls && tuning_recall(choice->tuning, product, &choice->candidates, plan))
        return true;
    if (device->kind == DEVICE_CPU)
        return decide(plan, choice->candidates.plans[0], "the device is a CPU");
    return product->options.route == GEMMD_ROUTE_AUTO ? choose_freely(choice, plan, error)
                                                      : choose_forced(choice, plan, error);
}

enum freedom {
    FREEDOM_IN_PLACE,
    FREEDOM_PREDICTED,
    FREEDOM_MEASURED,
};

// The CPU selects from each block of scores as it is made.
static bool choose_whole(const struct product *product, const struct device_traits *device,
                         const struct tuning *tuning, enum freedom freedom, struct plan *plan,
                         struct error *error)
{
    struct choice choice;
    choice.product = product;
    choice.device = device;
    choice.tuning = tuning;
    choice.may_repack = freedom != FREEDOM_IN_PLACE;
    choice.recalls = freedom == FREEDOM_MEASURED && !product->options.top_k;
    if (!product->options.top_k || device->kind == DEVICE_CPU)
        return choose(&choice, plan, error);
    struct product scores = product_scores(product);
    choice.product = &scores;
    if (!choose(&choice, plan, error))
        return false;
    selection_complete(plan, product, device, choice.may_repack);
    return true;
}

bool plan_choose(const struct product *product, const struct device_traits *device,
                 struct plan *plan, struct error *error)
{
    return choose_whole(product, device, NULL, FREEDOM_PREDICTED, plan, error);
}

bool plan_choose_tuned(const struct product *product, const struct device_traits *device,
                       const struct tuning *tuning, struct plan *plan, struct error *error)
{
    return choose_whole(product, device, tuning, FREEDOM_MEASURED, plan, error);
}

bool plan_choose_by_rates(const struct product *product, const struct device_traits *device,
                          const struct tuning *tuning, struct plan *plan, struct error *error)
{
    return choose_whole(product, device, tuning, FREEDOM_PREDICTED, plan, error);
}

bool plan_choose_in_place(const struct product *product, const struct device_traits *device,
                          struct plan *plan, struct error *error)
{
    return choose_whole(product, device, NULL, FREEDOM_IN_PLACE, plan, error);
}
