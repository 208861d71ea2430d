/* A transport moves the bytes of one loop's connections. */
#pragma once

#include "base/address.h"
#include "base/report.h"
#include "base/system.h"
#include "loop/protocol.h"
#include "region/region.h"
#include "server/options.h"

/* Where a server listens. A transport that takes over an interface may narrow both of these. */
struct net_site {
	struct server_options *options;
	struct address *address;
	void *state;
};

/* What the server gives each network thread. */
struct net_thread {
	const struct server_options *options;
	const struct net_site *site;
	uint32_t index;
	struct region *region;
	struct loop *loop;
	int doorbell; /* rung for results, if the executor has doorbells, and for the drain */
	int executor_doorbell;
	int listener; /* open() makes it, and the server closes it */
	void *state;
};

/* A new transport is one of these and a line in the server's table. */
struct transport {
	const char *name;
	size_t loop_size;    /* its state in the region, which starts with the struct loop */
	size_t buffers_size; /* for each loop, at its `transport_buffers`, which starts a page */
	int (*create_region)(uint64_t size, struct error *error);
	/* For a transport on an interface. site_close() follows if the site has a state. */
	int (*site_open)(struct net_site *site, struct error *error);
	void (*site_close)(struct net_site *site);
	void (*site_describe)(const struct net_site *site, char *text, size_t size);
	/* These two run on the loop's own thread. run() returns once the drain is over. */
	int (*open)(struct net_thread *thread, struct error *error);
	int (*run)(struct net_thread *thread, struct error *error);
	/* Follows every open(), also one that failed. */
	void (*close)(struct net_thread *thread);
	/* Optional: adds its own counters. The loop may be running. */
	void (*report)(const struct net_thread *thread, json_t *report);
};

extern const struct transport epoll_transport;
extern const struct transport uring_transport;
extern const struct transport kernel_transport;
extern const struct transport kernel_stepped_transport;
extern const struct transport xdp_transport;
extern const struct transport xdp_lwip_transport;

/* Wakes a sleeping executor, if this turn has given it work. */
static inline void transport_ring_executor(const struct net_thread *thread)
{
	if (!protocol_executor_needs_ring(thread->loop))
		return;
	protocol_will_ring_executor(thread->loop);
	doorbell_ring(thread->executor_doorbell);
}

/* listener.c. Checks that the address is free, and turns port 0 into a real one. */
int listener_claim(struct address *address, struct error *error);
/* The same, and returns a socket that keeps every other from that address without listening. */
int listener_reserve(struct address *address, struct error *error);
/* Makes thread->listener listen. It is created first, unless the transport has done that. */
int listener_open(struct net_thread *thread, struct error *error);
