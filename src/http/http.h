/* HTTP/1.1 with the OpenAI API, as a side protocol. docs/llm.md says what it covers. */
#pragma once

#include "loop/side.h"

extern const struct side_protocol http_protocol;
