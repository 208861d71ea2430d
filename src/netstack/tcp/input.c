/*
 * Processes an arriving segment, as in RFC 9293, 3.10.7.4, with the checks of RFC 5961 and 7323.
 *
 * stack_input() finds the flow, and hands segments without a flow, or for a flow in SYN-SENT, to
 * open.c. input_to_flow() is the outline of the rest: a reset, a SYN, the timestamp (PAWS), the
 * sequence number, the acknowledgement and window, and finally the data and FIN, which the RFC
 * calls the segment's text.
 *
 * Anyone can forge a segment. A reset ends a flow only if its sequence number is exactly rcv_nxt.
 * Most other suspicious segments draw a rate-limited challenge ACK, which a real peer can act on
 * and a blind attacker never sees. Replies go to the MAC that the peer's segments come from, so the
 * flow takes a new MAC only from a segment that shows knowledge of the flow's sequence numbers.
 *
 * In-order data is first offered to the flow's owner while still in its Ethernet frame. Only what
 * the owner leaves, and what arrives out of order, is copied into the receive queue (bytes.c). An
 * ACK goes out at once for a hole, a drop, a full window or two segments' worth of data. Otherwise
 * it waits up to ACK_DELAY_MS, so that a reply can carry it.
 */
#include "netstack/tcp/flow.h"

static void challenge(struct stack *stack, struct flow *flow, const struct segment *segment)
{
	if (stack->now_ms - flow->challenged_ms < CHALLENGE_INTERVAL_MS)
		return;
	flow->challenged_ms = stack->now_ms;
	stack->counters.challenge_acks++;
	/* The segment may be forged, so a new source MAC only prompts a look-up of the next hop. */
	if (flow->state != SYN_RECEIVED && memcmp(segment->from.mac, flow->peer.mac, MAC_LEN) != 0)
		path_find_next_hop(stack, flow);
	send_ack(stack, flow);
}

static bool is_acceptable(const struct flow *flow, const struct segment *segment)
{
	return is_in_window(flow, segment->seq) ||
	       flow->rcv_nxt - segment->seq < segment_span(segment);
}

static void answer_unacceptable(struct stack *stack, struct flow *flow,
                                const struct segment *segment)
{
	/* Two ends that disagree would otherwise answer each other's bare ACKs for ever. */
	if (segment_span(segment) == 0)
		challenge(stack, flow, segment);
	else
		send_ack(stack, flow);
}

static bool has_outdated_timestamp(const struct stack *stack, const struct flow *flow)
{
	return stack->now_ms - flow->ts_recent_ms > TIMESTAMP_VALID_MS;
}

/* PAWS (RFC 7323, 5.3). Returns whether the segment is recent enough to be processed. */
static bool check_timestamp(struct stack *stack, struct flow *flow, const struct segment *segment)
{
	if (!flow->has_timestamps)
		return true;
	if (segment->has_timestamps ? !is_before(segment->ts_val, flow->ts_recent) ||
	                                      has_outdated_timestamp(stack, flow)
	                            : flow->state == SYN_RECEIVED)
		return true;
	stack->counters.old_duplicates++;
	/* RFC 7323, 3.2: a segment that lacks the agreed option is dropped in silence. */
	if (segment->has_timestamps)
		answer_unacceptable(stack, flow, segment);
	return false;
}

/* Whether this is the real peer's retransmission or probe: both of its numbers fit the flow. */
static bool is_repeated_by_peer(const struct flow *flow, const struct segment *segment)
{
	return flow->rcv_nxt - segment->seq <= FLOW_BUFFER && (segment->flags & SEG_ACK) &&
	       is_between(flow->snd_una, segment->ack, flow->snd_max);
}

static void refuse(struct stack *stack, struct flow *flow, const struct segment *segment)
{
	/* The peer missed an ACK, which may have gone to a router that is no longer there. */
	if (is_repeated_by_peer(flow, segment))
		flow->peer = segment->from;
	if (flow->state == TIME_WAIT && (segment->flags & SEG_FIN) &&
	    segment->seq + segment_span(segment) == flow->rcv_nxt)
		timer_start(stack, flow, TIMER_END, TIME_WAIT_MS);
	answer_unacceptable(stack, flow, segment);
}

static void take_reset(struct stack *stack, struct flow *flow, const struct segment *segment)
{
	/* RFC 1337: a reset must not cut TIME-WAIT short. */
	if (flow->state == TIME_WAIT) {
		if (flow->reuse == REUSE_CHALLENGED && segment->seq == flow->rcv_nxt)
			flow->reuse = REUSE_CONFIRMED;
	} else if (segment->seq == flow->rcv_nxt) {
		flow_end(stack, flow, ECONNRESET);
	} else if (is_in_window(flow, segment->seq)) {
		challenge(stack, flow, segment);
	}
}

static void take_repeated_syn(struct stack *stack, struct flow *flow, const struct segment *segment)
{
	if (flow->state == SYN_RECEIVED && segment->seq + 1 == flow->rcv_nxt) {
		flow->peer = segment->from;
		if (segment->has_timestamps && is_before(flow->ts_recent, segment->ts_val))
			take_timestamp(stack, flow, segment);
		flow->snd_nxt = flow->snd_una;
		output_soon(stack, flow);
	} else if (flow->state != TIME_WAIT || !reopen(stack, flow, segment)) {
		challenge(stack, flow, segment);
	}
}

static void enter_time_wait(struct stack *stack, struct flow *flow)
{
	flow->state = TIME_WAIT;
	timer_start(stack, flow, TIMER_END, TIME_WAIT_MS);
}

static void take_ack_of_fin(struct stack *stack, struct flow *flow)
{
	if (flow->group == GROUP_CLOSING)
		flow_regroup(stack, flow, GROUP_LINGERING);
	if (flow->state == FIN_WAIT_1)
		flow->state = FIN_WAIT_2;
	else if (flow->state == CLOSING)
		enter_time_wait(stack, flow);
	else
		flow_end(stack, flow, 0);
}

static void take_new_ack(struct stack *stack, struct flow *flow, uint32_t ack)
{
	uint32_t acked = ack - flow->snd_una;

	flow->snd_una = ack;
	if (is_before(flow->snd_nxt, ack))
		flow->snd_nxt = ack;
	bytes_drop_before(&stack->send_chunks, &flow->sending, ack);
	recovery_on_ack(stack, flow, acked);
	/*
	 * Progress renews an orphan's time and moves it to the back of its group. A slow reader
	 * thus gets all its bytes, and a stalled reader is dropped first at the limit on orphans.
	 */
	if (flow->group == GROUP_CLOSING) {
		timer_start(stack, flow, TIMER_END, ORPHAN_MS);
		flow_regroup(stack, flow, GROUP_CLOSING);
	}
	if (flow->write_blocked && flow->snd_end - ack <= FLOW_BUFFER / 2) {
		flow->write_blocked = false;
		notify(stack, flow, FLOW_WRITABLE);
	}
}

static void take_window(struct flow *flow, const struct segment *segment, uint32_t window)
{
	/* A peer that answers with a closed window is alive, and may keep it closed for ever. */
	if (window == 0 || flight_size(flow) == 0)
		flow->retries = 0;
	/* An older segment's window is stale, unless the segment acknowledges more. */
	if (is_before(segment->seq, flow->snd_wl1) && segment->ack == flow->snd_wl2)
		return;
	flow->snd_wnd = window;
	flow->snd_wnd_max = min_u32(max_u32(flow->snd_wnd_max, window), FLOW_BUFFER);
	flow->snd_wl1 = segment->seq;
	flow->snd_wl2 = segment->ack;
}

/* Processes the ACK and the window. Returns whether to go on to the segment's data. */
static bool take_ack(struct stack *stack, struct flow *flow, const struct segment *segment)
{
	uint32_t window = (uint32_t)segment->window << flow->snd_scale;

	if (!is_plausible_ack(flow, segment->ack)) {
		challenge(stack, flow, segment);
		return false;
	}
	/* RFC 7323, 4.3: we echo the earliest segment that we have not acknowledged yet. */
	if (!is_before(flow->rcv_acked, segment->seq))
		take_timestamp(stack, flow, segment);
	if (is_before(segment->ack, flow->snd_una))
		return true;
	keepalive_hear(stack, flow);
	/* Reply to the segment's source MAC, since the router in front of us may have changed. */
	flow->peer = segment->from;
	if (segment->ack != flow->snd_una)
		take_new_ack(stack, flow, segment->ack);
	else if (flight_size(flow) > 0 && segment_span(segment) == 0 && window == flow->snd_wnd &&
	         window > 0)
		recovery_on_duplicate(stack, flow);
	take_window(flow, segment, window);
	if (owes_fin(flow) && flow->snd_una == flow->snd_end + 1)
		take_ack_of_fin(stack, flow);
	else if (owes_fin(flow) || flow->snd_nxt != flow->snd_end || flow->resend_first)
		output_soon(stack, flow);
	return flow->state != CLOSED;
}

/* Offers in-order bytes to the owner and queues the rest. Returns how many were kept in all. */
static uint32_t take_next_bytes(struct stack *stack, struct flow *flow, const uint8_t *data,
                                uint32_t len)
{
	const struct stack_config *config = &stack->config;
	struct chunk_pool *pool = &stack->receive_chunks;
	uint32_t taken = 0;
	uint32_t stored;

	if (unread_len(flow) == 0 && flow->group == GROUP_OWNED && config->hooks->offer) {
		taken = config->hooks->offer(config->context, flow->owner, data, len);
		flow->rcv_read += taken;
		bytes_drop_before(pool, &flow->received, flow->rcv_read);
	}
	if (taken == len)
		return len;
	stored = bytes_store(pool, &flow->received, flow->rcv_nxt + taken, data + taken,
	                     len - taken);
	/* Out-of-order bytes were never acknowledged, so drop them to make room for these. */
	if (stored == 0 && flow->rcv_read == flow->rcv_nxt + taken) {
		bytes_clear(pool, &flow->received);
		stored = bytes_store(pool, &flow->received, flow->rcv_read, data + taken,
		                     len - taken);
	}
	return taken + stored;
}

/* Returns whether the peer needs an acknowledgement at once. */
static bool take_data(struct stack *stack, struct flow *flow, const struct segment *segment)
{
	uint32_t old = is_before(segment->seq, flow->rcv_nxt) ? flow->rcv_nxt - segment->seq : 0;
	uint32_t seq = segment->seq + old;
	uint32_t len = min_u32(segment->len - old, flow->rcv_edge - seq);
	const uint8_t *data = segment->data + old;
	const struct chunk *last = flow->received.last;
	bool had_hole = last && is_before(flow->rcv_nxt, last->seq);
	uint32_t kept;

	if (len == 0)
		return true;
	if (seq != flow->rcv_nxt) {
		stack->counters.out_of_order++;
		stack->counters.memory_drops +=
			bytes_store(&stack->receive_chunks, &flow->received, seq, data, len) < len;
		return true;
	}
	kept = take_next_bytes(stack, flow, data, len);
	stack->counters.memory_drops += kept < len;
	flow->rcv_nxt += kept;
	if (had_hole)
		flow->rcv_nxt = bytes_next_hole(&flow->received, flow->rcv_nxt);
	if (unread_len(flow) > 0)
		notify(stack, flow, FLOW_READABLE);
	return had_hole || kept < segment->len || flow->rcv_nxt == flow->rcv_edge ||
	       flow->rcv_nxt - flow->rcv_acked >= 2U * flow->mss;
}

static void take_fin(struct stack *stack, struct flow *flow)
{
	flow->fin_taken = true;
	if (flow->rcv_nxt++ == flow->rcv_edge)
		flow->rcv_edge++;
	if (flow->state == ESTABLISHED)
		flow->state = CLOSE_WAIT;
	else if (flow->state == FIN_WAIT_1)
		flow->state = CLOSING;
	else
		enter_time_wait(stack, flow);
	/* The owner may close in this turn, and then our FIN carries the acknowledgement. */
	flow->ack_now = true;
	output_soon(stack, flow);
	notify(stack, flow, FLOW_READABLE);
}

static void take_text(struct stack *stack, struct flow *flow, const struct segment *segment)
{
	uint32_t end = segment->seq + segment->len;
	bool at_once;

	/* RFC 1122, 4.2.2.13: nobody will read new data for an orphan, so reset the peer. */
	if (flow->group >= GROUP_CLOSING && segment->len > 0 && is_before(flow->rcv_nxt, end)) {
		flow_abort(stack, flow, 0);
		return;
	}
	at_once = segment->len > 0 ? take_data(stack, flow, segment) : end != flow->rcv_nxt;
	if ((segment->flags & SEG_FIN) && is_in_window(flow, end)) {
		flow->fin_seen = true;
		flow->rcv_fin = end;
	}
	/* If data has gone past the recorded FIN, that FIN was not the peer's. */
	flow->fin_seen = flow->fin_seen && !is_before(flow->rcv_fin, flow->rcv_nxt);
	if (flow->fin_seen && flow->rcv_fin == flow->rcv_nxt)
		take_fin(stack, flow);
	else if (at_once)
		send_ack(stack, flow);
	else if (!timer_runs(flow, TIMER_ACK))
		timer_start(stack, flow, TIMER_ACK, ACK_DELAY_MS);
}

static void input_to_flow(struct stack *stack, struct flow *flow, const struct segment *segment)
{
	if (segment->flags & SEG_RST)
		take_reset(stack, flow, segment);
	else if (segment->flags & SEG_SYN)
		take_repeated_syn(stack, flow, segment);
	else if (!check_timestamp(stack, flow, segment))
		return;
	else if (!is_acceptable(flow, segment))
		refuse(stack, flow, segment);
	else if ((segment->flags & SEG_ACK) &&
	         (flow->state != SYN_RECEIVED || complete_handshake(stack, flow, segment)) &&
	         take_ack(stack, flow, segment) && segment_span(segment) > 0 && !flow->fin_taken)
		take_text(stack, flow, segment);
}

void stack_input(struct stack *stack, const struct segment *segment)
{
	struct flow *flow = flow_find(stack, &segment->from, segment->to.port);

	if (segment->to.ip != stack->config.own.ip)
		return;
	if (!flow)
		input_without_flow(stack, segment);
	else if (flow->state == SYN_SENT)
		input_in_syn_sent(stack, flow, segment);
	else
		input_to_flow(stack, flow, segment);
}
