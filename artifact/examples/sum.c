/*
 * Serves a function of its own on the CPU: the sum of four floats.
 *
 *   cc sum.c $(pkg-config --cflags --libs onramp) -o sum
 *   ./sum [OPTION VALUE]... &
 *   echo 1 2 3 4 | onramp call sum
 */
#include <onramp.h>
#include <signal.h>
#include <stdio.h>

static int sum(void *context, const struct onramp_call *calls, uint32_t count)
{
	(void)context;
	for (uint32_t i = 0; i < count; i++) {
		const float *x = calls[i].input;

		*(float *)calls[i].output = x[0] + x[1] + x[2] + x[3];
	}
	return 0;
}

static int serve(struct onramp *server, int argc, char **argv)
{
	const struct onramp_function function = {
		.size = sizeof(function),
		.name = "sum",
		.input = {"float32", 1, {4}},
		.output = {"float32", 1, {1}},
		.run = sum,
	};
	sigset_t stops;
	int caught;

	for (int i = 1; i < argc; i += 2)
		if (onramp_set(server, argv[i], argv[i + 1]))
			return -1;
	sigemptyset(&stops);
	sigaddset(&stops, SIGINT);
	sigaddset(&stops, SIGTERM);
	sigprocmask(SIG_BLOCK, &stops, NULL);
	if (onramp_add(server, &function) < 0 || onramp_start(server))
		return -1;
	fprintf(stderr, "listening on %s\n", onramp_address(server));
	sigwait(&stops, &caught);
	return onramp_stop(server);
}

int main(int argc, char **argv)
{
	struct onramp *server = onramp_create();
	int status = server ? serve(server, argc, argv) : -1;

	if (status)
		fprintf(stderr, "%s\n", server ? onramp_error(server) : "out of memory");
	onramp_destroy(server);
	return status != 0;
}
