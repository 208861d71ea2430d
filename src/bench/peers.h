/* The generator's connections: they send calls, and match and check the replies. */
#pragma once

#include "bench/carrier.h"
#include "bench/tally.h"
#include "bench/workload.h"

enum {
	/* Calls outstanding at once. One that is scheduled past this is counted as unsent. */
	CALLS_MAX = 1 << 22,
	PEER_SCRATCH = 1 << 16,
};

struct pending_call {
	uint64_t id;
	uint64_t scheduled_ns;
	struct pending_call *next;
};

struct peer {
	bool has_failed;
	bool blocked;
	struct pending_call *first;
	struct pending_call *last;
	struct pending_call *unsent;
	uint32_t unsent_offset;
	uint32_t partial_len;
	char *partial; /* a reply that came in pieces */
};

struct peers {
	const struct workload *workload;
	struct tally *tally;
	const struct carrier *carrier;
	void *carrier_state;
	uint32_t count;
	struct peer *all;
	uint32_t reply_max;
	char *partials;
	uint64_t last_id;
	struct pending_call *calls;
	struct pending_call *free_calls;
	uint32_t calls_touched;
	char scratch[PEER_SCRATCH];
};

int peers_open(struct peers *peers, const struct bench_options *options,
               const struct address *address, struct error *error);
void peer_queue(struct peers *peers, struct peer *peer, uint64_t scheduled_ns, uint64_t time_ns);
void peer_flush(struct peers *peers, struct peer *peer);
/* Returns how many calls ended. */
uint32_t peer_receive(struct peers *peers, struct peer *peer);
/* Stops using it, and counts whatever it still had outstanding as failed. */
void peer_give_up(struct peers *peers, struct peer *peer);
void peers_close(struct peers *peers);
