#include "base/flag.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>

static int set_number(const struct flag *flag, const char *text, struct error *error)
{
	char *end;
	double value = strtod(text, &end);

	if (end == text || *end || !(value >= flag->min && value <= flag->max) ||
	    (flag->number && value != (uint32_t)value))
		return error_set(error, -EINVAL, "--%s takes a %s from %.10g to %.10g, not '%s'",
		                 flag->name, flag->number ? "whole number" : "number", flag->min,
		                 flag->max, text);
	if (flag->number)
		*flag->number = (uint32_t)value;
	else
		*flag->real = value;
	return 0;
}

int flag_set(const struct flag *flag, const char *text, struct error *error)
{
	if (flag->number || flag->real)
		return set_number(flag, text, error);
	if (flag->text)
		*flag->text = text;
	else if (!text || strcasecmp(text, "on") == 0)
		*flag->on = true;
	else if (strcasecmp(text, "off") == 0)
		*flag->on = false;
	else
		return error_set(error, -EINVAL, "--%s takes on or off, not '%s'", flag->name,
		                 text);
	return 0;
}
