#include "bed.h"

#include <stdlib.h>

#include "server/layout.h"

struct bed *bed_open(uint32_t threads, uint32_t slots, uint32_t start)
{
	struct bed *bed = calloc(1, sizeof(*bed));
	struct layout_request request = {&bed->options, &bed->functions,     sizeof(struct loop),
	                                 false,         region_create_memfd, 0,
	                                 threads};
	struct error error;

	bed->options = server_defaults;
	bed->options.threads = threads;
	bed->options.slots = slots;
	bed->options.connections = 16;
	assert_int_equal(builtins_open(&bed->functions, &bed->options.builtins, &error), 0);
	assert_int_equal(layout_build(&request, &bed->region, bed->loops, &error), 0);
	for (uint32_t i = 0; i < threads; i++) {
		struct queue *queue = &bed->region.header->queues[i];
		struct call_loop *call = &bed->loops[i]->call;

		queue->submitted = queue->taken = queue->completed = start;
		call->submitted = call->collected = call->expired = bed->loops[i]->now_ms = start;
	}
	dispatcher_start(&bed->dispatcher, bed->region.header);
	return bed;
}

void bed_close(struct bed *bed)
{
	builtins_close(&bed->functions);
	region_unmap(&bed->region);
	free(bed);
}

struct conn *bed_connect(struct loop *loop, enum protocol protocol)
{
	struct conn *conn = RECORD(loop, struct conn, pool_pop(&loop->conns));

	conn_open(loop, conn, 0, protocol);
	return conn;
}

uint32_t bed_feed(struct loop *loop, struct conn *conn, const void *bytes, uint32_t len)
{
	if (!(conn_advance(loop, conn) & WANT_RECEIVE) || !len || !conn_prepare_receive(loop, conn))
		return 0;
	len = min_u32(len, conn->room);
	memcpy(REGION_BYTES(loop, conn->input), bytes, len);
	conn_received(loop, conn, (int)len);
	conn_advance(loop, conn);
	return len;
}

uint32_t bed_take(struct loop *loop, struct conn *conn, char *bytes, uint32_t room)
{
	struct gather gather;
	uint32_t taken = 0;
	int count;

	loop_turn(loop);
	conn->send_blocked = false;
	if (!(conn_advance(loop, conn) & WANT_SEND))
		return 0;
	count = protocol_gather(loop, conn, &gather);
	for (int i = 0; i < count; i++) {
		uint32_t len = min_u32(gather.parts[i].len, room - taken);

		memcpy(bytes + taken, gather_part(&gather, i), len);
		taken += len;
	}
	conn_sent(loop, conn, (int)taken);
	return taken;
}

enum turn_result bed_execute(struct bed *bed)
{
	enum turn_result result = dispatcher_turn(&bed->dispatcher);

	run_batches(&bed->dispatcher, &bed->functions);
	return result;
}

uint32_t write_call(char *out, uint16_t function, uint32_t len, uint64_t id)
{
	struct frame_header header = {FRAME_MAGIC, FRAME_CALL, 0, function, len, 0, id};

	memcpy(out, &header, sizeof(header));
	for (uint32_t i = 0; i < len; i++)
		out[sizeof(header) + i] = (char)(id * 31 + i);
	return FRAME_HEADER_LEN + len;
}
