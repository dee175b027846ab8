// The daemon of the running test, and one raw connection to it. Each test is a process of its own.
#pragma once

#include "support/raw.h"

extern struct daemon gemmd;
extern struct raw client;

void daemon_fixture_connect(struct daemon started);
// Asserts that the daemon still serves the connection, and then that it exits cleanly.
void daemon_fixture_stop(void);
