#include "formats/safetensors.h"
#include "reader_trial.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return reader_trial(data, size, safetensors_read);
}
