/* The broker's life and its clients', as the loop sees them. */
#include "nats/protocol.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/address.h"
#include "base/report.h"
#include "loop/protocol.h"
#include "nats/broker.h"
#include "server/options.h"

enum {
	PINGS_OUT_MAX = 2,
};

static void open_client(struct loop *loop, struct conn *conn)
{
	struct desk *desk = loop->sides[PROTOCOL_NATS];
	struct client *client = client_of(loop, conn);
	struct broker *broker = broker_lock(desk);

	/* These are the options of a client that never sends CONNECT. */
	*client = (struct client){
		.desk = desk,
		.conn = conn,
		.is_verbose = true,
		.is_pedantic = true,
		.wants_echo = true,
		.pinged_ms = loop->now_ms,
	};
	if (desk->clients_touched <= conn_index(loop, conn))
		desk->clients_touched = conn_index(loop, conn) + 1;
	TAILQ_INSERT_TAIL(&desk->to_ping, client, ping_link);
	loop->side_deadlines++;
	client_send(broker, client, span_of(broker->info));
	if (conn->is_surplus)
		client_fail(broker, client, "maximum connections exceeded");
	broker_unlock(broker);
}

static void unsubscribe_all(struct broker *broker, struct client *client)
{
	while (!LIST_EMPTY(&client->subscriptions))
		subscription_remove(&broker->subjects, LIST_FIRST(&client->subscriptions));
}

static void close_client(struct loop *loop, struct conn *conn)
{
	struct client *client = client_of(loop, conn);
	struct desk *desk = client->desk;
	struct broker *broker = broker_lock(desk);

	unsubscribe_all(broker, client);
	chain_truncate(&broker->blocks, &client->outbox, 0);
	chain_truncate(&broker->blocks, &client->line, 0);
	chain_truncate(&broker->blocks, &client->payload, 0);
	chain_truncate(&broker->blocks, &client->reply_subjects, 0);
	if (client->is_woken)
		TAILQ_REMOVE(&desk->woken, client, woken_link);
	TAILQ_REMOVE(&desk->to_ping, client, ping_link);
	loop->side_deadlines--;
	client->conn = NULL;
	broker_unlock(broker);
}

static void tend(struct loop *loop, struct conn *conn)
{
	struct client *client = client_of(loop, conn);
	struct broker *broker = broker_lock(client->desk);

	publish_results(broker, client);
	if (client->is_cut_off)
		conn_abort(loop, conn);
	broker_unlock(broker);
}

/* A client that is closing keeps its subscriptions only while its calls still need an inbox. */
static bool owes(struct loop *loop, struct conn *conn)
{
	struct client *client = client_of(loop, conn);
	struct broker *broker = broker_lock(client->desk);
	bool is_owed = call_owes(conn) || client->outbox.len > 0;

	if (!call_owes(conn))
		unsubscribe_all(broker, client);
	broker_unlock(broker);
	return is_owed;
}

static bool has_output(struct loop *loop, struct conn *conn)
{
	struct client *client = client_of(loop, conn);
	struct broker *broker = broker_lock(client->desk);
	bool has_any = client->outbox.len > 0;

	/* So that gather() has something to list, even if another thread cuts it off first. */
	if (has_any && client->in_flight == 0)
		client->in_flight = 1;
	broker_unlock(broker);
	return has_any;
}

static int gather_outbox(struct loop *loop, struct conn *conn, struct gather *gather)
{
	struct client *client = client_of(loop, conn);
	struct broker *broker = broker_lock(client->desk);
	int count = side_gather(&client->outbox, conn, gather);

	client->in_flight = conn->sending;
	broker_unlock(broker);
	return count;
}

static int sent(struct loop *loop, struct conn *conn, uint32_t len)
{
	struct client *client = client_of(loop, conn);
	struct broker *broker = broker_lock(client->desk);
	bool has_progressed = side_sent(&broker->blocks, &client->outbox, conn, len);

	client->in_flight = 0;
	if (client->outbox.len > 0 && len == conn->sending)
		client_wake(broker, client);
	broker_unlock(broker);
	return has_progressed;
}

static struct client *next_to_ping(const struct desk *desk)
{
	struct client *client = TAILQ_FIRST(&desk->to_ping);
	uint32_t interval_ms = desk->broker->setting.options->nats.ping_ms;

	return client && has_lasted(desk->loop, client->pinged_ms, interval_ms) ? client : NULL;
}

static void ping(struct broker *broker, struct client *client)
{
	struct desk *desk = client->desk;

	client->pinged_ms = desk->loop->now_ms;
	TAILQ_REMOVE(&desk->to_ping, client, ping_link);
	TAILQ_INSERT_TAIL(&desk->to_ping, client, ping_link);
	/* While we do not read, its answer could not reach us. */
	if (client->conn->phase != CONN_OPEN || client->conn->paused)
		return;
	if (client->pings_out++ == PINGS_OUT_MAX)
		client_fail(broker, client, "Stale Connection");
	else
		client_send(broker, client, SPAN("PING\r\n"));
}

static void turn(struct loop *loop)
{
	struct desk *desk = loop->sides[PROTOCOL_NATS];
	struct broker *broker;
	struct client *client;

	/* Pairs with the release in client_wake(). */
	if (!load_acquire(&desk->has_woken) && !next_to_ping(desk))
		return;
	broker = broker_lock(desk);
	store_release(&desk->has_woken, false);
	while ((client = TAILQ_FIRST(&desk->woken))) {
		TAILQ_REMOVE(&desk->woken, client, woken_link);
		client->is_woken = false;
		client_wake(broker, client);
	}
	for (int i = 0; i < LOOP_BATCH && (client = next_to_ping(desk)); i++)
		ping(broker, client);
	broker_unlock(broker);
}

/* Clients choose features by the version, so it is that of the nats-server that we are tested with.
 */
static char *write_info(const struct address *address, uint64_t id)
{
	char host[INET6_ADDRSTRLEN];
	char *info;

	address_host(address, host);
	if (asprintf(&info,
	             "INFO {\"server_id\":\"ONRAMP%016" PRIX64 "\",\"server_name\":\"onramp\","
	             "\"version\":\"2.9.10\",\"proto\":1,\"host\":\"%s\",\"port\":%u,"
	             "\"headers\":true,\"max_payload\":%d}\r\n",
	             id, host, address_port(address), NATS_PAYLOAD_MAX) < 0)
		return NULL;
	return info;
}

static bool open_desk(struct broker *broker, uint32_t index)
{
	struct desk *desk = &broker->desks[index];

	*desk = (struct desk){
		.broker = broker, .loop = broker->setting.loops[index], .index = index};
	TAILQ_INIT(&desk->woken);
	TAILQ_INIT(&desk->to_ping);
	desk->loop->sides[PROTOCOL_NATS] = desk;
	desk->clients = calloc(desk->loop->conns.capacity, sizeof(struct client));
	return desk->clients;
}

static int create(void **shared, const struct side_setting *setting, struct error *error)
{
	uint64_t memory = (uint64_t)setting->options->nats.memory_mib << 20;
	struct broker *broker =
		calloc(1, sizeof(*broker) + setting->loop_count * sizeof(struct desk));
	uint64_t secrets[3];
	bool is_ready;

	*shared = broker;
	if (!broker || getrandom(secrets, sizeof(secrets), 0) < 0)
		return error_system(error, -errno, "start the NATS broker");
	broker->setting = *setting;
	broker->random = secrets[0];
	pthread_mutex_init(&broker->lock, NULL);
	is_ready = (broker->info = write_info(setting->address, secrets[1])) &&
	           block_pool_open(&broker->blocks, memory) &&
	           names_open(&broker->subjects.names, secrets[2], memory);
	for (uint32_t i = 0; i < setting->loop_count && is_ready; i++)
		is_ready = open_desk(broker, i);
	return is_ready ? 0 : error_system(error, -ENOMEM, "start the NATS broker");
}

static void destroy(void *shared)
{
	struct broker *broker = shared;

	for (uint32_t i = 0; i < broker->setting.loop_count; i++) {
		const struct desk *desk = &broker->desks[i];

		/* Only a loop that failed leaves any. */
		for (uint32_t j = 0; j < desk->clients_touched; j++)
			unsubscribe_all(broker, &desk->clients[j]);
		free(desk->clients);
	}
	names_close(&broker->subjects.names);
	block_pool_close(&broker->blocks);
	pthread_mutex_destroy(&broker->lock);
	free(broker->info);
	free(broker);
}

static void report_broker(void *shared, json_t *report)
{
	const volatile struct broker *broker = shared;

#define ADD_COUNTER(name) report_add(report, "nats_" #name, broker->counters.name);
	FOR_EACH_NATS_COUNTER(ADD_COUNTER)
#undef ADD_COUNTER
	report_add(report, "nats_subscriptions", broker->subjects.count);
	report_add(report, "nats_blocks", broker->blocks.in_use);
}

const struct side_protocol nats_protocol = {
	.name = "NATS",
	.create = create,
	.destroy = destroy,
	.report = report_broker,
	.turn = turn,
	.open = open_client,
	.tend = tend,
	.input = nats_input,
	.owes = owes,
	.has_output = has_output,
	.gather = gather_outbox,
	.sent = sent,
	.close = close_client,
};
