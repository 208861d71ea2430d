/* Core NATS, as a side protocol. docs/nats.md says what it covers. */
#pragma once

#include "loop/side.h"

extern const struct side_protocol nats_protocol;
