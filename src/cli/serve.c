/* onramp serve */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>

#include "base/system.h"
#include "cli/cli.h"
#include "loop/side.h"
#include "server/server.h"

static void parse(struct server_options *options, int argc, char **argv)
{
	struct flag flags[SERVER_FLAGS_MAX];
	bool verbose = false;
	const struct usage usage = {
		"onramp serve",
		NULL,
		"Serves describe, echo, gemm and fft until SIGTERM or SIGINT, and then drains.\n"
		"SIGUSR1, and the exit, print the counters as a line of JSON.",
		"  onramp serve\n"
		"  onramp serve --model HuggingFaceTB/SmolLM2-135M-Instruct --http 127.0.0.1:8000\n"
		"  onramp serve --nats 127.0.0.1:4222\n"
		"  onramp serve --transport uring --threads 4 --listen 0.0.0.0:7070\n"
		"  sudo onramp serve --transport kernel-stepped --executor cuda\n"
		"  sudo onramp serve --transport xdp --interface eth0 --listen 0.0.0.0:7070\n",
		flags,
	};

	flags[server_flags(options, flags)] =
		(struct flag){"verbose", NULL, "print libbpf's diagnostics", .on = &verbose};
	parse_flags(&usage, argc, argv);
	if (verbose)
		be_verbose();
}

static void warn(const char *text)
{
	fprintf(stderr, "onramp: %s.\n", text);
}

/* On a terminal, a bar. Elsewhere, a line when each file is done. */
static void show_progress(const char *file, uint64_t done, uint64_t total)
{
	static const char bar[] = "##############################";
	static uint64_t shown_ns;
	int width = (int)strlen(bar);
	bool is_terminal = isatty(STDERR_FILENO);

	if (done != total && (!is_terminal || now_ns() - shown_ns < 100 * NS_PER_MS))
		return;
	shown_ns = now_ns();
	fprintf(stderr, "%sonramp: [%-*.*s] %6.1f MB  %s%s", is_terminal ? "\r" : "", width,
	        total ? (int)(width * done / total) : 0, bar, (double)done / 1e6, file,
	        done == total ? "\n" : "");
}

/* Until the server runs there is nothing to drain, so a download can be interrupted. */
static int start(struct server **server, struct server_options *options, struct error *error)
{
	options->warn = warn;
	options->progress = show_progress;
	if (!options->api_key)
		options->api_key = getenv("ONRAMP_API_KEY");
	return server_start(server, options, error);
}

static void announce(const struct server *server)
{
	const struct server_options *options = server_options(server);
	char link[128] = "";
	char sides[256] = "";

	for (int protocol = PROTOCOL_CALL + 1; protocol < PROTOCOL_COUNT; protocol++)
		if (server_address(server, protocol))
			snprintf(sides + strlen(sides), sizeof(sides) - strlen(sides), ", %s on %s",
			         side_protocols[protocol]->name,
			         server_address(server, protocol)->text);
	if (*server_link(server))
		snprintf(link, sizeof(link), " on %s [%s]", options->interface,
		         server_link(server));
	fprintf(stderr,
	        "onramp: listening on %s%s (transport %s%s, executor %s%s%s, "
	        "%u x %u connections and %u slots)\n",
	        server_address(server, PROTOCOL_CALL)->text, sides, options->transport, link,
	        options->executor, *server_device(server) ? " on " : "", server_device(server),
	        options->threads, options->connections, options->slots);
}

static void print_report(const struct server *server)
{
	json_t *report = server_report(server);

	json_dumpf(report, stdout, JSON_COMPACT);
	putchar('\n');
	fflush(stdout);
	json_decref(report);
}

static void serve_until_stopped(const struct server *server, int signals)
{
	struct pollfd fds[] = {
		{.fd = signals, .events = POLLIN},
		{.fd = server_loop_failure_fd(server), .events = POLLIN},
		{.fd = server_executor_failure_fd(server), .events = POLLIN},
	};
	struct signalfd_siginfo info;
	struct error error;

	while (!fds[1].revents) {
		if (poll(fds, ARRAY_LEN(fds), -1) <= 0)
			continue;
		if (fds[2].revents && server_check(server, &error)) {
			fprintf(stderr, "onramp: %s. Calls now get status 7.\n", error.text);
			fds[2].fd = -1;
		}
		if (read(signals, &info, sizeof(info)) <= 0)
			continue;
		if (info.ssi_signo != SIGUSR1)
			return;
		print_report(server);
	}
}

int serve_command(int argc, char **argv)
{
	struct server_options options = server_defaults;
	struct server *server;
	struct error error;
	sigset_t handled;
	int signals;
	int status;

	parse(&options, argc, argv);
	signal(SIGPIPE, SIG_IGN);
	if (start(&server, &options, &error))
		return fail(&error);
	sigemptyset(&handled);
	sigaddset(&handled, SIGTERM);
	sigaddset(&handled, SIGINT);
	sigaddset(&handled, SIGUSR1);
	pthread_sigmask(SIG_BLOCK, &handled, NULL);
	signals = signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK);
	if (signals < 0) {
		error_system(&error, -errno, "watch for signals");
		server_destroy(server);
		return fail(&error);
	}
	announce(server);
	serve_until_stopped(server, signals);
	/* A second signal ends the process without waiting for the drain. */
	sigdelset(&handled, SIGUSR1);
	pthread_sigmask(SIG_UNBLOCK, &handled, NULL);
	status = server_drain(server, &error);
	print_report(server);
	server_destroy(server);
	close(signals);
	return status ? fail(&error) : EXIT_SUCCESS;
}
