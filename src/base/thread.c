#include "base/thread.h"

sigset_t block_signals(void)
{
	sigset_t all;
	sigset_t before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	return before;
}

int thread_start(pthread_t *thread, void *(*run)(void *), void *argument, struct error *error)
{
	sigset_t before = block_signals();
	int status = -pthread_create(thread, NULL, run, argument);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return status ? error_system(error, status, "start a thread") : 0;
}
