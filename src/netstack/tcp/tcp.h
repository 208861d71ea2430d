/*
 * TCP over IPv4, for one thread. The stack does no I/O, reads no clock, and allocates only in
 * stack_create(). docs/xdp.md says what it implements and what it leaves out. A flow is one
 * connection, and a frame is an Ethernet frame.
 *
 * In each turn the caller runs stack_tick(), stack_input() for each segment, its reads and writes,
 * and then stack_flush(). Writes and acknowledgements wait for the flush, so that they share
 * segments.
 */
#pragma once

#include "netstack/tcp/segment.h"

enum {
	STACK_SECRET_LEN = 16,
	STACK_PORTS_MAX = 4,
	STACK_MSS_MAX = 1460,
	STACK_FRAME_MAX = SEGMENT_HEADERS_LEN + STACK_MSS_MAX,
	/* The most bytes that a flow buffers in each direction. */
	FLOW_BUFFER = 256 << 10,
};

#define STACK_WAIT_FOREVER UINT32_MAX

struct stack;
struct flow;

enum flow_event {
	FLOW_READABLE = 1 << 0,
	FLOW_WRITABLE = 1 << 1, /* after a short write, and when flow_connect() has succeeded */
	FLOW_BROKEN = 1 << 2,
};

/* A hook must not call back into the stack. */
struct stack_hooks {
	/* Returns a buffer of STACK_FRAME_MAX bytes for send(), or NULL if none is free. */
	uint8_t *(*frame)(void *context);
	void (*send)(void *context, uint32_t len);
	void (*notify)(void *context, void *owner, enum flow_event event);
	/* Optional. Offers in-order bytes in their frame. Returns how many the owner consumed. */
	uint32_t (*offer)(void *context, void *owner, const uint8_t *data, uint32_t len);
	/* Optional. Updates the link's largest MSS and our MAC, if they have changed. */
	void (*read_link)(void *context, uint16_t *mss, uint8_t *mac);
	/*
	 * Optional. Fills in the MAC of the next hop to `ip`, or returns false if that is unknown.
	 * The hook may also send an ARP request, so a later call may have a newer answer.
	 */
	bool (*find_next_hop)(void *context, uint32_t ip, uint8_t *mac);
};

struct stack_limits {
	uint32_t owned;        /* flows that have been accepted or connected, and not closed */
	uint32_t backlog;      /* flows that wait to be accepted */
	uint32_t half_open;    /* handshakes under way; past this, SYNs get cookies */
	uint32_t orphans;      /* flows closed by their owner; past this, the oldest ends */
	uint32_t shared_bytes; /* in each direction, beyond the 2 KiB that every flow can get */
};

struct keepalive {
	uint32_t idle_ms; /* the peer's silence before the first probe; 0 sends none */
	uint32_t interval_ms;
	uint8_t probes; /* a peer that answers none of these is given up */
};

struct stack_config {
	struct endpoint own;             /* its port is unused */
	uint16_t ports[STACK_PORTS_MAX]; /* to listen on; 0 marks an unused entry */
	uint16_t mss;
	struct stack_limits limits;
	struct keepalive keepalive;
	uint8_t secret[STACK_SECRET_LEN];
	const struct stack_hooks *hooks;
	void *context;
};

#define FOR_EACH_STACK_COUNTER(X)                                                                  \
	X(retransmit_timeouts, "Retransmission timeouts")                                          \
	X(fast_retransmits, "Fast retransmissions")                                                \
	X(window_probes, "Probes of a peer's closed window")                                       \
	X(keepalive_probes, "Probes of a silent peer")                                             \
	X(zero_windows, "Segments that closed our window")                                         \
	X(out_of_order, "Segments that came out of order")                                         \
	X(memory_drops, "Segments dropped for lack of memory")                                     \
	X(backlog_drops, "Handshakes put off by a full backlog")                                   \
	X(cookies_sent, "SYN cookies sent")                                                        \
	X(cookies_taken, "SYN cookies that came back")                                             \
	X(old_duplicates, "Segments refused for an old or missing timestamp")                      \
	X(wrap_pauses, "Pauses that keep a flow without timestamps from wrapping")                 \
	X(mtu_reductions, "Times that a flow's segments were made smaller")                        \
	X(next_hop_changes, "New next hops that were found by asking the link")                    \
	X(challenge_acks, "Challenge acknowledgements sent")                                       \
	X(resets_sent, "Resets sent")

struct stack_counters {
#define DECLARE_COUNTER(name, help) uint64_t name;
	FOR_EACH_STACK_COUNTER(DECLARE_COUNTER)
#undef DECLARE_COUNTER
};

struct stack_gauges {
	uint32_t flows;
	uint32_t half_open;
	uint32_t closing; /* closed by their owner, with data or a FIN that the peer still lacks */
	uint32_t chunks;
};

extern const struct stack_limits stack_default_limits;

/* Returns NULL if there is no memory. */
struct stack *stack_create(const struct stack_config *config, uint32_t now_ms);
void stack_destroy(struct stack *stack);
const struct stack_counters *stack_counters(const struct stack *stack);
struct stack_gauges stack_gauges(const struct stack *stack);

/* Sets the stack's clock, and fires the timers that are due. */
void stack_tick(struct stack *stack, uint32_t now_ms);
/* How long until the next tick is needed, or STACK_WAIT_FOREVER. */
uint32_t stack_wait_ms(struct stack *stack);
void stack_input(struct stack *stack, const struct segment *segment);
/* Whether the segment is a SYN or fits a flow here. If not, another stack may have its flow. */
bool stack_expects(const struct stack *stack, const struct segment *segment);
/* Returns whether the message is about bytes that a flow here has in flight. */
bool stack_input_too_big(struct stack *stack, const struct too_big *message);
/* Sends what is pending. Returns false if frame buffers ran out, so that output remains. */
bool stack_flush(struct stack *stack);
/* Resets the flows that nobody has accepted, and refuses new ones. */
void stack_stop_listening(struct stack *stack);
/* Resets the closed flows whose data or FIN is still unacknowledged. */
void stack_give_up_closing(struct stack *stack);

/* A flow stays valid for its owner until flow_close(), whatever happens to the connection. */
bool stack_has_backlog(const struct stack *stack);
struct flow *flow_accept(struct stack *stack, void *owner);
/* Returns NULL at the limit on owned flows, or if a flow already has these ports. */
struct flow *flow_connect(struct stack *stack, uint16_t own_port, const struct endpoint *peer,
                          void *owner);
uint16_t flow_own_port(const struct flow *flow);
/* Whether a read would return bytes, the end, or an error. */
bool flow_is_readable(const struct flow *flow);
/* Reads and writes return what a non-blocking recv() or send() would, or a negative errno. */
int flow_read(struct stack *stack, struct flow *flow, void *to, uint32_t room);
int flow_write(struct stack *stack, struct flow *flow, const void *data, uint32_t len);
void flow_shutdown(struct stack *stack, struct flow *flow);
/* Written bytes are still delivered. If input is unread, resets the connection as a socket does. */
void flow_close(struct stack *stack, struct flow *flow);
