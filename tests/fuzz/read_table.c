#include "reader_trial.h"

// Through the front door, since a table is whatever no other format claims.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return reader_trial(data, size, format_read);
}
