// Copies and overlaps of arrays with any strides, against the obvious loops.
#include <criterion/criterion.h>
#include <stdlib.h>

#include "operands/array_overlap.h"
#include "staging/crew.h"
#include "support/seeded.h"
#include "vocabulary/dtype.h"

enum {
    ARENA = 1 << 15,
};

static uint64_t state = 1;

TestSuite(arrays, .timeout = 60);

static char *element(const struct array *array, uint64_t index)
{
    const uint64_t *shape = array->shape;
    const uint64_t origin[] = {index / shape[2] / shape[1], index / shape[2] % shape[1],
                               index % shape[2]};
    return array_block(array, origin, shape).data;
}

static uint64_t count_of(const struct array *array)
{
    return array_bytes(array) / dtype_size(array->dtype);
}

static struct array any_array(char *arena, gemmd_dtype dtype)
{
    struct array array = {
        .data = arena + ARENA / 2 + seeded_below(&state, 64), .dtype = dtype, .rank = 3};
    for (enum axis axis = 0; axis < AXIS_COUNT; axis++) {
        array.shape[axis] = 1 + seeded_below(&state, 5);
        array.strides[axis] = seeded_one_in(&state, 3) ? 1 : (int64_t)seeded_below(&state, 81) - 40;
    }
    return array;
}

// Marks its bytes, and says whether one was marked already.
static bool mark(const struct array *array)
{
    bool twice = false;
    for (uint64_t i = 0; i < count_of(array); i++) {
        twice |= memchr(element(array, i), 1, dtype_size(array->dtype)) != NULL;
        memset(element(array, i), 1, dtype_size(array->dtype));
    }
    return twice;
}

Test(arrays, no_overlap_is_ever_missed)
{
    static char arena[ARENA];
    unsigned cleared = 0;
    for (unsigned i = 0; i < 20000; i++) {
        struct array one = any_array(arena, GEMMD_F16);
        struct array other = any_array(arena, i % 2 ? GEMMD_F16 : GEMMD_F32);
        memset(arena, 0, sizeof arena);
        if (mark(&one))
            cr_assert(array_may_overlap_itself(&one), "case %u", i);
        if (array_may_overlap_itself(&other) || array_may_overlap(&one, &other))
            continue;
        cr_assert_not(mark(&other), "case %u", i);
        cleared++;
    }
    cr_assert_gt(cleared, 1000);
}

Test(arrays, blocks_of_one_matrix_overlap_only_if_they_do)
{
    static char arena[ARENA];
    struct array matrix = {.dtype = GEMMD_F64, .rank = 2, .shape = {1, 12, 12}};
    for (unsigned i = 0; i < 5000; i++) {
        struct array whole = array_packed(&matrix, i % 2 ? AXIS_ROW : AXIS_COL, arena);
        struct array blocks[2];
        for (unsigned j = 0; j < 2; j++) {
            const uint64_t origin[] = {0, seeded_below(&state, 12), seeded_below(&state, 12)};
            const uint64_t shape[] = {1, 1 + seeded_below(&state, 12 - origin[1]),
                                      1 + seeded_below(&state, 12 - origin[2])};
            blocks[j] = array_block(&whole, origin, shape);
        }
        memset(arena, 0, array_bytes(&whole));
        cr_assert(!mark(&blocks[0]) && !array_may_overlap_itself(&blocks[0]));
        cr_assert_eq(array_may_overlap(&blocks[0], &blocks[1]), mark(&blocks[1]), "case %u", i);
    }
}

Test(arrays, a_copy_in_any_two_ranges_moves_each_element_and_nothing_else)
{
    static const gemmd_dtype dtypes[] = {GEMMD_I8, GEMMD_F16, GEMMD_F32, GEMMD_F64, GEMMD_C128};
    static char source[ARENA], found[ARENA], expected[ARENA];
    for (size_t i = 0; i < ARENA; i++)
        source[i] = (char)seeded_next(&state);
    for (unsigned i = 0; i < 4000; i++) {
        struct array to = any_array(found, SEEDED_PICK(&state, dtypes));
        struct array from = any_array(source, to.dtype);
        memcpy(from.shape, to.shape, sizeof from.shape);
        if (i % 2 || array_may_overlap_itself(&to))
            to = array_packed(&to, array_inner_axis(&from), to.data);
        if (i % 3 == 0)
            from = array_packed(&from, array_inner_axis(&to), from.data);
        for (uint64_t j = 0; j < count_of(&to); j++)
            memcpy(expected + (element(&to, j) - found), element(&from, j), dtype_size(to.dtype));

        struct array_copy copy = array_copy_plan(&to, &from);
        uint64_t split = seeded_below(&state, copy.elements + 1);
        array_copy_range(&copy, split, copy.elements - split);
        array_copy_range(&copy, 0, split);
        cr_assert_eq(memcmp(found, expected, ARENA), 0, "case %u", i);
    }
}

Test(arrays, a_copy_of_a_triangle_moves_its_elements_and_nothing_else)
{
    static char source[ARENA], found[ARENA], expected[ARENA];
    for (size_t i = 0; i < ARENA; i++)
        source[i] = (char)seeded_next(&state);
    for (unsigned i = 0; i < 4000; i++) {
        int64_t rows = 1 + (int64_t)seeded_below(&state, 9), diagonal = (int64_t)(i / 8) % rows;
        int64_t cols = 1 + (int64_t)seeded_below(&state, 9);
        struct array shape = {
            .dtype = GEMMD_F64, .rank = 2, .shape = {1, (uint64_t)rows, (uint64_t)cols}};
        struct array to = array_packed(&shape, i & 1 ? AXIS_ROW : AXIS_COL, found);
        struct array from = array_packed(&shape, i & 2 ? AXIS_ROW : AXIS_COL, source);
        bool upper = i & 4;
        memset(found, 0, ARENA);
        memset(expected, 0, ARENA);
        for (int64_t j = 0; j < rows * cols; j++) {
            int64_t row = j / cols, col = j % cols;
            int64_t in_to = row * to.strides[AXIS_ROW] + col * to.strides[AXIS_COL];
            int64_t in_from = row * from.strides[AXIS_ROW] + col * from.strides[AXIS_COL];
            if (upper ? row <= col + diagonal : row >= col + diagonal)
                memcpy(expected + 8 * in_to, source + 8 * in_from, 8);
        }

        struct array_copy copy = array_copy_plan_triangle(&to, &from, upper, diagonal);
        uint64_t split = seeded_below(&state, copy.elements + 1);
        array_copy_range(&copy, split, copy.elements - split);
        array_copy_range(&copy, 0, split);
        cr_assert_eq(memcmp(found, expected, ARENA), 0, "case %u", i);
    }
}

static void *copy_with_crew(void *crew)
{
    struct array shape = {.dtype = GEMMD_F32, .rank = 2, .shape = {1, 1001, 999}};
    uint32_t *source = malloc(array_bytes(&shape));
    uint32_t *target = malloc(array_bytes(&shape));
    cr_assert(source && target);
    struct array from = array_packed(&shape, AXIS_COL, (char *)source);
    struct array to = array_packed(&shape, AXIS_ROW, (char *)target);
    for (uint32_t round = 0; round < 5; round++) {
        for (uint32_t i = 0; i < count_of(&from); i++)
            source[i] = i + round;
        crew_copy(crew, &to, &from);
        unsigned wrong = 0;
        for (uint32_t i = 0; i < count_of(&from); i++)
            wrong += target[i % 999 * 1001 + i / 999] != i + round;
        cr_assert_eq(wrong, 0);
    }
    free(source);
    free(target);
    return NULL;
}

Test(arrays, a_crew_copies_all_that_two_threads_give_it)
{
    struct crew crew;
    pthread_t other;
    crew_init(&crew, 4);
    cr_assert_eq(pthread_create(&other, NULL, copy_with_crew, &crew), 0);
    copy_with_crew(&crew);
    pthread_join(other, NULL);
    cr_assert_eq(crew.started, 3);
    crew_destroy(&crew);
}

Test(arrays, a_streamed_copy_is_exact_at_any_alignment)
{
    static char source[ARENA], found[ARENA], expected[ARENA];
    for (size_t i = 0; i < ARENA; i++)
        source[i] = (char)seeded_next(&state);
    for (unsigned i = 0; i < 500; i++) {
        struct array line = {
            .dtype = GEMMD_I8, .rank = 1, .shape = {1, 1, 4000 + seeded_below(&state, 400)}};
        struct array to = array_packed(&line, AXIS_COL, found + seeded_below(&state, 200));
        struct array from = array_packed(&line, AXIS_COL, source + seeded_below(&state, 200));
        memcpy(expected + (to.data - found), from.data, array_bytes(&line));
        struct array_copy copy = array_copy_plan(&to, &from);
        copy.streams = true;
        array_copy_range(&copy, 0, copy.elements);
        cr_assert_eq(memcmp(found, expected, ARENA), 0, "case %u", i);
    }
}

static bool is_owner(const void *owner, const void *wanted)
{
    return owner == wanted;
}

static unsigned depth_of(const struct reach_node *set)
{
    if (!set)
        return 0;
    unsigned left = depth_of(set->children[0]), right = depth_of(set->children[1]);
    return 1 + (left > right ? left : right);
}

Test(arrays, a_set_of_reaches_finds_exactly_those_that_meet_and_stays_shallow)
{
    enum {
        NODES = 4096
    };
    static struct reach_node nodes[NODES];
    static bool is_in[NODES];
    struct reach_node *set = NULL;
    unsigned wrong = 0;
    for (unsigned i = 0; i < 10 * NODES; i++) {
        uint64_t index = i < NODES ? i : seeded_below(&state, NODES);
        struct reach_node *node = &nodes[index];
        uintptr_t first = index / 2;
        if (is_in[index]) {
            reach_remove(&set, node);
        } else {
            *node = (struct reach_node){{first, first + seeded_below(&state, 50)}, .owner = node};
            reach_insert(&set, node);
        }
        is_in[index] = !is_in[index];

        index = seeded_below(&state, NODES);
        first = index / 2 + seeded_below(&state, 50);
        struct reach reach = {first - smaller(first, seeded_below(&state, 60)), first};
        bool meets = is_in[index] && reach_meets(reach, nodes[index].reach);
        wrong += reach_find(set, reach, is_owner, &nodes[index]) != (meets ? &nodes[index] : NULL);
    }
    cr_assert_eq(wrong, 0);
    cr_assert_lt(depth_of(set), 64);
}
