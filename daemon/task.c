#include "task.h"

#include <sys/mman.h>
#include <unistd.h>

#include "connection.h"
#include "device.h"
#include "service.h"

enum {
    // A signal costs the worker as much as a small product, but every task waits for its group's.
    GROUP_TASKS = 8,
    GROUP_MICROSECONDS = 60,
    // Room for whatever is sent between two calls of task_has_room.
    SPARE_TASKS = 32,
    SPARE_RING_BYTES = 64 << 10,
    PREDICTION_ALLOWANCE = 20, // a task is not late until it has taken this many times its cost
};

bool task_init_table(struct task_table *table, struct error *error)
{
    STAILQ_INIT(&table->unused);
    for (unsigned i = 0; i < BACKEND_STREAMS; i++)
        STAILQ_INIT(&table->streams[i].tasks);
    for (unsigned i = 0; i < WORKER_TASKS; i++)
        STAILQ_INSERT_TAIL(&table->unused, &table->all[i], link);
    table->board =
        memory_map_new("gemmd-board", sizeof *table->board, &table->board_descriptor, error);
    return table->board != NULL;
}

void task_destroy_table(struct task_table *table)
{
    if (!table->board)
        return;
    munmap(table->board, sizeof *table->board);
    close(table->board_descriptor);
}

// Sending

bool task_has_room(struct device *device)
{
    struct task_table *table = &device->tasks;
    table->wanted |= table->count + SPARE_TASKS > WORKER_TASKS ||
                     ring_pending(&table->board->steps) + SPARE_RING_BYTES > RING_SIZE;
    return !table->wanted;
}

unsigned task_choose_stream(const struct device *device, enum lane lane)
{
    const struct task_stream *streams = device->tasks.streams;
    unsigned best = lane == LANE_BULK ? STREAM_FIRST_BULK : STREAM_FIRST_EXPRESS;
    unsigned end = lane == LANE_BULK ? STREAM_FIRST_EXPRESS : BACKEND_STREAMS;
    for (unsigned stream = best + 1; stream < end; stream++) {
        if (streams[stream].count < streams[best].count)
            best = stream;
    }
    return best;
}

void task_end_group(struct device *device)
{
    unsigned number = device->tasks.last_stream;
    struct task_stream *stream = &device->tasks.streams[number];
    if (stream->group_size == 0)
        return;
    struct order_head head = {.kind = ORDER_SIGNAL, .stream = number, .number = stream->group_last};
    ring_put(&device->tasks.board->steps, &head, sizeof head, NULL, 0);
    stream->group_size = 0;
    stream->group_cost = 0;
}

// Only the stream that was written to last has an open group. Otherwise a signal could come to
// stand behind another stream's steps, in a worker that takes its orders one by one.
static bool may_join_group(const struct task_table *table, unsigned number, const void *sender,
                           double cost)
{
    const struct task_stream *stream = &table->streams[number];
    return number == table->last_stream && sender && sender == stream->group_sender &&
           stream->group_size < GROUP_TASKS && stream->group_cost + cost <= GROUP_MICROSECONDS;
}

struct task *task_begin(struct device *device, unsigned stream, const void *sender, double cost,
                        task_callback *on_end, void *owner)
{
    struct task_table *table = &device->tasks;
    if (!may_join_group(table, stream, sender, cost))
        task_end_group(device);
    table->last_stream = stream;
    table->streams[stream].group_sender = sender;
    return task_begin_beside(device, cost, on_end, owner);
}

struct task *task_begin_beside(struct device *device, double cost, task_callback *on_end,
                               void *owner)
{
    struct task_table *table = &device->tasks;
    struct task_stream *stream = &table->streams[table->last_stream];
    struct task *task = STAILQ_FIRST(&table->unused);
    STAILQ_REMOVE_HEAD(&table->unused, link);
    *task = (struct task){
        .device = device,
        .number = ++table->last_number,
        .stream = table->last_stream,
        .on_end = on_end,
        .owner = owner,
        .cost = cost,
        .sent_ns = spin_clock_ns(),
        .result = &table->board->results[task - table->all],
    };
    task->result->error.code = GEMMD_OK;
    task->result->route = GEMMD_ROUTE_AUTO;
    STAILQ_INSERT_TAIL(&stream->tasks, task, link);
    stream->count++;
    table->count++;
    if (stream->group_size++ == 0)
        stream->group_first = task->number;
    stream->group_last = task->number;
    stream->group_cost += cost;
    return task;
}

bool task_is_in_group(const struct device *device, unsigned stream, uint64_t number)
{
    const struct task_stream *open = &device->tasks.streams[stream];
    return open->group_size > 0 && number >= open->group_first;
}

void task_enter_lane(struct task *task, enum lane lane)
{
    task->scheduled = true;
    task->lane = lane;
    scheduler_enter(&task->device->scheduler, lane, task->cost);
}

static uint32_t place_on_board(const struct task *task)
{
    return (uint32_t)(task - task->device->tasks.all);
}

static void send_step(struct task *task, struct order_head head, const void *body, size_t size)
{
    head.stream = task->stream;
    head.result = place_on_board(task);
    head.number = task->number;
    ring_put(&task->device->tasks.board->steps, &head, sizeof head, body, size);
}

static enum copy_kind kind_of(const struct transfer *transfer)
{
    bool to_host = !transfer->to_place.memory->device;
    bool from_host = !transfer->from_place.memory->device;
    if (to_host == from_host)
        return COPY_ON_DEVICE;
    return to_host ? COPY_DOWNLOAD : COPY_UPLOAD;
}

void task_copy(struct task *task, const struct transfer *transfers, size_t count)
{
    for (enum copy_kind kind = COPY_UPLOAD; kind <= COPY_ON_DEVICE; kind++) {
        struct order_copy copies[WORKER_COPIES], *next = copies;
        for (const struct transfer *transfer = transfers; transfer < transfers + count;
             transfer++) {
            if (kind_of(transfer) != kind)
                continue;
            next->result = place_on_board(transfer->task ? transfer->task : task);
            next->to_memory = transfer->to_place.memory->number;
            next->from_memory = transfer->from_place.memory->number;
            next->copy = transfer->copy;
            next->copy.to.start += transfer->to_place.offset;
            next->copy.from.start += transfer->from_place.offset;
            next++;
        }
        if (next > copies)
            send_step(task, (struct order_head){.kind = ORDER_COPY, .copy_kind = kind}, copies,
                      (size_t)(next - copies) * sizeof *copies);
    }
}

static struct order_range range_at(struct place place, uint64_t size)
{
    return (struct order_range){place.memory ? place.memory->number : 0, place.offset, size};
}

void task_zero(struct task *task, struct place place, uint64_t size)
{
    struct order_range range = range_at(place, size);
    send_step(task, (struct order_head){.kind = ORDER_ZERO}, &range, sizeof range);
}

void task_checksum(struct task *task, struct place place, uint64_t size)
{
    struct order_range range = range_at(place, size);
    send_step(task, (struct order_head){.kind = ORDER_CHECKSUM}, &range, sizeof range);
}

void task_multiply(struct task *task, const struct product *product,
                   const struct place places[OPERAND_COUNT], const struct plan *plan,
                   struct place scratch)
{
    struct order_multiply step = {
        .product = *product,
        .scratch = range_at(scratch, plan->scratch_size),
        .plan = *plan,
    };
    for (unsigned i = 0; i < OPERAND_COUNT; i++) {
        step.memories[i] = range_at(places[i], 0).memory;
        step.product.operands[i].start += places[i].offset;
    }
    send_step(task, (struct order_head){.kind = ORDER_MULTIPLY}, &step, sizeof step);
}

void task_warn_of_overwrite(struct task *task)
{
    task->overwrites = true;
    send_step(task, (struct order_head){.kind = ORDER_OVERWRITE}, NULL, 0);
}

bool task_has_begun(const struct device *device, uint64_t number)
{
    return atomic_load_explicit(&device->tasks.board->begun, memory_order_relaxed) >= number;
}

void task_flush(struct device *device)
{
    struct board *board = device->tasks.board;
    task_end_group(device);
    if (device->tasks.flushed_number != device->tasks.last_number) {
        device->tasks.flushed_number = device->tasks.last_number;
        if (atomic_exchange(&board->worker_asleep, false))
            supervisor_send(&device->supervisor, &(struct order_head){.kind = ORDER_WAKE}, NULL, 0);
    }
    supervisor_flush(&device->supervisor);
}

// Ending

static void end_first(struct device *device, struct task_stream *stream, enum task_outcome outcome)
{
    struct task_table *table = &device->tasks;
    struct task *task = STAILQ_FIRST(&stream->tasks);
    STAILQ_REMOVE_HEAD(&stream->tasks, link);
    stream->count--;
    if (task->scheduled)
        scheduler_leave(&device->scheduler, task->lane, task->cost);
    task->on_end(task, outcome);
    STAILQ_INSERT_HEAD(&table->unused, task, link);
    table->count--;
    if (table->wanted)
        connection_wake_waiting(device->service);
    table->wanted = false;
}

static bool first_has_completed(const struct task_table *table, unsigned stream)
{
    const struct task *task = STAILQ_FIRST(&table->streams[stream].tasks);
    return task && task->number <= board_completed(table->board, stream);
}

bool task_any_completed(const struct device *device)
{
    for (unsigned stream = 0; stream < BACKEND_STREAMS; stream++) {
        if (first_has_completed(&device->tasks, stream))
            return true;
    }
    return false;
}

// Tasks that are seen to complete together share the time by their costs.
static void collect_stream(struct device *device, unsigned number)
{
    struct task_stream *stream = &device->tasks.streams[number];
    uint64_t completed = board_completed(device->tasks.board, number);
    uint64_t now = spin_clock_ns(), since = STAILQ_FIRST(&stream->tasks)->sent_ns;
    double elapsed = (double)(now - (since > stream->free_ns ? since : stream->free_ns));
    double cost = 0;
    struct task *task;
    STAILQ_FOREACH (task, &stream->tasks, link) {
        if (task->number > completed)
            break;
        cost += task->cost + 1;
    }
    stream->free_ns = now;
    while ((task = STAILQ_FIRST(&stream->tasks)) && task->number <= completed) {
        task->took_ns = (uint64_t)(elapsed * (task->cost + 1) / cost);
        end_first(device, stream, TASK_COMPLETED);
    }
}

bool task_collect(struct device *device)
{
    struct task_table *table = &device->tasks;
    bool collected = false;
    if (table->count == 0)
        return false;
    if (atomic_load(&table->board->asleep))
        atomic_store(&table->board->asleep, false);
    for (unsigned stream = 0; stream < BACKEND_STREAMS; stream++) {
        if (!first_has_completed(table, stream))
            continue;
        collect_stream(device, stream);
        collected = true;
    }
    device->completed_in_life |= collected;
    return collected;
}

// The worker reads a word and then the flag, and this writes the flag and then reads the words: so
// at least one of the two sees what the other must not miss.
bool task_ask_for_report(struct device *device)
{
    if (device->tasks.count == 0)
        return true;
    atomic_store(&device->tasks.board->asleep, true);
    return !task_any_completed(device);
}

bool task_is_overdue(const struct device *device, uint64_t now_ns)
{
    const struct task_table *table = &device->tasks;
    uint64_t oldest = now_ns;
    double cost = 0;
    for (const struct task_stream *stream = table->streams;
         stream < table->streams + BACKEND_STREAMS; stream++) {
        const struct task *task = STAILQ_FIRST(&stream->tasks);
        if (!task || first_has_completed(table, task->stream))
            continue;
        uint64_t since = task->sent_ns > stream->free_ns ? task->sent_ns : stream->free_ns;
        oldest = since < oldest ? since : oldest;
        STAILQ_FOREACH (task, &stream->tasks, link)
            cost += task->cost;
    }
    return (double)(now_ns - oldest) > (double)device->service->limits.values[LIMIT_HANG_TIMEOUT] +
                                           cost * 1000 * PREDICTION_ALLOWANCE;
}

// A task that overwrites its input has a signal before it and after it. So it can have begun only
// if it is the first of its stream, and the worker had come to its warning.
void task_abandon_all(struct device *device)
{
    struct task_table *table = &device->tasks;
    task_collect(device);
    ring_clear(&table->board->steps);
    atomic_store(&table->board->begun, table->last_number);
    for (unsigned number = 0; number < BACKEND_STREAMS; number++) {
        struct task_stream *stream = &table->streams[number];
        uint64_t overwriting = atomic_load(&table->board->streams[number].overwriting);
        stream->group_size = 0;
        stream->group_cost = 0;
        for (bool first = true; stream->count > 0; first = false) {
            const struct task *task = STAILQ_FIRST(&stream->tasks);
            bool caught = first && task->overwrites && overwriting >= task->number;
            end_first(device, stream, caught ? TASK_CAUGHT : TASK_LOST);
        }
    }
}
