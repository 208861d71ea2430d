/* Listening sockets: one for each loop, on the same port. */
#include <limits.h>
#include <netinet/tcp.h>

#include "base/system.h"
#include "transport/transport.h"

/* The kernel tears down a killed server's io_uring, and the listener in it, a little later. */
#define CLAIM_PATIENCE_NS (1000 * NS_PER_MS)
#define CLAIM_RETRY_NS (5 * NS_PER_MS)

static int enable(int fd, int level, int option)
{
	int on = 1;

	return setsockopt(fd, level, option, &on, sizeof(on));
}

static int listen_error(const struct address *address, struct error *error)
{
	int status = error_system(error, -errno, "listen on %s", address->text);

	if (status == -EADDRINUSE)
		error_remedy(error, status, "Stop what is listening there, or change --listen");
	return status;
}

/* Binds without SO_REUSEPORT, which would let two servers share a port without noticing. */
int listener_reserve(struct address *address, struct error *error)
{
	uint64_t deadline_ns = now_ns() + CLAIM_PATIENCE_NS;
	int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int status =
		fd < 0 || enable(fd, SOL_SOCKET, SO_REUSEADDR) ? listen_error(address, error) : 0;

	while (!status && bind(fd, &address->any, address->len)) {
		if (errno != EADDRINUSE || now_ns() > deadline_ns)
			status = listen_error(address, error);
		else
			sleep_ns(CLAIM_RETRY_NS);
	}
	if (!status)
		status = address_of_socket(address, fd, error);
	if (!status && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){0}, sizeof(int)))
		status = listen_error(address, error);
	if (status)
		close_fd(&fd);
	return status ? status : fd;
}

int listener_claim(struct address *address, struct error *error)
{
	int fd = listener_reserve(address, error);

	if (fd < 0)
		return fd;
	close(fd);
	return 0;
}

int listener_open(struct net_thread *thread, struct error *error)
{
	const struct address *address = thread->site->address;
	int fd = thread->listener;

	if (fd < 0)
		fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	thread->listener = fd;
	/* Accepted sockets inherit TCP_NODELAY. The kernel caps the backlog at somaxconn. */
	if (fd < 0 || enable(fd, SOL_SOCKET, SO_REUSEADDR) ||
	    enable(fd, IPPROTO_TCP, TCP_NODELAY) ||
	    (thread->options->threads > 1 && enable(fd, SOL_SOCKET, SO_REUSEPORT)) ||
	    bind(fd, &address->any, address->len) || listen(fd, INT_MAX))
		return listen_error(address, error);
	return 0;
}
