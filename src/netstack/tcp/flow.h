/*
 * The TCP stack's internal header. A flow is the state of one connection, which RFC 9293 calls a
 * TCB. Its owner is whoever accepted or connected it, and an orphan is a flow that its owner has
 * closed. Sequence variables have the names of RFC 9293.
 */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <string.h>

#include "base/min.h"
#include "netstack/tcp/bytes.h"
#include "netstack/tcp/tcp.h"
#include "netstack/tcp/wheel.h"

enum {
	/* Our window scale: the least that can express FLOW_BUFFER. */
	OWN_SCALE = 3,
	MSS_DEFAULT = 536,
	/* A smaller MSS is raised to this, or a peer could make us send a packet for each byte. */
	MSS_MIN = 64,
	ACK_DELAY_MS = 20,
	CHALLENGE_INTERVAL_MS = 100,
	RTO_INITIAL_MS = 1000,
	RTO_AFTER_LOST_SYN_MS = 3000,
	/* The RTO's least margin over the round trip, as in Linux. It allows for a delayed ACK. */
	RTO_MARGIN_MS = 200,
	RTO_MAX_MS = 60000,
	SYN_RETRIES_MAX = 5,
	RETRIES_MAX = 12,
	/* The longest that we take a segment to live in the network, as Linux does. */
	SEGMENT_LIFETIME_MS = 30000,
	TIME_WAIT_MS = 2 * SEGMENT_LIFETIME_MS,
	/* How long an orphan is kept after its peer last acknowledged new bytes. */
	ORPHAN_MS = 60000,
	/* An orphan backs off no further than this, so that it gets several tries in ORPHAN_MS. */
	ORPHAN_RTO_MAX_MS = ORPHAN_MS / 8,
	/* How long PAWS trusts a peer's last timestamp. A microsecond clock wraps soon after. */
	TIMESTAMP_VALID_MS = 30 * 60000,
	/* The smallest path MTU that we believe. At this MTU we let routers fragment. */
	PATH_MTU_MIN = 576,
	/* How long a lowered MTU is kept: after a router's report (RFC 1191), and after a guess. */
	REPORTED_MTU_MS = 10 * 60000,
	GUESSED_MTU_MS = 60000,
};

/* In FIN_WAIT_1, CLOSING and LAST_ACK, our FIN lies at snd_end and is not yet acknowledged. */
enum flow_state {
	CLOSED,
	SYN_SENT,
	SYN_RECEIVED,
	ESTABLISHED,
	CLOSE_WAIT,
	FIN_WAIT_1,
	CLOSING,
	LAST_ACK,
	FIN_WAIT_2,
	TIME_WAIT,
};

enum flow_timer {
	TIMER_ACK,
	TIMER_RETRANSMIT,
	TIMER_PERSIST,
	TIMER_KEEPALIVE,
	TIMER_END,  /* ends TIME-WAIT, or an orphan's life */
	TIMER_PATH, /* ends a lowered path MTU */
	TIMER_WRAP, /* while it runs, the flow pauses: see wrap.c */
	TIMER_COUNT,
};

/* How far a client has got in reusing the ports of a flow in TIME-WAIT: see reopen(). */
enum reuse {
	REUSE_NONE,
	REUSE_CHALLENGED,
	REUSE_CONFIRMED,
};

enum recovery {
	RECOVERY_NONE,
	RECOVERY_FAST,
	RECOVERY_TIMEOUT,
};

/* Each flow is in exactly one group. A group is a list, with its oldest flow first. */
enum flow_group {
	GROUP_FREE,
	GROUP_HALF_OPEN,
	GROUP_BACKLOG,
	GROUP_OWNED,
	GROUP_CLOSING,   /* orphans whose data or FIN is unacknowledged */
	GROUP_LINGERING, /* orphans in FIN-WAIT-2 or TIME-WAIT */
	GROUP_COUNT,
};

struct flow {
	struct flow *next_in_bucket;
	struct endpoint peer;
	uint16_t own_port;
	uint8_t state;
	uint8_t group;
	void *owner;

	uint32_t snd_una;
	uint32_t snd_nxt;
	uint32_t snd_max; /* the highest snd_nxt so far; a timeout rewinds snd_nxt */
	uint32_t snd_end; /* the end of what the owner has written */
	uint32_t snd_wnd;
	uint32_t snd_wnd_max; /* the peer's largest window, capped at FLOW_BUFFER */
	uint32_t snd_wl1;
	uint32_t snd_wl2;

	uint32_t rcv_nxt;
	uint32_t rcv_read;  /* the next byte that the owner will read */
	uint32_t rcv_edge;  /* the furthest right edge of the window that we advertised */
	uint32_t rcv_acked; /* our last acknowledgement */
	uint32_t rcv_fin;   /* where the peer's FIN lies, if `fin_seen` */

	uint32_t ts_offset; /* added to the stack's clock in the timestamps that we send */
	uint32_t ts_recent;
	uint32_t ts_recent_ms; /* when ts_recent arrived */

	uint16_t mss; /* the data of a full segment: see path_fit_mss() */
	uint16_t peer_mss;
	uint16_t path_mss;
	bool has_timestamps;
	bool may_fragment;
	uint8_t reuse;
	uint8_t snd_scale;
	uint8_t rcv_scale; /* 0 if scaling was not agreed */
	bool fin_seen;
	bool fin_taken;
	bool ack_now;
	bool resend_first;
	bool write_blocked;
	bool is_pending;
	bool is_timing;
	bool has_rtt;
	uint8_t error; /* a positive errno, once the flow is broken */
	uint8_t recovery;
	uint8_t duplicate_acks;
	uint8_t retries;
	uint8_t probe_backoff;
	uint8_t unanswered_keepalives;
	uint8_t timers; /* a bit for each flow_timer that is running */

	uint32_t cwnd;
	uint32_t ssthresh;
	uint32_t acked_in_avoidance;
	uint32_t recover;
	uint32_t timed_seq;
	uint32_t timed_ms;
	uint32_t srtt_8;   /* in eighths of a millisecond */
	uint32_t rttvar_4; /* in quarters */
	uint32_t rto_ms;
	uint32_t sent_ms;
	uint32_t heard_ms; /* when the peer last sent a segment that fits the flow */
	uint32_t challenged_ms;
	uint32_t due_ms[TIMER_COUNT];

	/* For wrap.c: where the current lap began, and the time by which all laps are paid for. */
	uint32_t lap_snd;
	uint32_t lap_rcv;
	uint32_t laps_paid_ms;

	struct byte_queue sending;
	struct byte_queue received;
	struct alarm alarm;
	TAILQ_ENTRY(flow) pending_link;
	TAILQ_ENTRY(flow) group_link;
};

TAILQ_HEAD(flow_list, flow);

struct stack {
	struct stack_config config;
	uint32_t now_ms;
	uint16_t ip_id;
	bool has_sent_cookies;
	uint32_t cookie_ms; /* when the last cookie was sent */
	uint32_t link_read_ms;

	struct flow *flows;
	uint32_t flows_touched;
	struct flow **buckets;
	uint32_t bucket_mask;
	uint64_t bucket_key;
	struct flow_list groups[GROUP_COUNT];
	uint32_t group_sizes[GROUP_COUNT];
	struct flow_list pending; /* flows that may have something to send */

	struct chunk_pool send_chunks;
	struct chunk_pool receive_chunks;
	struct stack_counters counters;
	struct wheel wheel;
};

static inline uint32_t max_u32(uint32_t a, uint32_t b)
{
	return a > b ? a : b;
}

static inline bool is_handshaking(const struct flow *flow)
{
	return flow->state == SYN_SENT || flow->state == SYN_RECEIVED;
}

static inline bool owes_fin(const struct flow *flow)
{
	return flow->state >= FIN_WAIT_1 && flow->state <= LAST_ACK;
}

static inline uint32_t unread_len(const struct flow *flow)
{
	return flow->rcv_nxt - flow->fin_taken - flow->rcv_read;
}

static inline uint32_t flight_size(const struct flow *flow)
{
	return flow->snd_max - flow->snd_una;
}

/* RFC 5961, 5.2: an acknowledgement lies at most a window behind, and never ahead. */
static inline bool is_plausible_ack(const struct flow *flow, uint32_t ack)
{
	return is_between(flow->snd_una - flow->snd_wnd_max, ack, flow->snd_max);
}

/* The right edge counts as inside, or a peer that has filled the window could send no ACK. */
static inline bool is_in_window(const struct flow *flow, uint32_t seq)
{
	return is_between(flow->rcv_nxt, seq, flow->rcv_edge);
}

static inline uint32_t rto_limit_ms(const struct flow *flow)
{
	return flow->group == GROUP_CLOSING ? ORPHAN_RTO_MAX_MS : RTO_MAX_MS;
}

static inline void take_timestamp(const struct stack *stack, struct flow *flow,
                                  const struct segment *segment)
{
	flow->ts_recent = segment->ts_val;
	flow->ts_recent_ms = stack->now_ms;
}

static inline void keepalive_hear(const struct stack *stack, struct flow *flow)
{
	flow->heard_ms = stack->now_ms;
	flow->unanswered_keepalives = 0;
}

static inline void notify(struct stack *stack, struct flow *flow, enum flow_event event)
{
	if (flow->group == GROUP_OWNED)
		stack->config.hooks->notify(stack->config.context, flow->owner, event);
}

/* Queues the flow for the next stack_flush(). */
static inline void output_soon(struct stack *stack, struct flow *flow)
{
	if (flow->is_pending)
		return;
	flow->is_pending = true;
	TAILQ_INSERT_TAIL(&stack->pending, flow, pending_link);
}

static inline bool timer_runs(const struct flow *flow, enum flow_timer timer)
{
	return flow->timers & 1 << timer;
}

/*
 * A flow's timers share one alarm. Most segments push a timer back, so the alarm is only ever moved
 * earlier. An alarm that fires early finds nothing due, and is set again.
 */
static inline void timer_start(struct stack *stack, struct flow *flow, enum flow_timer timer,
                               uint32_t delay_ms)
{
	flow->timers |= 1 << timer;
	flow->due_ms[timer] = stack->now_ms + delay_ms;
	wheel_fire_by(&stack->wheel, &flow->alarm, flow->due_ms[timer], stack->now_ms);
}

static inline void timer_stop(struct flow *flow, enum flow_timer timer)
{
	flow->timers &= ~(1 << timer);
}

/* table.c */
uint64_t keyed_hash(const struct stack *stack, const void *bytes, size_t len);
struct flow *flow_find(const struct stack *stack, const struct endpoint *peer, uint16_t own_port);
/* The caller must have checked that `group` is under its limit. */
struct flow *flow_create(struct stack *stack, const struct endpoint *peer, uint16_t own_port,
                         enum flow_group group);
void flow_regroup(struct stack *stack, struct flow *flow, enum flow_group group);
/* Enters CLOSED, as broken if `error` is not 0. Frees the flow unless it has an owner. */
void flow_end(struct stack *stack, struct flow *flow, int error);
/* Like flow_end(), but first sends a reset if the peer still holds the connection. */
void flow_abort(struct stack *stack, struct flow *flow, int error);

/* open.c */
void input_without_flow(struct stack *stack, const struct segment *segment);
void input_in_syn_sent(struct stack *stack, struct flow *flow, const struct segment *segment);
/* Handles the ACK of our SYN-ACK. Returns whether the flow is now established. */
bool complete_handshake(struct stack *stack, struct flow *flow, const struct segment *segment);
/* Handles a SYN for a flow in TIME-WAIT. Returns false if the SYN is to be challenged. */
bool reopen(struct stack *stack, struct flow *flow, const struct segment *segment);

/* output.c */
void send_ack(struct stack *stack, struct flow *flow);
void send_reset(struct stack *stack, struct flow *flow);
/* Draws an ACK, and puts no data at risk. Returns false if no frame buffer is free. */
bool send_empty_probe(struct stack *stack, struct flow *flow);
/* Sends whatever the peer's window allows, however little, or else a zero-window probe. */
void send_probe(struct stack *stack, struct flow *flow);
/* Answers a segment without using a flow. Fills in the reply's endpoints. */
void send_reply(struct stack *stack, const struct segment *segment, struct segment reply);
void reply_with_reset(struct stack *stack, const struct segment *segment);
/* How far the receive window's right edge can advance, or 0 if too little to advertise. */
uint32_t window_gain(const struct flow *flow);

/* path.c */
/* Sets the flow's MSS from what the peer, the path and the link allow. */
void path_fit_mss(const struct stack *stack, struct flow *flow);
/* Brings the stack and its flows up to date with the link's MTU and MAC. */
void path_read_link(struct stack *stack);
/* Returns whether the flow now sends to another MAC. */
bool path_find_next_hop(struct stack *stack, struct flow *flow);
/* Checks for a new MTU or next hop, after `silences` unanswered timeouts in a row. */
void path_on_silence(struct stack *stack, struct flow *flow, uint32_t silences);
void path_forget_mtu(struct stack *stack, struct flow *flow);

/* keepalive.c */
void keepalive_start(struct stack *stack, struct flow *flow);
void keepalive_expire(struct stack *stack, struct flow *flow);

/* wrap.c */
void wrap_start(const struct stack *stack, struct flow *flow);
/* Called before a flow without timestamps sends a segment. May start TIMER_WRAP. */
void wrap_count_laps(struct stack *stack, struct flow *flow);

/* recovery.c */
void recovery_start(struct flow *flow);
/* How many bytes congestion control allows in flight. */
uint32_t recovery_window(const struct flow *flow);
void recovery_before_sending(struct stack *stack, struct flow *flow);
void recovery_on_send(struct stack *stack, struct flow *flow, uint32_t seq);
void recovery_on_ack(struct stack *stack, struct flow *flow, uint32_t acked);
void recovery_on_duplicate(struct stack *stack, struct flow *flow);
void recovery_on_timeout(struct flow *flow);
/* Rewinds to send everything in flight again, because the segments were too big for the path. */
void recovery_on_smaller_mss(struct flow *flow);
