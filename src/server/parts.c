#include "server/parts.h"

#include <stdio.h>

#include "base/system.h"
#include "http/http.h"
#include "nats/protocol.h"

static const struct transport *const transports[] = {
	&epoll_transport,          &uring_transport, &kernel_transport,
	&kernel_stepped_transport, &xdp_transport,   &xdp_lwip_transport,
};

static const struct executor *const executors[] = {
	&cpu_executor,
	&cuda_executor,
	&cuda_host_executor,
	&external_executor,
};

const struct side_protocol *const side_protocols[PROTOCOL_COUNT] = {
	[PROTOCOL_NATS] = &nats_protocol,
	[PROTOCOL_HTTP] = &http_protocol,
};

const char *transport_name(size_t index)
{
	return index < ARRAY_LEN(transports) ? transports[index]->name : NULL;
}

const char *executor_name(size_t index)
{
	return index < ARRAY_LEN(executors) ? executors[index]->name : NULL;
}

static int find_name(const char *(*name_at)(size_t), const char *kind, const char *name,
                     struct error *error)
{
	char known[128] = "";

	for (size_t i = 0; name_at(i); i++) {
		size_t used = strlen(known);

		if (strcasecmp(name, name_at(i)) == 0)
			return (int)i;
		snprintf(known + used, sizeof(known) - used, "%s%s", i ? ", " : "", name_at(i));
	}
	return error_set(error, -EINVAL, "this build has no %s named '%s'. It has %s", kind, name,
	                 known);
}

const struct transport *find_transport(const char *name, struct error *error)
{
	int index = find_name(transport_name, "transport", name, error);

	return index < 0 ? NULL : transports[index];
}

const struct executor *find_executor(const char *name, struct error *error)
{
	int index = find_name(executor_name, "executor", name, error);

	return index < 0 ? NULL : executors[index];
}
