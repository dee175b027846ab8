// The planner's cost model as a library for fit.py. It is built from plan_cost.c itself, with a
// plan_rates.h whose rates are exported variables, so the script needs to know no formula.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/shape.h"
#include "plan/plan_candidates.h"
#include "plan/plan_cost.h"
#include "vocabulary/dtype.h"

#define EXPORTED __attribute__((visibility("default")))

// A row of a survey.
struct sample {
    struct product product;
    struct plan plan;
    struct binding binding;
};

static struct device_traits device = {.kind = DEVICE_CUDA};
static struct sample *samples;
static size_t sample_count;

EXPORTED void model_set_device(unsigned capability, unsigned processors, unsigned shared_memory,
                               unsigned bandwidth, unsigned f64_ratio, unsigned library_version)
{
    device.capability = capability;
    device.processors = processors;
    device.shared_memory = shared_memory;
    device.bandwidth = bandwidth;
    device.f64_ratio = f64_ratio;
    device.library_version = library_version;
}

// The packing that packing_describe gives these words for, or none.
static struct packing packing_described(const char *words, uint64_t cols)
{
    const struct packing forms[] = {
        {.group = 0}, {.group = 32}, {.group = 64}, {.group = 128}, {.group = 128, .blocks = true}};
    for (gemmd_packing type = GEMMD_PACKED_INT4; type <= GEMMD_PACKED_FP8; type++) {
        for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
            struct packing packing = {cols, type, forms[i].group, forms[i].blocks, false};
            if (strcmp(words, packing_describe(&packing).text) == 0)
                return packing;
        }
    }
    return (struct packing){0};
}

// `shape` is a line of a list of shapes. False unless exactly one of its candidates fits the rest.
EXPORTED bool model_add(char *shape_line, const char *packing, const char *route,
                        const char *first_dtype, unsigned first_step, unsigned alignment,
                        unsigned tile, unsigned splits, unsigned cluster, unsigned phases)
{
    struct shape shape = {0};
    if (shape_parse(shape_line, &shape))
        return false;
    struct sample sample = {.product = shape_product(&shape)};
    sample.product.options.packing = packing_described(packing, shape.k);
    struct plan_candidates candidates;
    plan_candidates_list(&candidates, &sample.product, &device);
    unsigned matches = 0;
    for (const struct plan *plan = candidates.plans; plan < candidates.plans + candidates.count;
         plan++) {
        gemmd_route wanted;
        gemmd_dtype dtype;
        if (route_parse(route, &wanted) && plan->route == wanted &&
            plan->steps[0].kind == first_step && plan->alignment == alignment &&
            (!dtype_parse(first_dtype, &dtype) || plan->steps[0].dtype == dtype) &&
            plan->tile == tile && plan->splits == splits && plan->cluster == cluster &&
            plan->phases == phases) {
            sample.plan = *plan;
            matches++;
        }
    }
    if (matches != 1)
        return false;
    binding_make(&sample.binding, &sample.plan, &sample.product, 0);
    if ((sample_count & (sample_count - 1)) == 0) // doubles at each power of two
        samples = realloc(samples, 2 * (sample_count + 1) * sizeof *samples);
    if (!samples)
        abort();
    samples[sample_count++] = sample;
    return true;
}

// Each sample's time, by the rates as they are now.
EXPORTED void model_predict(double *microseconds)
{
    for (size_t i = 0; i < sample_count; i++)
        microseconds[i] = plan_cost(&samples[i].plan, &samples[i].binding, &device);
}

// The predicted time of the plan that the planner takes for that sample's product.
EXPORTED double model_choose(unsigned sample)
{
    struct plan plan;
    struct error error;
    return plan_choose(&samples[sample].product, &device, &plan, &error) ? plan.microseconds : NAN;
}
