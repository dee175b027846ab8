#include "runner.h"

#include "reporter.h"

static uint64_t address_of(struct runner *runner, const struct order_range *range)
{
    return mapper_address(runner->mapper, range->memory) + range->offset;
}

static bool copy(struct runner *runner, const struct order *order, size_t size, struct error *error)
{
    struct copy copies[WORKER_COPIES];
    size_t count = (size - sizeof order->head) / sizeof *order->copies;
    for (size_t i = 0; i < count; i++) {
        copies[i] = order->copies[i].copy;
        copies[i].to.start += mapper_address(runner->mapper, order->copies[i].to_memory);
        copies[i].from.start += mapper_address(runner->mapper, order->copies[i].from_memory);
    }
    return backend_copy(runner->backend, order->head.stream, order->head.copy_kind, copies, count,
                        error);
}

static bool multiply(struct runner *runner, struct order *order, gemmd_route *route,
                     struct error *error)
{
    struct order_multiply *step = &order->multiply;
    for (unsigned i = 0; i < OPERAND_COUNT; i++)
        step->product.operands[i].start += mapper_address(runner->mapper, step->memories[i]);
    return backend_multiply(runner->backend, order->head.stream, &step->product, &step->plan,
                            address_of(runner, &step->scratch), route, error);
}

static bool run_step(struct runner *runner, struct order *order, size_t size,
                     struct board_result *result, struct error *error)
{
    unsigned stream = order->head.stream;
    switch (order->head.kind) {
    case ORDER_COPY:
        return copy(runner, order, size, error);
    case ORDER_MULTIPLY:
        return multiply(runner, order, &result->route, error);
    case ORDER_ZERO:
        return backend_zero(runner->backend, stream, address_of(runner, &order->range),
                            order->range.size, error);
    case ORDER_CHECKSUM:
        return backend_checksum(runner->backend, stream, address_of(runner, &order->range),
                                order->range.size, &result->checksum, error);
    default:
        atomic_store(&runner->board->streams[stream].overwriting, order->head.number);
        return true;
    }
}

static void signal_completion(struct runner *runner, const struct order_head *head)
{
    struct error error;
    if (!backend_signal(runner->backend, head->stream,
                        &runner->board->streams[head->stream].completed, head->number, &error))
        reporter_fault(&error);
    runner->signalled[head->stream] = head->number;
    runner_look(runner);
}

void runner_run(struct runner *runner, struct order *order, size_t size)
{
    if (order->head.kind == ORDER_SIGNAL) {
        signal_completion(runner, &order->head);
        return;
    }
    struct board_result *result = &runner->board->results[order->head.result];
    struct error error;
    if (result->error.code != GEMMD_OK || run_step(runner, order, size, result, &error))
        return;
    runner_check_health(runner);
    result->error = error;
}

bool runner_look(struct runner *runner)
{
    bool progressed = false;
    for (unsigned stream = 0; stream < BACKEND_STREAMS; stream++) {
        if (runner->seen[stream] == runner->signalled[stream])
            continue;
        uint64_t completed = board_completed(runner->board, stream);
        progressed |= completed != runner->seen[stream];
        runner->seen[stream] = completed;
    }
    if (progressed && atomic_exchange(&runner->board->asleep, false))
        reporter_send(&(struct worker_report){.kind = REPORT_PROGRESS}, -1);
    return progressed;
}

bool runner_is_busy(const struct runner *runner)
{
    for (unsigned stream = 0; stream < BACKEND_STREAMS; stream++) {
        if (runner->seen[stream] != runner->signalled[stream])
            return true;
    }
    return false;
}

void runner_check_health(struct runner *runner)
{
    struct error error;
    if (!backend_is_healthy(runner->backend, &error))
        reporter_fault(&error);
}
