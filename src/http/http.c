/* The HTTP server's life and its connections', as the loop sees them. */
#include "http/http.h"

#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

#include "base/report.h"
#include "executor/generate.h"
#include "http/exchange.h"
#include "loop/protocol.h"

static struct visitor *visitor_of(struct loop *loop, const struct conn *conn)
{
	return &((struct desk *)loop->sides[PROTOCOL_HTTP])->visitors[conn_index(loop, conn)];
}

static void open_visitor(struct loop *loop, struct conn *conn)
{
	struct visitor *visitor = visitor_of(loop, conn);

	*visitor = (struct visitor){.desk = loop->sides[PROTOCOL_HTTP], .loop = loop, .conn = conn};
	http_parser_init(&visitor->parser, HTTP_REQUEST);
	visitor->parser.data = visitor;
	/* It may be a health check, so it gets one request, in the time for an unfinished one. */
	conn->is_mid_message = conn->is_surplus;
}

static bool is_answering(const struct visitor *visitor)
{
	return visitor->exchange && visitor->exchange->is_whole;
}

static void tend(struct loop *loop, struct conn *conn)
{
	struct visitor *visitor = visitor_of(loop, conn);

	if (visitor->exchange && visitor->exchange->advance)
		visitor->exchange->advance(visitor);
}

/* It goes on reading while it answers, to learn if the client goes. It pauses only for more bytes.
 */
static int input(struct loop *loop, struct conn *conn, const char *bytes, uint32_t len)
{
	struct visitor *visitor = visitor_of(loop, conn);
	struct span rest = {bytes, len};

	while (rest.len > 0 && conn->phase == CONN_OPEN && !is_answering(visitor) &&
	       visitor->outbox.len < BLOCK_DATA) {
		rest = span_after(rest, request_parse(visitor, rest));
		if (is_answering(visitor)) {
			conn_stop_input_deadline(loop, conn);
			route_request(visitor);
		}
	}
	conn->paused = rest.len > 0 && conn->phase == CONN_OPEN;
	conn->is_mid_message = (visitor->exchange || conn->is_surplus) && !is_answering(visitor);
	return (int)(len - rest.len);
}

/* As other servers do, it takes a client that ends its side to have gone, and cancels its work. */
static bool owes(struct loop *loop, struct conn *conn)
{
	struct visitor *visitor = visitor_of(loop, conn);

	if (conn->peer_ended || !is_answering(visitor))
		exchange_end(visitor);
	return visitor->exchange || visitor->outbox.len > 0;
}

static bool has_output(struct loop *loop, struct conn *conn)
{
	return visitor_of(loop, conn)->outbox.len > 0;
}

static int gather_outbox(struct loop *loop, struct conn *conn, struct gather *gather)
{
	return side_gather(&visitor_of(loop, conn)->outbox, conn, gather);
}

static int sent(struct loop *loop, struct conn *conn, uint32_t len)
{
	struct visitor *visitor = visitor_of(loop, conn);
	bool has_progressed = side_sent(&visitor->desk->blocks, &visitor->outbox, conn, len);

	if (visitor->outbox.len > 0 && len == conn->sending)
		conn_wake(loop, conn);
	return has_progressed;
}

static void close_visitor(struct loop *loop, struct conn *conn)
{
	struct visitor *visitor = visitor_of(loop, conn);

	exchange_end(visitor);
	chain_truncate(&visitor->desk->blocks, &visitor->outbox, 0);
}

static bool open_desk(struct site *site, struct loop *loop)
{
	struct desk *desk = &site->desks[site->desk_count++];

	desk->site = site;
	loop->sides[PROTOCOL_HTTP] = desk;
	return block_pool_open(&desk->blocks, (uint64_t)site->options->http_mib << 20) &&
	       (desk->visitors = calloc(loop->conns.capacity, sizeof(struct visitor))) &&
	       getrandom(&desk->random, sizeof(desk->random), 0) > 0;
}

static int check_options(const struct side_setting *setting, struct error *error)
{
	const char *key = setting->options->api_key;

	if ((uint64_t)setting->options->max_payload * 4 > (uint64_t)setting->options->http_mib
	                                                          << 20)
		return error_set(error, -EINVAL,
		                 "--http-memory must be at least four times --max-payload");
	if (key && (!key[0] || strlen(key) > HTTP_FIELD_MAX / 2))
		return error_set(error, -EINVAL, "an API key has 1 to %d bytes",
		                 HTTP_FIELD_MAX / 2);
	return 0;
}

static int open_text(struct site *site, struct error *error)
{
	int status = tokenizer_open(&site->tokenizer, site->model->folder, error);

	if (status || (status = chat_open(&site->chat, site->model->folder, error)))
		return status;
	if (!site->chat.template && site->options->warn) {
		struct error warning = site->chat.reason;

		error_remedy(&warning, 0, "Chat requests will be refused");
		site->options->warn(warning.text);
	}
	return 0;
}

static int create(void **shared, const struct side_setting *setting, struct error *error)
{
	struct site *site;
	int status = check_options(setting, error);

	if (status)
		return status;
	*shared = site = calloc(1, sizeof(*site) + setting->loop_count * sizeof(struct desk));
	if (!site)
		return error_system(error, -ENOMEM, "start the HTTP server");
	site->options = setting->options;
	site->model = generate_config(setting->functions);
	site->started_s = time(NULL);
	site->observer = setting->observer;
	if (site->model && (status = open_text(site, error)))
		return status;
	for (uint32_t i = 0; i < setting->loop_count; i++)
		if (!open_desk(site, setting->loops[i]))
			return error_system(error, -errno, "start the HTTP server");
	return 0;
}

static void destroy(void *shared)
{
	struct site *site = shared;

	for (uint32_t i = 0; i < site->desk_count; i++) {
		block_pool_close(&site->desks[i].blocks);
		free(site->desks[i].visitors);
	}
	chat_close(&site->chat);
	tokenizer_close(site->tokenizer);
	free(site);
}

static void report_site(void *shared, json_t *report)
{
	const volatile struct site *site = shared;

	for (uint32_t i = 0; i < site->desk_count; i++) {
		report_add(report, "http_requests", site->desks[i].requests);
		report_add(report, "http_errors", site->desks[i].errors);
		report_add(report, "http_blocks", site->desks[i].blocks.in_use);
	}
}

const struct side_protocol http_protocol = {
	.name = "HTTP",
	.create = create,
	.destroy = destroy,
	.report = report_site,
	.open = open_visitor,
	.tend = tend,
	.input = input,
	.owes = owes,
	.has_output = has_output,
	.gather = gather_outbox,
	.sent = sent,
	.close = close_visitor,
};
