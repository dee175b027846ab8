#include "suite.h"

#include <math.h>
#include <stdlib.h>

#include "bench/peers/compiler.h"
#include "problem.h"
#include "repack.h"

// The lanes of a race. Those before these are gemmd's routes, and the planner's choice has lane 0.
enum {
    LANE_CUBLASLT = ROUTE_COUNT,
    LANE_FIRST,
    LANE_TWIN,
    LANE_PAD_BY_HAND,
    LANE_COUNT,
};

static const struct floor listed_floor = {.peer = "cublaslt-first", .speed_up = 0.9};

struct race {
    const struct kernel_case *item;
    const struct options *options;
    struct report *report;
    struct problem problem;
    struct plan plans[ROUTE_COUNT]; // one whose route is GEMMD_ROUTE_AUTO is absent
    gemmd_route taken[ROUTE_COUNT];
    struct contender lanes[LANE_COUNT];
};

static void fail(const struct race *race, const char *who, const char *why, const char *reason)
{
    char text[ERROR_MESSAGE_SIZE + 256];
    snprintf(text, sizeof text, "%s: %s (%s)", who, why, reason);
    report_failure(race->report, race->item->name, text);
}

static bool make_plans(struct race *race, struct error *error)
{
    struct rig *rig = race->problem.rig;
    const struct device_traits *device = backend_traits(rig->backend);
    struct product product = race->problem.product;
    if (!plan_choose(&product, device, &race->plans[0], error))
        return false;
    uint64_t scratch_size = race->plans[0].scratch_size;
    for (product.options.route = GEMMD_ROUTE_CUBLASLT;
         race->options->all_routes && (int)product.options.route < ROUTE_COUNT;
         product.options.route++) {
        struct plan plan;
        if (!plan_choose(&product, device, &plan, error))
            continue;
        race->plans[product.options.route] = plan;
        scratch_size = plan.scratch_size > scratch_size ? plan.scratch_size : scratch_size;
    }
    return rig_reserve(&rig->scratch, scratch_size, error);
}

static void enter_routes(struct race *race)
{
    for (unsigned lane = 0; lane < ROUTE_COUNT; lane++) {
        const struct plan *plan = &race->plans[lane];
        struct problem forced = race->problem;
        struct error error;
        if (lane > 0)
            forced.product.options.route = lane;
        if (plan->route != GEMMD_ROUTE_AUTO &&
            !problem_enter_plan(&forced, plan, &race->lanes[lane], &race->taken[lane], &error) &&
            (lane == 0 || error.code != GEMMD_UNSUPPORTED))
            fail(race, route_name(plan->route), error.message, plan->reason);
    }
}

static bool is_packed(const struct race *race)
{
    return packing_is_present(&race->item->packing);
}

static void enter_peers(struct race *race)
{
    struct rig *rig = race->problem.rig;
    struct contender *lanes = race->lanes;
    struct error error;
    if (!race->item->has_epilogue && !is_packed(race) &&
        !problem_enter_peer(&race->problem, &lanes[LANE_CUBLASLT], &lanes[LANE_FIRST], &error))
        fail(race, "cublaslt", error.message, "a peer");
    if (!rig->is_brief && !is_packed(race) && shape_is_misaligned(&race->item->shape) &&
        race->problem.product.d.batch == 1 &&
        !problem_enter_padding(&race->problem, &lanes[LANE_PAD_BY_HAND], &error))
        fail(race, "pad-by-hand", error.message, "a peer");
    struct kernel_case plain = kernel_case_twin(race->item);
    struct problem twin;
    if (!problem_place(&twin, rig, &rig->operands[1], &plain, &error) ||
        !problem_enter_peer(&twin, &lanes[LANE_TWIN], NULL, &error))
        fail(race, is_packed(race) ? "dense" : "twin", error.message, "a peer");
}

static void add_peers(const struct race *race, struct row *row)
{
    const struct contender *lanes = race->lanes;
    if (lanes[LANE_CUBLASLT].graph) {
        double chosen = lanes[LANE_CUBLASLT].microseconds;
        double first = lanes[LANE_FIRST].graph ? lanes[LANE_FIRST].microseconds : chosen;
        row_add_peer(row, "cublaslt", fmin(first, chosen));
        row_add_peer(row, "cublaslt-first", first);
        if (race->item->is_listed && first > SHAPE_LEAST_JUDGED_MICROSECONDS)
            row->floor = &listed_floor;
    }
    if (lanes[LANE_TWIN].graph)
        row_add_peer(row, is_packed(race) ? "dense" : "twin", lanes[LANE_TWIN].microseconds);
    if (lanes[LANE_PAD_BY_HAND].graph)
        row_add_peer(row, "pad-by-hand", lanes[LANE_PAD_BY_HAND].microseconds);
    if (race->options->torch && !is_packed(race) && shape_is_misaligned(&race->item->shape))
        compiler_add_peer(&race->item->shape, row, race->report);
}

static json_t *describe(const struct race *race)
{
    return json_pack("{ss so sf ss}", "device", backend_traits(race->problem.rig->backend)->name,
                     "shape", shape_describe(&race->item->shape), "predicted_us",
                     race->plans[0].microseconds, "reason", race->plans[0].reason);
}

static void report_race(const struct race *race)
{
    const struct kernel_case *item = race->item;
    char remark[512] = "";
    struct row row = {
        .suite = "kernel",
        .name = item->name,
        .route = route_name(race->taken[0]),
        .microseconds = race->lanes[0].microseconds,
        .is_unjudged = race->options->route != GEMMD_ROUTE_AUTO,
        .remark = remark,
        .details = describe(race),
    };
    add_peers(race, &row);

    json_t *routes = json_object();
    size_t length = 0;
    for (unsigned lane = 1; lane < ROUTE_COUNT; lane++) {
        const struct plan *plan = &race->plans[lane];
        double microseconds = race->lanes[lane].microseconds;
        if (!race->lanes[lane].graph)
            continue;
        json_object_set_new(routes, route_name(lane),
                            json_pack("{sf sf ss}", "us", microseconds, "predicted_us",
                                      plan->microseconds, "reason", plan->reason));
        length += (size_t)snprintf(remark + length, sizeof remark - length, " | %s %.5g (%.4g)",
                                   route_name(lane), microseconds, plan->microseconds);
    }
    if (length > 0)
        json_object_set(row.details, "routes", routes);
    json_decref(routes);
    report_add(race->report, &row);
}

static void run_product(struct rig *rig, const struct kernel_case *item,
                        const struct options *options, struct report *report)
{
    struct race race = {.item = item, .options = options, .report = report};
    struct error error;
    if (!problem_place(&race.problem, rig, &rig->operands[0], item, &error) ||
        !make_plans(&race, &error)) {
        report_failure(report, item->name, error.message);
        return;
    }
    enter_routes(&race);
    if (race.lanes[0].graph) {
        enter_peers(&race);
        rig_race(rig, race.lanes, LANE_COUNT, false);
        report_race(&race);
    }
    rig_dismiss(race.lanes, LANE_COUNT);
}

void kernel_suite_run(const struct kernel_cases *cases, const struct options *options,
                      struct report *report)
{
    struct rig rig;
    struct error error;
    if (!rig_open(&rig, &error)) {
        report_failure(report, "kernel", error.message);
        return;
    }
    fprintf(report->table, "kernel suite on %s\n", backend_traits(rig.backend)->name);
    for (const struct kernel_case *item = cases->items; item < cases->items + cases->count;
         item++) {
        rig.is_brief = item->is_listed && cases->count > SHAPE_MOST_RESTED;
        if (item->work == WORK_PRODUCT)
            run_product(&rig, item, options, report);
        else
            repack_run(&rig, item, report);
    }
    rig_close(&rig);
}
