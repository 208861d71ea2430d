/* What an AF_XDP server does once: it checks its options against the interface, and attaches. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"
#include "transport/xdp/xdp.h"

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

static int attach(struct xdp_site *site, const struct net_site *net, struct error *error)
{
	struct packet_filter filter = {.own_ip = site->interface.own.ip};
	int status =
		stack_config_for(&site->config, &site->interface, net->options->connections, error);

	site->config.ports[0] = address_port(net->address);
	filter_add_port(&filter, site->config.ports[0]);
	return status ? status
	              : interface_attach(&site->interface, &filter, net->options->xdp_mode, error);
}

int site_open(struct net_site *net, const struct tcp_driver *driver, struct error *error)
{
	struct server_options *options = net->options;
	struct address *address = net->address;
	struct interface interface;
	struct xdp_site *site;
	int status;

	if (!options->interface)
		return error_set(error, -EINVAL, "%s needs --interface NAME", options->transport);
	if (address->any.sa_family != AF_INET)
		return error_set(error, -EAFNOSUPPORT, "%s serves IPv4 only, and %s is not that",
		                 options->transport, address->text);
	status = interface_open(&interface, options->interface, ntohl(address->v4.sin_addr.s_addr),
	                        error);
	if (status || (status = fit_options(options, driver, &interface, error)))
		return status;
	net->state = site = calloc(1, sizeof(*site) + interface.queues * sizeof(struct mailbox));
	if (!site)
		return error_system(error, -ENOMEM, "start the %s transport", options->transport);
	site->driver = driver;
	site->interface = interface;
	address->v4.sin_addr.s_addr = htonl(interface.own.ip);
	site->reservation = listener_reserve(address, error);
	return site->reservation < 0 ? site->reservation : attach(site, net, error);
}

void site_close(struct net_site *net)
{
	struct xdp_site *site = net->state;

	interface_close(&site->interface);
	close_fd(&site->reservation);
	free(site);
}

void site_describe(const struct net_site *net, char *text, size_t size)
{
	const struct xdp_site *site = net->state;

	snprintf(text, size, "%s, %s", site->interface.is_native ? "native" : "generic",
	         site->is_zero_copy ? "zero-copy" : "copy");
}

static void warn_once(const struct packet_loop *packets, enum segment_fault fault, const char *what,
                      const char *remedy)
{
	const struct server_options *options = packets->thread->options;
	struct error warning;

	if (!options->warn ||
	    __atomic_fetch_or(&packets->site->warned, 1U << fault, __ATOMIC_RELAXED) & 1U << fault)
		return;
	error_set(&warning, 0, "frames arrive on %s %s, and are dropped",
	          packets->site->interface.name, what);
	error_remedy(&warning, 0, remedy);
	options->warn(warning.text);
}

void site_note_fault(struct packet_loop *packets, enum segment_fault fault)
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
