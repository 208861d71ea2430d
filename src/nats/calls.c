/* A request on onramp.call.NAME runs that function, and its result is published as the reply. */
#include <stdio.h>

#include "call/nested.h"
#include "nats/broker.h"

#define CALL_PREFIX SPAN("onramp.call.")

bool is_call(const struct message *message)
{
	return message->reply.len > 0 && span_starts_with(message->subject, CALL_PREFIX);
}

bool start_call(struct broker *broker, struct client *client, const struct message *message)
{
	struct loop *loop = client->desk->loop;
	struct span name = span_after(message->subject, CALL_PREFIX.len);
	struct chain *subjects = &client->reply_subjects;
	uint32_t len = message->len - message->header_len;
	uint32_t reply_len = message->reply.len;
	char *input;

	if (!client_reserve(broker, client, subjects, sizeof(reply_len) + reply_len))
		return true;
	if (!nested_admit(loop, client->conn, nested_function_named(loop, name), len, &input))
		return false;
	if (input && message->chain)
		chain_copy(message->chain, message->header_len, input, len);
	else if (input)
		memcpy(input, message->bytes + message->header_len, len);
	chain_append(&broker->blocks, subjects, (const char *)&reply_len, sizeof(reply_len));
	chain_append(&broker->blocks, subjects, message->reply.start, reply_len);
	broker->counters.calls++;
	nested_submit(loop, client->conn);
	return true;
}

/* Clients take most -ERR texts as fatal, so a failure has the headers of NATS's own services. */
static void publish_failure(struct broker *broker, struct span subject, uint32_t status,
                            struct span text)
{
	char header[NOTICE_TEXT_MAX + 96];
	uint32_t len = snprintf(header, sizeof(header),
	                        "NATS/1.0\r\nNats-Service-Error-Code: %u\r\n"
	                        "Nats-Service-Error: %.*s\r\n\r\n",
	                        status, (int)text.len, text.start);

	route(broker, NULL,
	      &(struct message){
		      .subject = subject, .header_len = len, .len = len, .bytes = header});
}

static void publish_result(struct broker *broker, struct span subject,
                           const struct frame_header *reply, struct span payload)
{
	if (reply->type == FRAME_ERROR)
		publish_failure(broker, subject, reply->status, payload);
	else if (payload.len > NATS_PAYLOAD_MAX)
		publish_failure(broker, subject, STATUS_TOO_LARGE,
		                SPAN("the result is over NATS's limit of 1048576 bytes"));
	else
		route(broker, NULL,
		      &(struct message){
			      .subject = subject, .len = payload.len, .bytes = payload.start});
}

void publish_results(struct broker *broker, struct client *client)
{
	struct loop *loop = client->desk->loop;
	struct frame_header reply;
	struct span payload;
	char subject[NATS_ARGUMENTS_MAX];
	uint32_t len = 0;

	while (nested_reply(loop, client->conn, &reply, &payload)) {
		chain_copy(&client->reply_subjects, 0, &len, sizeof(len));
		chain_copy(&client->reply_subjects, sizeof(len), subject, len);
		chain_drop_front(&broker->blocks, &client->reply_subjects, sizeof(len) + len);
		publish_result(broker, (struct span){subject, len}, &reply, payload);
		nested_reply_done(loop, client->conn, &reply);
	}
}
