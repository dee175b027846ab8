#include "merge.h"

#include "dispatch/dispatch.h"
#include "stack.h"

enum {
    MOST_SIDE_BY_SIDE = 8,
    SIDE_BY_SIDE_MICROSECONDS = 40, // a longer job has the device, not the launches, to wait for
    MOST_ASKED = 4 * STACK_MOST_JOBS,
};

#define LONGEST_ROUND 0.5 // of a slice

_Static_assert(WORKER_COPIES / MOST_SIDE_BY_SIDE >= OPERAND_COUNT,
               "all their copies fit one command");

// Side by side

static void send_copies(struct task *const *tasks, size_t count, bool downloads)
{
    struct transfer transfers[MOST_SIDE_BY_SIDE * OPERAND_COUNT], *next = transfers;
    for (size_t i = 0; i < count; i++) {
        const struct gemm *gemm = ((struct job *)tasks[i]->owner)->tail;
        for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
            if (gemm->tiling.stages[operand].slots == 0 || downloads != (operand == OPERAND_D))
                continue;
            struct tiling_part part = tiling_part(&gemm->tiling, 0);
            *next = gemm_part_transfer(gemm, &part, operand);
            next++->task = tasks[i];
        }
    }
    task_copy(tasks[0], transfers, (size_t)(next - transfers));
}

static void send_steps(struct task *const *tasks, size_t count)
{
    send_copies(tasks, count, false);
    for (size_t i = 0; i < count; i++) {
        const struct gemm *gemm = ((struct job *)tasks[i]->owner)->tail;
        struct tiling_part part = tiling_part(&gemm->tiling, 0);
        struct gemm_part planned;
        gemm_part_plan(gemm, &part, &planned);
        if (gemm->job->in_place)
            task_warn_of_overwrite(tasks[i]);
        gemm_part_multiply(gemm, tasks[i], &planned);
    }
    send_copies(tasks, count, true);
}

static void send_alone(struct job *job, task_callback *on_end)
{
    struct task *task = launch_begin(job, false, on_end);
    send_steps(&task, 1);
}

static bool suits_side_by_side(const struct job *job, const struct operation *operation)
{
    return job->operation == operation && job->demand.mode == MODE_TASK &&
           job->lane == LANE_EXPRESS && job->demand.cost <= SIDE_BY_SIDE_MICROSECONDS &&
           !job->suspected_in && !job->in_place && !TAILQ_PREV(job, job_list, link) &&
           !((struct gemm *)job->tail)->merge.is_ready;
}

static void send_side_by_side(struct job *leader)
{
    struct device *device = leader->device;
    struct job *jobs[MOST_SIDE_BY_SIDE], *job = leader;
    size_t count = 0;
    do {
        dispatch_take(jobs[count++] = job);
    } while (count < MOST_SIDE_BY_SIDE && (job = dispatch_pick(device, RESOURCE_DEVICE)) &&
             suits_side_by_side(job, leader->operation));

    struct task *tasks[MOST_SIDE_BY_SIDE] = {launch_begin(leader, count > 1, launch_end)};
    for (size_t i = 1; i < count; i++) {
        tasks[i] = task_begin_beside(&device->tasks, jobs[i]->demand.cost, launch_end, jobs[i]);
        jobs[i]->stream = leader->stream;
        task_enter_lane(tasks[i], leader->lane);
        launch_count(jobs[i], tasks[i], tasks[i]->cost);
    }
    send_steps(tasks, count);
    // Until the worker comes to these, short jobs would only wait in its ring. They wait here
    // instead, and so make up the next. But a lone job with more behind it starts a batch.
    if (count > 1 || !TAILQ_NEXT(leader, link))
        device->held_until = device->tasks.last_number;
}

// Rounds at a matrix

// Two rounds keep the device busy: while one runs, the clients of the other get their results and
// come back. If the second began without them, they would make up a third. But it need not have
// more than half of all the clients: gemmd takes longest to turn the larger round around.
static void review(struct buffer *matrix)
{
    struct buffer_line *line = &matrix->line;
    unsigned expected = line->expected + line->overdue;
    bool is_whole = expected == 0 || line->length >= line->running + expected;
    bool was_closed = line->is_closed;
    line->is_closed =
        line->length < STACK_MOST_JOBS && (line->rounds > 1 || (line->rounds == 1 && !is_whole));
    if (!was_closed || line->is_closed)
        return;
    struct gemm *gemm;
    TAILQ_FOREACH (gemm, &line->jobs, merge.link)
        waiter_wake(&gemm->job->queue->waiter);
}

static bool wait_in_line(struct gemm *gemm)
{
    struct buffer_line *line = &stack_matrix(gemm)->line;
    if (!gemm->merge.is_in_line) {
        gemm->merge.is_in_line = true;
        TAILQ_INSERT_TAIL(&line->jobs, gemm, merge.link);
        line->length++;
        if (line->expected > 0)
            line->expected--;
        else if (line->overdue > 0)
            line->overdue--;
        review(stack_matrix(gemm));
    }
    return !line->is_closed;
}

void merge_leave(struct gemm *gemm)
{
    if (gemm->merge.is_in_line) {
        TAILQ_REMOVE(&stack_matrix(gemm)->line.jobs, gemm, merge.link);
        stack_matrix(gemm)->line.length--;
        review(stack_matrix(gemm));
    }
    gemm->merge.is_in_line = gemm->merge.is_ready = false;
}

static void begin_round(struct gemm *leader, unsigned jobs)
{
    struct buffer *matrix = stack_matrix(leader);
    struct account *user = leader->job->queue->account;
    leader->merge.round =
        (struct merge_round){.matrix = buffer_hold_for(matrix, user), .holder = user, .jobs = jobs};
    matrix->line.rounds++;
    matrix->line.running += jobs;
    review(matrix);
}

static void end_round(struct merge_round *round)
{
    struct buffer_line *line = &round->matrix->line;
    line->rounds--;
    line->running -= round->jobs;
    line->overdue = line->expected;
    line->expected = round->jobs;
    review(round->matrix);
    buffer_release_for(round->matrix, round->holder);
    round->matrix = NULL;
}

// Chains

static struct gemm *gemm_of(const struct job *job, const struct gemm *like)
{
    return job && job->operation == like->job->operation ? job->tail : NULL;
}

// The leader of the launch that the job would follow, if that is one against a named matrix.
static struct gemm *leader_ahead(const struct gemm *gemm)
{
    const struct gemm *ahead = gemm_of(TAILQ_PREV(gemm->job, job_list, link), gemm);
    return ahead ? ahead->merge.leader : NULL;
}

static bool round_goes_on(const struct gemm *leader)
{
    return leader && leader->merge.round.matrix &&
           leader->merge.round.microseconds <
               LONGEST_ROUND * leader->job->device->schedulers->slice;
}

// A job that may not follow yet is woken as the one ahead of it ends, and then gets in line.
static bool may_follow(const struct gemm *gemm)
{
    const struct gemm *leader = leader_ahead(gemm);
    const struct buffer_line *line = &stack_matrix(gemm)->line;
    for (const struct gemm *member = leader; member; member = member->next_in_launch) {
        if (!TAILQ_NEXT(member->job, link))
            return false;
    }
    return round_goes_on(leader) ||
           (line->length == 0 && (line->rounds == 0 || line->last_alone == gemm->job->queue));
}

bool merge_join(struct gemm *gemm)
{
    gemm->merge.is_ready = stack_suits(gemm);
    if (!gemm->merge.is_ready)
        return true;
    return TAILQ_PREV(gemm->job, job_list, link) ? may_follow(gemm) : wait_in_line(gemm);
}

// Launches against a matrix

static void gather_line(struct stack *stack)
{
    struct gemm *gemm = TAILQ_FIRST(&stack_matrix(stack->leader)->line.jobs);
    for (unsigned asked = 0; gemm && asked < MOST_ASKED; asked++) {
        stack_offer(stack, gemm);
        gemm = TAILQ_NEXT(gemm, merge.link);
    }
}

// They all follow on one stream.
static void gather_followers(struct stack *stack, const struct gemm *member)
{
    for (; member; member = member->next_in_launch) {
        struct gemm *next = gemm_of(TAILQ_NEXT(member->job, link), member);
        if (next && next->merge.is_ready && queue_may_run(next->job))
            stack_offer(stack, next);
    }
}

static void on_end(const struct task *task, enum task_outcome outcome)
{
    struct gemm *leader = ((struct job *)task->owner)->tail;
    if (leader->merge.round.matrix)
        end_round(&leader->merge.round);
    for (struct gemm *gemm = leader; gemm; gemm = gemm->next_in_launch) {
        gemm->merge.leader = NULL;
        launch_finish(gemm->job, task, outcome);
    }
}

static void send_stacked(const struct stack *stack)
{
    struct job *leader = stack->leader->job;
    struct task_table *tasks = &leader->device->tasks;
    struct task *task = task_begin(tasks, launch_choose_stream(leader), NULL,
                                   stack->plan.microseconds, on_end, leader);
    task_enter_lane(task, leader->lane);
    for (struct gemm *gemm = stack->leader; gemm; gemm = gemm->next_in_launch) {
        gemm->job->stream = task->stream;
        gemm->job->lane = leader->lane;
        launch_count(gemm->job, task, task->cost / stack->count);
        waiter_wake(&gemm->job->queue->waiter);
    }
    stack_send(stack, task);
    leader->queue->all->statistics.merges++;
    leader->queue->all->statistics.merged += stack->count;
}

static void send_against_matrix(struct gemm *leader)
{
    struct buffer_line *line = &stack_matrix(leader)->line;
    struct gemm *ahead = leader_ahead(leader);
    struct stack stack;
    stack_begin(&stack, leader);
    if (leader->merge.is_in_line)
        gather_line(&stack);
    else
        gather_followers(&stack, ahead);
    stack_equip(&stack);

    if (round_goes_on(ahead)) {
        leader->merge.round = ahead->merge.round;
        ahead->merge.round.matrix = NULL;
    } else if (leader->merge.is_in_line || line->rounds == 0) {
        begin_round(leader, stack.count);
    }
    leader->merge.round.microseconds += leader->job->demand.cost;
    line->last_alone = stack.count == 1 ? leader->job->queue : NULL;
    for (struct gemm *gemm = leader; gemm; gemm = gemm->next_in_launch) {
        merge_leave(gemm);
        gemm->merge.leader = leader;
    }
    if (stack.count > 1)
        send_stacked(&stack);
    else
        send_alone(leader->job, on_end);
}

// An offer may be older than the last launch. If so nothing is sent, and the job looks again.
void merge_send(struct gemm *gemm)
{
    if (!merge_join(gemm))
        return;
    if (gemm->merge.is_ready)
        send_against_matrix(gemm);
    else if (suits_side_by_side(gemm->job, gemm->job->operation))
        send_side_by_side(gemm->job);
    else
        send_alone(gemm->job, launch_end);
}
