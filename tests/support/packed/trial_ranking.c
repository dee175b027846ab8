#include "trial_ranking.h"

#include <stdlib.h>
#include <string.h>

// A pair of a ranking's words.
struct match {
    float score;
    int32_t column;
};

static int best_first(const void *left, const void *right)
{
    const struct match *one = left, *other = right;
    if (one->score != other->score)
        return one->score > other->score ? -1 : 1;
    return one->column - other->column;
}

static void list_sorted(struct match *matches, const struct expectation *scores, uint64_t count,
                        uint64_t first_column)
{
    for (uint64_t i = 0; i < count; i++) // a ranking has no -0
        matches[i] = (struct match){(float)scores[i].value + 0.0F, (int32_t)(first_column + i)};
    qsort(matches, count, sizeof *matches, best_first);
}

static void put_earlier_rankings(struct trial_data *data)
{
    const struct view *d = &data->product.d;
    for (uint64_t i = 0; i < d->batch * d->rows; i++) {
        uint64_t matrix = i / d->rows, row = i % d->rows;
        uint64_t kind = data->matrices.of[matrix] * data->rows.count + data->rows.of[row];
        uint64_t place = matrix * d->batch_stride + row * d->row_stride;
        list_sorted((struct match *)(data->image + d->start + place * sizeof(int32_t)),
                    data->expected + kind * data->cols.count, data->product.options.top_k, 0);
    }
}

void trial_ranking_expect(struct trial_data *data)
{
    const struct product *product = &data->product;
    uint64_t n = data->cols.count, words = product->d.cols;
    uint64_t kinds = data->matrices.count * data->rows.count;
    uint64_t earlier = product->first_column > 0 ? product->options.top_k : 0;
    struct match *matches = calloc(earlier + n, sizeof *matches);
    struct expectation *expected = calloc(kinds * words, sizeof *expected);
    uint32_t *each_its_own = calloc(words, sizeof *each_its_own);
    if (!matches || !expected || !each_its_own)
        abort();
    if (earlier > 0)
        put_earlier_rankings(data);
    for (uint64_t kind = 0; kind < kinds; kind++) {
        list_sorted(matches, data->expected + kind * n, earlier, 0);
        list_sorted(matches + earlier, data->expected + kind * n, n, product->first_column);
        qsort(matches, earlier + n, sizeof *matches, best_first);
        for (uint32_t i = 0; i < words; i++) {
            int32_t word;
            memcpy(&word, (const char *)matches + i * sizeof word, sizeof word);
            expected[kind * words + i].value = word;
            each_its_own[i] = i;
        }
    }
    free(matches);
    free(data->expected);
    free(data->cols.of);
    data->expected = expected;
    data->cols = (struct trial_kinds){words, each_its_own};
}
