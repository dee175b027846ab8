// A view's keys on the wire, for the codecs of requests and replies.
#pragma once

#include <msgpack.h>

#include "operand.h"
#include "pack.h"

// Adds the entries for whatever the layout gives: dtype, shape, strides.
void operand_encode_layout(struct pack *map, const struct layout *layout);
void operand_encode(struct pack *scope, const char *key, const struct operand_spec *spec);
// `*spec` comes zeroed, and stays absent on failure.
bool operand_decode(const msgpack_object *map, const char *key, struct operand_spec *spec,
                    struct error *error);
