/*
 * Putting a server together, and taking it apart.
 *
 * Start-up goes from the inside out: the functions, the addresses, the shared region, the
 * frontends, the executor, and last one thread for each network loop. So no client can connect
 * before all that it needs is there. A failure at any point goes to server_destroy(), which copes
 * with any partial state.
 *
 * Stopping goes the other way. The loops drain while the executor still serves their calls. A
 * loop's thread then waits before it closes its transport, so that the final report can still read
 * its state.
 */
#include "server/server.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/system.h"
#include "base/thread.h"
#include "core/metrics.h"
#include "server/api_key.h"
#include "server/frontends.h"
#include "server/layout.h"
#include "server/parts.h"

enum {
	/* Descriptors kept free for each loop. The rest of the process gets twice as many. */
	OWN_DESCRIPTORS = 24,
};

/* What ended a thread's work, for other threads to read. */
struct failure {
	uint32_t code; /* a positive errno */
	struct error error;
};

struct worker {
	struct server *server;
	const struct transport *transport;
	struct net_thread net;
	pthread_t thread;
	int open_status;
	struct failure failure;
};

struct server {
	struct server_options options;
	char api_key[API_KEY_MAX + 1];
	const struct transport *transport;
	const struct executor *executor;
	struct address addresses[PROTOCOL_COUNT];
	struct frontend_set frontends;
	struct binding binding;
	char link[64];
	struct functions functions;
	struct region region;
	uint32_t loop_count;
	struct loop *loops[REGION_MAX_QUEUES];
	int loop_doorbells[REGION_MAX_QUEUES];
	int loop_failure_fd;

	struct executor_thread executor_context;
	pthread_t executor_thread;
	bool executor_started;
	struct failure executor_failure;
	int executor_failure_fd;

	struct worker workers[REGION_MAX_QUEUES];
	uint32_t started; /* how many workers have a thread */
	bool drained;
	uint32_t phase; /* starting, ready or leaving, as an enum health */
	sem_t opened;
	sem_t finished;
	sem_t may_close; /* until this is posted, a worker keeps its state for server_report() */
};

static int choose_parts(struct server *server, struct error *error)
{
	struct server_options *options = &server->options;

	server->transport = find_transport(options->transport, error);
	server->executor = server->transport ? find_executor(options->executor, error) : NULL;
	if (!server->executor)
		return -EINVAL;
	options->transport = server->transport->name;
	options->executor = server->executor->name;
	for (size_t i = 0; transports[i]; i++)
		if (transports[i]->refuse_options &&
		    transports[i]->options != server->transport->options &&
		    transports[i]->refuse_options(options, error))
			return -EINVAL;
	return 0;
}

/* The limit on descriptors holds for io_uring's table as well. */
static void fit_descriptors(struct server_options *options)
{
	struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
	uint32_t all;
	uint32_t share;

	getrlimit(RLIMIT_NOFILE, &limit);
	all = limit.rlim_cur < UINT32_MAX ? (uint32_t)limit.rlim_cur : UINT32_MAX;
	share = (all - min_u32(all / 2, OWN_DESCRIPTORS * (options->threads + 2))) /
	        options->threads;
	if (share >= connection_records(options))
		return;
	options->surplus = min_u32(options->surplus, share / 2);
	options->connections =
		min_u32(options->connections, share > 0 ? share - options->surplus : 1);
}

static int open_binding(struct server *server, struct error *error)
{
	struct server_options *options = &server->options;
	int reservations[PROTOCOL_COUNT];
	int status;

	server->binding = (struct binding){.options = options, .addresses = server->addresses};
	if (server->transport->binding_open && !options->nodelay)
		return error_set(error, -EINVAL,
		                 "%s never holds a reply back, so it has no --nodelay off",
		                 options->transport);
	if (server->transport->binding_open)
		return server->transport->binding_open(&server->binding, error);
	if (options->threads == 0)
		options->threads = 1;
	fit_descriptors(options);
	status = listeners_reserve(server->addresses, reservations, error);
	listeners_release(reservations);
	return status;
}

static int parse_addresses(struct server *server, struct error *error)
{
	const char **listen = server->options.listen;
	int status = 0;

	if (strcasecmp(listen[PROTOCOL_CALL], "off") == 0)
		listen[PROTOCOL_CALL] = NULL;
	if (!listen[PROTOCOL_CALL] && server->transport->serves_calls_only)
		return error_set(error, -EINVAL,
		                 "%s serves only the call protocol, so --listen off leaves it no "
		                 "work. Keep --listen on loopback, or choose another transport",
		                 server->transport->name);
	for (int protocol = 0; protocol < PROTOCOL_COUNT && !status; protocol++)
		if (listen[protocol])
			status = address_parse(&server->addresses[protocol], listen[protocol],
			                       error);
	if (!status && !server_first_address(server))
		return error_set(error, -EINVAL, "--listen off needs --http or --nats");
	return status;
}

static int place_loops(struct server *server, struct error *error)
{
	int status = parse_addresses(server, error);

	if (!status)
		status =
			api_key_check_call_port(&server->options, &server->addresses[PROTOCOL_CALL],
		                                server->transport->binding_open, error);
	if (status || (status = open_binding(server, error)))
		return status;
	status = frontends_plan(&server->frontends, &server->options, server->transport, error);
	server->loop_count = server->options.threads + server->frontends.have_own_loop;
	return status;
}

static void await(sem_t *semaphore)
{
	while (sem_wait(semaphore) && errno == EINTR)
		continue;
}

static void announce_failure(struct failure *failure, int status, int fd)
{
	/* The error's text is written before its code. Pairs with the acquire in read_failure(). */
	store_release(&failure->code, -status);
	doorbell_wake(fd);
}

static int read_failure(const struct failure *failure, struct error *error)
{
	int code = (int)load_acquire(&failure->code);

	if (code)
		*error = failure->error;
	return -code;
}

static void *run_worker(void *argument)
{
	struct worker *worker = argument;
	struct server *server = worker->server;
	struct error *error = &worker->failure.error;
	int status;

	/* The default timer slack of 50 us would nearly double a 60 us sleep. */
	prctl(PR_SET_TIMERSLACK, 1);
	worker->open_status = worker->transport->open(&worker->net, error);
	if (!worker->open_status)
		worker->open_status = thread_drop_privileges(error);
	sem_post(&server->opened);
	status = worker->open_status ? 0 : worker->transport->run(&worker->net, error);
	if (status)
		announce_failure(&worker->failure, status, server->loop_failure_fd);
	sem_post(&server->finished);
	await(&server->may_close);
	worker->transport->close(&worker->net);
	return NULL;
}

static void *run_executor(void *argument)
{
	struct server *server = argument;
	struct error *error = &server->executor_failure.error;
	int status = server->executor->run(&server->executor_context, error);

	if (status) {
		announce_failure(&server->executor_failure, status, server->executor_failure_fd);
		drive_failing(&server->executor_context);
	}
	return NULL;
}

static int open_doorbells(struct server *server, struct error *error)
{
	bool failed = (server->loop_failure_fd = doorbell_open()) < 0 ||
	              (server->executor_failure_fd = doorbell_open()) < 0 ||
	              (server->executor_context.doorbell = doorbell_open()) < 0;

	for (uint32_t i = 0; i < server->loop_count && !failed; i++)
		failed = (server->loop_doorbells[i] = doorbell_open()) < 0;
	return failed ? error_system(error, -errno, "create an eventfd") : 0;
}

static int start_executor(struct server *server, struct error *error)
{
	struct executor_thread *context = &server->executor_context;
	const struct thread_plan plan = {
		.name = EXECUTOR_THREAD_NAME,
		.run = run_executor,
		.argument = server,
		.keeps_privileges = executor_options(&server->options)->keeps_privileges,
	};
	/* A driver starts threads of its own, which must not take the program's signals. */
	sigset_t signals = block_signals();
	int status;

	context->options = &server->options;
	context->address = server_first_address(server);
	context->functions = &server->functions;
	context->region = &server->region;
	context->loop_doorbells = server->loop_doorbells;
	status = server->executor->open(context, error);
	pthread_sigmask(SIG_SETMASK, &signals, NULL);
	if (!status)
		status = thread_start(&server->executor_thread, plan, error);
	server->executor_started = !status;
	return status;
}

static int start_worker(struct server *server, struct error *error)
{
	struct worker *worker = &server->workers[server->started];
	/* The loop drops its privileges once it has opened its transport. */
	const struct thread_plan plan = {
		.name = NET_THREAD_NAME,
		.run = run_worker,
		.argument = worker,
		.keeps_privileges = true,
	};
	int status;

	worker->server = server;
	worker->transport =
		server->started < server->options.threads ? server->transport : &epoll_transport;
	worker->net = (struct net_thread){
		.options = &server->options,
		.binding = &server->binding,
		.index = server->started,
		.region = &server->region,
		.loop = server->loops[server->started],
		.doorbell = server->loop_doorbells[server->started],
		.executor_doorbell = server->executor_context.doorbell,
		.protocols = frontends_protocols_of(&server->frontends, server->started),
	};
	for (int protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
		worker->net.listeners[protocol] = -1;
	status = thread_start(&worker->thread, plan, error);
	if (status)
		return status;
	server->started++;
	await(&server->opened);
	if (worker->open_status)
		*error = worker->failure.error;
	return worker->open_status;
}

static enum health health_of(const struct server *server)
{
	/* Pairs with the release in server_start(), after which the workers may be looked at. */
	enum health phase = load_acquire(&server->phase);
	struct error ignored;

	if (phase != HEALTH_STARTING && server_check(server, &ignored))
		return HEALTH_FAILED;
	if (phase != HEALTH_READY)
		return phase;
	if (load_acquire(&server->executor_context.is_absent))
		return HEALTH_NO_EXECUTOR;
	for (uint32_t i = 0; i < server->loop_count; i++)
		if (__atomic_load_n(&server->loops[i]->call.hung, __ATOMIC_RELAXED))
			return HEALTH_FAILED;
	for (uint32_t i = 0; i < server->loop_count; i++)
		if (__atomic_load_n(&server->loops[i]->call.stalled, __ATOMIC_RELAXED))
			return HEALTH_STALLED;
	return HEALTH_READY;
}

static int start(struct server *server, struct error *error)
{
	struct layout_request layout = {.options = &server->options,
	                                .functions = &server->functions};
	int status = api_key_keep(&server->options, server->api_key, error);

	if (status || (status = choose_parts(server, error)))
		return status;
	/* Any transport may have an epoll loop beside it, so each loop gets room for either. */
	layout.loop_size = server->transport->loop_size > epoll_transport.loop_size
	                           ? server->transport->loop_size
	                           : epoll_transport.loop_size;
	layout.buffers_size = server->transport->buffers_size;
	layout.create_region = server->transport->create_region;
	layout.doorbells = server->executor->doorbells ||
	                   (server->executor->opts_for_doorbells &&
	                    server->executor->opts_for_doorbells(&server->options));
	status = server_functions(&server->options, &server->functions, error);
	if (!status)
		status = place_loops(server, error);
	layout.loop_count = server->loop_count;
	if (!status)
		status = layout_build(&layout, &server->region, server->loops, error);
	if (!status)
		status = open_doorbells(server, error);
	if (!status)
		status = frontends_open(
			&server->frontends,
			(struct observer){server, health_of, server_report, parts_visit_metrics},
			&server->functions, server->addresses, server->loops,
			server->loop_doorbells, error);
	if (!status)
		status = start_executor(server, error);
	if (!status)
		status = layout_drop_withdrawn(&layout, server->loops[0], error);
	while (!status && server->started < server->loop_count)
		status = start_worker(server, error);
	if (!status && server->binding.state)
		server->transport->binding_describe(&server->binding, server->link,
		                                    sizeof(server->link));
	return status;
}

int server_start(struct server **result, const struct server_options *options, struct error *error)
{
	struct server *server = calloc(1, sizeof(*server));
	int status;

	if (!server)
		return error_system(error, -ENOMEM, "start the server");
	server->options = *options;
	server->loop_failure_fd = -1;
	server->executor_failure_fd = -1;
	server->executor_context.doorbell = -1;
	for (size_t i = 0; i < REGION_MAX_QUEUES; i++)
		server->loop_doorbells[i] = -1;
	sem_init(&server->opened, 0, 0);
	sem_init(&server->finished, 0, 0);
	sem_init(&server->may_close, 0, 0);
	status = start(server, error);
	if (status) {
		server_destroy(server);
		return status;
	}
	store_release(&server->phase, HEALTH_READY);
	*result = server;
	return 0;
}

const struct address *server_address(const struct server *server, enum protocol protocol)
{
	return server->addresses[protocol].len ? &server->addresses[protocol] : NULL;
}

const struct address *server_first_address(const struct server *server)
{
	const struct address *address = NULL;

	for (int protocol = 0; protocol < PROTOCOL_COUNT && !address; protocol++)
		address = server_address(server, protocol);
	return address;
}

const struct server_options *server_options(const struct server *server)
{
	return &server->options;
}

uint32_t server_region_size(const struct server *server)
{
	return server->region.size;
}

const char *server_link(const struct server *server)
{
	return server->link;
}

const char *server_device(const struct server *server)
{
	return server->executor_context.device;
}

int server_loop_failure_fd(const struct server *server)
{
	return server->loop_failure_fd;
}

int server_executor_failure_fd(const struct server *server)
{
	return server->executor_failure_fd;
}

int server_check(const struct server *server, struct error *error)
{
	int status = read_failure(&server->executor_failure, error);

	for (uint32_t i = 0; i < server->started && !status; i++)
		status = read_failure(&server->workers[i].failure, error);
	return status;
}

json_t *server_report(const struct server *server)
{
	json_t *report = json_object();

	for (uint32_t i = 0; i < server->loop_count; i++)
		loop_report(server->loops[i], report);
	report_add(report, "map_entries", 0);
	for (uint32_t i = 0; i < server->started; i++)
		if (server->workers[i].transport->report)
			server->workers[i].transport->report(&server->workers[i].net, report);
	frontends_report(&server->frontends, report);
	if (server->link[0])
		json_object_set_new(report, "xdp_mode", json_string(server->link));
	executor_report(&server->executor_context, report);
	return report;
}

int server_drain(struct server *server, struct error *error)
{
	if (server->phase == HEALTH_READY) {
		store_release(&server->phase, HEALTH_LEAVING);
		sleep_ns(server->options.drain_delay_ms * NS_PER_MS);
	}
	if (server->started && !server->drained) {
		server->drained = true;
		store_release(&server->region.header->drain, 1);
		for (uint32_t i = 0; i < server->started; i++) {
			doorbell_wake(server->loop_doorbells[i]);
			for (int protocol = 0; protocol < PROTOCOL_COUNT; protocol++)
				shutdown(server->workers[i].net.listeners[protocol], SHUT_RD);
		}
		for (uint32_t i = 0; i < server->started; i++)
			await(&server->finished);
	}
	if (server->executor_started) {
		server->executor_started = false;
		store_release(&server->region.header->stop, 1);
		doorbell_wake(server->executor_context.doorbell);
		pthread_join(server->executor_thread, NULL);
	}
	return server_check(server, error);
}

void server_destroy(struct server *server)
{
	struct error ignored;

	server_drain(server, &ignored);
	for (uint32_t i = 0; i < server->started; i++)
		sem_post(&server->may_close);
	for (uint32_t i = 0; i < server->started; i++) {
		pthread_join(server->workers[i].thread, NULL);
		listeners_release(server->workers[i].net.listeners);
	}
	frontends_close(&server->frontends);
	if (server->binding.state)
		server->transport->binding_close(&server->binding);
	if (server->executor_context.options)
		server->executor->close(&server->executor_context);
	for (size_t i = 0; i < REGION_MAX_QUEUES; i++)
		close_fd(&server->loop_doorbells[i]);
	close_fd(&server->executor_context.doorbell);
	close_fd(&server->loop_failure_fd);
	close_fd(&server->executor_failure_fd);
	builtins_close(&server->functions);
	region_unmap(&server->region);
	free(server);
}
