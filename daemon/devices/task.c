#include "task.h"

#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "link/spin.h"
#include "policy/descriptor.h"

enum {
    // A signal costs the worker as much as a small product, and the device 2 µs. But every task
    // waits for its group's.
    GROUP_TASKS = BACKEND_LONG_SEQUENCE,
    GROUP_MICROSECONDS = 60,
    LONG_GROUP_MICROSECONDS = 400, // behind at least as much work on its stream
    SEQUENCE_MICROSECONDS = 30,    // in which a client sends the rest of one
    // Room for whatever is sent between two calls of task_has_room.
    SPARE_TASKS = 32,
    SPARE_RING_BYTES = 64 << 10,
    PREDICTION_ALLOWANCE = 20, // a task is not late until it has taken this many times its cost
    STALL_SLICES = 10,         // and when it is later by more than these, it is not to blame
};

bool task_init_table(struct task_table *table, struct scheduler *schedulers,
                     struct waiters *waiters, struct error *error)
{
    table->schedulers = schedulers;
    table->waiters = waiters;
    STAILQ_INIT(&table->unused);
    for (unsigned i = 0; i < BACKEND_STREAMS; i++)
        STAILQ_INIT(&table->streams[i].tasks);
    for (unsigned i = 0; i < WORKER_TASKS; i++)
        STAILQ_INSERT_TAIL(&table->unused, &table->all[i], link);
    table->board =
        descriptor_map_new("gemmd-board", sizeof *table->board, &table->board_descriptor, error);
    return table->board != NULL;
}

void task_destroy_table(struct task_table *table)
{
    munmap(table->board, sizeof *table->board);
    close(table->board_descriptor);
}

// Sending

bool task_has_room(struct task_table *table)
{
    table->wanted |= table->count + SPARE_TASKS > WORKER_TASKS ||
                     ring_pending(&table->board->steps) + SPARE_RING_BYTES > RING_SIZE;
    return !table->wanted;
}

static bool carries_copies(unsigned stream)
{
    return stream == STREAM_UPLOAD || stream == STREAM_DOWNLOAD;
}

enum resource task_resource(const struct task_table *table, unsigned stream)
{
    if (!table->has_bus || !carries_copies(stream))
        return RESOURCE_DEVICE;
    return stream == STREAM_UPLOAD ? RESOURCE_UPLOAD : RESOURCE_DOWNLOAD;
}

unsigned task_choose_stream(const struct task_table *table, enum lane lane)
{
    const struct task_stream *streams = table->streams;
    unsigned best = lane == LANE_BULK ? STREAM_FIRST_BULK : STREAM_FIRST_EXPRESS;
    unsigned end = lane == LANE_BULK ? STREAM_FIRST_EXPRESS : BACKEND_STREAMS;
    for (unsigned stream = best + 1; stream < end; stream++) {
        if (streams[stream].count < streams[best].count)
            best = stream;
    }
    return best;
}

static void send_signal(struct task_table *table, enum command_kind kind)
{
    struct command_head head = {
        .kind = kind, .stream = table->group.stream, .number = table->last_number};
    ring_put(&table->board->steps, &head, sizeof head, NULL, 0);
}

// Nothing that follows on the group's stream begins until the board shows all that came before.
static void seal_group(struct task_table *table)
{
    const struct task_group *group = &table->group;
    if (group->size + group->joined > 0 && table->streams[group->stream].count > 0)
        send_signal(table, COMMAND_SIGNAL);
    table->group = (struct task_group){0};
}

// The predicted time of what must end before the group can begin.
static double ahead_of_group(const struct task_table *table)
{
    return table->streams[table->group.stream].cost - table->group.cost;
}

// For a next task that could have joined it. A signal aside costs the worker more and the device
// less, so it is for a stream that has work ahead. Another stream's could hold it up.
static void end_group(struct task_table *table)
{
    struct task_group *group = &table->group;
    if (!group->sender || ahead_of_group(table) < GROUP_MICROSECONDS ||
        table->streams[group->stream].count < table->count) {
        seal_group(table);
        return;
    }
    send_signal(table, COMMAND_SIGNAL_ASIDE);
    group->joined += group->size;
    group->size = 0;
    group->cost = 0;
}

// A signal ends a sequence, which the worker could else replay as one launch. Jobs come back in the
// groups in which they were answered, so groups of an odd size would stay so. The device must have
// work meanwhile, and its oldest task may be nearly done.
static bool group_is_amid_sequence(const struct task_table *table)
{
    const struct task_group *group = &table->group;
    const struct task *oldest = STAILQ_FIRST(&table->streams[group->stream].tasks);
    return group->size % BACKEND_SEQUENCE != 0 &&
           group->cost < group->size * PLAN_SHORT_MICROSECONDS &&
           ahead_of_group(table) - oldest->cost >= SEQUENCE_MICROSECONDS;
}

static bool group_has_room(const struct task_table *table, double cost)
{
    double longest = fmax(GROUP_MICROSECONDS, fmin(ahead_of_group(table), LONG_GROUP_MICROSECONDS));
    return (table->group.size < GROUP_TASKS && table->group.cost + cost <= longest) ||
           (cost < PLAN_SHORT_MICROSECONDS && group_is_amid_sequence(table));
}

void task_keep_from(struct task_table *table, uint64_t number)
{
    if (number + table->group.size + table->group.joined > table->last_number)
        seal_group(table);
}

struct task *task_begin(struct task_table *table, unsigned stream, const void *sender, double cost,
                        task_callback *on_end, void *owner)
{
    struct task_group *group = &table->group;
    if (stream != group->stream || !sender || sender != group->sender)
        seal_group(table);
    else if (group->size > 0 && !group_has_room(table, cost))
        end_group(table);
    group->stream = stream;
    group->sender = sender;
    return task_begin_beside(table, cost, on_end, owner);
}

struct task *task_begin_beside(struct task_table *table, double cost, task_callback *on_end,
                               void *owner)
{
    struct task_stream *stream = &table->streams[table->group.stream];
    struct task *task = STAILQ_FIRST(&table->unused);
    STAILQ_REMOVE_HEAD(&table->unused, link);
    *task = (struct task){
        .table = table,
        .number = ++table->last_number,
        .stream = table->group.stream,
        .resource = task_resource(table, table->group.stream),
        .on_end = on_end,
        .owner = owner,
        .cost = cost,
        .sent_ns = spin_clock_ns(),
        .result = &table->board->results[task - table->all],
    };
    task->result->error.code = GEMMD_OK;
    task->result->route = GEMMD_ROUTE_AUTO;
    STAILQ_INSERT_TAIL(&stream->tasks, task, link);
    meter_begin_task(&table->meters[task->resource], task->sent_ns);
    stream->count++;
    stream->cost += cost;
    table->count++;
    table->group.size++;
    table->group.cost += cost;
    return task;
}

// A connection has one long copy under way at a time. Unless each fills a lane, a user with many
// connections would always have more of them on the bus.
static double room_in_lane(const struct task *task)
{
    return carries_copies(task->stream) ? task->table->schedulers->slice : task->cost;
}

void task_enter_lane(struct task *task, enum lane lane)
{
    task->scheduled = true;
    task->lane = lane;
    scheduler_enter(&task->table->schedulers[task->resource], lane, room_in_lane(task));
}

static uint32_t place_on_board(const struct task *task)
{
    return (uint32_t)(task - task->table->all);
}

static void send_step(struct task *task, struct command_head head, const void *body, size_t size)
{
    head.stream = task->stream;
    head.result = place_on_board(task);
    head.number = task->number;
    ring_put(&task->table->board->steps, &head, sizeof head, body, size);
}

static enum copy_kind kind_of(const struct transfer *transfer)
{
    if (transfer->to_place.on_host == transfer->from_place.on_host)
        return COPY_ON_DEVICE;
    return transfer->to_place.on_host ? COPY_DOWNLOAD : COPY_UPLOAD;
}

void task_copy(struct task *task, const struct transfer *transfers, size_t count)
{
    for (enum copy_kind kind = COPY_UPLOAD; kind <= COPY_ON_DEVICE; kind++) {
        struct command_copy copies[WORKER_COPIES], *next = copies;
        for (const struct transfer *transfer = transfers; transfer < transfers + count;
             transfer++) {
            if (kind_of(transfer) != kind)
                continue;
            next->result = place_on_board(transfer->task ? transfer->task : task);
            next->to_memory = transfer->to_place.memory;
            next->from_memory = transfer->from_place.memory;
            next->copy = transfer->copy;
            next->copy.to.start += transfer->to_place.offset;
            next->copy.from.start += transfer->from_place.offset;
            next++;
        }
        if (next > copies)
            send_step(task, (struct command_head){.kind = COMMAND_COPY, .copy_kind = kind}, copies,
                      (size_t)(next - copies) * sizeof *copies);
    }
}

void task_zero(struct task *task, struct place place, uint64_t size)
{
    struct command_range range = {place.memory, place.offset, size};
    send_step(task, (struct command_head){.kind = COMMAND_ZERO}, &range, sizeof range);
}

void task_checksum(struct task *task, struct place place, uint64_t size)
{
    struct command_range range = {place.memory, place.offset, size};
    send_step(task, (struct command_head){.kind = COMMAND_CHECKSUM}, &range, sizeof range);
}

static void fill_multiply(struct command_multiply *step, const struct product *product,
                          const struct place places[OPERAND_COUNT], const struct plan *plan,
                          struct place scratch)
{
    step->product = *product;
    step->product.packed_offset = product->b.start;
    for (unsigned i = 0; i < OPERAND_COUNT; i++) {
        step->memories[i] = places[i].memory;
        step->product.operands[i].start += places[i].offset;
    }
    step->scratch = (struct command_range){scratch.memory, scratch.offset, plan->scratch_size};
    step->plan = *plan;
}

void task_multiply(struct task *task, const struct product *product,
                   const struct place places[OPERAND_COUNT], const struct plan *plan,
                   struct place scratch)
{
    struct command_multiply step;
    fill_multiply(&step, product, places, plan, scratch);
    plan_cache_note_run(task->table->plans, product, plan->microseconds);
    send_step(task, (struct command_head){.kind = COMMAND_MULTIPLY}, &step, sizeof step);
}

void task_time(struct task *task, const struct product *product, const struct plan *plan,
               const struct lap *lap, struct place workspace)
{
    struct place places[OPERAND_COUNT] = {0};
    for (unsigned i = 0; i < OPERAND_COUNT; i++) {
        if (view_is_present(&product->operands[i]))
            places[i] = workspace;
    }
    struct command_time step = {.lap = *lap};
    fill_multiply(&step.multiply, product, places, plan, workspace);
    send_step(task, (struct command_head){.kind = COMMAND_TIME}, &step, sizeof step);
}

void task_require(struct task *task, const struct task *earlier)
{
    struct command_require require = {place_on_board(earlier), earlier->number};
    send_step(task, (struct command_head){.kind = COMMAND_REQUIRE}, &require, sizeof require);
}

void task_solve(struct task *task, const struct solve *solve, struct place workspace, uint64_t size)
{
    struct command_solve step = {*solve, {workspace.memory, workspace.offset, size}};
    send_step(task, (struct command_head){.kind = COMMAND_SOLVE}, &step, sizeof step);
}

void task_warn_of_overwrite(struct task *task)
{
    task->overwrites = true;
    send_step(task, (struct command_head){.kind = COMMAND_OVERWRITE}, NULL, 0);
}

bool task_has_begun(const struct task_table *table, uint64_t number)
{
    return atomic_load_explicit(&table->board->begun, memory_order_relaxed) >= number;
}

// While the device has enough to do, the sender's next task may yet join the group, if it has room.
static bool group_may_wait(const struct task_table *table)
{
    const struct task_group *group = &table->group;
    bool is_covered = group->size < GROUP_TASKS && group->cost < LONG_GROUP_MICROSECONDS &&
                      ahead_of_group(table) >= fmax(GROUP_MICROSECONDS, group->cost);
    return group->sender && (is_covered || group_is_amid_sequence(table));
}

bool task_flush(struct task_table *table)
{
    bool has_news = table->flushed_number != table->last_number;
    if (table->group.size > 0 && !group_may_wait(table)) {
        has_news = true;
        end_group(table);
    }
    table->flushed_number = table->last_number;
    return has_news && atomic_exchange(&table->board->worker_asleep, false);
}

// Ending

static void end_first(struct task_table *table, struct task_stream *stream,
                      enum task_outcome outcome)
{
    struct task *task = STAILQ_FIRST(&stream->tasks);
    STAILQ_REMOVE_HEAD(&stream->tasks, link);
    stream->cost = --stream->count == 0 ? 0 : stream->cost - task->cost;
    table->meters[task->resource].tasks--;
    if (task->scheduled)
        scheduler_leave(&table->schedulers[task->resource], task->lane, room_in_lane(task));
    task->on_end(task, outcome);
    STAILQ_INSERT_HEAD(&table->unused, task, link);
    table->count--;
    // All that wait are woken, so wait until there is room for many.
    if (table->wanted && table->count <= WORKER_TASKS / 2) {
        table->wanted = false;
        waiters_wake(table->waiters);
    }
}

static bool first_has_completed(const struct task_table *table, unsigned stream)
{
    const struct task *task = STAILQ_FIRST(&table->streams[stream].tasks);
    return task && task->number <= board_completed(table->board, stream);
}

bool task_any_completed(const struct task_table *table)
{
    for (unsigned stream = 0; stream < BACKEND_STREAMS; stream++) {
        if (first_has_completed(table, stream))
            return true;
    }
    return false;
}

// One look at the board, at the streams that have tasks.
struct look {
    uint64_t now_ns;
    uint64_t completed[BACKEND_STREAMS];
    struct meter_reading readings[RESOURCE_COUNT];
};

static void take_look(struct task_table *table, struct look *look)
{
    const struct task *task;
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        look->readings[resource] = (struct meter_reading){.oldest_running = UINT64_MAX};
    for (unsigned stream = 0; stream < BACKEND_STREAMS; stream++) {
        task = STAILQ_FIRST(&table->streams[stream].tasks);
        look->completed[stream] = task ? board_completed(table->board, stream) : 0;
        while (task && task->number <= look->completed[stream])
            task = STAILQ_NEXT(task, link);
        if (task && task->number < look->readings[task->resource].oldest_running)
            look->readings[task->resource].oldest_running = task->number;
    }
    for (unsigned stream = 0; stream < BACKEND_STREAMS; stream++) {
        for (task = STAILQ_FIRST(&table->streams[stream].tasks);
             task && task->number <= look->completed[stream]; task = STAILQ_NEXT(task, link))
            meter_count(&look->readings[task->resource], task->number, task->cost);
    }
    look->now_ns = spin_clock_ns();
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        meter_divide(&table->meters[resource], &look->readings[resource], look->now_ns);
}

// Tasks that are seen to complete together share the stream's time by their costs.
static void collect_stream(struct task_table *table, unsigned number, const struct look *look)
{
    struct task_stream *stream = &table->streams[number];
    uint64_t completed = look->completed[number], since = STAILQ_FIRST(&stream->tasks)->sent_ns;
    double elapsed = (double)(look->now_ns - (since > stream->free_ns ? since : stream->free_ns));
    double cost = 0;
    struct task *task;
    STAILQ_FOREACH (task, &stream->tasks, link) {
        if (task->number > completed)
            break;
        cost += task->cost + 1;
    }
    stream->free_ns = look->now_ns;
    while ((task = STAILQ_FIRST(&stream->tasks)) && task->number <= completed) {
        task->took_ns = (uint64_t)(elapsed * (task->cost + 1) / cost);
        task->measured =
            fmin(meter_share(&look->readings[task->resource], task->number, task->cost),
                 task->cost * PREDICTION_ALLOWANCE + table->schedulers->slice * STALL_SLICES);
        end_first(table, stream, TASK_COMPLETED);
    }
}

bool task_collect(struct task_table *table)
{
    if (table->count == 0)
        return false;
    if (atomic_load(&table->board->asleep))
        atomic_store(&table->board->asleep, false);
    if (!task_any_completed(table))
        return false;
    struct look look;
    take_look(table, &look);
    for (unsigned stream = 0; stream < BACKEND_STREAMS; stream++) {
        const struct task *first = STAILQ_FIRST(&table->streams[stream].tasks);
        if (first && first->number <= look.completed[stream])
            collect_stream(table, stream, &look);
    }
    table->has_completed = true;
    return true;
}

// The worker reads a word and then the flag, and this writes the flag and then reads the words: so
// at least one of the two sees what the other must not miss.
bool task_ask_for_report(struct task_table *table)
{
    if (table->count == 0)
        return true;
    atomic_store(&table->board->asleep, true);
    return !task_any_completed(table);
}

bool task_is_overdue(const struct task_table *table, uint64_t now_ns, uint64_t patience_ns)
{
    uint64_t oldest = now_ns;
    double cost = 0;
    for (const struct task_stream *stream = table->streams;
         stream < table->streams + BACKEND_STREAMS; stream++) {
        const struct task *task = STAILQ_FIRST(&stream->tasks);
        if (!task || first_has_completed(table, task->stream))
            continue;
        uint64_t since = task->sent_ns > stream->free_ns ? task->sent_ns : stream->free_ns;
        oldest = since < oldest ? since : oldest;
        cost += stream->cost;
    }
    return (double)(now_ns - oldest) > (double)patience_ns + cost * 1000 * PREDICTION_ALLOWANCE;
}

void task_restart_clocks(struct task_table *table, uint64_t now_ns)
{
    for (unsigned stream = 0; stream < BACKEND_STREAMS; stream++)
        table->streams[stream].free_ns = now_ns;
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        table->meters[resource].since_ns = now_ns;
}

// A task that overwrites its input has a signal before it and after it. So it can have begun only
// if it is the first of its stream, and the worker had come to its warning.
void task_abandon_all(struct task_table *table)
{
    task_collect(table);
    ring_clear(&table->board->steps);
    table->group = (struct task_group){0};
    atomic_store(&table->board->begun, table->last_number);
    for (unsigned number = 0; number < BACKEND_STREAMS; number++) {
        struct task_stream *stream = &table->streams[number];
        uint64_t overwriting = atomic_load(&table->board->streams[number].overwriting);
        for (bool first = true; stream->count > 0; first = false) {
            const struct task *task = STAILQ_FIRST(&stream->tasks);
            bool caught = first && task->overwrites && overwriting >= task->number;
            end_first(table, stream, caught ? TASK_CAUGHT : TASK_LOST);
        }
    }
}
