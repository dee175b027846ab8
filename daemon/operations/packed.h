// What each operation may do with a packed matrix (vocabulary/packing.h). operands.c resolves a
// view of one among its values, or among its records if the view asks for i8.
#pragma once

#include "operands.h"

// Those that admit pass any job that has no packed operand.

// Gives the product B's packing, and B the type of A.
bool packed_admit_product(const struct job *job, struct product *product, struct error *error);
// Gives the packing of the values that the copy reads, or none.
bool packed_admit_copy(const struct job *job, const struct view views[], unsigned from, unsigned to,
                       struct packing *packing, struct error *error);
// Makes `*view`, of the job's operand `from`, that of the records to add to `old`.
bool packed_admit_append(const struct job *job, unsigned from, struct view *view,
                         const struct buffer *old, struct error *error);

// Sends a copy from a matrix's values.
void packed_send_copy(struct task *task, const struct device *device,
                      const struct transfer *transfer, const struct packing *packing);
