#include "base/thread.h"

#include <errno.h>
#include <linux/capability.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static uint32_t kept_capabilities;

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
