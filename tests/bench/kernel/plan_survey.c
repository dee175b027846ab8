// Times every plan that the planner weighs, beside its prediction, as CSV: the measurements that
// rates/fit.py fits the cost model to. It takes gemmd-bench's options for choosing cases.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "plan/plan_candidates.h"
#include "problem.h"
#include "vocabulary/dtype.h"

// A plan that is predicted to be this many times slower than the best is not worth the time.
#define HOPELESS 2.0

static void print_row(const struct kernel_case *item, const char *route, const struct plan *plan,
                      double microseconds)
{
    const struct shape *shape = &item->shape;
    printf("%s,%s,%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%s,%" PRIu64 ",%" PRIu64 ",%" PRIu64
           ",%" PRIu64 ",%s,%s,%d,%s,%u,%u,%u,%u,%u,%.2f,%.2f,%s\n",
           item->name, dtype_name(shape->dtype), shape->m, shape->n, shape->k, shape->layout,
           shape->offsets[0], shape->offsets[1], shape->offsets[2],
           shape->batch > 0 ? shape->batch : 1, precision_name(shape->precision), route,
           (int)plan->steps[0].kind, plan->steps[0].dtype ? dtype_name(plan->steps[0].dtype) : "",
           plan->alignment, plan->tile, plan->splits, plan->cluster, plan->phases,
           plan->microseconds, microseconds,
           packing_is_present(&item->packing) ? packing_describe(&item->packing).text : "");
}

static bool survey_plan(const struct kernel_case *item, const struct problem *problem,
                        const struct plan *plan)
{
    struct error error;
    double microseconds;
    bool is_timed = rig_reserve(&problem->rig->scratch, plan->scratch_size, &error) &&
                    problem_time_plan(problem, plan, &microseconds, &error);
    print_row(item, route_name(plan->route), plan, is_timed ? microseconds : NAN);
    if (!is_timed)
        fprintf(stderr, "plan-survey: %s: %s\n", item->name, error.message);
    return is_timed;
}

static void survey_peer(const struct kernel_case *item, const struct problem *problem)
{
    struct contender lanes[2] = {0};
    struct error error;
    if (problem_enter_peer(problem, &lanes[0], &lanes[1], &error) && lanes[0].graph) {
        rig_race(problem->rig, lanes, 2, false);
        print_row(item, "peer", &(struct plan){0}, lanes[0].microseconds);
        print_row(item, "peer-first", &(struct plan){0},
                  lanes[lanes[1].graph ? 1 : 0].microseconds);
    }
    rig_dismiss(lanes, 2);
}

static void keep_route(struct plan_candidates *candidates, gemmd_route route)
{
    size_t kept = 0;
    for (size_t i = 0; i < candidates->count; i++) {
        if (route == GEMMD_ROUTE_AUTO || candidates->plans[i].route == route)
            candidates->plans[kept++] = candidates->plans[i];
    }
    candidates->count = kept;
}

static bool survey_case(struct rig *rig, const struct kernel_case *item)
{
    struct problem problem, dense;
    struct error error;
    bool is_packed = packing_is_present(&item->packing);
    struct kernel_case twin = kernel_case_twin(item);
    if (!problem_place(&problem, rig, &rig->operands[0], item, &error) ||
        (is_packed && !problem_place(&dense, rig, &rig->operands[1], &twin, &error))) {
        fprintf(stderr, "plan-survey: %s: %s\n", item->name, error.message);
        return false;
    }
    struct plan_candidates candidates;
    plan_candidates_list(&candidates, &problem.product, backend_traits(rig->backend));
    keep_route(&candidates, item->shape.route);
    double best = INFINITY;
    for (size_t i = 0; i < candidates.count; i++)
        best = fmin(best, candidates.plans[i].microseconds);

    survey_peer(item, is_packed ? &dense : &problem);
    bool are_right = true;
    for (size_t i = 0; i < candidates.count; i++) {
        if (candidates.plans[i].microseconds < HOPELESS * best)
            are_right &= survey_plan(item, &problem, &candidates.plans[i]);
    }
    fflush(stdout);
    return are_right;
}

int main(int argc, char **argv)
{
    struct options options = options_parse(argc, argv);
    struct kernel_cases cases;
    struct rig rig;
    struct error error;
    if (!kernel_case_select(&options, &cases, &error) || !rig_open(&rig, &error)) {
        fprintf(stderr, "plan-survey: %s\n", error.message);
        free(cases.items);
        return 1;
    }
    rig.is_brief = true;
    const struct device_traits *device = backend_traits(rig.backend);
    printf("# device capability=%u processors=%u shared_memory=%u bandwidth=%.0f f64_ratio=%u "
           "library_version=%u\n",
           device->capability, device->processors, device->shared_memory, device->bandwidth,
           device->f64_ratio, device->library_version);
    puts("case,dtype,m,n,k,layout,a_offset,b_offset,d_offset,batch,precision,"
         "route,first_step,first_dtype,alignment,tile,splits,cluster,phases,predicted_us,us,"
         "packing");
    bool are_right = true;
    for (size_t i = 0; i < cases.count; i++) {
        if (cases.items[i].work == WORK_PRODUCT && !cases.items[i].has_epilogue &&
            !cases.items[i].has_subnormal)
            are_right &= survey_case(&rig, &cases.items[i]);
    }
    rig_close(&rig);
    free(cases.items);
    return are_right ? 0 : 1;
}
