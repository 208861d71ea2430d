/* A completion: its generate call, and that call's tokens as OpenAI's JSON. */
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "base/random.h"
#include "call/nested.h"
#include "http/exchange.h"
#include "region/stream.h"

static json_t *envelope(const struct visitor *visitor, json_t *choices)
{
	const struct completion_state *completion = &visitor->exchange->completion;
	const char *chat_kind = completion->streams ? "chat.completion.chunk" : "chat.completion";

	return json_pack("{s:o, s:s, s:I, s:s, s:o}", "id",
	                 json_sprintf("%scmpl-%016" PRIx64, completion->is_chat ? "chat" : "",
	                              completion->id),
	                 "object", completion->is_chat ? chat_kind : "text_completion", "created",
	                 (json_int_t)completion->created_s, "model",
	                 visitor->desk->site->model->name, "choices", choices);
}

/* `reason` is NULL until the end. */
static json_t *with_text(const struct visitor *visitor, struct span text, const char *reason)
{
	const struct completion_state *completion = &visitor->exchange->completion;
	json_t *choice =
		json_pack("{s:i, s:n, s:s?}", "index", 0, "logprobs", "finish_reason", reason);
	json_t *content = json_stringn(text.start, text.len);
	const char *role = visitor->exchange->has_begun_stream ? NULL : "assistant";

	if (completion->is_chat)
		json_object_set_new(choice, completion->streams ? "delta" : "message",
		                    json_pack("{s:s*, s:o}", "role", role, "content", content));
	else
		json_object_set_new(choice, "text", content);
	return envelope(visitor, json_pack("[o]", choice));
}

static json_t *with_usage(const struct completion_state *completion, json_t *reply)
{
	json_object_set_new(reply, "usage",
	                    json_pack("{s:i, s:i, s:i}", "prompt_tokens", completion->prompt_len,
	                              "completion_tokens", completion->made, "total_tokens",
	                              completion->prompt_len + completion->made));
	return reply;
}

static void finish(struct visitor *visitor, bool is_at_limit)
{
	struct completion_state *completion = &visitor->exchange->completion;
	struct span text = transcript_take(&completion->transcript, true);
	json_t *last;

	if (completion->transcript.text.has_failed) {
		respond_error(visitor, HTTP_STATUS_INTERNAL_SERVER_ERROR, NULL, NULL,
		              "there is no memory for the reply");
		return;
	}
	last = with_text(visitor, text,
	                 is_at_limit && !completion->transcript.has_stopped ? "length" : "stop");
	if (!completion->streams) {
		respond(visitor, HTTP_STATUS_OK, with_usage(completion, last));
		return;
	}
	respond_event(visitor, last);
	if (completion->streams_usage)
		respond_event(visitor, with_usage(completion, envelope(visitor, json_array())));
	respond_stream_end(visitor);
}

/* A stream has an event for each token that adds text. */
static void take_tokens(struct visitor *visitor, struct span ids)
{
	struct completion_state *completion = &visitor->exchange->completion;
	struct transcript *transcript = &completion->transcript;

	for (; ids.len > 0 && !transcript->has_stopped; ids = span_after(ids, sizeof(uint32_t))) {
		struct span text;
		uint32_t id;

		memcpy(&id, ids.start, sizeof(id));
		completion->made++;
		transcript_add(transcript, tokenizer_bytes(visitor->desk->site->tokenizer, id));
		if (completion->streams && (text = transcript_take(transcript, false)).len > 0)
			respond_event(visitor, with_text(visitor, text, NULL));
	}
}

static void admit(struct visitor *visitor)
{
	struct completion_state *completion = &visitor->exchange->completion;
	char *input;

	if (!nested_admit(visitor->loop, visitor->conn, FUNCTION_GENERATE, completion->input.len,
	                  &input))
		return;
	if (input)
		memcpy(input, completion->input.bytes, completion->input.len);
	buffer_free(&completion->input);
	visitor->exchange->is_admitted = true;
	nested_submit(visitor->loop, visitor->conn);
}

static void advance(struct visitor *visitor)
{
	struct frame_header header;
	struct span payload;

	if (!visitor->exchange->is_admitted)
		admit(visitor);
	while (visitor->exchange && nested_reply(visitor->loop, visitor->conn, &header, &payload)) {
		if (header.type == FRAME_ERROR) {
			respond_call_error(visitor, header.status, payload);
		} else if (header.type == FRAME_RESULT) {
			finish(visitor, payload.start[0] == STREAM_AT_LIMIT);
		} else {
			take_tokens(visitor, payload);
			nested_reply_done(visitor->loop, visitor->conn, &header);
			if (visitor->exchange->completion.transcript.has_stopped)
				finish(visitor, false);
		}
	}
}

static json_t *parse_body(struct visitor *visitor)
{
	struct chain *body = &visitor->exchange->body;
	char *text = malloc(body->len + 1);
	json_error_t fault = {.text = "there is no memory for it"};
	uint32_t skipped = 0;
	json_t *root = NULL;

	if (text) {
		chain_copy(body, 0, text, body->len);
		skipped = span_starts_with((struct span){text, body->len}, SPAN("\xef\xbb\xbf"))
		                  ? 3
		                  : 0;
		root = json_loadb(text + skipped, body->len - skipped, JSON_ALLOW_NUL, &fault);
	}
	free(text);
	chain_truncate(&visitor->desk->blocks, body, 0);
	if (json_is_object(root))
		return root;
	respond_error(visitor, HTTP_STATUS_BAD_REQUEST, NULL, NULL,
	              "the body is not a JSON object: %s", root ? "it is a list" : fault.text);
	json_decref(root);
	return NULL;
}

void completion_start(struct visitor *visitor, bool is_chat)
{
	struct completion_state *completion = &visitor->exchange->completion;
	json_t *body = parse_body(visitor);

	if (!body)
		return;
	completion->is_chat = is_chat;
	completion->id = random_next(&visitor->desk->random);
	/* The one clock that a protocol reads: nothing but this field depends on it. */
	completion->created_s = time(NULL);
	if (read_parameters(visitor, body)) {
		visitor->exchange->advance = advance;
		advance(visitor);
	}
	json_decref(body);
}
