/*
 * libFuzzer on TCP's input. The input is a list of actions: raw Ethernet frames, segments with
 * valid checksums and sequence numbers near a flow's own, ICMP errors, the application's calls, and
 * the passing of time. The link's MTU and next hop change as the input says. The stack's invariants
 * are checked after each action.
 */
#include <assert.h>
#include <stdlib.h>

#include "netstack/tcp/flow.h"

enum {
	PEERS = 4,
	OWN_PORT = 7070,
};

static struct fuzz {
	const uint8_t *input;
	size_t left;
	struct stack *stack;
	struct flow *owned[PEERS];
	uint32_t now_ms;
	uint32_t last_seq; /* the stack's latest, so that SYN cookies can be returned */
	uint8_t frame[STACK_FRAME_MAX];
} fuzz;

static const struct endpoint own = {0xc0000201, OWN_PORT, {2}};

static uint32_t take(size_t len)
{
	uint32_t value = 0;

	for (; len > 0 && fuzz.left > 0; len--, fuzz.left--)
		value = value << 8 | *fuzz.input++;
	return value;
}

/* Returns a number that is usually close to `base`. */
static uint32_t take_near(uint32_t base)
{
	uint32_t kind = take(1) % 4;

	return kind == 0 ? base : kind == 1 ? base + take(1) - 128 : base + take(kind == 2 ? 2 : 4);
}

static uint8_t *claim_frame(void *context)
{
	(void)context;
	return fuzz.now_ms % 16 == 15 ? NULL : fuzz.frame;
}

static void send_frame(void *context, uint32_t len)
{
	struct segment segment;

	(void)context;
	assert(len <= SEGMENT_HEADERS_LEN + (uint32_t)fuzz.stack->config.mss);
	assert(len <= STACK_FRAME_MAX && segment_parse(&segment, fuzz.frame, len) == SEGMENT_GOOD);
	fuzz.last_seq = segment.seq;
}

static void note_event(void *context, void *owner, enum flow_event event)
{
	(void)context;
	(void)event;
	assert(*(struct flow **)owner);
}

static uint32_t take_offer(void *context, void *owner, const uint8_t *data, uint32_t len)
{
	(void)context;
	(void)owner;
	(void)data;
	return min_u32(len, take(1) * 8);
}

static void read_link(void *context, uint16_t *mss, uint8_t *mac)
{
	(void)context;
	*mss = STACK_MSS_MAX - take(1) * 5;
	mac[1] = *mss % 2;
}

static bool find_next_hop(void *context, uint32_t ip, uint8_t *mac)
{
	(void)context;
	(void)ip;
	memset(mac, (int)take(1), MAC_LEN);
	return mac[0] > 0;
}

static void send_too_big(const struct endpoint *peer)
{
	const struct flow *flow = flow_find(fuzz.stack, peer, OWN_PORT);
	struct too_big message = {own, *peer, take_near(flow ? flow->snd_una : 0), 0};

	message.mtu = take(2) % 2000;
	stack_input_too_big(fuzz.stack, &message);
}

static void send_raw(void)
{
	uint32_t len = take(1);
	struct segment segment;
	struct too_big message;
	uint8_t *frame;

	len = min_u32(len, fuzz.left);
	frame = malloc(len + !len);
	memcpy(frame, fuzz.input, len);
	fuzz.input += len;
	fuzz.left -= len;
	/* A segment with a bad checksum has still been parsed, and is used as if it were valid. */
	segment.to.ip = 0;
	if (segment_parse(&segment, frame, len) != SEGMENT_MALFORMED && segment.to.ip)
		stack_input(fuzz.stack, &segment);
	if (too_big_parse(&message, frame, len))
		stack_input_too_big(fuzz.stack, &message);
	free(frame);
}

static void send_segment(const struct endpoint *peer)
{
	static const uint8_t data[STACK_MSS_MAX];
	const struct flow *flow = flow_find(fuzz.stack, peer, OWN_PORT);
	struct segment segment = {.from = *peer, .to = own, .data = data};

	segment.flags = take(1);
	segment.seq = take_near(flow ? flow->rcv_nxt : UINT32_MAX - 1);
	segment.ack = take_near(!flow         ? fuzz.last_seq + 1
	                        : take(1) % 2 ? flow->snd_una
	                                      : flow->snd_max);
	segment.has_timestamps = (flow && flow->has_timestamps) != (take(1) % 4 == 3);
	segment.ts_val = take_near(flow ? flow->ts_recent : 0);
	segment.window = take(2);
	segment.len = take(2) % sizeof(data);
	if (segment.flags & SEG_SYN) {
		segment.mss = take(2);
		segment.has_scale = segment.mss % 2;
		segment.scale = take(1) % (SCALE_MAX + 1);
	}
	stack_input(fuzz.stack, &segment);
}

static void act_as_owner(uint32_t action, struct flow **flow, const struct endpoint *peer)
{
	static uint8_t bytes[1 << 16];

	if (!*flow) {
		*flow = action ? flow_accept(fuzz.stack, flow)
		               : flow_connect(fuzz.stack, OWN_PORT, peer, flow);
	} else if (action == 0) {
		flow_read(fuzz.stack, *flow, bytes, 1 + take(2) % (sizeof(bytes) - 1));
	} else if (action == 1) {
		flow_write(fuzz.stack, *flow, bytes, take(2));
	} else if (action == 2) {
		flow_shutdown(fuzz.stack, *flow);
	} else {
		flow_close(fuzz.stack, *flow);
		*flow = NULL;
	}
}

static uint32_t check_queue(const struct byte_queue *queue)
{
	uint32_t count = 0;

	for (const struct chunk *chunk = queue->first; chunk; chunk = chunk->next, count++) {
		assert(chunk->len > 0 && chunk->len <= CHUNK_DATA);
		assert(chunk->next ? !is_before(chunk->next->seq, chunk->seq + chunk->len)
		                   : chunk == queue->last);
	}
	assert(count == queue->count);
	return count;
}

static void check_flow(const struct flow *flow)
{
	assert(is_between(flow->snd_una, flow->snd_nxt, flow->snd_max));
	assert(!is_before(flow->snd_end + 1, flow->snd_max));
	assert(is_between(flow->rcv_read, flow->rcv_nxt, flow->rcv_edge));
	assert(flow->rcv_edge - flow->rcv_read <= FLOW_BUFFER + 1);
	assert(!is_before(bytes_next_hole(&flow->received, flow->rcv_read),
	                  flow->rcv_read + unread_len(flow)));
	assert(is_handshaking(flow) || (flow->mss > 0 && flow->cwnd >= flow->mss));
	assert(!flow->timers || flow->alarm.is_set);
	/* A flow with unacknowledged data, or without an owner, must be pending or have a timer. */
	if (is_before(flow->snd_una, flow->snd_end + owes_fin(flow)))
		assert(flow->is_pending || timer_runs(flow, TIMER_RETRANSMIT) ||
		       timer_runs(flow, TIMER_PERSIST));
	assert(is_handshaking(flow) || timer_runs(flow, TIMER_KEEPALIVE));
	if (flow->group >= GROUP_CLOSING)
		assert(timer_runs(flow, TIMER_END));
}

static void check_stack(const struct stack *stack)
{
	uint32_t chunks = 0;

	for (const struct flow *flow = stack->flows; flow < stack->flows + stack->flows_touched;
	     flow++) {
		chunks += check_queue(&flow->sending) + check_queue(&flow->received);
		if (flow->state != CLOSED)
			check_flow(flow);
	}
	assert(chunks == stack_gauges(stack).chunks);
}

static void take_step(void)
{
	uint32_t step = take(1);
	uint32_t index = step / 16 % PEERS;
	const struct endpoint peer = {0xc0000202, 1 + index, {4}};

	if (step % 16 < 4)
		act_as_owner(step % 16, &fuzz.owned[index], &peer);
	else if (step % 16 == 4)
		send_raw();
	else if (step % 16 == 5)
		stack_tick(fuzz.stack, fuzz.now_ms += take(2));
	else if (step % 16 == 6)
		send_too_big(&peer);
	else
		send_segment(&peer);
	if (step & 128)
		stack_flush(fuzz.stack);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t len)
{
	static const struct stack_hooks hooks = {claim_frame, send_frame, note_event,
	                                         take_offer,  read_link,  find_next_hop};
	const struct stack_config config = {
		.own = own,
		.ports = {OWN_PORT},
		.mss = STACK_MSS_MAX,
		.limits = {2, 1, 1, 1, 16 * CHUNK_DATA},
		.keepalive = {.idle_ms = 60000, .interval_ms = 30000, .probes = 2},
		.secret = {1},
		.hooks = &hooks,
	};

	fuzz = (struct fuzz){.input = input, .left = len, .now_ms = -30000};
	fuzz.stack = stack_create(&config, fuzz.now_ms);
	while (fuzz.left > 0) {
		take_step();
		check_stack(fuzz.stack);
	}
	stack_destroy(fuzz.stack);
	return 0;
}
