/* Listening sockets. Each loop has its own for each protocol, and SO_REUSEPORT shares the port. */
#include <limits.h>
#include <netinet/tcp.h>

#include "base/system.h"
#include "transport/transport.h"

/* A killed server's listener lives on until the kernel has torn down its io_uring, so retry. */
#define BIND_TIMEOUT_NS (1000 * NS_PER_MS)
#define BIND_RETRY_NS (5 * NS_PER_MS)

static int set_option(int fd, int level, int option, uint32_t value)
{
	return setsockopt(fd, level, option, &value, sizeof(value));
}

static int enable(int fd, int level, int option)
{
	return set_option(fd, level, option, 1);
}

static bool enable_keepalives(int fd, const struct server_options *options)
{
	return !set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, options->keepalive_s) &&
	       !set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, keepalive_interval_s(options)) &&
	       !set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES) &&
	       !enable(fd, SOL_SOCKET, SO_KEEPALIVE);
}

static int listen_error(const struct address *address, struct error *error)
{
	int status = error_system(error, -errno, "listen on %s", address->text);

	if (status == -EADDRINUSE)
		error_remedy(error, status, "Stop what is listening there, or choose another port");
	return status;
}

/* Binds without SO_REUSEPORT, which would let two servers share a port without noticing. */
static int reserve(struct address *address, struct error *error)
{
	uint64_t deadline_ns = now_ns() + BIND_TIMEOUT_NS;
	int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int status =
		fd < 0 || enable(fd, SOL_SOCKET, SO_REUSEADDR) ? listen_error(address, error) : 0;

	while (!status && bind(fd, &address->any, address->len)) {
		if (errno != EADDRINUSE || now_ns() > deadline_ns)
			status = listen_error(address, error);
		else
			sleep_ns(BIND_RETRY_NS);
	}
	if (!status)
		status = address_of_socket(address, fd, error);
	if (!status && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){0}, sizeof(int)))
		status = listen_error(address, error);
	if (status)
		close_fd(&fd);
	return status ? status : fd;
}

int listeners_reserve(struct address addresses[PROTOCOL_COUNT], int sockets[PROTOCOL_COUNT],
                      struct error *error)
{
	int status = 0;

	for (int i = 0; i < PROTOCOL_COUNT; i++) {
		sockets[i] = -1;
		if (!status && addresses[i].len && (sockets[i] = reserve(&addresses[i], error)) < 0)
			status = sockets[i];
	}
	return status;
}

void listeners_release(int sockets[PROTOCOL_COUNT])
{
	for (int i = 0; i < PROTOCOL_COUNT; i++)
		close_fd(&sockets[i]);
}

static int open_listener(int *listener, const struct address *address,
                         const struct server_options *options, struct error *error)
{
	int fd = *listener;

	if (fd < 0)
		fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	*listener = fd;
	/* Accepted sockets inherit TCP's options. The kernel caps the backlog at somaxconn. */
	if (fd < 0 || enable(fd, SOL_SOCKET, SO_REUSEADDR) ||
	    (options->nodelay && enable(fd, IPPROTO_TCP, TCP_NODELAY)) ||
	    (options->keepalive_s && !enable_keepalives(fd, options)) ||
	    (options->threads > 1 && enable(fd, SOL_SOCKET, SO_REUSEPORT)) ||
	    bind(fd, &address->any, address->len) || listen(fd, INT_MAX))
		return listen_error(address, error);
	return 0;
}

int listeners_open(struct net_thread *thread, struct error *error)
{
	int status = 0;

	for (int protocol = 0; protocol < PROTOCOL_COUNT && !status; protocol++)
		if (thread->protocols & 1U << protocol)
			status = open_listener(&thread->listeners[protocol],
			                       &thread->binding->addresses[protocol],
			                       thread->options, error);
	return status;
}
