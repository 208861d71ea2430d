#include "llm/model/thread_pool.h"

#include <sched.h>

#include "base/system.h"
#include "base/thread.h"

enum {
	/* A step's tasks come microseconds apart, so workers spin, and yield this often. */
	POLLS_BEFORE_YIELD = 256,
	/* A worker sleeps after this much idle time, which exceeds the gap between two steps. */
	SPIN_NS = 300 * NS_PER_US,
};

static void relax(uint32_t polls)
{
	if (polls % POLLS_BEFORE_YIELD == 0)
		sched_yield();
	else
		__builtin_ia32_pause();
}

/* A claimed task keeps its batch from ending, so the batch's fields are read only after the claim.
 */
static bool run_one(struct thread_pool *pool, uint32_t worker)
{
	uint32_t left = __atomic_load_n(&pool->unclaimed, __ATOMIC_RELAXED);

	/* Pairs with the store in thread_pool_run(). */
	while (left > 0 && !__atomic_compare_exchange_n(&pool->unclaimed, &left, left - 1, true,
	                                                __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
		continue;
	if (left == 0)
		return false;
	pool->task(pool->context, pool->count - left, worker);
	/* Pairs with the acquire in thread_pool_run(). */
	__atomic_sub_fetch(&pool->unfinished, 1, __ATOMIC_RELEASE);
	return true;
}

/* Returns false if the pool is closing. */
static bool sleep_until_work(struct thread_pool *pool)
{
	bool stops;

	pthread_mutex_lock(&pool->lock);
	/* Announce, then look. Pairs with the store and the load in thread_pool_run(). */
	__atomic_add_fetch(&pool->sleepers, 1, __ATOMIC_SEQ_CST);
	if (!pool->stops && __atomic_load_n(&pool->unclaimed, __ATOMIC_SEQ_CST) == 0)
		pthread_cond_wait(&pool->woken, &pool->lock);
	__atomic_sub_fetch(&pool->sleepers, 1, __ATOMIC_SEQ_CST);
	stops = pool->stops;
	pthread_mutex_unlock(&pool->lock);
	return !stops;
}

static void *work(void *argument)
{
	struct thread_pool *pool = argument;
	uint32_t worker = __atomic_add_fetch(&pool->last_worker, 1, __ATOMIC_RELAXED);

	while (sleep_until_work(pool)) {
		uint64_t idle_since_ns = now_ns();

		for (uint32_t polls = 1;
		     polls % POLLS_BEFORE_YIELD || now_ns() - idle_since_ns < SPIN_NS; polls++) {
			if (!run_one(pool, worker)) {
				relax(polls);
				continue;
			}
			polls = 0;
			idle_since_ns = now_ns();
		}
	}
	return NULL;
}

int thread_pool_open(struct thread_pool *pool, uint32_t size, const char *name, struct error *error)
{
	const struct thread_plan plan = {.name = name, .run = work, .argument = pool};

	*pool = (struct thread_pool){.size = size};
	pthread_mutex_init(&pool->lock, NULL);
	pthread_cond_init(&pool->woken, NULL);
	for (; pool->started + 1 < size; pool->started++) {
		int status = thread_start(&pool->threads[pool->started], plan, error);

		if (status)
			return status;
	}
	return 0;
}

static void wake_all(struct thread_pool *pool, bool stops)
{
	pthread_mutex_lock(&pool->lock);
	pool->stops = stops;
	pthread_cond_broadcast(&pool->woken);
	pthread_mutex_unlock(&pool->lock);
}

void thread_pool_close(struct thread_pool *pool)
{
	if (pool->size == 0)
		return;
	wake_all(pool, true);
	for (uint32_t i = 0; i < pool->started; i++)
		pthread_join(pool->threads[i], NULL);
	pthread_cond_destroy(&pool->woken);
	pthread_mutex_destroy(&pool->lock);
}

void thread_pool_run(struct thread_pool *pool, uint32_t count, thread_pool_task *task,
                     void *context)
{
	pool->task = task;
	pool->context = context;
	pool->count = count;
	__atomic_store_n(&pool->unfinished, count, __ATOMIC_RELAXED);
	__atomic_store_n(&pool->unclaimed, count, __ATOMIC_SEQ_CST);
	if (__atomic_load_n(&pool->sleepers, __ATOMIC_SEQ_CST) > 0)
		wake_all(pool, false);
	while (run_one(pool, 0))
		continue;
	for (uint32_t polls = 1; __atomic_load_n(&pool->unfinished, __ATOMIC_ACQUIRE) > 0; polls++)
		relax(polls);
}
