#include "formats/npy.h"
#include "reader_trial.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return reader_trial(data, size, npy_read);
}
