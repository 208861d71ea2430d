#include "script.h"

#include <stdlib.h>

#include "base/system.h"

uint32_t distance_to_wrap;
bool with_timestamps;
struct script script;

static uint8_t byte_at(uint32_t seq)
{
	return (uint8_t)(seq * 7 + seq / 251);
}

static void check_bytes(const uint8_t *bytes, uint32_t seq, uint32_t len)
{
	for (uint32_t i = 0; i < len; i++)
		if (bytes[i] != byte_at(seq + i))
			fail_msg("byte %u is wrong", seq + i);
}

static uint8_t *claim_frame(void *context)
{
	(void)context;
	assert_true(script.sent - script.seen < OUTBOX);
	return script.frames_run_out ? NULL : script.outbox[script.sent % OUTBOX];
}

static void send_frame(void *context, uint32_t len)
{
	(void)context;
	script.lens[script.sent++ % OUTBOX] = len;
}

static void note_event(void *context, void *owner, enum flow_event event)
{
	assert_ptr_equal(owner, context);
	script.events |= event;
}

static uint32_t take_offer(void *context, void *owner, const uint8_t *data, uint32_t len)
{
	uint32_t taken = min_u32(len, script.appetite);

	assert_ptr_equal(owner, context);
	if (script.discards_offers) {
		script.read += len;
		return len;
	}
	check_bytes(data, 1 + script.read, taken);
	script.appetite -= taken;
	script.read += taken;
	return taken;
}

static void read_link(void *context, uint16_t *mss, uint8_t *mac)
{
	(void)context;
	if (script.link_mss)
		*mss = script.link_mss;
	if (script.link_mac[0])
		memcpy(mac, script.link_mac, MAC_LEN);
}

static bool find_next_hop(void *context, uint32_t ip, uint8_t *mac)
{
	(void)context;
	assert_int_equal(ip, script.peer.from.ip);
	script.next_hop_questions++;
	memcpy(mac, script.next_hop, MAC_LEN);
	return script.next_hop[0];
}

static void take_next(void)
{
	uint32_t index = script.seen++ % OUTBOX;

	assert_int_equal(segment_parse(&script.last, script.outbox[index], script.lens[index]),
	                 SEGMENT_GOOD);
}

static void create_stack(void)
{
	stack_destroy(script.stack);
	script.stack = stack_create(&script.config, script.now_ms);
	script.seen = script.sent;
}

/* The initial sequence number follows the clock, so set the clock to get the number we want. */
void restart(void)
{
	uint32_t missing;

	script.now_ms = 0;
	create_stack();
	peer_sends(SYN, 0, 0, 0);
	take_next();
	missing = -distance_to_wrap - script.last.seq;
	script.now_ms = missing / 250;
	script.iss = script.last.seq + script.now_ms * 250;
	create_stack();
}

int script_open(void **state)
{
	static const struct stack_hooks hooks = {claim_frame, send_frame, note_event,
	                                         take_offer,  read_link,  find_next_hop};
	const struct endpoint own = {0xc0000201, OWN_PORT, {2, 0, 0, 0, 0, 1}};
	const uint16_t mss = MSS + (with_timestamps ? TIMESTAMPS_LEN : 0);

	(void)state;
	memset(&script, 0, sizeof(script));
	script.config = (struct stack_config){
		.own = own,
		.ports = {OWN_PORT},
		.mss = mss,
		.limits = {.owned = 4,
	                   .backlog = 4,
	                   .half_open = 4,
	                   .orphans = 2,
	                   .shared_bytes = 1 << 20},
		.secret = "a test's secret",
		.hooks = &hooks,
		.context = &script,
	};
	script.peer = (struct segment){
		.from = {0xc0000202, 40000, {2, 0, 0, 0, 0, 2}},
		.to = own,
		.window = UINT16_MAX,
		.mss = mss,
		.has_timestamps = with_timestamps,
		.ts_val = -distance_to_wrap,
		.has_scale = true,
		.scale = PEER_SCALE,
	};
	script.irs = -distance_to_wrap;
	restart();
	return 0;
}

int script_close(void **state)
{
	(void)state;
	stack_destroy(script.stack);
	return 0;
}

void establish(void)
{
	peer_sends(SYN, 0, 0, 0);
	assert_int_equal(script.sent - script.seen, 1);
	take_next();
	script.iss = script.last.seq;
	peer_sends(ACK, 1, 1, 0);
	script.flow = flow_accept(script.stack, &script);
	assert_non_null(script.flow);
	script.written = script.read = script.events = 0;
}

uint32_t mss_at(uint32_t mtu)
{
	return mtu - PACKET_HEADERS_LEN - (script.peer.has_timestamps ? TIMESTAMPS_LEN : 0);
}

void arrive(uint8_t flags, uint32_t seq, uint32_t ack, uint32_t len)
{
	uint8_t frame[STACK_FRAME_MAX];
	struct segment segment = script.peer;

	segment.flags = flags;
	segment.seq = script.irs + seq;
	segment.ack = flags & ACK ? script.iss + ack : 0;
	segment.len = len;
	if (!(flags & SYN) || len > 0)
		segment.mss = segment.has_scale = false;
	for (uint32_t i = 0; i < len; i++)
		frame[segment_data_offset(&segment) + i] = byte_at(seq + i);
	assert_int_equal(segment_parse(&segment, frame, segment_build(frame, &segment, 0)),
	                 SEGMENT_GOOD);
	stack_input(script.stack, &segment);
}

void peer_sends(uint8_t flags, uint32_t seq, uint32_t ack, uint32_t len)
{
	arrive(flags, seq, ack, len);
	stack_flush(script.stack);
}

/* Ticks only at the times that stack_wait_ms() asks for, as a sleeping loop would. */
static uint32_t step(uint32_t limit_ms)
{
	uint32_t step_ms = min_u32(stack_wait_ms(script.stack), limit_ms);

	script.now_ms += step_ms;
	stack_tick(script.stack, script.now_ms);
	stack_flush(script.stack);
	return step_ms;
}

void pass_ms(uint32_t ms)
{
	do
		ms -= step(ms);
	while (ms > 0);
}

uint32_t await_segment(uint32_t limit_ms)
{
	uint32_t passed_ms = 0;

	while (script.seen == script.sent && passed_ms < limit_ms)
		passed_ms += step(limit_ms - passed_ms);
	return passed_ms;
}

int owner_writes(uint32_t len)
{
	uint8_t *bytes = malloc(len);
	int result;

	for (uint32_t i = 0; i < len; i++)
		bytes[i] = byte_at(1 + script.written + i);
	result = flow_write(script.stack, script.flow, bytes, len);
	script.written += result > 0 ? result : 0;
	free(bytes);
	stack_flush(script.stack);
	return result;
}

int owner_reads(uint32_t room)
{
	uint8_t *bytes = malloc(room);
	int result = flow_read(script.stack, script.flow, bytes, room);

	if (result > 0) {
		check_bytes(bytes, 1 + script.read, result);
		script.read += result;
	}
	free(bytes);
	stack_flush(script.stack);
	return result;
}

uint32_t skip_sent(void)
{
	uint32_t count = 0;

	for (; script.seen != script.sent; count++)
		take_next();
	return count;
}

void check_segment(uint8_t flags, uint32_t seq, uint32_t ack, uint32_t len, const char *file,
                   int line)
{
	const struct segment *got = &script.last;

	_assert_true(script.seen != script.sent, "a segment was sent", file, line);
	take_next();
	_assert_int_equal(got->flags & ~SEG_PSH, flags, file, line);
	_assert_int_equal(got->seq - script.iss, seq, file, line);
	_assert_int_equal(flags & ACK ? got->ack - script.irs : 0, ack, file, line);
	_assert_int_equal(got->len, len, file, line);
	assert_memory_equal(&got->to, &script.peer.from, sizeof(got->to));
	check_bytes(got->data, seq, len);
}

static int run_common_tests(void)
{
	return run_receiving_tests() + run_sending_tests() + run_closing_tests() +
	       run_reuse_tests() + run_path_tests() + run_keepalive_tests() + run_sharing_tests();
}

int main(void)
{
	const uint32_t distances[] = {1 << 30, 1, 1500, 9000};
	int failed = run_segment_tests() + run_simulations();

	distance_to_wrap = distances[0];
	failed += run_wrap_tests();
	for (size_t i = 0; i < ARRAY_LEN(distances); i++) {
		distance_to_wrap = distances[i];
		with_timestamps = false;
		failed += run_opening_tests() + run_common_tests();
		with_timestamps = true;
		failed += run_timestamp_tests() + run_common_tests();
	}
	return failed > 0;
}
