/* What the parts of the HTTP server share. A connection has one exchange at a time. */
#pragma once

#include <http_parser.h>
#include <jansson.h>

#include "base/chain.h"
#include "loop/side.h"
#include "model/config.h"
#include "text/chat.h"
#include "text/transcript.h"

enum {
	/* For JSON. A call's body may be as long as any payload. */
	HTTP_BODY_MAX = 1 << 20,
	HTTP_FIELD_MAX = 512,
};

/* Nothing in it changes once the loops run. */
struct site {
	const struct server_options *options;
	const struct observer *observer;
	const struct model_config *model; /* NULL if there is none, and then so is the tokenizer */
	struct tokenizer *tokenizer;
	struct chat chat;
	int64_t started_s; /* since 1970 */
	uint32_t desk_count;
	struct desk {
		struct site *site;
		struct block_pool blocks;
		struct visitor *visitors; /* one for each of the loop's connections */
		uint64_t random;
		uint64_t requests;
		uint64_t errors;
	} desks[];
};

/* A text of bounded length. One that did not fit is marked, and equals nothing. */
struct field {
	uint32_t len;
	char text[HTTP_FIELD_MAX];
};

struct completion_state {
	bool is_chat;
	bool streams;
	bool streams_usage;
	uint64_t id;
	int64_t created_s;
	uint32_t prompt_len;
	uint32_t made;
	struct buffer input; /* of the generate call, until that is admitted */
	struct transcript transcript;
};

struct visitor;

/* It lasts from a request's first byte until its response is in the outbox. */
struct exchange {
	struct field target;
	struct field header_name;
	struct field header_value;
	struct field authorization;
	struct chain body;
	bool is_in_value;
	bool is_whole;
	bool expects_continue;
	bool is_too_large;
	bool is_old; /* HTTP/1.0 */
	bool is_head;
	bool keeps_alive;
	bool has_begun_stream;
	uint32_t body_max;
	/* For one that needs a call: makes that if it is still to do, and passes on what has come.
	 */
	void (*advance)(struct visitor *visitor);
	uint16_t function;
	bool is_admitted;
	struct completion_state completion;
};

struct visitor {
	struct desk *desk;
	struct loop *loop;
	struct conn *conn;
	struct exchange *exchange; /* NULL while it is idle */
	struct chain outbox;
	http_parser parser;
};

#define CALL_PATH "/call/"

static inline enum health site_health(const struct site *site)
{
	return site->observer->health(site->observer->server);
}

static inline struct span field_span(const struct field *field)
{
	return field->len <= HTTP_FIELD_MAX ? (struct span){field->text, field->len} : SPAN("");
}

/* request.c. Parses until a request is whole, and returns how many bytes it used. */
uint32_t request_parse(struct visitor *visitor, struct span bytes);

/* routes.c. Answers a whole request, or starts to. */
void route_request(struct visitor *visitor);

/* response.c. The first five end the exchange. All take over their JSON. */
void respond(struct visitor *visitor, int status, json_t *body);
/* In OpenAI's form. `parameter` and `code` may be NULL. */
void respond_error(struct visitor *visitor, int status, const char *parameter, const char *code,
                   const char *format, ...) __attribute__((format(printf, 5, 6)));
/* With the text of a call's ERROR. */
void respond_call_error(struct visitor *visitor, enum call_status status, struct span text);
void respond_bytes(struct visitor *visitor, int status, const char *type, struct span body);
void respond_stream_end(struct visitor *visitor);
void respond_event(struct visitor *visitor, json_t *event);
void respond_continue(struct visitor *visitor);
/* Without an answer. */
void exchange_end(struct visitor *visitor);

/* parameters.c. Fills in the completion from a request's body. Returns false after responding. */
bool read_parameters(struct visitor *visitor, json_t *body);

/* completion.c */
void completion_start(struct visitor *visitor, bool is_chat);

/* These serve a route. `rest` is what follows a path that ends in a slash. */

/* call.c */
void serve_call(struct visitor *visitor, struct span rest);

/* monitoring.c */
void serve_health(struct visitor *visitor, struct span rest);
void serve_readiness(struct visitor *visitor, struct span rest);
void serve_metrics(struct visitor *visitor, struct span rest);
