// When tasks get their signals. The test plays the worker: it reads the ring and writes the board.
#include "devices/task.h"

#include <criterion/criterion.h>

enum {
    STREAM = STREAM_FIRST_EXPRESS,
    LONG_COST = 1000,
    MIDDLE_COST = 50, // two are too much for one signal on an idle stream
};

static struct task_table table;
static struct scheduler schedulers[RESOURCE_COUNT];
static struct waiters waiters;
static const char sender, other_sender;
static unsigned completed;
static bool went_aside; // the last signal that was taken

static void set_up(void)
{
    waiters_init(&waiters);
    cr_assert(task_init_table(&table, schedulers, &waiters, &(struct error){0}));
}

static void tear_down(void)
{
    task_destroy_table(&table);
}

static void on_end(const struct task *task, enum task_outcome outcome)
{
    (void)task;
    completed += outcome == TASK_COMPLETED;
}

static uint64_t begin(const void *from, double cost)
{
    return task_begin(&table, STREAM, from, cost, on_end, NULL)->number;
}

// The number in the next signal, or 0 if none has been sent.
static uint64_t take_signal(void)
{
    struct command command;
    if (ring_take(&table.board->steps, &command) == 0)
        return 0;
    went_aside = command.head.kind == COMMAND_SIGNAL_ASIDE;
    cr_assert(went_aside || command.head.kind == COMMAND_SIGNAL);
    return command.head.number;
}

static void expect_signal_in_line(uint64_t number)
{
    cr_assert_eq(take_signal(), number);
    cr_assert_not(went_aside);
}

static bool flush_wakes_worker(void)
{
    atomic_store(&table.board->worker_asleep, true);
    return task_flush(&table);
}

static void complete(uint64_t number)
{
    table.board->streams[STREAM].completed = number;
    cr_assert(task_collect(&table));
}

static uint64_t send_long_task(void)
{
    uint64_t number = begin(&sender, LONG_COST);
    task_flush(&table);
    cr_assert_eq(take_signal(), number);
    return number;
}

TestSuite(task, .init = set_up, .fini = tear_down, .timeout = 60);

Test(task, a_lone_task_is_signalled_at_once)
{
    const double costs[] = {0, 1, MIDDLE_COST, LONG_COST};
    for (size_t i = 0; i < sizeof costs / sizeof *costs; i++) {
        uint64_t number = begin(&sender, costs[i]);
        cr_assert(flush_wakes_worker());
        expect_signal_in_line(number);
        complete(number);
        cr_assert_not(flush_wakes_worker());
    }
}

Test(task, a_task_behind_little_work_is_signalled_at_once)
{
    uint64_t first = begin(&sender, MIDDLE_COST), second = begin(&sender, MIDDLE_COST);
    task_flush(&table);
    expect_signal_in_line(first);
    expect_signal_in_line(second);
}

Test(task, tasks_behind_enough_work_share_a_signal_that_is_sent_when_it_ends)
{
    uint64_t ahead = send_long_task(), last = 0;
    for (unsigned i = 0; i < 4; i++) {
        last = begin(&sender, MIDDLE_COST);
        cr_assert(flush_wakes_worker(), "the steps themselves must not wait");
        cr_assert_eq(take_signal(), 0);
    }
    cr_assert_not(flush_wakes_worker());

    complete(ahead);
    cr_assert(flush_wakes_worker());
    cr_assert_eq(take_signal(), last);
    cr_assert_eq(take_signal(), 0);
    complete(last);
    cr_assert_eq(completed, 5);
    cr_assert_not(flush_wakes_worker());
}

Test(task, a_stream_of_short_tasks_settles_into_groups_of_whole_sequences)
{
    enum {
        WINDOW = 16,
        GROUPS = 24
    };
    for (unsigned tenths = 50; tenths < 10 * PLAN_SHORT_MICROSECONDS; tenths += 7) {
        uint64_t answered = table.last_number, size = 0;
        for (unsigned group = 0; answered < table.last_number || group < GROUPS; group++) {
            while (group < GROUPS && table.last_number < answered + WINDOW) {
                begin(&sender, tenths / 10.0);
                task_flush(&table);
            }
            uint64_t signal = take_signal();
            cr_assert_gt(signal, answered);
            size = group < GROUPS ? signal - answered : size;
            complete(answered = signal);
            task_flush(&table);
        }
        cr_expect_eq(size, tenths < 75 ? BACKEND_SEQUENCE : BACKEND_LONG_SEQUENCE,
                     "groups of %ju at %g us", (uintmax_t)size, tenths / 10.0);
    }
}

Test(task, a_signal_waits_for_a_sequence_only_behind_enough_work_beside_the_oldest_task)
{
    for (unsigned i = 0; i < 3; i++) {
        uint64_t number = begin(&sender, 16);
        task_flush(&table);
        expect_signal_in_line(number);
    }
    begin(&sender, 16);
    task_flush(&table);
    cr_assert_eq(take_signal(), 0);
}

Test(task, only_short_tasks_complete_a_sequence)
{
    begin(&sender, 70);
    uint64_t short_one = begin(&sender, MIDDLE_COST), long_one = begin(&sender, 100);
    task_flush(&table);
    take_signal();
    cr_assert_eq(take_signal(), short_one);
    complete(short_one - 1);
    task_flush(&table);
    cr_assert_eq(take_signal(), long_one);
    complete(long_one);

    begin(&sender, 70);
    long_one = begin(&sender, 100);
    task_flush(&table);
    take_signal();
    cr_assert_eq(take_signal(), long_one);
}

Test(task, a_group_is_bounded_however_much_is_ahead)
{
    send_long_task();
    uint64_t first = begin(&sender, 300);
    begin(&sender, 300);
    task_flush(&table);
    cr_assert_eq(take_signal(), first);
    cr_assert_eq(take_signal(), 0);
}

Test(task, a_held_signal_goes_before_a_task_that_may_not_share_it)
{
    send_long_task();
    uint64_t held = begin(&sender, 1);
    task_flush(&table);
    cr_assert_eq(take_signal(), 0);

    uint64_t foreign = begin(&other_sender, 1);
    expect_signal_in_line(held);
    task_keep_from(&table, foreign);
    expect_signal_in_line(foreign);

    held = begin(&sender, 1);
    task_begin(&table, STREAM_FIRST_BULK, &sender, 1, on_end, NULL);
    expect_signal_in_line(held);
}

Test(task, a_task_without_a_sender_is_never_held)
{
    send_long_task();
    uint64_t apart = begin(NULL, 1);
    task_flush(&table);
    expect_signal_in_line(apart);
}

Test(task, tasks_without_a_sender_share_no_signal_and_send_none_aside)
{
    send_long_task();
    uint64_t first = begin(NULL, 1), second = begin(NULL, 1);
    task_flush(&table);
    expect_signal_in_line(first);
    expect_signal_in_line(second);
}

Test(task, lost_work_holds_no_signal_back)
{
    send_long_task();
    begin(&sender, 1);
    task_flush(&table);
    task_abandon_all(&table);

    uint64_t again = begin(&sender, 1);
    task_flush(&table);
    expect_signal_in_line(again);
}

// Two long tasks, of which the second has enough ahead of it for its signal to go aside.
static uint64_t send_signal_aside(void)
{
    send_long_task();
    cr_assert_not(went_aside, "on an idle stream the device has nothing to gain");
    uint64_t number = send_long_task();
    cr_assert(went_aside);
    return number;
}

Test(task, either_word_ends_tasks_whichever_signal_comes_first)
{
    uint64_t second = send_signal_aside();
    table.board->streams[STREAM].completed_aside = second;
    cr_assert(task_collect(&table));
    cr_assert_eq(completed, 2);

    uint64_t third = begin(NULL, 1);
    task_flush(&table);
    expect_signal_in_line(third);
    complete(third);
    cr_assert_eq(completed, 3);
}

Test(task, a_task_that_could_not_share_a_signal_waits_for_those_that_went_aside)
{
    const void *senders[] = {NULL, &other_sender};
    for (size_t i = 0; i < sizeof senders / sizeof *senders; i++) {
        uint64_t aside = send_signal_aside(), next = begin(senders[i], 1);
        expect_signal_in_line(aside);
        task_abandon_all(&table);
        cr_assert_eq(next, aside + 1);
    }
}

Test(task, a_task_that_overwrites_an_input_waits_for_the_signal_of_its_reader)
{
    uint64_t reader = send_signal_aside(), last = send_long_task();
    task_keep_from(&table, reader - 1);
    cr_assert_eq(take_signal(), 0, "that one's signal was in line");
    task_keep_from(&table, reader);
    expect_signal_in_line(last);
    task_keep_from(&table, reader);
    cr_assert_eq(take_signal(), 0);
}

Test(task, no_signal_goes_aside_while_another_stream_has_tasks)
{
    uint64_t aside = send_signal_aside();
    uint64_t foreign = task_begin(&table, STREAM_FIRST_BULK, &sender, 1, on_end, NULL)->number;
    expect_signal_in_line(aside);
    task_flush(&table);
    expect_signal_in_line(foreign);
    send_long_task();
    cr_assert_not(went_aside);
}
