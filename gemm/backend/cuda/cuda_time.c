// backend_time. The host takes longer to launch a short product than the device to run it, so a
// burst of launches is made a graph.
#include "cuda_multiply.h"
#include "cuda_state.h"
#include "cycles/cycles.h"

struct burst {
    struct cuda_work work;
    unsigned launches;
    cudaGraphExec_t graph; // NULL if they are made one by one
    struct error *error;
};

static bool multiply(const struct burst *burst, unsigned times)
{
    gemmd_route route;
    for (unsigned i = 0; i < times; i++) {
        if (!cuda_multiply(&burst->work, &route, burst->error))
            return false;
    }
    return true;
}

static bool run(const struct burst *burst, cudaStream_t queue)
{
    return burst->graph
               ? cuda_check(cudaGraphLaunch(burst->graph, queue), "launch a burst", burst->error)
               : multiply(burst, burst->launches);
}

// An event follows each burst. The first burst is not timed: it warms the device, and keeps it busy
// while the others are queued.
static bool time_bursts(const struct burst *burst, unsigned count, struct lap_times *times)
{
    const char *action = "time a burst";
    const struct launch_context *context = &burst->work.backend->streams[burst->work.stream];
    cudaStream_t queue = context->stream;
    cudaEvent_t events[LAP_MOST_BURSTS + 1] = {0};
    bool is_sound = true;
    for (unsigned i = 0; is_sound && i <= count; i++)
        is_sound = cuda_check(cudaEventCreate(&events[i]), action, burst->error);
    for (unsigned i = 0; is_sound && i <= count; i++)
        is_sound = run(burst, queue) &&
                   (i > 0 || cuda_check(cycles_start(context), action, burst->error)) &&
                   cuda_check(cudaEventRecord(events[i], queue), action, burst->error);
    uint64_t cycles = 0;
    is_sound = is_sound && cuda_check(cycles_stop(context, &cycles), action, burst->error);
    double total = 0;
    for (unsigned i = 0; is_sound && i < count; i++) {
        float milliseconds = 0;
        is_sound = cuda_check(cudaEventElapsedTime(&milliseconds, events[i], events[i + 1]), action,
                              burst->error);
        total += times->bursts[i] = 1000.0 * milliseconds;
    }
    times->megahertz = total > 0 ? (double)cycles / total : 0;
    for (unsigned i = 0; i <= count && events[i]; i++)
        cudaEventDestroy(events[i]);
    return is_sound;
}

bool backend_time(struct backend *backend, unsigned stream, const struct product *product,
                  const struct plan *plan, uint64_t scratch, const struct lap *lap,
                  struct lap_times *times, struct error *error)
{
    struct product forced = *product;
    forced.options.route = plan->route; // so that no other kernel stands in
    struct burst burst = {{backend, stream, &forced, plan, scratch}, lap->launches, NULL, error};
    // A first launch loads the library's kernel, or is refused.
    bool is_timed = lap->launches == 1 || multiply(&burst, 1);
    if (is_timed && lap->launches > 1)
        burst.graph = cuda_multiply_record(&burst.work, 1, lap->launches);
    is_timed = is_timed && time_bursts(&burst, lap->bursts, times);
    if (burst.graph)
        cudaGraphExecDestroy(burst.graph);
    cudaGetLastError(); // a refusal must not show in a later launch
    return is_timed;
}
