/*
 * Everything that is chosen at start-up: the core's options, and in `parts` those of every other
 * part. docs/commands.md gives each option's meaning and range.
 */
#pragma once

#include "base/option_set.h"
#include "core/loop.h"

enum {
	API_KEY_MAX = 256,
	KEEPALIVE_PROBES = 5,
	/* Linux's limit on TCP_KEEPIDLE. */
	KEEPALIVE_MAX_S = 32767,
};

struct server_options {
	const char *transport;
	const char *executor;
	const char *listen[PROTOCOL_COUNT]; /* NULL for a protocol that is not served */
	uint32_t threads;                   /* 0 leaves it to the transport */
	uint32_t slots;                     /* for each loop */
	uint32_t connections;               /* for each loop */
	uint32_t surplus;       /* extra connections, accepted only to send a busy error */
	uint32_t large_buffers; /* 0 leaves it to the layout */
	uint32_t buffer_mib;
	uint32_t drain_delay_ms;
	uint32_t keepalive_s; /* 0 turns keep-alives off */
	uint32_t max_payload;
	struct wait_options wait;
	bool nodelay;
	struct timeouts timeouts;
	const char *api_key;            /* or NULL */
	void (*warn)(const char *text); /* optional; any of the server's threads may call it */
	struct option_set parts;
};

/* The core's defaults. server_options_init() adds the parts and their defaults. */
extern const struct server_options core_defaults;

static inline uint32_t connection_records(const struct server_options *options)
{
	return options->connections + options->surplus;
}

/* The probes together take about as long as the silence before them. */
static inline uint32_t keepalive_interval_s(const struct server_options *options)
{
	return (options->keepalive_s + KEEPALIVE_PROBES - 1) / KEEPALIVE_PROBES;
}

/* The default stall timeout allows for long batches. An absent executor is not running one. */
static inline uint32_t absent_timeout_ms(const struct server_options *options)
{
	return options->timeouts.stall_ms == core_defaults.timeouts.stall_ms
	               ? options->timeouts.absent_ms
	               : options->timeouts.stall_ms;
}

/* Writes the flags that need no knowledge of the parts, and returns their count. */
size_t core_flags(struct server_options *options, struct flag *flags);
