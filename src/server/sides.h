/* A server's side protocols: which loops serve them, and their shared state. */
#pragma once

#include "transport/transport.h"

struct sides {
	const struct server_options *options;
	uint32_t served;    /* a bit for each protocol */
	bool have_own_loop; /* it follows the transport's */
	const int *doorbells;
	struct observer observer;
	void *shared[PROTOCOL_COUNT];
};

int sides_plan(struct sides *sides, const struct server_options *options,
               const struct transport *transport, struct error *error);
/* A bit for each protocol that a loop serves, the call protocol included. */
uint32_t sides_protocols_of(const struct sides *sides, uint32_t loop);
/* Each array has an entry for every loop, or every protocol. sides_close() follows in any case. */
int sides_open(struct sides *sides, struct observer observer, const struct functions *functions,
               const struct address *addresses, struct loop *const *loops, const int *doorbells,
               struct error *error);
void sides_report(const struct sides *sides, json_t *report);
void sides_close(struct sides *sides);
