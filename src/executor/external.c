/* The server's side of the external executor: it hands the region to one process at a time. */
#include "executor/external.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/system.h"
#include "executor/generate.h"

struct external_options {
	const char *socket; /* NULL derives the path from the port */
	bool rings_doorbells;
};

static const struct external_options defaults = {0};

static size_t list_flags(void *values, struct flag *flags)
{
	struct external_options *options = values;
	const struct flag table[] = {
		{"executor-socket", "PATH", "for --executor external [/tmp/onramp-PORT.sock]",
	         .text = &options->socket},
		{"executor-doorbell", "on|off", "that executor wakes the loops when it has results",
	         .on = &options->rings_doorbells},
	};

	memcpy(flags, table, sizeof(table));
	return ARRAY_LEN(table);
}

static const struct option_group external_option_group = {&defaults, sizeof(defaults), list_flags};

static struct external_options *external_options(const struct server_options *options)
{
	return option_set_find(&options->parts, &external_option_group);
}

static bool external_has_doorbells(const struct server_options *options)
{
	return external_options(options)->rings_doorbells;
}

static uint32_t doorbell_count(const struct executor_thread *thread)
{
	return external_has_doorbells(thread->options) ? thread->region->header->queue_count : 0;
}

struct external_state {
	struct sockaddr_un address;
	bool bound;
	int listener;
	int peer;
};

void handover_init(struct handover *handover)
{
	*handover = (struct handover){
		.part = {&handover->offer, sizeof(handover->offer)},
		.message = {.msg_iov = &handover->part,
	                    .msg_iovlen = 1,
	                    .msg_control = handover->control,
	                    .msg_controllen = sizeof(handover->control)},
	};
}

int external_socket_address(struct sockaddr_un *socket_address, const char *path,
                            const struct address *server, struct error *error)
{
	size_t room = sizeof(socket_address->sun_path);

	*socket_address = (struct sockaddr_un){.sun_family = AF_UNIX};
	if (!path)
		snprintf(socket_address->sun_path, room, "/tmp/onramp-%u.sock",
		         address_port(server));
	else if (!path[0] || (size_t)snprintf(socket_address->sun_path, room, "%s", path) >= room)
		return error_set(error, -EINVAL, "--executor-socket takes a path of 1 to %zu bytes",
		                 room - 1);
	return 0;
}

/* Removes the socket that a killed server left behind. Any other file is left alone. */
static void remove_stale_socket(const struct sockaddr_un *address)
{
	int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct stat status;

	/* A live stream socket answers a datagram probe with EPROTOTYPE, and is not disturbed. */
	if (lstat(address->sun_path, &status) == 0 && S_ISSOCK(status.st_mode) &&
	    connect(probe, (const struct sockaddr *)address, sizeof(*address)) &&
	    errno == ECONNREFUSED)
		unlink(address->sun_path);
	close_fd(&probe);
}

static void set_absent(struct executor_thread *thread, bool is_absent)
{
	store_release(&thread->is_absent, is_absent);
	store_release(&thread->region->header->executor_absent, is_absent);
}

static int external_open(struct executor_thread *thread, struct error *error)
{
	struct external_state *state = calloc(1, sizeof(*state));
	int status;

	thread->state = state;
	if (!state)
		return error_system(error, -ENOMEM, "start the external executor");
	set_absent(thread, true);
	state->peer = -1;
	state->listener = -1;
	if (function_exists(&thread->functions->at[ONRAMP_FIRST_ID]))
		return error_set(error, -EINVAL,
		                 "the external executor runs only the built-in functions");
	status = external_socket_address(&state->address, external_options(thread->options)->socket,
	                                 thread->address, error);
	if (status)
		return status;
	remove_stale_socket(&state->address);
	state->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	/*
	 * A peer can write the whole region, so only our user may connect. bind() copies the
	 * socket's mode to the file.
	 */
	state->bound =
		state->listener >= 0 && !fchmod(state->listener, S_IRUSR | S_IWUSR) &&
		!bind(state->listener, (struct sockaddr *)&state->address, sizeof(state->address));
	if (state->bound && !listen(state->listener, 1))
		return 0;
	status = error_system(error, -errno, "listen for an executor on %s",
	                      state->address.sun_path);
	return error_remedy(error, status, "Choose another path with --executor-socket");
}

static void hand_over(struct executor_thread *thread)
{
	struct external_state *state = thread->state;
	int peer = accept4(state->listener, NULL, NULL, SOCK_CLOEXEC);
	size_t doorbells_len = doorbell_count(thread) * sizeof(int);
	struct handover handover;
	struct cmsghdr *rights;

	if (peer < 0) {
		/*
		 * accept4() has probably run out of descriptors. The listener stays readable, so
		 * sleep rather than spin.
		 */
		sleep_ns(SWEEP_MS * NS_PER_MS);
		return;
	}
	handover_init(&handover);
	if (state->peer >= 0) {
		send(peer, &handover.offer, sizeof(handover.offer), MSG_NOSIGNAL);
		close(peer);
		return;
	}
	handover.offer = (struct offer){thread->region->size, generate_limits(thread)};
	rights = (struct cmsghdr *)handover.control;
	*rights = (struct cmsghdr){CMSG_LEN(sizeof(int) + doorbells_len), SOL_SOCKET, SCM_RIGHTS};
	memcpy(CMSG_DATA(rights), &thread->region->fd, sizeof(int));
	memcpy(CMSG_DATA(rights) + sizeof(int), thread->loop_doorbells, doorbells_len);
	handover.message.msg_controllen = CMSG_SPACE(sizeof(int) + doorbells_len);
	sendmsg(peer, &handover.message, MSG_NOSIGNAL);
	state->peer = peer;
}

/*
 * An executor's socket closes only after the process has unmapped the region or died, so it can
 * write no more. Taking over the region here fails its calls and frees their buffers, without
 * waiting for another executor to attach.
 */
static void clean_up_after_executor(struct executor_thread *thread)
{
	struct external_state *state = thread->state;
	struct dispatcher stand_in;

	close_fd(&state->peer);
	dispatcher_start(&stand_in, thread->region->header);
	for (uint32_t i = 0; i < doorbell_count(thread); i++)
		doorbell_wake(thread->loop_doorbells[i]);
}

static int external_run(struct executor_thread *thread, struct error *error)
{
	struct external_state *state = thread->state;

	(void)error;
	while (!load_acquire(&thread->region->header->stop)) {
		struct pollfd fds[] = {
			{.fd = state->peer, .events = POLLRDHUP},
			{.fd = state->listener, .events = POLLIN},
			{.fd = thread->doorbell, .events = POLLIN},
		};

		poll(fds, ARRAY_LEN(fds), -1);
		if (fds[0].revents)
			clean_up_after_executor(thread);
		else if (fds[1].revents)
			hand_over(thread);
		set_absent(thread, state->peer < 0);
	}
	return 0;
}

static void external_close(struct executor_thread *thread)
{
	struct external_state *state = thread->state;

	if (!state)
		return;
	if (state->bound)
		unlink(state->address.sun_path);
	close_fd(&state->peer);
	close_fd(&state->listener);
	free(state);
}

const struct executor external_executor = {
	.name = "external",
	.opts_for_doorbells = external_has_doorbells,
	.options = &external_option_group,
	.open = external_open,
	.run = external_run,
	.close = external_close,
};
