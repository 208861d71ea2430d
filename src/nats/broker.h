/*
 * What the parts of the NATS server share.
 *
 * All loops route through one broker, under one lock, which a loop takes for a whole receive's
 * worth of input. So once a PONG is queued, every earlier message lies in its subscribers'
 * outboxes, whichever threads they are on.
 */
#pragma once

#include <pthread.h>

#include "base/chain.h"
#include "loop/side.h"
#include "nats/line.h"
#include "nats/subjects.h"

#define FOR_EACH_NATS_COUNTER(X)                                                                   \
	X(published)                                                                               \
	X(delivered)                                                                               \
	X(pongs)                                                                                   \
	X(calls)                                                                                   \
	X(errors)         /* -ERR lines */                                                         \
	X(slow_consumers) /* cut off, at their own bound or for lack of memory */                  \
	X(resumed)        /* operations that were gathered in a buffer before they ran */

struct client {
	struct desk *desk;
	struct conn *conn; /* only its own loop touches that. NULL while the record is free */
	bool is_verbose;
	bool is_pedantic;
	bool wants_echo;
	bool takes_headers;
	bool wants_no_responders;
	bool is_cut_off;
	bool is_woken; /* it is on its desk's list */
	bool has_line; /* `line` is whole */
	uint8_t pings_out;
	uint32_t pinged_ms;
	uint32_t payload_left;
	uint32_t in_flight; /* bytes of the outbox that a send may be reading */

	struct chain outbox;
	struct chain line; /* an operation that came in pieces */
	struct chain payload;
	struct chain reply_subjects; /* of its calls, oldest first */
	struct subscription_list subscriptions;
	TAILQ_ENTRY(client) ping_link;
	TAILQ_ENTRY(client) woken_link;
};

TAILQ_HEAD(client_list, client);

/* One loop's part. */
struct desk {
	struct broker *broker;
	struct loop *loop;
	uint32_t index;
	uint32_t has_woken;
	uint32_t clients_touched;
	struct client *clients;   /* one for each of the loop's connections */
	struct client_list woken; /* by other loops */
	struct client_list to_ping;
};

struct broker {
	struct side_setting setting;
	pthread_mutex_t lock;
	struct desk *holder;    /* of the lock */
	struct client *speaker; /* whose input is being run, if any */
	struct block_pool blocks;
	struct subjects subjects;
	uint64_t random;
	char *info;
	struct {
#define DECLARE_COUNTER(name) uint64_t name;
		FOR_EACH_NATS_COUNTER(DECLARE_COUNTER)
#undef DECLARE_COUNTER
	} counters;
	struct desk desks[];
};

/* Its bytes are the header and then the payload, and lie in `chain` if there is one. */
struct message {
	struct span subject;
	struct span reply;
	uint32_t header_len;
	uint32_t len;
	const char *bytes;
	const struct chain *chain;
};

static inline struct client *client_of(struct loop *loop, const struct conn *conn)
{
	return &((struct desk *)loop->sides[PROTOCOL_NATS])->clients[conn_index(loop, conn)];
}

static inline struct broker *broker_lock(struct desk *desk)
{
	struct broker *broker = desk->broker;

	if (broker->setting.loop_count > 1)
		pthread_mutex_lock(&broker->lock);
	broker->holder = desk;
	return broker;
}

static inline void broker_unlock(struct broker *broker)
{
	if (broker->setting.loop_count > 1)
		pthread_mutex_unlock(&broker->lock);
}

/* The rest are called with the lock held. */

/* outbox.c. Makes room in one of the client's chains. Returns false if it was cut off instead. */
bool client_reserve(struct broker *broker, struct client *client, const struct chain *chain,
                    uint32_t len);
/* The same for its outbox, within the bound on that. client_wake() follows the writing. */
bool outbox_reserve(struct broker *broker, struct client *client, uint32_t len);
void client_wake(struct broker *broker, struct client *client);
void client_send(struct broker *broker, struct client *client, struct span text);
void client_send_error(struct broker *broker, struct client *client, const char *text);
/* Sends the error, and closes the connection after it. Only its own loop may. */
void client_fail(struct broker *broker, struct client *client, const char *text);

/* route.c. Returns whether anyone got it. `from` may be NULL. */
bool route(struct broker *broker, const struct client *from, const struct message *message);
void send_no_responders(struct broker *broker, struct client *client, struct span reply);

/* input.c */
int nats_input(struct loop *loop, struct conn *conn, const char *bytes, uint32_t len);

/* operations.c. Returns false if the operation has to wait, and has had no effect. */
bool run_operation(struct broker *broker, struct client *client, const struct op *op,
                   struct message *message);

/* calls.c */
bool is_call(const struct message *message);
/* Returns false if it has to wait. */
bool start_call(struct broker *broker, struct client *client, const struct message *message);
void publish_results(struct broker *broker, struct client *client);
