// Spreads a loop over the cores that this process may use.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Does the items from `first` to before `end`. Returning false stops the loop early.
typedef bool parallel_body(void *context, uint64_t first, uint64_t end);

// `cost` is roughly the operations in one item; a small loop stays on this thread. Returns whether
// every call returned true.
bool parallel_for(uint64_t count, double cost, parallel_body *body, void *context);
