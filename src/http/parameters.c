/* From a completion request's JSON to the input of a generate call. */
#include "base/random.h"
#include "base/system.h"
#include "http/exchange.h"
#include "region/stream.h"

enum {
	/* OpenAI's default for /v1/completions. */
	TEXT_TOKENS_DEFAULT = 16,
};

#define REFUSE(parameter, ...)                                                                     \
	(respond_error(visitor, HTTP_STATUS_BAD_REQUEST, parameter, NULL, __VA_ARGS__), false)

/* A null is as good as nothing. */
static json_t *given(const json_t *object, const char *key)
{
	json_t *value = json_object_get(object, key);

	return json_is_null(value) ? NULL : value;
}

static struct span text_of(const json_t *string)
{
	return (struct span){json_string_value(string), json_string_length(string)};
}

static bool is_text(const json_t *value, const char *text)
{
	return json_is_string(value) && span_equals(text_of(value), span_of(text));
}

static bool asks_for_something(const json_t *value, double neutral)
{
	if (json_is_number(value))
		return json_number_value(value) != neutral;
	return json_is_true(value) || json_string_length(value) || json_array_size(value) ||
	       json_object_size(value);
}

/* To pass over one of these in silence would give another answer than was asked for. */
static bool check_unsupported(struct visitor *visitor, const json_t *body)
{
	static const struct {
		const char *key;
		double neutral;
	} unsupported[] = {
		{"n", 1},
		{"best_of", 1},
		{"frequency_penalty", 0},
		{"presence_penalty", 0},
		{"repetition_penalty", 1},
		{"echo", 0},
		{"suffix", 0},
		{"logit_bias", 0},
		{"logprobs", -1},
		{"top_logprobs", 0},
		{"tools", 0},
		{"functions", 0},
		{"audio", 0},
		{"top_k", -1},
		{"min_p", 0},
	};
	const json_t *format = given(body, "response_format");
	const json_t *model = given(body, "model");
	const char *name = visitor->desk->site->model->name;

	for (size_t i = 0; i < ARRAY_LEN(unsupported); i++)
		if (asks_for_something(given(body, unsupported[i].key), unsupported[i].neutral))
			return REFUSE(unsupported[i].key, "%s is not supported",
			              unsupported[i].key);
	if (format && !is_text(given(format, "type"), "text"))
		return REFUSE("response_format", "only the text response_format is supported");
	if (!model || is_text(model, name))
		return true;
	respond_error(visitor, HTTP_STATUS_NOT_FOUND, "model", "model_not_found",
	              "this server has only the model '%s'", name);
	return false;
}

static bool read_real(struct visitor *visitor, const json_t *body, const char *key, double most,
                      float *to)
{
	const json_t *value = given(body, key);

	if (value && !(json_is_number(value) && json_number_value(value) >= 0 &&
	               json_number_value(value) <= most))
		return REFUSE(key, "%s must be a number from 0 to %g", key, most);
	*to = value ? (float)json_number_value(value) : 1;
	return true;
}

static bool read_switch(struct visitor *visitor, const json_t *object, const char *key, bool *to)
{
	const json_t *value = given(object, key);

	*to = json_is_true(value);
	return !value || json_is_boolean(value) || REFUSE(key, "%s must be true or false", key);
}

static bool read_options(struct visitor *visitor, const json_t *body,
                         struct generate_options *options)
{
	struct completion_state *completion = &visitor->exchange->completion;
	const char *limit_key =
		given(body, "max_completion_tokens") ? "max_completion_tokens" : "max_tokens";
	const json_t *limit = given(body, limit_key);
	const json_t *seed = given(body, "seed");
	bool ignores_end;

	if (limit && json_integer_value(limit) < 1)
		return REFUSE(limit_key, "%s must be a whole number, 1 or more", limit_key);
	if (seed && !json_is_integer(seed))
		return REFUSE("seed", "seed must be a whole number");
	if (!read_real(visitor, body, "temperature", 2, &options->temperature) ||
	    !read_real(visitor, body, "top_p", 1, &options->top_p) ||
	    !read_switch(visitor, body, "stream", &completion->streams) ||
	    !read_switch(visitor, given(body, "stream_options"), "include_usage",
	                 &completion->streams_usage) ||
	    !read_switch(visitor, body, "ignore_eos", &ignores_end))
		return false;
	options->limit = completion->is_chat ? UINT32_MAX : TEXT_TOKENS_DEFAULT;
	if (limit)
		options->limit = json_integer_value(limit) < UINT32_MAX ? json_integer_value(limit)
		                                                        : UINT32_MAX;
	options->flags = ignores_end ? GENERATE_IGNORES_END : 0;
	options->seed =
		seed ? (uint64_t)json_integer_value(seed) : random_next(&visitor->desk->random);
	return true;
}

static bool read_stops(struct visitor *visitor, const json_t *stops)
{
	struct transcript *transcript = &visitor->exchange->completion.transcript;
	size_t count = json_is_array(stops) ? json_array_size(stops) : stops != NULL;

	for (size_t i = 0; i < count; i++) {
		struct span stop = text_of(json_is_array(stops) ? json_array_get(stops, i) : stops);

		if (i == STOPS_MAX || stop.len == 0 || stop.len > STOP_LEN_MAX)
			return REFUSE("stop", "stop takes up to %d strings, of 1 to %d bytes",
			              STOPS_MAX, STOP_LEN_MAX);
		memcpy(transcript->stops[i], stop.start, stop.len);
		transcript->stop_lens[transcript->stop_count++] = stop.len;
	}
	return true;
}

static bool refuse_length(struct visitor *visitor, const char *how_many, size_t count)
{
	respond_error(visitor, HTTP_STATUS_BAD_REQUEST,
	              visitor->exchange->completion.is_chat ? "messages" : "prompt",
	              "context_length_exceeded",
	              "the prompt has %s%zu tokens, and this server's context of %u must also hold "
	              "the reply",
	              how_many, count, visitor->desk->site->model->context);
	return false;
}

static bool encode(struct visitor *visitor, struct span text)
{
	const struct site *site = visitor->desk->site;
	/* NFC can shorten text to a third. */
	size_t at_least = text.len / 3 / (tokenizer_longest(site->tokenizer) + 1);

	if (at_least >= site->model->context)
		return refuse_length(visitor, "over ", at_least);
	tokenizer_encode(site->tokenizer, text, &visitor->exchange->completion.input);
	return true;
}

static bool read_prompt(struct visitor *visitor, const json_t *prompt)
{
	uint32_t vocabulary = visitor->desk->site->model->vocabulary;

	/* A batch of one prompt. */
	if (json_array_size(prompt) == 1 && !json_is_number(json_array_get(prompt, 0)))
		prompt = json_array_get(prompt, 0);
	if (json_is_string(prompt))
		return encode(visitor, text_of(prompt));
	for (size_t i = 0; i < json_array_size(prompt); i++) {
		const json_t *item = json_array_get(prompt, i);
		uint32_t id = (uint32_t)json_integer_value(item);

		if (!json_is_integer(item))
			return REFUSE("prompt",
			              "prompt must be one string, or one list of token ids");
		if (json_integer_value(item) < 0 || json_integer_value(item) >= vocabulary)
			return REFUSE("prompt",
			              "token ids run from 0 to %u, and the prompt has %lld",
			              vocabulary - 1, json_integer_value(item));
		buffer_add(&visitor->exchange->completion.input,
		           (struct span){(const char *)&id, sizeof(id)});
	}
	return true;
}

/* Users' text stays text: what spells a special token in it cannot end a turn. NULL if it is no
 * text. */
static json_t *plain_content(const struct tokenizer *tokenizer, const json_t *content)
{
	bool is_valid = json_is_string(content) || json_is_array(content);
	struct buffer joined = {0};
	struct buffer plain = {0};
	json_t *value;

	buffer_add(&joined, text_of(content));
	for (size_t i = 0; i < json_array_size(content); i++) {
		const json_t *part = json_array_get(content, i);

		is_valid &=
			is_text(given(part, "type"), "text") && json_is_string(given(part, "text"));
		buffer_add(&joined, i ? SPAN("\n") : SPAN(""));
		buffer_add(&joined, text_of(given(part, "text")));
	}
	tokenizer_disarm(tokenizer, buffer_span(&joined), &plain);
	value = is_valid && !joined.has_failed && !plain.has_failed
	                ? json_stringn_nocheck(buffer_span(&plain).start, plain.len)
	                : NULL;
	buffer_free(&joined);
	buffer_free(&plain);
	return value;
}

static const char *plain_role(const json_t *role)
{
	if (is_text(role, "system") || is_text(role, "developer"))
		return "system";
	return is_text(role, "user") ? "user" : is_text(role, "assistant") ? "assistant" : NULL;
}

static bool copy_messages(struct visitor *visitor, const json_t *messages, json_t *plain)
{
	if (json_array_size(messages) == 0)
		return REFUSE("messages", "messages must be a list of one or more");
	if (json_array_size(messages) >= visitor->desk->site->model->context)
		return refuse_length(visitor, "over ", json_array_size(messages));
	for (size_t i = 0; i < json_array_size(messages); i++) {
		const json_t *message = json_array_get(messages, i);
		const char *role = plain_role(given(message, "role"));
		json_t *content = role && !json_array_size(given(message, "tool_calls"))
		                          ? plain_content(visitor->desk->site->tokenizer,
		                                          given(message, "content"))
		                          : NULL;

		if (!content)
			return REFUSE("messages",
			              "message %zu needs a role of system, developer, user or "
			              "assistant, and content that is text alone",
			              i);
		json_array_append_new(plain,
		                      json_pack("{s:s, s:o}", "role", role, "content", content));
	}
	return true;
}

static bool read_messages(struct visitor *visitor, const json_t *messages)
{
	json_t *plain = json_array();
	struct buffer prompt = {0};
	struct error error;
	bool is_read = copy_messages(visitor, messages, plain);

	if (is_read && chat_render(&visitor->desk->site->chat, plain, &prompt, &error))
		is_read = REFUSE("messages", "%s", error.text);
	is_read = is_read && encode(visitor, buffer_span(&prompt));
	buffer_free(&prompt);
	json_decref(plain);
	return is_read;
}

bool read_parameters(struct visitor *visitor, json_t *body)
{
	struct completion_state *completion = &visitor->exchange->completion;
	struct generate_options options;

	if (!check_unsupported(visitor, body) || !read_options(visitor, body, &options) ||
	    !read_stops(visitor, given(body, "stop")))
		return false;
	buffer_add(&completion->input, (struct span){(const char *)&options, sizeof(options)});
	if (!(completion->is_chat ? read_messages(visitor, given(body, "messages"))
	                          : read_prompt(visitor, given(body, "prompt"))))
		return false;
	if (completion->input.has_failed) {
		respond_error(visitor, HTTP_STATUS_INTERNAL_SERVER_ERROR, NULL, NULL,
		              "the prompt could not be tokenized");
		return false;
	}
	completion->prompt_len = (completion->input.len - sizeof(options)) / sizeof(uint32_t);
	if (completion->prompt_len == 0)
		return REFUSE(
			"prompt",
			"the prompt must be a string or a list of token ids, with a token or more");
	return completion->prompt_len < visitor->desk->site->model->context ||
	       refuse_length(visitor, "", completion->prompt_len);
}
