#include "rig.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cuda/cuda_backend.h"

enum {
    MAX_LAUNCHES = 128,
    MIN_ROUNDS = 3,
    MAX_ROUNDS = 21,
    FILLER_CACHES = 3,
    MAX_REST_MICROSECONDS = 100000,
};

struct stage {
    double work; // microseconds in all rounds together
    double rest; // before each round, as a multiple of the round's length
};

struct pace {
    double burst; // microseconds
    struct stage heat, race;
};

static struct pace pace_of(const struct rig *rig)
{
    if (rig->is_brief)
        return (struct pace){.burst = 250, .race = {8000, 0}};
    return (struct pace){.burst = 1200, .heat = {20000, 1}, .race = {36000, 3}};
}

static void insist(cudaError_t status, const char *what)
{
    if (status == cudaSuccess)
        return;
    fprintf(stderr, "gemmd-bench: %s: %s\n", what, cudaGetErrorString(status));
    exit(1);
}

bool rig_open(struct rig *rig, struct error *error)
{
    *rig = (struct rig){.backend = backend_open(0, error)};
    if (!rig->backend)
        return false;
    rig->stream = cuda_backend_stream(rig->backend, RIG_STREAM);
    int cache_size;
    insist(cudaDeviceGetAttribute(&cache_size, cudaDevAttrL2CacheSize, 0), "the cache's size");
    rig->cache_size = (uint64_t)cache_size;
    for (unsigned i = 0; i < 2 * RIG_MAX_CONTENDERS; i++)
        insist(cudaEventCreate(&rig->events[i / 2][i % 2]), "creating an event");
    if (!peer_library_open(&rig->library))
        return error_set(error, GEMMD_DEVICE_ERROR, "cannot start cuBLASLt");
    return rig_reserve(&rig->filler, FILLER_CACHES * rig->cache_size, error) &&
           rig_reserve(&rig->findings, sizeof(struct device_findings), error);
}

void rig_close(struct rig *rig)
{
    const struct rig_memory *owned[] = {&rig->operands[0], &rig->operands[1], &rig->scratch,
                                        &rig->padding,     &rig->filler,      &rig->findings};
    for (size_t i = 0; i < sizeof owned / sizeof(const void *); i++)
        cudaFree((void *)owned[i]->address);
    for (unsigned i = 0; i < 2 * RIG_MAX_CONTENDERS; i++)
        cudaEventDestroy(rig->events[i / 2][i % 2]);
    peer_library_close(&rig->library);
    backend_close(rig->backend);
}

bool rig_reserve(struct rig_memory *memory, uint64_t size, struct error *error)
{
    if (size <= memory->size)
        return true;
    insist(cudaFree((void *)memory->address), "freeing memory");
    *memory = (struct rig_memory){0};
    void *address;
    size = round_up(size, 64 << 20);
    if (cudaMalloc(&address, size) != cudaSuccess)
        return error_set(error, GEMMD_OUT_OF_MEMORY, "cannot allocate %" PRIu64 " bytes: %s", size,
                         cudaGetErrorString(cudaGetLastError()));
    *memory = (struct rig_memory){(uint64_t)address, size};
    return true;
}

void rig_poison(struct rig *rig, const struct view *view)
{
    int byte = view->dtype == GEMMD_I32 ? DEVICE_DATA_I32_POISON : DEVICE_DATA_POISON;
    insist(cudaMemsetAsync((void *)view->start, byte, view_span(view), rig->stream),
           "poisoning a result");
}

void rig_zero(struct rig *rig, uint64_t address, uint64_t size)
{
    insist(cudaMemsetAsync((void *)address, 0, size, rig->stream), "zeroing memory");
}

void rig_write(struct rig *rig, uint64_t address, const void *bytes, size_t size)
{
    insist(cudaMemcpyAsync((void *)address, bytes, size, cudaMemcpyHostToDevice, rig->stream),
           "writing an operand");
}

struct device_findings *rig_check_begin(struct rig *rig)
{
    struct device_findings *findings = (struct device_findings *)rig->findings.address;
    insist(cudaStreamSynchronize(rig->stream), "the case after the last row printed");
    insist(cudaMemsetAsync(findings, 0, sizeof *findings, rig->stream), "starting a check");
    return findings;
}

bool rig_check_end(struct rig *rig, struct error *error)
{
    struct device_findings found;
    insist(cudaGetLastError(), "launching a check");
    insist(cudaMemcpyAsync(&found, (void *)rig->findings.address, sizeof found,
                           cudaMemcpyDeviceToHost, rig->stream),
           "reading a check");
    insist(cudaStreamSynchronize(rig->stream), "checking a result");
    return found.wrong == 0 ||
           error_set(error, GEMMD_DEVICE_ERROR,
                     "WRONG in %llu of the elements checked: [%llu][%llu] is %.9g, not %.9g",
                     found.wrong, found.row, found.col, found.value, found.expected);
}

// Emptying the cache also keeps the device busy while the host queues the work to be timed.
static void start_clock(struct rig *rig, size_t lane)
{
    device_data_read(rig->filler.address, FILLER_CACHES * rig->cache_size, rig->stream);
    insist(cudaEventRecord(rig->events[lane][0], rig->stream), "recording an event");
}

static void stop_clock(struct rig *rig, size_t lane)
{
    insist(cudaEventRecord(rig->events[lane][1], rig->stream), "recording an event");
}

static double read_clock(struct rig *rig, size_t lane)
{
    float milliseconds;
    insist(cudaEventSynchronize(rig->events[lane][1]), "the case after the last row printed");
    insist(cudaEventElapsedTime(&milliseconds, rig->events[lane][0], rig->events[lane][1]),
           "reading an event");
    return 1000.0 * milliseconds;
}

bool rig_enter(struct rig *rig, rig_launcher *launch, void *context, struct contender *contender,
               struct error *error)
{
    *contender = (struct contender){0};
    start_clock(rig, 0);
    bool launched = launch(context, 0, error);
    stop_clock(rig, 0);
    contender->microseconds = read_clock(rig, 0);
    contender->launches =
        (unsigned)fmin(ceil(pace_of(rig).burst / contender->microseconds), MAX_LAUNCHES);

    cudaGraph_t graph = NULL;
    insist(cudaStreamBeginCapture(rig->stream, cudaStreamCaptureModeRelaxed), "starting a graph");
    for (unsigned turn = 0; launched && turn < contender->launches; turn++)
        launched = launch(context, turn, error);
    cudaError_t status = cudaStreamEndCapture(rig->stream, &graph);
    if (launched && status == cudaSuccess)
        status = cudaGraphInstantiate(&contender->graph, graph, 0);
    if (graph)
        cudaGraphDestroy(graph);
    cudaGetLastError(); // a failure here must not show in a later launch
    if (launched && status != cudaSuccess)
        return error_set(error, GEMMD_DEVICE_ERROR, "no graph: %s", cudaGetErrorString(status));
    if (launched)
        insist(cudaGraphUpload(contender->graph, rig->stream), "uploading a graph");
    return launched;
}

static int compare_times(const void *one, const void *other)
{
    double difference = *(const double *)one - *(const double *)other;
    return (difference > 0) - (difference < 0);
}

// A different one leads each round, so that none always inherits the same heat.
static void run_round(struct rig *rig, const struct contender *contenders, size_t count,
                      unsigned round)
{
    for (size_t i = 0; i < count; i++) {
        size_t lane = (round % 2 ? count - 1 - i + round / 2 : i + round / 2) % count;
        if (!contenders[lane].graph)
            continue;
        start_clock(rig, lane);
        insist(cudaGraphLaunch(contenders[lane].graph, rig->stream), "launching a graph");
        stop_clock(rig, lane);
    }
}

void rig_race(struct rig *rig, struct contender *contenders, size_t count, bool is_heat)
{
    double round_time = 1;
    for (size_t i = 0; i < count; i++)
        round_time += contenders[i].graph ? contenders[i].microseconds * contenders[i].launches : 0;
    struct stage stage = is_heat ? pace_of(rig).heat : pace_of(rig).race;
    double affordable = stage.work / round_time;
    unsigned rounds = (unsigned)fmax(fmin(affordable, MAX_ROUNDS), is_heat ? 2 : MIN_ROUNDS);

    double times[RIG_MAX_CONTENDERS][MAX_ROUNDS] = {0};
    for (unsigned round = 0; round < rounds; round++) {
        if (stage.rest > 0)
            usleep((useconds_t)fmin(stage.rest * round_time, MAX_REST_MICROSECONDS));
        run_round(rig, contenders, count, round);
        for (size_t i = 0; i < count; i++) {
            if (contenders[i].graph)
                times[i][round] = read_clock(rig, i) / contenders[i].launches;
        }
    }
    for (size_t i = 0; i < count; i++) {
        qsort(times[i], rounds, sizeof times[i][0], compare_times);
        contenders[i].microseconds = times[i][(rounds - 1) / 2];
    }
}

void rig_dismiss(struct contender *contenders, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (contenders[i].graph)
            cudaGraphExecDestroy(contenders[i].graph);
        contenders[i].graph = NULL;
    }
}
