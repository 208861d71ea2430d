/* Starting the server's threads, and dropping their privileges. */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

#include "base/error.h"

/* The names of the server's threads, by which `onramp bench` tells their CPU time apart. */
#define NET_THREAD_NAME "onramp-net"
#define EXECUTOR_THREAD_NAME "onramp-executor"

struct thread_plan {
	const char *name;
	void *(*run)(void *argument);
	void *argument;
	bool keeps_privileges;
};

/*
 * Starts a thread with all signals blocked, since signals belong to the embedding program. Returns
 * once the thread has its name and, unless the plan keeps them, has dropped its privileges. After a
 * failure no thread is left.
 */
int thread_start(pthread_t *thread, struct thread_plan plan, struct error *error);
/* Blocks all signals in this thread, and so in the threads that it starts. Returns the old mask. */
sigset_t block_signals(void);
/* The calling thread gives up all capabilities, and any way of regaining them. */
int thread_drop_privileges(struct error *error);
/*
 * Call this before any thread starts, if the process will change its user. thread_drop_privileges()
 * then keeps CAP_SETUID and CAP_SETGID, which setuid() needs in every thread, and then clears.
 */
void threads_expect_new_user(void);
