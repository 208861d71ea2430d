/* For LD_PRELOAD: the first thread that a process starts gets no CPU for half a second. */
#include <dlfcn.h>
#include <pthread.h>
#include <time.h>

static void *(*first_routine)(void *);

static void *run_late(void *argument)
{
	struct timespec left = {.tv_nsec = 500000000};

	/* A change of user interrupts every thread with a signal. */
	while (nanosleep(&left, &left))
		continue;
	return first_routine(argument);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*routine)(void *),
                   void *argument)
{
	typeof(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");

	if (first_routine)
		return create(thread, attributes, routine, argument);
	first_routine = routine;
	return create(thread, attributes, run_late, argument);
}
