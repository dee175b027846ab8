// backend_multiply and backend_replay. The host takes longer to call cuBLASLt, or to launch two
// kernels, than the device to run a short product. So one that comes again and again, with the very
// same arguments, becomes a graph, which is cheaper to launch. So does a sequence of them, whose
// kernels then follow each other more closely too. A graph holds addresses, and no values.
#include "cuda_replay.h"

#include <stdlib.h>
#include <string.h>

#include "cuda_multiply.h"
#include "cuda_state.h"
#include "plan/key_table.h"

enum {
    LIBRARY_MICROSECONDS = 100, // a graph also starts half a microsecond sooner on the device
    OWN_MICROSECONDS = 12,      // a longer plan gains more by starting while the last one ends
    SEQUENCED_PRODUCTS = BACKEND_REPEATS * BACKEND_SEQUENCE, // before their sequence is recorded
};

// What the launches depend on, beside the product's key. The rest of a plan
// follows from these. It is compared as bytes.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
struct arguments {
    uint64_t starts[OPERAND_COUNT], scratch, first_column, packed_offset;
    uint64_t scratch_size, scores_size;
    struct scalar alpha, beta;
    struct step steps[PLAN_MAX_STEPS];
    gemmd_route route;
    unsigned step_count, alignment, algorithm, tile, splits, cluster, phases;
    uint64_t stream;
    uint64_t ahead; // the serial of the sequence that this product continues, or 0
};
#pragma GCC diagnostic pop

struct replay {
    struct arguments arguments;
    uint64_t unmaps; // the back end's count: a graph may keep to the memory that was at an address
    uint64_t serial; // never used again
    unsigned repeats;
    cudaGraphExec_t graph; // NULL until it has repeated enough
};

struct cache {
    struct key_table table;
    struct replay all[KEY_TABLE_SIZE];
    uint64_t serials;
};

// Sequences begin and end where jobs happen to, so there can be many more of them than products.
struct cuda_replays {
    struct cache products, sequences;
};

static bool gains_as_graph(const struct plan *plan)
{
    if (route_without_repack(plan->route) == GEMMD_ROUTE_CUBLASLT)
        return plan->microseconds < LIBRARY_MICROSECONDS;
    return plan->route == GEMMD_ROUTE_REPACK_TMA && plan->steps[0].kind == STEP_COPY &&
           plan->microseconds < OWN_MICROSECONDS;
}

static bool is_worth_replaying(const struct cuda_work *work)
{
    enum cudaStreamCaptureStatus capture;
    return gains_as_graph(work->plan) && !view_is_empty(&work->product->d) &&
           !cudaStreamIsCapturing(cuda_backend_stream(work->backend, work->stream), &capture) &&
           capture == cudaStreamCaptureStatusNone;
}

static struct arguments arguments_of(const struct cuda_work *work)
{
    const struct product *product = work->product;
    struct arguments arguments = {
        .scratch = work->plan->scratch_size > 0 ? work->scratch : 0,
        .first_column = product->first_column,
        .packed_offset = packing_is_present(&product->options.packing) ? product->packed_offset : 0,
        .scratch_size = work->plan->scratch_size,
        .scores_size = work->plan->scores_size,
        .alpha = product->options.alpha,
        .beta = product->options.beta,
        .route = work->plan->route,
        .step_count = work->plan->step_count,
        .alignment = work->plan->alignment,
        .algorithm = work->plan->algorithm,
        .tile = work->plan->tile,
        .splits = work->plan->splits,
        .cluster = work->plan->cluster,
        .phases = work->plan->phases,
        .stream = work->stream,
    };
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        arguments.starts[operand] = product->operands[operand].start;
    memcpy(arguments.steps, work->plan->steps, work->plan->step_count * sizeof *arguments.steps);
    return arguments;
}

// The driver keeps a graph until its launches have ended.
static void forget(struct replay *replay)
{
    if (replay->graph)
        cudaGraphExecDestroy(replay->graph);
    *replay = (struct replay){0};
}

static struct replay *find(struct cache *cache, const struct cuda_work *work, uint64_t ahead)
{
    struct arguments arguments = arguments_of(work);
    arguments.ahead = ahead;
    unsigned place;
    bool is_known =
        key_table_find_variant(&cache->table, work->product, &arguments, sizeof arguments, &place);
    struct replay *replay = &cache->all[place];
    uint64_t unmaps = work->backend->unmaps;
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-*): -0 is not 0 here
    if (!is_known || memcmp(&replay->arguments, &arguments, sizeof arguments) != 0 ||
        replay->unmaps != unmaps) {
        forget(replay);
        replay->arguments = arguments;
        replay->unmaps = unmaps;
        replay->serial = ++cache->serials;
    }
    return replay;
}

static bool launch(struct replay *replay, const struct cuda_work *work)
{
    cudaStream_t queue = cuda_backend_stream(work->backend, work->stream);
    if (cudaGraphLaunch(replay->graph, queue) == cudaSuccess)
        return true;
    cudaGetLastError(); // if it matters, the launches that follow say so
    forget(replay);
    return false;
}

bool backend_multiply(struct backend *backend, unsigned stream, const struct product *product,
                      const struct plan *plan, uint64_t scratch, gemmd_route *route,
                      struct error *error)
{
    const struct cuda_work work = {backend, stream, product, plan, scratch};
    struct replay *replay =
        is_worth_replaying(&work) ? find(&backend->replays->products, &work, 0) : NULL;
    *route = plan->route;
    if (replay && replay->graph && launch(replay, &work))
        return true;
    if (!cuda_multiply(&work, route, error))
        return false;
    if (replay && ++replay->repeats % BACKEND_REPEATS == 0)
        replay->graph = cuda_multiply_record(&work, 1, 1);
    return true;
}

bool backend_replay(struct backend *backend, unsigned stream, const struct multiplication *sequence,
                    unsigned length)
{
    struct cuda_work works[BACKEND_LONG_SEQUENCE];
    struct replay *replay = NULL;
    if (length != BACKEND_SEQUENCE && length != BACKEND_LONG_SEQUENCE)
        return false;
    for (unsigned i = 0; i < length; i++) {
        const struct multiplication *member = &sequence[i];
        works[i] =
            (struct cuda_work){backend, stream, &member->product, &member->plan, member->scratch};
        replay = find(&backend->replays->sequences, &works[i], replay ? replay->serial : 0);
    }
    if (!replay->graph && ++replay->repeats % (SEQUENCED_PRODUCTS / length) == 0)
        replay->graph = cuda_multiply_record(works, length, 1);
    return replay->graph && launch(replay, works);
}

struct cuda_replays *cuda_replay_open(struct error *error)
{
    struct cuda_replays *replays = calloc(1, sizeof *replays);
    if (!replays)
        error_from_errno(error, "cannot make a table of graphs");
    return replays;
}

void cuda_replay_close(struct cuda_replays *replays)
{
    for (unsigned place = 0; replays && place < KEY_TABLE_SIZE; place++) {
        forget(&replays->products.all[place]);
        forget(&replays->sequences.all[place]);
    }
    free(replays);
}
