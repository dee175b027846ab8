// The solvers through libgemmd_blas, called as Fortran does on ordinary memory, against the CPU's
// own LAPACK. Each result is compared with the CPU's.
#include <math.h>
#include <stdlib.h>

#include "bench/stopwatch.h"
#include "blas.h"
#include "blas/call.h"
#include "support/seeded.h"
#include "vocabulary/dtype.h"

enum {
    ROUNDS = 3,
    SHRINKING_ON_CPU = 32,
    SHRINKING_TO_WARM_UP = 4,
    ASPECT = 16, // of the sweep's tall and thin shapes
};

static const double TOLERANCE = 1e-6;       // of an operand's largest element
static const double CLOSE = 1.1, FAR = 1.5; // as ratios of two times
// A host's speed changes from one millisecond to the next, so short calls get many short turns.
static const double TURN_US = 150, RACE_US = 1e5;
static const double LONGEST_RACE_US = 3e6;
static const double LONG_CALL_US = 3e5; // which needs no warming and no median, as in blas-sweep

// A library's own copy of a problem.
struct contender {
    struct host host;
    struct call call;
    struct call_words words;
    const struct call *model;
    unsigned calls; // in a turn
    uint64_t calls_made;
    int32_t info, found, rank;
};

static size_t count_bytes(const struct solve *solve, unsigned operand)
{
    struct routine_shape shape = routine_shape(solve, operand);
    return (size_t)(shape.rows * shape.cols) * dtype_size(shape.dtype);
}

static void *allocate(size_t size)
{
    void *memory = malloc(size + 1);
    if (!memory)
        service_die("there is no memory");
    return memset(memory, 0, size);
}

// Random, but that what stands for a factor is a sound one.
static void fill(const struct call *model)
{
    const struct solve *solve = &model->solve;
    uint64_t state = 16;
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++) {
        bool is_pivots = routine_shape(solve, operand).dtype == GEMMD_I32;
        for (size_t i = 0; i < count_bytes(solve, operand) / (is_pivots ? 4 : 8); i++) {
            if (is_pivots)
                ((int32_t *)model->operands[operand])[i] = (int32_t)i + 1;
            else
                ((double *)model->operands[operand])[i] = seeded_uniform(&state);
        }
    }
    struct routine_shape a = routine_shape(solve, 0);
    bool is_factor = solve->routine == ROUTINE_GETRS || (a.read != REGION_ALL && !solve->job);
    bool reflects = solve->routine == ROUTINE_ORGQR || solve->routine == ROUTINE_ORMQR;
    for (int64_t col = 0; col < a.cols && (is_factor || reflects); col++) {
        double *diagonal = call_element(model, 0, col, col), squares = 1;
        for (int64_t row = 1; reflects && row < a.rows - col; row++)
            squares += diagonal[row] * diagonal[row];
        if (reflects)
            ((double *)model->operands[1])[col] = 2 / squares;
        *diagonal = 3 * (double)a.rows;
    }
}

static gemmd_dtype choose_dtype(enum routine routine)
{
    return routine_table[routine].symbols[GEMMD_F64] ? GEMMD_F64 : GEMMD_C128;
}

static struct call make_model(enum routine routine, int64_t m, int64_t n, int64_t k)
{
    const struct routine_facts *facts = &routine_table[routine];
    struct call model = {
        .solve = {routine, choose_dtype(routine), .side = facts->side ? 'L' : 0,
                  .uplo = facts->uplo ? 'L' : 0, .trans = facts->trans ? 'N' : 0,
                  .trans_b = facts->trans_b ? 'N' : 0, .diag = facts->diag ? 'N' : 0, .m = m,
                  .n = n, .k = strstr(facts->arguments, " k,") ? k : 0, .alpha = {1}},
        .range = 'A',
    };
    if (facts->job)
        model.solve.job = facts->job[1]; // with vectors
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++) {
        model.operands[operand] = allocate(count_bytes(&model.solve, operand));
        model.lds[operand] = routine_shape(&model.solve, operand).rows;
    }
    fill(&model);
    return model;
}

static void free_call(const struct call *call)
{
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++)
        free(call->operands[operand]);
    free(call->work);
    free(call->iwork);
    free(call->isuppz);
}

static void enter(struct contender *contender, const struct call *model, const char *library)
{
    static double zero, machine_precision = -1;
    const struct solve *solve = &model->solve;
    char symbol[16];
    snprintf(symbol, sizeof symbol, "%s_", routine_table[solve->routine].symbols[solve->dtype]);
    *contender = (struct contender){
        {library, solve->routine, solve->dtype, .function = blas_find(library, symbol)},
        *model,
        .model = model,
        .calls = 1};

    struct call *call = &contender->call;
    call->host = &contender->host;
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++)
        call->operands[operand] = allocate(count_bytes(solve, operand));
    call->info = &contender->info;
    call->found = &contender->found;
    call->rank = &contender->rank;
    call->vl = call->vu = call->il = call->iu = call->abstol = &zero;
    call->rcond = &machine_precision;
    if (strstr(routine_table[solve->routine].arguments, "lwork")) {
        double lwork = 0;
        int32_t liwork = 8 * (int32_t)solve->n; // gesdd's, which it does not tell
        struct call query = *call;
        query.work = &lwork;
        query.iwork = &liwork;
        query.lwork = query.liwork = -1;
        call_run_on_host(&query);
        call->work = allocate(sizeof lwork * (size_t)(call->lwork = (int64_t)lwork));
        call->iwork = allocate(sizeof liwork * (size_t)(call->liwork = liwork));
        call->isuppz = allocate(2 * sizeof(int32_t) * (size_t)solve->n);
    }
    call_write(call, &contender->words);
}

// Each call gets fresh operands, outside the time. The shortest calls are timed with the clock's
// own cost, which is the same for both.
static double run_turn(void *context)
{
    struct contender *contender = context;
    const struct call *model = contender->model;
    double time = 0;
    for (unsigned i = 0; i < contender->calls; i++) {
        for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++)
            memcpy(contender->call.operands[operand], model->operands[operand],
                   count_bytes(&model->solve, operand));
        double start = stopwatch_now();
        host_run(&contender->host, &contender->words.arguments);
        time += stopwatch_now() - start;
    }
    contender->calls_made += contender->calls;
    return time / contender->calls;
}

// Vectors and reflectors are known only up to their signs, and gelsd's A is destroyed.
static void compare(const struct contender *got, const struct contender *expected)
{
    const struct solve *solve = &got->call.solve;
    bool any_sign =
        solve->job || solve->routine == ROUTINE_GEQRF || solve->routine == ROUTINE_GELSD;
    for (unsigned operand = 0; operand < ROUTINE_OPERANDS; operand++) {
        struct routine_shape shape = routine_shape(solve, operand);
        const double *x = got->call.operands[operand], *y = expected->call.operands[operand];
        size_t bytes = count_bytes(solve, operand), wrong = 0;
        if (!shape.written || (solve->routine == ROUTINE_GELSD && operand == 0))
            continue;
        if (solve->routine == ROUTINE_GEQRF && operand == 1)
            bytes -= sizeof *x; // the last reflector of a square matrix may be 1 or -1
        double largest = 0;
        for (size_t i = 0; i < bytes / sizeof *y; i++)
            largest = fmax(largest, fabs(y[i]));
        for (size_t i = 0; shape.dtype != GEMMD_I32 && i < bytes / sizeof *y; i++)
            wrong +=
                !(fabs(any_sign ? fabs(x[i]) - fabs(y[i]) : x[i] - y[i]) <= TOLERANCE * largest);
        if (wrong || got->info || expected->info ||
            (shape.dtype == GEMMD_I32 && memcmp(x, y, bytes) != 0))
            service_die("%s of %s differs between %s and the CPU, in %zu elements; info is %d",
                        shape.name, routine_table[solve->routine].symbols[solve->dtype],
                        got->host.name, wrong, got->info);
    }
}

// A peer whose turns take seconds. It warms up on a smaller problem. And the median of three lies
// between any two, so if the first two are close, the lesser stands for the last.
struct slow_peer {
    struct contender *whole, small;
    double times[ROUNDS];
    unsigned turns;
};

static double run_slow_peer(void *context)
{
    struct slow_peer *peer = context;
    unsigned turn = peer->turns++;
    if (turn == 0)
        return run_turn(&peer->small);
    double lesser = fmin(peer->times[0], peer->times[1]);
    if (turn == ROUNDS && fmax(peer->times[0], peer->times[1]) <= CLOSE * lesser)
        return lesser;
    return peer->times[turn - 1] = run_turn(peer->whole);
}

// Contenders that are near each other need more rounds to be told apart.
static unsigned count_rounds(double one, double other)
{
    double slower = fmax(one, other);
    if (slower < 5e3)
        return (unsigned)fmin(fmax(RACE_US / slower, 31), STOPWATCH_MAX_ROUNDS);
    if (slower > FAR * fmin(one, other))
        return ROUNDS;
    return slower < 3e4 ? 21 : 9;
}

// Where an operand lies in memory can change a call's time by more than the limit allows, so the
// CPU is timed on gemmd's operands. gemmd goes last, and its result stays. Returns the speed-up's
// standard error, or 0 if there is no estimate.
static double race_briefly(struct contender contenders[2], struct runner runners[2],
                           double gemmd_us)
{
    double cpu_us = run_turn(&contenders[1]);
    if (cpu_us > LONG_CALL_US && cpu_us > FAR * gemmd_us) {
        stopwatch_race(runners, 1, ROUNDS);
        runners[1].microseconds = cpu_us;
        return 0;
    }
    struct contender guest = contenders[0];
    guest.host = contenders[1].host;
    struct runner turns[] = {{.run = run_turn, .context = &guest}, runners[0]};
    double error = stopwatch_race_closely(turns, count_rounds(gemmd_us, cpu_us), LONGEST_RACE_US);
    runners[0].microseconds = turns[1].microseconds;
    runners[1].microseconds = turns[0].microseconds;
    return error;
}

// With a `small` model, the CPU is a slow peer.
static struct row race(const struct call *model, const struct call *small, const char *gemmd,
                       const struct tally *tally, double *first)
{
    struct contender contenders[2];
    enter(&contenders[1], model, BLAS_ON_CPU);
    enter(&contenders[0], model, gemmd);
    struct slow_peer slow = {.whole = &contenders[1]};
    struct runner runners[] = {{.run = run_turn, .context = &contenders[0]},
                               {.run = run_slow_peer, .context = &slow}};
    uint64_t offloaded = tally_total(tally, TALLY_OFFLOADED).calls;
    *first = run_turn(&contenders[0]);
    double again = run_turn(&contenders[0]), error = 0;
    contenders[0].calls = (unsigned)ceil(TURN_US / (again + 1));
    if (small) {
        enter(&slow.small, small, BLAS_ON_CPU);
        stopwatch_race(runners, 2, ROUNDS);
        free_call(&slow.small.call);
    } else {
        error = race_briefly(contenders, runners, again);
    }
    compare(&contenders[0], &contenders[1]);
    free_call(&contenders[0].call);
    free_call(&contenders[1].call);
    struct row row = {.route = blas_find_route(tally), .microseconds = runners[0].microseconds};
    row_add_peer(&row, "cpu", runners[1].microseconds);
    offloaded = tally_total(tally, TALLY_OFFLOADED).calls - offloaded;
    row.details =
        json_pack("{sI sI so*}", "calls", (json_int_t)contenders[0].calls_made, "offloaded",
                  (json_int_t)offloaded, "standard_error", error > 0 ? json_real(error) : NULL);
    return row;
}

// The named rows

static const struct call *nvblas_model;

static double time_nvblas(int tile)
{
    int log = blas_prepare_nvblas(tile);
    struct contender nvblas;
    enter(&nvblas, nvblas_model, "libnvblas.so");
    struct runner runner = {.run = run_turn, .context = &nvblas};
    stopwatch_race(&runner, 1, ROUNDS);
    blas_require_nvblas_on_gpu(log, "dtrsm");
    return runner.microseconds;
}

// The case's name is a routine and an extent.
void service_solver(const struct service *service, struct report *report)
{
    char name[16], remark[48];
    size_t length = strcspn(service->name, "-");
    snprintf(name, sizeof name, "%.*s", (int)length, service->name);
    int64_t n =
        strtol(service->name + length + 1, NULL, 10) / (service->on_gpu ? 1 : SHRINKING_ON_CPU);
    enum routine routine;
    struct error error;
    if (!routine_parse(name, &routine, &error))
        service_die("%s", error.message);
    if (!service->on_gpu)
        setenv("GEMMD_BLAS_MIN_FLOPS", "0", 1);

    const struct tally *tally;
    const char *gemmd = blas_prepare_gemmd(service, &tally);
    static struct call model;
    model = make_model(routine, n, n, 16);
    nvblas_model = &model;
    double first, nvblas = INFINITY;
    for (int tile = 2048; routine == ROUTINE_TRSM && service->peers == PEERS_ALL && tile <= n;
         tile *= 2) {
        double time = blas_time_in_child(time_nvblas, tile);
        nvblas = time > 0 && time < nvblas ? time : nvblas;
    }
    struct call small = make_model(routine, n / SHRINKING_TO_WARM_UP, n / SHRINKING_TO_WARM_UP, 16);
    struct row row = race(&model, &small, gemmd, tally, &first);
    free_call(&small);
    if (nvblas < INFINITY)
        row_add_peer(&row, "nvblas", nvblas);
    snprintf(remark, sizeof remark, " (gemmd's first call %.0f)", first);
    row.remark = remark;
    service_report(service, report, row, NULL);
}

// blas-sweep-solvers: every routine but gemm, on both sides of the size at which it is offloaded

void service_solver_sweep(const struct service *service, struct report *report)
{
    static const int64_t sizes[] = {16, 128, 512, 1024, 2048, 4096};
    const struct tally *tally;
    const char *gemmd = blas_prepare_gemmd(service, &tally);
    for (enum routine routine = ROUTINE_SYRK; routine < ROUTINE_COUNT; routine++) {
        const struct routine_facts *facts = &routine_table[routine];
        bool takes_m = strstr(facts->arguments, "m, n"), takes_k = strstr(facts->arguments, " k,");
        for (size_t i = 0; i < 2 * sizeof sizes / sizeof *sizes; i++) {
            bool is_square = i % 2 == 0;
            int64_t size = sizes[i / 2], thin = is_square ? size : size / ASPECT;
            // A matrix of reflectors is tall, and otherwise the right sides are few.
            int64_t m = is_square || facts->side ? size : 4 * size, n = takes_m ? thin : size;
            int64_t k = takes_k ? thin : 0;
            struct solve solve = {routine, choose_dtype(routine), .side = 'L', .m = m, .n = n,
                                  .k = k};
            double most_flops = service->on_gpu ? 3e11 * facts->core_share : 1e7;
            if ((!is_square && !takes_m && !takes_k) || routine_flops(&solve) > most_flops)
                continue;
            struct call model = make_model(routine, m, n, k);
            char name[48];
            snprintf(name, sizeof name, "blas-sweep-%s-%s%d", facts->symbols[model.solve.dtype],
                     is_square ? "" : "thin-", (int)size);
            double first;
            struct row row = race(&model, NULL, gemmd, tally, &first);
            row.name = name;
            service_report(service, report, row, NULL);
            free_call(&model);
        }
    }
}
