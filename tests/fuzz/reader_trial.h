// What every fuzz target of a file reader does with an input.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "formats/format.h"

// Reads the input, with default options and with others. Aborts unless each reading either fails
// with a message or gives a matrix that survives being converted, written and read again.
int reader_trial(const uint8_t *data, size_t size,
                 bool (*reader)(struct matrix *matrix, struct source *source));

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
