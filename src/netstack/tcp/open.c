/*
 * Opens connections: initial sequence numbers, the handshake, SYN cookies and reuse of TIME-WAIT.
 *
 * A SYN to a listening port normally creates a half-open flow. The handshake's final ACK moves that
 * flow to the backlog, where it waits for flow_accept(). While the backlog is full, SYNs and final
 * ACKs are ignored, and the client retransmits. flow_connect() is the active open, which the
 * benchmark's packet client and the tests use.
 *
 * When the half-open flows reach their limit, as under a SYN flood, the stack answers with a cookie
 * and keeps no state. The cookie is our initial sequence number: a keyed hash of the peer's
 * address, the ports, the peer's own initial number and the time, with an index into `cookie_mss`
 * in its low two bits. An ACK that returns a valid cookie creates the flow directly in the backlog.
 *
 * Initial sequence numbers follow RFC 6528: a keyed hash of the addresses and ports, plus a clock.
 * They cannot be guessed, yet they advance from one connection to the next on the same ports.
 * reopen() decides when a new SYN may replace a flow in TIME-WAIT.
 */
#include "base/system.h"
#include "netstack/tcp/flow.h"

enum {
	/* RFC 6528's clock ticks every 4 us. */
	ISS_TICKS_PER_MS = 250,
	/* A cookie is valid in the period in which it was made, and in the next. */
	COOKIE_PERIOD_MS = 1 << 16,
	COOKIE_MSS_MASK = 3,
};

/* The MSS values that a cookie can encode. It has no room for a window scale, so none is used. */
static const uint16_t cookie_mss[COOKIE_MSS_MASK + 1] = {MSS_MIN, MSS_DEFAULT, 1200, STACK_MSS_MAX};

enum hash_use {
	HASH_ISS,
	HASH_COOKIE,
	HASH_TIMESTAMPS,
};

static uint32_t hash_ports(const struct stack *stack, enum hash_use use,
                           const struct endpoint *peer, uint16_t own_port)
{
	const uint32_t words[] = {use, stack->config.own.ip, own_port, peer->ip, peer->port};

	return (uint32_t)keyed_hash(stack, words, sizeof(words));
}

static uint32_t choose_iss(const struct stack *stack, const struct endpoint *peer,
                           uint16_t own_port)
{
	return hash_ports(stack, HASH_ISS, peer, own_port) + stack->now_ms * ISS_TICKS_PER_MS;
}

/* The offset hides our uptime. It is constant for an address and ports, as RFC 6191 needs. */
static uint32_t choose_ts_offset(const struct stack *stack, const struct endpoint *peer,
                                 uint16_t own_port)
{
	return hash_ports(stack, HASH_TIMESTAMPS, peer, own_port);
}

static uint32_t make_cookie(const struct stack *stack, const struct segment *segment, uint32_t irs,
                            uint32_t time_ms, uint32_t mss_index)
{
	const uint32_t words[] = {
		HASH_COOKIE, segment->to.port,           segment->from.ip, segment->from.port,
		irs,         time_ms / COOKIE_PERIOD_MS, mss_index,
	};

	return ((uint32_t)keyed_hash(stack, words, sizeof(words)) & ~COOKIE_MSS_MASK) | mss_index;
}

static uint16_t offered_mss(const struct segment *syn)
{
	return syn->mss ? max_u32(syn->mss, MSS_MIN) : MSS_DEFAULT;
}

static void set_iss(struct flow *flow, uint32_t iss)
{
	flow->snd_una = flow->snd_nxt = flow->snd_max = iss;
	flow->snd_end = iss + 1;
}

static void take_syn(const struct stack *stack, struct flow *flow, const struct segment *syn)
{
	/* Data on a SYN is not acknowledged, so the peer sends it again. */
	flow->rcv_nxt = flow->rcv_read = flow->rcv_acked = syn->seq + 1;
	flow->rcv_edge = flow->rcv_nxt + UINT16_MAX;
	flow->has_timestamps = syn->has_timestamps;
	flow->ts_offset = choose_ts_offset(stack, &flow->peer, flow->own_port);
	take_timestamp(stack, flow, syn);
	flow->peer_mss = offered_mss(syn);
	path_fit_mss(stack, flow);
	flow->snd_scale = syn->has_scale ? syn->scale : 0;
	flow->rcv_scale = syn->has_scale ? OWN_SCALE : 0;
}

static void establish(struct stack *stack, struct flow *flow, const struct segment *segment)
{
	flow->state = ESTABLISHED;
	flow->snd_una = flow->snd_nxt = flow->snd_max = flow->snd_end;
	/* A SYN's window is never scaled. */
	flow->snd_wnd = segment->window << (segment->flags & SEG_SYN ? 0 : flow->snd_scale);
	flow->snd_wnd_max = min_u32(flow->snd_wnd, FLOW_BUFFER);
	flow->snd_wl1 = segment->seq;
	flow->snd_wl2 = segment->ack;
	wrap_start(stack, flow);
	keepalive_start(stack, flow);
	recovery_start(flow);
	recovery_on_ack(stack, flow, 0);
}

static bool is_listening(const struct stack *stack, uint16_t port)
{
	for (size_t i = 0; i < ARRAY_LEN(stack->config.ports); i++)
		if (port && stack->config.ports[i] == port)
			return true;
	return false;
}

/* A client that finds the backlog full gets no answer, and retransmits. */
static bool backlog_has_room(struct stack *stack)
{
	bool has_room = stack->group_sizes[GROUP_BACKLOG] < stack->config.limits.backlog;

	stack->counters.backlog_drops += !has_room;
	return has_room;
}

static void send_cookie(struct stack *stack, const struct segment *syn)
{
	uint32_t index = COOKIE_MSS_MASK;

	while (index > 0 && cookie_mss[index] > min_u32(offered_mss(syn), stack->config.mss))
		index--;
	stack->has_sent_cookies = true;
	stack->cookie_ms = stack->now_ms;
	stack->counters.cookies_sent++;
	send_reply(
		stack, syn,
		(struct segment){
			.seq = make_cookie(stack, syn, syn->seq, stack->now_ms, index),
			.ack = syn->seq + 1,
			.flags = SEG_SYN | SEG_ACK,
			.window = UINT16_MAX,
			.mss = stack->config.mss,
			.has_timestamps = syn->has_timestamps,
			.ts_val = stack->now_ms + choose_ts_offset(stack, &syn->from, syn->to.port),
			.ts_ecr = syn->ts_val,
		});
}

static void answer_syn(struct stack *stack, const struct segment *syn, uint32_t iss)
{
	struct flow *flow;

	if (!backlog_has_room(stack))
		return;
	path_read_link(stack);
	if (stack->group_sizes[GROUP_HALF_OPEN] == stack->config.limits.half_open) {
		send_cookie(stack, syn);
		return;
	}
	flow = flow_create(stack, &syn->from, syn->to.port, GROUP_HALF_OPEN);
	flow->state = SYN_RECEIVED;
	set_iss(flow, iss);
	take_syn(stack, flow, syn);
	output_soon(stack, flow);
}

/* Whether a cookie that we sent may still be valid. If not, no ACK is tested as a cookie. */
static bool has_cookies_out(struct stack *stack)
{
	if (stack->now_ms - stack->cookie_ms >= 2 * COOKIE_PERIOD_MS)
		stack->has_sent_cookies = false;
	return stack->has_sent_cookies;
}

/*
 * Creates a flow if the ACK returns a valid cookie. A mismatch gets no reset, because it may be the
 * second segment of a real client whose first was lost.
 */
static void take_cookie(struct stack *stack, const struct segment *segment)
{
	uint32_t cookie = segment->ack - 1;
	uint32_t index = cookie & COOKIE_MSS_MASK;
	/* The client sends timestamps now only if both SYNs had them. */
	struct segment syn = {
		.seq = segment->seq - 1,
		.mss = cookie_mss[index],
		.has_timestamps = segment->has_timestamps,
		.ts_val = segment->ts_val,
	};
	struct flow *flow;

	if (cookie != make_cookie(stack, segment, syn.seq, stack->now_ms, index) &&
	    cookie != make_cookie(stack, segment, syn.seq, stack->now_ms - COOKIE_PERIOD_MS, index))
		return;
	if (!backlog_has_room(stack))
		return;
	/* A repeated SYN may have got a cookie and then a flow. The client chose the cookie. */
	if ((flow = flow_find(stack, &segment->from, segment->to.port)))
		flow_end(stack, flow, 0);
	stack->counters.cookies_taken++;
	flow = flow_create(stack, &segment->from, segment->to.port, GROUP_BACKLOG);
	set_iss(flow, cookie);
	take_syn(stack, flow, &syn);
	establish(stack, flow, segment);
	stack_input(stack, segment);
}

static uint8_t control_bits(const struct segment *segment)
{
	return segment->flags & (SEG_SYN | SEG_ACK | SEG_RST);
}

void input_without_flow(struct stack *stack, const struct segment *segment)
{
	bool listening = is_listening(stack, segment->to.port);

	if (listening && control_bits(segment) == SEG_SYN)
		answer_syn(stack, segment, choose_iss(stack, &segment->from, segment->to.port));
	else if (listening && control_bits(segment) == SEG_ACK && has_cookies_out(stack))
		take_cookie(stack, segment);
	else if (!listening || (segment->flags & SEG_ACK))
		reply_with_reset(stack, segment);
}

/* RFC 6191, 2: whether a SYN is provably later than everything of the flow in TIME-WAIT. */
static bool is_later_syn(const struct flow *flow, const struct segment *syn)
{
	if (syn->has_timestamps && !flow->has_timestamps)
		return true;
	if (syn->has_timestamps && syn->ts_val != flow->ts_recent)
		return is_before(flow->ts_recent, syn->ts_val);
	return !is_before(syn->seq, flow->rcv_nxt);
}

/*
 * A SYN that is not provably later may be an old duplicate. It may also come from a client whose
 * last upload outran its sequence clock, or from another host behind the same NAT. So such a SYN
 * gets a challenge ACK. A client that is really connecting answers with a reset and repeats its SYN
 * (RFC 9293, 3.5.1), and the repeated SYN is accepted.
 *
 * The new flow's sequence numbers start a whole window past the old flow's. The client's old
 * segments therefore acknowledge nothing plausible, and are refused even if their own sequence
 * numbers fit the new flow.
 */
bool reopen(struct stack *stack, struct flow *flow, const struct segment *segment)
{
	uint32_t iss = choose_iss(stack, &segment->from, segment->to.port);
	uint32_t past_old = flow->snd_max + FLOW_BUFFER;

	if (control_bits(segment) != SEG_SYN)
		return false;
	if (flow->reuse != REUSE_CONFIRMED && !is_later_syn(flow, segment)) {
		flow->reuse = REUSE_CHALLENGED;
		return false;
	}
	if (!is_listening(stack, segment->to.port)) {
		reply_with_reset(stack, segment);
		return true;
	}
	flow_end(stack, flow, 0);
	answer_syn(stack, segment, is_before(iss, past_old) ? past_old : iss);
	return true;
}

bool complete_handshake(struct stack *stack, struct flow *flow, const struct segment *segment)
{
	if (segment->ack != flow->snd_end) {
		input_without_flow(stack, segment);
		return false;
	}
	if (!backlog_has_room(stack))
		return false;
	/* A middlebox may have taken the option out of our SYN-ACK. */
	flow->has_timestamps &= segment->has_timestamps;
	path_fit_mss(stack, flow);
	flow_regroup(stack, flow, GROUP_BACKLOG);
	establish(stack, flow, segment);
	return true;
}

bool stack_expects(const struct stack *stack, const struct segment *segment)
{
	const struct flow *flow = flow_find(stack, &segment->from, segment->to.port);

	if (control_bits(segment) == SEG_SYN)
		return true;
	/* A SYN that was sent twice, or a port that is reused, can leave a flow in two stacks. */
	if (!flow)
		return false;
	if (!(segment->flags & SEG_ACK))
		return is_in_window(flow, segment->seq);
	return is_handshaking(flow) ? segment->ack == flow->snd_end
	                            : is_plausible_ack(flow, segment->ack);
}

struct flow *flow_connect(struct stack *stack, uint16_t own_port, const struct endpoint *peer,
                          void *owner)
{
	struct flow *flow;

	if (stack->group_sizes[GROUP_OWNED] == stack->config.limits.owned ||
	    flow_find(stack, peer, own_port))
		return NULL;
	path_read_link(stack);
	flow = flow_create(stack, peer, own_port, GROUP_OWNED);
	flow->state = SYN_SENT;
	flow->owner = owner;
	flow->rcv_scale = OWN_SCALE;
	flow->has_timestamps = true;
	flow->ts_offset = choose_ts_offset(stack, peer, own_port);
	set_iss(flow, choose_iss(stack, peer, own_port));
	output_soon(stack, flow);
	return flow;
}

void input_in_syn_sent(struct stack *stack, struct flow *flow, const struct segment *segment)
{
	if (!(segment->flags & SEG_ACK))
		return;
	if (segment->ack != flow->snd_end) {
		reply_with_reset(stack, segment);
	} else if (segment->flags & SEG_RST) {
		flow_end(stack, flow, ECONNREFUSED);
	} else if (segment->flags & SEG_SYN) {
		take_syn(stack, flow, segment);
		establish(stack, flow, segment);
		flow->ack_now = true;
		output_soon(stack, flow);
		notify(stack, flow, FLOW_WRITABLE);
	}
}
