// The report that answers `status`. docs/protocol.md lists its keys.
#pragma once

#include "protocol/pack.h"

struct service;

void status_report(const struct service *service, struct pack *report);
