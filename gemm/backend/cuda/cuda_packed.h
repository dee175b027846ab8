// The multiply of a product whose B is packed.
#pragma once

#include "kernels/launch.h"
#include "plan/binding.h"

// Whether the product reads a packed B: to multiply by it, or without an A to give its values.
bool cuda_packed_is_read(const struct product *product);
launch_status cuda_packed_multiply(const struct launch_context *context, const struct plan *plan,
                                   const struct binding *binding);
