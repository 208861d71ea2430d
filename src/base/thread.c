#include "base/thread.h"

#include <errno.h>
#include <linux/capability.h>
#include <semaphore.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* It lies on the starting thread's stack, and is gone once `is_ready` has been posted. */
struct start {
	struct thread_plan plan;
	struct error *error;
	int status;
	sem_t is_ready;
};

static uint32_t kept_capabilities;

sigset_t block_signals(void)
{
	sigset_t all;
	sigset_t before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	return before;
}

static void *begin(void *argument)
{
	struct start *start = argument;
	struct thread_plan plan = start->plan;
	int status = plan.keeps_privileges ? 0 : thread_drop_privileges(start->error);

	prctl(PR_SET_NAME, plan.name);
	start->status = status;
	sem_post(&start->is_ready);
	return status ? NULL : plan.run(plan.argument);
}

int thread_start(pthread_t *thread, struct thread_plan plan, struct error *error)
{
	struct start start = {.plan = plan, .error = error};
	sigset_t before = block_signals();
	int status;

	sem_init(&start.is_ready, 0, 0);
	status = -pthread_create(thread, NULL, begin, &start);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (status)
		return error_system(error, status, "start a thread");
	while (sem_wait(&start.is_ready) && errno == EINTR)
		continue;
	if (start.status)
		pthread_join(*thread, NULL);
	return start.status;
}

void threads_expect_new_user(void)
{
	kept_capabilities = CAP_TO_MASK(CAP_SETUID) | CAP_TO_MASK(CAP_SETGID);
}

int thread_drop_privileges(struct error *error)
{
	struct __user_cap_header_struct self = {_LINUX_CAPABILITY_VERSION_3, 0};
	struct __user_cap_data_struct left[_LINUX_CAPABILITY_U32S_3] = {
		{.effective = kept_capabilities, .permitted = kept_capabilities}};

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || syscall(SYS_capset, &self, left))
		return error_system(error, -errno, "drop capabilities");
	return 0;
}
