#include "experience.h"

#include <math.h>

static const double EXPERIENCE_MARGIN = 1.25; // by which the CPU must lose: times vary that much

enum {
    FIRST_RETRIAL = 4,
};

// Calls are of a kind if they have the same routine, type and letters, and extents of the same
// powers of two.
static uint64_t experience_key(const struct solve *solve)
{
    const int64_t extents[] = {solve->m, solve->n, solve->k};
    const char letters[] = {solve->side, solve->trans, solve->trans_b, solve->job};
    uint64_t key = (1 + (uint64_t)solve->routine) << 8 | solve->dtype;
    for (size_t i = 0; i < sizeof extents / sizeof *extents; i++)
        key = key << 6 | (uint64_t)__builtin_clzll((uint64_t)extents[i] | 1);
    for (size_t i = 0; i < sizeof letters; i++)
        key = key << 5 | ((unsigned char)letters[i] & 31U);
    return key;
}

static struct experience_kind *experience_find(struct experience *experience,
                                               const struct solve *solve)
{
    uint64_t key = experience_key(solve);
    for (unsigned i = 0; i < EXPERIENCE_KINDS; i++) {
        if (experience->kinds[i].key == key)
            return &experience->kinds[i];
    }
    struct experience_kind *kind = &experience->kinds[experience->met++ % EXPERIENCE_KINDS];
    *kind = (struct experience_kind){.key = key};
    return kind;
}

bool experience_prefers_device(struct experience *experience, const struct solve *solve,
                               struct forecast forecast)
{
    pthread_mutex_lock(&experience->lock);
    struct experience_kind kind = *experience_find(experience, solve);
    pthread_mutex_unlock(&experience->lock);

    // The lesser of two times is neither a stray one nor that of a first call, which sets up.
    double host_us = fmin(kind.host[0], kind.host[1]) * forecast.host_us;
    double device_us = fmin(kind.device[0], kind.device[1]) * forecast.device_us;
    bool is_promising = host_us > EXPERIENCE_MARGIN * (forecast.device_us - forecast.caution_us);
    if (kind.device[1] == 0)
        return is_promising;

    // The loser's times grow stale, so it gets a call now and then, ever more rarely.
    uint64_t turn = kind.contests + 1;
    bool is_retrial = turn >= FIRST_RETRIAL && (turn & (turn - 1)) == 0;
    return EXPERIENCE_MARGIN * device_us < host_us ? !is_retrial : is_retrial && is_promising;
}

void experience_note(struct experience *experience, const struct solve *solve,
                     struct forecast forecast, bool on_device, double us)
{
    pthread_mutex_lock(&experience->lock);
    struct experience_kind *kind = experience_find(experience, solve);
    double *times = on_device ? kind->device : kind->host;
    times[1] = times[0];
    times[0] = us / (on_device ? forecast.device_us : forecast.host_us);
    kind->contests += kind->device[0] > 0;
    pthread_mutex_unlock(&experience->lock);
}
