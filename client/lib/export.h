// Maps exportable buffers into this process. The CUDA driver is loaded only when one is mapped, and
// is not needed to build.
#pragma once

#include "gemmd.h"

void export_unmap(gemmd_buffer *buffer); // if gemmd_map mapped it
