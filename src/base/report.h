/* Counters in a JSON object. */
#pragma once

#include <jansson.h>
#include <stdint.h>

static inline void report_add(json_t *report, const char *name, uint64_t value)
{
	json_int_t sum = json_integer_value(json_object_get(report, name)) + (json_int_t)value;

	json_object_set_new(report, name, json_integer(sum));
}
