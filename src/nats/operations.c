/* What each operation does. Where the protocol's documents are silent, nats-server decides. */
#include <jansson.h>

#include "base/system.h"
#include "nats/broker.h"

static void acknowledge(struct broker *broker, struct client *client)
{
	if (client->is_verbose)
		client_send(broker, client, SPAN("+OK\r\n"));
}

/* Returns NULL, or the text of a fatal -ERR. */
static const char *take_option(struct client *client, const char *key, const json_t *value)
{
	const struct {
		const char *key;
		bool *on;
	} switches[] = {
		{"verbose", &client->is_verbose},
		{"pedantic", &client->is_pedantic},
		{"echo", &client->wants_echo},
		{"headers", &client->takes_headers},
		{"no_responders", &client->wants_no_responders},
	};

	if (json_is_null(value))
		return NULL;
	if (strcasecmp(key, "protocol") == 0 &&
	    (!json_is_integer(value) || json_integer_value(value) < 0 ||
	     json_integer_value(value) > 1))
		return "invalid client protocol";
	for (size_t i = 0; i < ARRAY_LEN(switches); i++) {
		if (strcasecmp(key, switches[i].key) != 0)
			continue;
		if (!json_is_boolean(value))
			return "Parser Error: a switch in CONNECT is not true or false";
		*switches[i].on = json_is_true(value);
	}
	return NULL;
}

static void take_options(struct broker *broker, struct client *client, struct span text)
{
	json_t *options = json_loadb(text.start, text.len, 0, NULL);
	const char *error =
		json_is_object(options) ? NULL : "Parser Error: CONNECT takes a JSON object";
	const char *key;
	json_t *value;

	json_object_foreach(options, key, value) error =
		error ? error : take_option(client, key, value);
	json_decref(options);
	if (!error && client->wants_no_responders && !client->takes_headers)
		error = "no responders requires headers support";
	if (error)
		client_fail(broker, client, error);
	else
		acknowledge(broker, client);
}

static void subscribe(struct broker *broker, struct client *client, const struct op *op)
{
	struct subjects *subjects = &broker->subjects;
	bool is_new = !subscription_find(subjects, &client->subscriptions, op->sid);

	if (is_new && !subject_is_pattern(op->subject))
		client_send_error(broker, client, "Invalid Subject");
	else if (is_new && !subscription_add(subjects, client, &client->subscriptions, op->sid,
	                                     op->subject, op->queue))
		client_send_error(broker, client, "maximum subscriptions exceeded");
	else
		acknowledge(broker, client);
}

/* A count includes what has already been delivered. */
static void unsubscribe(struct broker *broker, struct client *client, const struct op *op)
{
	struct subscription *subscription =
		subscription_find(&broker->subjects, &client->subscriptions, op->sid);

	if (subscription && op->len > subscription->delivered)
		subscription->limit = op->len;
	else if (subscription)
		subscription_remove(&broker->subjects, subscription);
	acknowledge(broker, client);
}

static bool publish(struct broker *broker, struct client *client, const struct message *message)
{
	bool has_responder = is_call(message);

	if (has_responder && !start_call(broker, client, message))
		return false;
	broker->counters.published++;
	/* It is only a warning: the message is still routed. */
	if (client->is_pedantic && !subject_is_literal(message->subject))
		client_send_error(broker, client, "Invalid Publish Subject");
	acknowledge(broker, client);
	has_responder |= route(broker, client, message);
	if (!has_responder && message->reply.len > 0 && client->wants_no_responders)
		send_no_responders(broker, client, message->reply);
	/* A refusal is ready at once. */
	if (client->reply_subjects.len > 0)
		publish_results(broker, client);
	return true;
}

bool run_operation(struct broker *broker, struct client *client, const struct op *op,
                   struct message *message)
{
	switch (op->kind) {
	case OP_PUB:
	case OP_HPUB:
		message->subject = op->subject;
		message->reply = op->reply;
		message->header_len = op->header_len;
		message->len = op->len;
		return publish(broker, client, message);
	case OP_PING:
		broker->counters.pongs++;
		client_send(broker, client, SPAN("PONG\r\n"));
		break;
	case OP_SUB:
		subscribe(broker, client, op);
		break;
	case OP_UNSUB:
		unsubscribe(broker, client, op);
		break;
	case OP_CONNECT:
		take_options(broker, client, op->json);
		break;
	case OP_GOODBYE:
		conn_finish(client->desk->loop, client->conn);
		break;
	case OP_PONG:
	case OP_NOTHING:
		break;
	}
	return true;
}
