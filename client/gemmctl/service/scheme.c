#include "scheme.h"

#include <math.h>
#include <stdio.h>

gemmd_scheme scheme_of(const gemmd_buffer *buffer)
{
    gemmd_scheme scheme = {.size = sizeof scheme};
    gemmd_buffer_scheme(buffer, &scheme);
    return scheme;
}

struct packing_text scheme_describe(const gemmd_scheme *scheme)
{
    return packing_describe(&(struct packing){.type = scheme->packing,
                                              .group = (uint16_t)scheme->group,
                                              .blocks = scheme->flags & GEMMD_BLOCKS});
}

struct scheme_loss_text scheme_describe_loss(const gemmd_loss *loss)
{
    struct scheme_loss_text out;
    snprintf(out.text, sizeof out.text, "relative RMS error %.3g, largest error %.3g",
             loss->squared_values > 0 ? sqrt(loss->squared_errors / loss->squared_values) : 0,
             loss->largest);
    return out;
}
