// Descriptors that outlive this program, each under a short name. A reload hands them to the next
// program, and systemd keeps them through a restart. Both pass them as sd_listen_fds(3) says.
#pragma once

#include "vocabulary/error.h"

enum {
    STORE_NAME_SIZE = 32,
};

void store_open(void); // finds what was passed to this program
// Claims one of those, which stays in the store. With NULL, any socket. -1 if there is none.
int store_take(const char *name);
void store_discard_unclaimed(void);

// The descriptor stays the caller's, and open until it is dropped. Only a `lasting` one goes to
// systemd too.
bool store_keep(int descriptor, const char *name, bool lasting, struct error *error);
void store_drop(int descriptor);
const char *store_name(int descriptor);
unsigned store_count(void);

// Just before an exec: renumbers the descriptors, over any others, and sets the environment.
bool store_hand_over(void);
