#include "nats_bed.h"

#include <stdlib.h>

#include "base/address.h"
#include "nats/broker.h"
#include "nats/protocol.h"

struct nats_bed *nats_bed_open(void)
{
	static struct address address;
	struct nats_bed *nats = calloc(1, sizeof(*nats));
	struct error error;

	nats->bed = bed_open(1, 4, 0);
	assert_int_equal(address_parse(&address, DEFAULT_ADDRESS, &error), 0);
	assert_int_equal(nats_protocol.create(&nats->broker,
	                                      &(struct side_setting){.options = &nats->bed->options,
	                                                             .address = &address,
	                                                             .loops = nats->bed->loops,
	                                                             .loop_count = 1},
	                                      &error),
	                 0);
	return nats;
}

void nats_bed_close(struct nats_bed *nats)
{
	nats_protocol.destroy(nats->broker);
	bed_close(nats->bed);
	free(nats);
}

static void take_output(struct nats_bed *nats, struct conn *conn)
{
	static char bytes[1 << 16];
	uint32_t len;

	while ((len = bed_take(nats->bed->loops[0], conn, bytes, sizeof(bytes)))) {
		len = min_u32(len, sizeof(nats->output) - nats->output_len);
		memcpy(nats->output + nats->output_len, bytes, len);
		nats->output_len += len;
	}
}

/* Calls run only when the connection can go no further, so when they end depends on no cut. */
static void run_calls(struct nats_bed *nats, struct conn *conn)
{
	struct loop *loop = nats->bed->loops[0];

	while (protocol_is_busy(loop)) {
		bed_execute(nats->bed);
		loop_turn(loop);
	}
	conn_advance(loop, conn);
}

struct span nats_bed_run(struct nats_bed *nats, struct span input, uint32_t first_len,
                         uint32_t piece_len, bool fast_paths)
{
	struct broker *broker = nats->broker;
	struct loop *loop = nats->bed->loops[0];
	struct conn *conn = bed_connect(loop, PROTOCOL_NATS);

	nats->bed->options.nats.fast_paths = fast_paths;
	nats->output_len = 0;
	broker->random = 1;
	for (uint32_t len = first_len; input.len > 0 && conn->phase == CONN_OPEN; len = piece_len) {
		input = span_after(input,
		                   bed_feed(loop, conn, input.start, min_u32(len, input.len)));
		while (conn->paused)
			run_calls(nats, conn);
	}
	run_calls(nats, conn);
	take_output(nats, conn);
	conn_release(loop, conn);
	assert_int_equal(broker->blocks.in_use + broker->subjects.names.count, 0);
	return (struct span){nats->output, nats->output_len};
}
