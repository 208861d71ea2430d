/* What to send: data within both windows, acknowledgements, probes and resets. */
#include "netstack/tcp/flow.h"

static uint8_t *claim_frame(const struct stack *stack)
{
	return stack->config.hooks->frame(stack->config.context);
}

static void send_frame(struct stack *stack, uint8_t *frame, struct segment *segment,
                       const struct endpoint *peer, uint16_t own_port)
{
	segment->from = stack->config.own;
	segment->from.port = own_port;
	segment->to = *peer;
	stack->counters.resets_sent += !!(segment->flags & SEG_RST);
	stack->config.hooks->send(stack->config.context,
	                          segment_build(frame, segment, stack->ip_id++));
}

void send_reply(struct stack *stack, const struct segment *segment, struct segment reply)
{
	uint8_t *frame = claim_frame(stack);

	if (frame)
		send_frame(stack, frame, &reply, &segment->from, segment->to.port);
}

void reply_with_reset(struct stack *stack, const struct segment *segment)
{
	struct segment reset = {.seq = segment->ack, .flags = SEG_RST};

	if (!(segment->flags & SEG_ACK))
		reset = (struct segment){.ack = segment->seq + segment_span(segment),
		                         .flags = SEG_RST | SEG_ACK};
	reset.has_timestamps = segment->has_timestamps;
	reset.ts_ecr = segment->ts_val;
	if (!(segment->flags & SEG_RST))
		send_reply(stack, segment, reset);
}

/* RFC 9293, 3.8.6.2.2: the window's right edge moves by a segment or more, or not at all. */
uint32_t window_gain(const struct flow *flow)
{
	uint32_t edge = flow->rcv_read + (flow->rcv_scale ? FLOW_BUFFER : UINT16_MAX);

	if (is_before(edge, flow->rcv_edge + flow->mss) || timer_runs(flow, TIMER_WRAP))
		return 0;
	return edge - flow->rcv_edge;
}

/* Sends one segment, which acknowledges all input. Returns false if no frame buffer is free. */
static bool transmit(struct stack *stack, struct flow *flow, uint32_t seq, uint32_t len,
                     uint8_t flags)
{
	uint8_t *frame = claim_frame(stack);
	struct segment segment = {
		.seq = seq,
		.ack = flow->rcv_nxt,
		.flags = flags,
		.has_timestamps = flow->has_timestamps,
		.may_fragment = flow->may_fragment,
		.ts_val = stack->now_ms + flow->ts_offset,
		.ts_ecr = flow->ts_recent,
		.len = len,
	};

	if (!frame)
		return false;
	if (flags & SEG_SYN) {
		segment.window = UINT16_MAX;
		segment.mss = stack->config.mss;
		segment.has_scale = flow->rcv_scale != 0;
		segment.scale = flow->rcv_scale;
	} else {
		if (!flow->has_timestamps)
			wrap_count_laps(stack, flow);
		flow->rcv_edge += window_gain(flow);
		segment.window = (flow->rcv_edge - flow->rcv_nxt) >> flow->rcv_scale;
		stack->counters.zero_windows += segment.window == 0;
	}
	if (len > 0)
		bytes_copy(&flow->sending, seq, frame + segment_data_offset(&segment), len);
	send_frame(stack, frame, &segment, &flow->peer, flow->own_port);
	flow->rcv_acked = flow->rcv_nxt;
	flow->ack_now = false;
	timer_stop(flow, TIMER_ACK);
	return true;
}

/* The sequence number for a segment without data: snd_max, or less if the peer's window shrank. */
static uint32_t bare_seq(const struct flow *flow)
{
	if (is_handshaking(flow))
		return flow->snd_end;
	return flow->snd_una + min_u32(flight_size(flow), flow->snd_wnd);
}

void send_ack(struct stack *stack, struct flow *flow)
{
	if (transmit(stack, flow, bare_seq(flow), 0, SEG_ACK))
		return;
	flow->ack_now = true;
	output_soon(stack, flow);
}

void send_reset(struct stack *stack, struct flow *flow)
{
	transmit(stack, flow, bare_seq(flow), 0, SEG_RST | SEG_ACK);
}

static uint32_t written_from(const struct flow *flow, uint32_t seq)
{
	return is_before(seq, flow->snd_end) ? flow->snd_end - seq : 0;
}

static bool is_fin_at(const struct flow *flow, uint32_t seq)
{
	return owes_fin(flow) && seq == flow->snd_end;
}

/* Sends a segment that occupies sequence numbers: a SYN, or data and perhaps the FIN. */
static bool send_stretch(struct stack *stack, struct flow *flow, uint32_t seq, uint32_t len)
{
	uint8_t flags = flow->state == SYN_SENT ? 0 : SEG_ACK;
	uint32_t end = seq + len;

	if (len > 0 && end == flow->snd_end)
		flags |= SEG_PSH;
	if (is_handshaking(flow) || is_fin_at(flow, end)) {
		flags |= is_handshaking(flow) ? SEG_SYN : SEG_FIN;
		end++;
	}
	if (!transmit(stack, flow, seq, len, flags))
		return false;
	recovery_on_send(stack, flow, seq);
	if (is_before(flow->snd_nxt, end))
		flow->snd_nxt = end;
	if (is_before(flow->snd_max, end))
		flow->snd_max = end;
	timer_stop(flow, TIMER_PERSIST);
	flow->probe_backoff = 0;
	return true;
}

static uint32_t next_len(const struct flow *flow)
{
	uint32_t window = min_u32(flow->snd_wnd, recovery_window(flow));
	uint32_t used = flow->snd_nxt - flow->snd_una;

	if (used >= window || timer_runs(flow, TIMER_WRAP))
		return 0;
	return min_u32(min_u32(window - used, flow->mss), written_from(flow, flow->snd_nxt));
}

/* RFC 9293, 3.8.6.2.1, without Nagle's rule: the end of what was written always leaves at once. */
static bool is_worth_sending(const struct flow *flow, uint32_t len)
{
	if (len == 0)
		return is_fin_at(flow, flow->snd_nxt);
	return len == flow->mss || len == written_from(flow, flow->snd_nxt) ||
	       len >= flow->snd_wnd_max / 2;
}

static void start_persisting(struct stack *stack, struct flow *flow)
{
	uint32_t delay_ms = min_u32(flow->rto_ms << flow->probe_backoff, rto_limit_ms(flow));

	/* Data in flight needs no probe: its ACK or its timeout resumes sending. */
	if (flow->snd_nxt != flow->snd_una || written_from(flow, flow->snd_nxt) == 0 ||
	    timer_runs(flow, TIMER_PERSIST))
		return;
	timer_stop(flow, TIMER_RETRANSMIT);
	timer_start(stack, flow, TIMER_PERSIST, delay_ms);
	flow->probe_backoff += delay_ms < rto_limit_ms(flow);
}

/* A peer must answer a segment with an old sequence number. */
bool send_empty_probe(struct stack *stack, struct flow *flow)
{
	return transmit(stack, flow, flow->snd_una - 1, 0, SEG_ACK);
}

void send_probe(struct stack *stack, struct flow *flow)
{
	uint32_t len = next_len(flow);

	if (len > 0)
		send_stretch(stack, flow, flow->snd_nxt, len);
	else if (send_empty_probe(stack, flow))
		stack->counters.window_probes++;
	output_soon(stack, flow);
}

static bool send_data(struct stack *stack, struct flow *flow)
{
	uint32_t first_len = min_u32(written_from(flow, flow->snd_una), flow->mss);

	if (flow->resend_first &&
	    !send_stretch(stack, flow, flow->snd_una, min_u32(first_len, flight_size(flow))))
		return false;
	flow->resend_first = false;
	recovery_before_sending(stack, flow);
	for (uint32_t len = next_len(flow); is_worth_sending(flow, len); len = next_len(flow))
		if (!send_stretch(stack, flow, flow->snd_nxt, len))
			return false;
	start_persisting(stack, flow);
	return true;
}

/* Returns false if frame buffers ran out. */
static bool flow_output(struct stack *stack, struct flow *flow)
{
	if (is_handshaking(flow))
		return flow->snd_nxt != flow->snd_una ||
		       send_stretch(stack, flow, flow->snd_una, 0);
	return send_data(stack, flow) &&
	       (!flow->ack_now || transmit(stack, flow, bare_seq(flow), 0, SEG_ACK));
}

bool stack_flush(struct stack *stack)
{
	struct flow *flow;

	while ((flow = TAILQ_FIRST(&stack->pending))) {
		TAILQ_REMOVE(&stack->pending, flow, pending_link);
		flow->is_pending = false;
		if (!flow_output(stack, flow)) {
			output_soon(stack, flow);
			return false;
		}
	}
	return true;
}
