/* From a message to the outboxes of its subscribers. */
#include "base/random.h"
#include "nats/broker.h"

enum {
	/* " header total\r\n" */
	SIZES_MAX = 24,
};

struct routing {
	struct broker *broker;
	const struct client *from;
	const struct message *message;
	struct group *groups;
	struct subscription *spent;
	bool was_delivered;
};

static char *write_number(char *end, uint32_t number)
{
	do
		*--end = (char)('0' + number % 10);
	while (number /= 10);
	*--end = ' ';
	return end;
}

static struct span write_sizes(char text[SIZES_MAX], uint32_t header_len, uint32_t len)
{
	char *start = write_number(text + SIZES_MAX - 2, len);

	text[SIZES_MAX - 2] = '\r';
	text[SIZES_MAX - 1] = '\n';
	if (header_len > 0)
		start = write_number(start, header_len);
	return (struct span){start, (uint32_t)(text + SIZES_MAX - start)};
}

static void put(struct broker *broker, struct client *client, struct span text)
{
	chain_append(&broker->blocks, &client->outbox, text.start, text.len);
}

static void put_body(struct broker *broker, struct client *client, const struct message *message,
                     uint32_t offset)
{
	if (!message->chain) {
		put(broker, client, (struct span){message->bytes + offset, message->len - offset});
		return;
	}
	while (offset < message->len) {
		struct span run;

		run.len = min_u32(chain_run_at(message->chain, offset, &run.start),
		                  message->len - offset);
		put(broker, client, run);
		offset += run.len;
	}
}

/* A client that has not asked for headers gets the payload alone. */
static bool write_message(struct broker *broker, const struct subscription *subscription,
                          const struct message *message)
{
	struct client *client = subscription->client;
	uint32_t skipped = client->takes_headers ? 0 : message->header_len;
	bool has_header = message->header_len > skipped;
	char text[SIZES_MAX];
	struct span sizes =
		write_sizes(text, message->header_len - skipped, message->len - skipped);

	if (!outbox_reserve(broker, client,
	                    sizeof("HMSG   \r\n") + message->subject.len +
	                            subscription->sid.text.len + message->reply.len + sizes.len +
	                            message->len - skipped))
		return false;
	if (has_header)
		put(broker, client, SPAN("H"));
	put(broker, client, SPAN("MSG "));
	put(broker, client, message->subject);
	put(broker, client, SPAN(" "));
	put(broker, client, subscription->sid.text);
	if (message->reply.len > 0) {
		put(broker, client, SPAN(" "));
		put(broker, client, message->reply);
	}
	put(broker, client, sizes);
	put_body(broker, client, message, skipped);
	put(broker, client, SPAN("\r\n"));
	client_wake(broker, client);
	return true;
}

static void deliver(struct routing *routing, struct subscription *subscription)
{
	if (!write_message(routing->broker, subscription, routing->message))
		return;
	routing->was_delivered = true;
	routing->broker->counters.delivered++;
	if (++subscription->delivered == subscription->limit) {
		subscription->next_spent = routing->spent;
		routing->spent = subscription;
	}
}

static void consider(void *context, struct subscription *subscription)
{
	struct routing *routing = context;
	const struct client *client = subscription->client;
	struct group *group = subscription->group;

	if (client->is_cut_off || (client == routing->from && !client->wants_echo))
		return;
	if (!group) {
		deliver(routing, subscription);
		return;
	}
	if (group->candidates++ == 0) {
		group->next_matched = routing->groups;
		routing->groups = group;
	}
	/* The nth takes over with a chance of one in n, so that all are equally likely. */
	if (random_next(&routing->broker->random) % group->candidates == 0)
		group->chosen = subscription;
}

bool route(struct broker *broker, const struct client *from, const struct message *message)
{
	struct routing routing = {.broker = broker, .from = from, .message = message};

	subjects_match(&broker->subjects, message->subject, consider, &routing);
	for (struct group *group = routing.groups; group; group = group->next_matched) {
		group->candidates = 0;
		deliver(&routing, group->chosen);
	}
	while (routing.spent) {
		struct subscription *spent = routing.spent;

		routing.spent = spent->next_spent;
		subscription_remove(&broker->subjects, spent);
	}
	return routing.was_delivered;
}

static void tell_once(void *context, struct subscription *subscription)
{
	struct routing *routing = context;

	if (subscription->client == routing->from && !subscription->group &&
	    !routing->was_delivered)
		routing->was_delivered =
			write_message(routing->broker, subscription, routing->message);
}

/* It goes to the requester's own inbox alone, and does not count towards that one's limit. */
void send_no_responders(struct broker *broker, struct client *client, struct span reply)
{
	const struct span status = SPAN("NATS/1.0 503\r\n\r\n");
	const struct message message = {.subject = reply,
	                                .header_len = status.len,
	                                .len = status.len,
	                                .bytes = status.start};
	struct routing routing = {.broker = broker, .from = client, .message = &message};

	subjects_match(&broker->subjects, reply, tell_once, &routing);
}
