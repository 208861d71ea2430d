/*
 * An AF_XDP server's binding: checks the options against the interface, reserves the ports, and
 * attaches the XDP program.
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"
#include "transport/xdp/xdp.h"

_Static_assert((int)PROTOCOL_COUNT <= (int)STACK_PORTS_MAX, "each protocol has a port");

static int fit_options(struct server_options *options, const struct tcp_driver *driver,
                       const struct interface *interface, struct error *error)
{
	uint32_t wanted = options->threads ? options->threads : interface->queues;

	if (wanted > driver->queues_max)
		return error_set(
			error, -EINVAL,
			"%s runs one loop, on an interface with one receive queue. %s has %u",
			options->transport, interface->name, interface->queues);
	if (wanted != interface->queues)
		return error_set(error, -EINVAL,
		                 "%s has %u receive queues, and each takes one loop. Leave out "
		                 "--threads, or change the queues with 'ethtool -L %s'",
		                 interface->name, interface->queues, interface->name);
	options->threads = wanted;
	options->connections = min_u32(options->connections, driver->connections_max);
	return 0;
}

/* The TCP stack has one IP address, so every protocol must listen on the same, or on 0.0.0.0. */
static int choose_address(const struct binding *binding, uint32_t *ip, struct error *error)
{
	for (const struct address *each = binding->addresses;
	     each < binding->addresses + PROTOCOL_COUNT; each++) {
		uint32_t own = each->len ? ntohl(each->v4.sin_addr.s_addr) : 0;

		if (each->len && each->any.sa_family != AF_INET)
			return error_set(error, -EAFNOSUPPORT,
			                 "%s serves IPv4 only, and %s is not that",
			                 binding->options->transport, each->text);
		if (own && *ip && own != *ip)
			return error_set(
				error, -EINVAL,
				"%s serves all its ports on one address, and %s differs from %s",
				binding->options->transport, each->text, binding->addresses->text);
		*ip = own ? own : *ip;
	}
	return 0;
}

static int attach(struct xdp_binding *xdp, const struct binding *binding, struct error *error)
{
	struct packet_filter filter = {.own_ip = xdp->interface.own.ip};
	int status = stack_config_for(&xdp->config, &xdp->interface,
	                              connection_records(binding->options), error);

	xdp->config.keepalive = (struct keepalive){
		.idle_ms = binding->options->keepalive_s * 1000,
		.interval_ms = keepalive_interval_s(binding->options) * 1000,
		.probes = KEEPALIVE_PROBES,
	};
	for (int protocol = 0; protocol < PROTOCOL_COUNT; protocol++) {
		if (!binding->addresses[protocol].len)
			continue;
		xdp->config.ports[protocol] = address_port(&binding->addresses[protocol]);
		filter_add_port(&filter, xdp->config.ports[protocol]);
	}
	return status ? status
	              : interface_attach(&xdp->interface, &filter,
	                                 afxdp_options(binding->options)->mode, error);
}

int binding_open(struct binding *binding, const struct tcp_driver *driver, struct error *error)
{
	struct server_options *options = binding->options;
	uint32_t ip = 0;
	struct interface interface;
	struct xdp_binding *xdp;
	int status;

	if (!afxdp_options(options)->interface)
		return error_set(error, -EINVAL, "%s needs --interface NAME", options->transport);
	status = choose_address(binding, &ip, error);
	if (!status)
		status = interface_open(&interface, afxdp_options(options)->interface, ip, error);
	if (status || (status = fit_options(options, driver, &interface, error)))
		return status;
	binding->state = xdp = calloc(1, sizeof(*xdp) + interface.queues * sizeof(struct mailbox));
	if (!xdp)
		return error_system(error, -ENOMEM, "start the %s transport", options->transport);
	xdp->driver = driver;
	xdp->interface = interface;
	xdp->interface.expects_timestamps = driver->has_timestamps;
	for (int protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
		binding->addresses[protocol].v4.sin_addr.s_addr = htonl(interface.own.ip);
	status = listeners_reserve(binding->addresses, xdp->reservations, error);
	return status ? status : attach(xdp, binding, error);
}

void binding_close(struct binding *binding)
{
	struct xdp_binding *xdp = binding->state;

	interface_close(&xdp->interface);
	listeners_release(xdp->reservations);
	free(xdp);
}

void binding_describe(const struct binding *binding, char *text, size_t size)
{
	const struct xdp_binding *xdp = binding->state;

	snprintf(text, size, "%s, %s", xdp->interface.is_native ? "native" : "generic",
	         xdp->is_zero_copy ? "zero-copy" : "copy");
}

static void warn_once(const struct packet_loop *packets, enum segment_fault fault, const char *what,
                      const char *remedy)
{
	const struct server_options *options = packets->thread->options;
	struct error warning;

	if (!options->warn ||
	    __atomic_fetch_or(&packets->binding->warned, 1U << fault, __ATOMIC_RELAXED) &
	            1U << fault)
		return;
	error_set(&warning, 0, "frames arrive on %s %s, and are dropped",
	          packets->binding->interface.name, what);
	error_remedy(&warning, 0, remedy);
	options->warn(warning.text);
}

void binding_note_fault(struct packet_loop *packets, enum segment_fault fault)
{
	struct frame_counters *counters = &packets->counters;

	counters->malformed_frames += fault == SEGMENT_MALFORMED;
	counters->corrupt_frames += fault == SEGMENT_CORRUPT;
	counters->unsummed_frames += fault == SEGMENT_UNSUMMED;
	counters->oversized_frames += fault == SEGMENT_CUT_SHORT;
	if (fault == SEGMENT_UNSUMMED)
		warn_once(packets, fault, "with their TCP checksums left to an offload",
		          "At the sender's end of the link, run 'ethtool -K INTERFACE tx off'");
	if (fault == SEGMENT_CUT_SHORT)
		warn_once(packets, fault, "that are too long for a packet buffer",
		          "Run 'ethtool -K INTERFACE tso off gso off' at the sender's end of the "
		          "link, "
		          "and 'ethtool -K INTERFACE lro off rx-gro-hw off' at this one");
}
