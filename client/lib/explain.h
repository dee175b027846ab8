// Asks the daemon how a product would run, which also validates it whole.
#pragma once

#include "task.h"

// Needs the client's lock.
bool explain_task(gemmd_client *client, const struct task *task, gemmd_plan *plan,
                  struct error *error);
