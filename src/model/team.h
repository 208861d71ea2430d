/* Threads that share out numbered tasks. The caller is one of them. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "region/limits.h"

enum {
	TEAM_MAX = 256,
};

/* `member` is under the team's size, and no two tasks that run at once have the same. */
typedef void team_task(void *context, uint32_t index, uint32_t member);

struct team {
	uint32_t size;
	uint32_t started;
	uint32_t joined;
	pthread_t threads[TEAM_MAX];
	pthread_mutex_t lock;
	pthread_cond_t woken;
	uint32_t sleepers;
	bool stops;

	team_task *task CACHE_ALIGNED;
	void *context;
	uint32_t count;
	uint32_t unclaimed;
	uint32_t unfinished CACHE_ALIGNED;
};

/* team_close() follows in any case. The threads get this name. */
int team_open(struct team *team, uint32_t size, const char *name, struct error *error);
void team_close(struct team *team);
/* Returns when all have run. */
void team_run(struct team *team, uint32_t count, team_task *task, void *context);
