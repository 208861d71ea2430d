#include "core/options.h"

#include "base/address.h"
#include "base/system.h"

#define WAIT_DEFAULT(name, NAME) .name##_us = NAME##_DEFAULT_US,
#define WAIT_FLAG(name, NAME)                                                                      \
	{NAME##_FLAG, "US", NAME##_HELP, .number = &options->wait.name##_us, .max = NAME##_MAX_US},

const struct server_options core_defaults = {
	.transport = "epoll",
	.executor = "cpu",
	.listen = {DEFAULT_ADDRESS},
	.slots = 1024,
	.connections = 16384,
	.surplus = 64,
	.buffer_mib = 4095,
	.keepalive_s = 300,
	.max_payload = 1 << 20,
	.wait = {FOR_EACH_WAIT_POLICY(WAIT_DEFAULT)},
	.nodelay = true,
	.timeouts = {.queue_ms = 10000,
                     .stall_ms = 120000,
                     .absent_ms = 5000,
                     .frame_ms = 10000,
                     .send_ms = 10000,
                     .linger_ms = 2000,
                     .drain_ms = 10000},
};

static size_t list_general_flags(struct server_options *options, struct flag *flags)
{
	const struct flag table[] = {
		{"listen", "ADDR:PORT", "where to listen; port 0 picks one",
	         .text = &options->listen[PROTOCOL_CALL]},
		{"threads", "N", "network loops [1, or under xdp one for each receive queue]",
	         .number = &options->threads, .min = 1, .max = REGION_MAX_QUEUES},
		{"slots", "N", "requests in flight, for each loop", .number = &options->slots,
	         .min = 1, .max = 65536},
		{"connections", "N", "open connections, for each loop",
	         .number = &options->connections, .min = 1, .max = 1 << 20},
		{"max-payload", "BYTES", "the longest input", .number = &options->max_payload,
	         .min = 1, .max = 64 << 20},
		{"large-buffers", "N",
	         "requests of over 2 KiB held at once, for each loop [8 to 128]",
	         .number = &options->large_buffers, .min = 1, .max = 4096},
		FOR_EACH_WAIT_POLICY(WAIT_FLAG) /* a flag for each */
		{"nodelay", "on|off", "TCP_NODELAY on the server's sockets",
	         .on = &options->nodelay},
		{"api-key", "KEY", "required on --http; ONRAMP_API_KEY also sets it",
	         .text = &options->api_key},
	};

	memcpy(flags, table, sizeof(table));
	return ARRAY_LEN(table);
}

static size_t list_limit_flags(struct server_options *options, struct flag *flags)
{
	struct timeouts *timeouts = &options->timeouts;
	const struct flag table[] = {
		{"surplus", "N",
	         "connections past the limit that can be told so at once; more wait",
	         .number = &options->surplus, .max = 1 << 16},
		{"buffer-memory", "MIB",
	         "the most that the buffers of calls may take, in all loops",
	         .number = &options->buffer_mib, .min = 1, .max = 4095},
		TIMEOUT_FLAG("queue-timeout", timeouts->queue_ms,
	                     "for a call to get a buffer, and then to start"),
		TIMEOUT_FLAG("stall-timeout", timeouts->stall_ms, "for the executor's heartbeat"),
		TIMEOUT_FLAG("frame-timeout", timeouts->frame_ms, "for a peer to finish a frame"),
		TIMEOUT_FLAG("send-timeout", timeouts->send_ms,
	                     "for a peer to take any more of its replies"),
		TIMEOUT_FLAG("linger-timeout", timeouts->linger_ms, "for a peer to close after us"),
		TIMEOUT_FLAG("drain-timeout", timeouts->drain_ms, "for calls to end after SIGTERM"),
		{"idle-timeout", "MS", "for an idle connection to be used again [0, for ever]",
	         .number = &timeouts->idle_ms, .max = 86400000},
		{"keepalive", "SECONDS", "of silence before TCP probes a peer; 0 never does",
	         .number = &options->keepalive_s, .max = KEEPALIVE_MAX_S},
		{"drain-delay", "MS", "from SIGTERM to the drain, while only /readyz fails [0]",
	         .number = &options->drain_delay_ms, .max = 3600000},
	};

	memcpy(flags, table, sizeof(table));
	return ARRAY_LEN(table);
}

size_t core_flags(struct server_options *options, struct flag *flags)
{
	size_t count = list_general_flags(options, flags);

	return count + list_limit_flags(options, flags + count);
}
