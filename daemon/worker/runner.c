#include "runner.h"

#include "link/spin.h"
#include "reporter.h"
#include "timing.h"

enum {
    LONGEST_HOLD_NS = 30000, // enough for a client to send the rest of a sequence
};

static uint64_t address_of(struct runner *runner, const struct command_range *range)
{
    return mapper_address(runner->mapper, range->memory) + range->offset;
}

// A failure shows in the step's task, unless the device has faulted.
static void fail(struct runner *runner, uint32_t result, const struct error *error)
{
    runner_check_health(runner);
    runner->board->results[result].error = *error;
}

static bool has_failed(const struct runner *runner, uint32_t result)
{
    return runner->board->results[result].error.code != GEMMD_OK;
}

static void copy(struct runner *runner, const struct command *command, size_t size)
{
    struct copy copies[WORKER_COPIES];
    uint32_t results[WORKER_COPIES];
    size_t count = 0;
    for (size_t i = 0; i < (size - sizeof command->head) / sizeof *command->copies; i++) {
        const struct command_copy *wanted = &command->copies[i];
        if (has_failed(runner, wanted->result))
            continue;
        copies[count] = wanted->copy;
        copies[count].to.start += mapper_address(runner->mapper, wanted->to_memory);
        copies[count].from.start += mapper_address(runner->mapper, wanted->from_memory);
        results[count++] = wanted->result;
    }
    struct error error;
    if (count == 0 || backend_copy(runner->backend, command->head.stream, command->head.copy_kind,
                                   copies, count, &error))
        return;
    while (count > 0)
        fail(runner, results[--count], &error);
}

// Turns the product's offsets into addresses, and gives that of its scratch.
static uint64_t locate(struct runner *runner, struct command_multiply *step)
{
    for (unsigned i = 0; i < OPERAND_COUNT; i++)
        step->product.operands[i].start += mapper_address(runner->mapper, step->memories[i]);
    return address_of(runner, &step->scratch);
}

static void note_outcome(struct runner *runner, const struct command_head *head)
{
    if (has_failed(runner, head->result))
        runner->failed[head->result] = head->number;
}

// Multiplies

static void launch_sequence(struct runner *runner)
{
    struct runner_sequence *sequence = &runner->sequence;
    unsigned stream = sequence->heads->stream;
    unsigned whole = sequence->length - sequence->length % BACKEND_SEQUENCE;
    bool is_replayed = backend_replay(runner->backend, stream, sequence->members, whole);
    for (unsigned i = 0; i < sequence->length; i++) {
        const struct command_head *head = &sequence->heads[i];
        const struct multiplication *member = &sequence->members[i];
        gemmd_route *route = &runner->board->results[head->result].route;
        struct error error;
        atomic_store_explicit(&runner->board->begun, head->number, memory_order_relaxed);
        if (is_replayed && i < whole)
            *route = member->plan.route;
        else if (!has_failed(runner, head->result) &&
                 !backend_multiply(runner->backend, stream, &member->product, &member->plan,
                                   member->scratch, route, &error))
            fail(runner, head->result, &error);
        note_outcome(runner, head);
    }
    sequence->length = 0;
}

static void multiply(struct runner *runner, struct command *command)
{
    struct runner_sequence *sequence = &runner->sequence;
    struct command_multiply *step = &command->multiply;
    bool is_alone = step->plan.microseconds >= PLAN_SHORT_MICROSECONDS ||
                    has_failed(runner, command->head.result);
    if (is_alone || command->head.stream != sequence->heads->stream)
        launch_sequence(runner);
    if (sequence->length == 0)
        sequence->begun_ns = spin_clock_ns();
    uint64_t scratch = locate(runner, step);
    sequence->heads[sequence->length] = command->head;
    sequence->members[sequence->length++] =
        (struct multiplication){step->product, step->plan, scratch};
    if (is_alone || sequence->length == BACKEND_LONG_SEQUENCE)
        launch_sequence(runner);
}

// The device must not wait for company, so it needs earlier work on that stream.
static bool sequence_may_wait(const struct runner *runner)
{
    unsigned stream = runner->sequence.heads->stream;
    return runner->seen[stream] != runner->signalled[stream] &&
           spin_clock_ns() - runner->sequence.begun_ns < LONGEST_HOLD_NS;
}

// The other steps

static bool run_step(struct runner *runner, struct command *command, struct error *error)
{
    struct board_result *result = &runner->board->results[command->head.result];
    unsigned stream = command->head.stream;
    switch (command->head.kind) {
    case COMMAND_TIME:
        return timing_run(runner->backend, runner->board, stream, &command->time,
                          locate(runner, &command->time.multiply), &result->lap, error);
    case COMMAND_REQUIRE:
        return runner->failed[command->require.result] != command->require.number ||
               error_set(error, GEMMD_DEVICE_ERROR, "an earlier part of the job failed");
    case COMMAND_ZERO:
        return backend_zero(runner->backend, stream, address_of(runner, &command->range),
                            command->range.size, error);
    case COMMAND_CHECKSUM:
        return backend_checksum(runner->backend, stream, address_of(runner, &command->range),
                                command->range.size, &result->checksum, error);
    default:
        atomic_store(&runner->board->streams[stream].overwriting, command->head.number);
        return true;
    }
}

static bool queue_signal(struct runner *runner, const struct command_head *head,
                         struct error *error)
{
    struct board_stream *words = &runner->board->streams[head->stream];
    if (head->kind == COMMAND_SIGNAL_ASIDE)
        return backend_signal_aside(runner->backend, head->stream, &words->completed_aside,
                                    head->number, error);
    return backend_signal(runner->backend, head->stream, &words->completed, head->number, error);
}

static void signal_completion(struct runner *runner, const struct command_head *head)
{
    struct error error;
    if (head->stream != BACKEND_SOLVER_STREAM && !queue_signal(runner, head, &error))
        reporter_fault(&error);
    runner->signalled[head->stream] = head->number;
    runner_look(runner);
}

bool runner_run(struct runner *runner)
{
    struct command command;
    struct error error;
    size_t size = ring_take(&runner->board->steps, &command);
    if (size == 0) {
        bool is_holding = runner->sequence.length > 0;
        if (is_holding && !sequence_may_wait(runner))
            launch_sequence(runner);
        return is_holding;
    }
    // gemmd may have seen a solve end before this thread has. The load orders the two threads.
    board_completed(runner->board, BACKEND_SOLVER_STREAM);
    if (command.head.kind != COMMAND_MULTIPLY)
        launch_sequence(runner);
    switch (command.head.kind) {
    case COMMAND_MULTIPLY:
        multiply(runner, &command);
        break;
    case COMMAND_SOLVE: // whose result is the other thread's from now on
        solving_submit(runner->solving, &command, address_of(runner, &command.solve.workspace));
        break;
    case COMMAND_SIGNAL:
    case COMMAND_SIGNAL_ASIDE:
        signal_completion(runner, &command.head);
        break;
    case COMMAND_COPY:
        copy(runner, &command, size);
        note_outcome(runner, &command.head);
        break;
    default:
        if (!has_failed(runner, command.head.result) && !run_step(runner, &command, &error))
            fail(runner, command.head.result, &error);
        note_outcome(runner, &command.head);
    }
    return true;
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
