// The ways in which a matrix is packed, and what quantising it cost, in words.
#pragma once

#include <gemmd.h>

#include "vocabulary/packing.h"

struct scheme_loss_text {
    char text[80];
};

// Its packing is GEMMD_PACKING_NONE unless the buffer is a packed matrix.
gemmd_scheme scheme_of(const gemmd_buffer *buffer);
// Such as "int4 in groups of 128".
struct packing_text scheme_describe(const gemmd_scheme *scheme);
// Such as "relative RMS error 0.1, largest error 0.0312".
struct scheme_loss_text scheme_describe_loss(const gemmd_loss *loss);
