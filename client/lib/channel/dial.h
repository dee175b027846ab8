// Gives a new channel its socket. These need the channel's lock.
#pragma once

#include <sys/un.h>

#include "channel.h"

// `path` may be NULL, for the usual places. `reached` is the one that took the connection.
bool dial_path(struct channel *channel, const char *path, struct sockaddr_un *reached,
               struct error *error);
bool dial_adopt(struct channel *channel, int descriptor, struct error *error);
