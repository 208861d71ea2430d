/*
 * A thread pool that parses and tokenizes requests, so that the network loops never do.
 *
 * A request takes time in proportion to its body, and cannot be put aside. So bodies fall into
 * three size classes, each with its own queue and thread, and a short request never waits behind a
 * long one. The queues need no limit of their own, since each entry holds its body in
 * --http-memory.
 *
 * A loop adds a completion to a worker's queue. The worker takes it off, runs completion_prepare()
 * without the lock, appends it to the `prepared` queue of the loop that it came from, and wakes
 * that loop. One mutex guards all the queues. A loop polls its queue's count without the mutex, so
 * a turn with nothing to collect takes no lock.
 *
 * A client may disconnect at any time. If its completion is still queued, the loop withdraws and
 * frees it. Otherwise the loop clears the completion's `http_conn`, and frees the completion when
 * it comes back. Workers never free a completion, because its body lies in a block pool that only
 * the loop may change.
 */
#include "protocol/openai/preparer.h"

#include <stdlib.h>

#include "base/system.h"
#include "base/thread.h"

enum {
	SIZE_CLASSES = 3,
	SHORT_BODY_MAX = 16 << 10,
	MEDIUM_BODY_MAX = 128 << 10,
};

TAILQ_HEAD(completion_queue, completion_state);

struct prepare_thread {
	struct preparer *preparer;
	pthread_t thread;
	pthread_cond_t has_work;
	struct completion_queue queue;
};

struct preparer {
	void (*wake)(void *context, uint32_t loop);
	void *context;
	uint32_t started; /* workers */

	pthread_mutex_t lock; /* guards all below, and completions' `link` and `is_queued` */
	bool is_stopping;
	struct prepare_thread workers[SIZE_CLASSES];
	struct {
		struct completion_queue queue;
		uint32_t count; /* read without the lock too, in every turn of the loop */
	} prepared[];
};

static struct prepare_thread *worker_of(struct preparer *preparer,
                                        const struct completion_state *completion)
{
	uint32_t len = completion->body.len;

	return &preparer->workers[(len > SHORT_BODY_MAX) + (len > MEDIUM_BODY_MAX)];
}

static void prepare(struct preparer *preparer, struct completion_state *completion)
{
	uint32_t loop = completion->loop;

	completion_prepare(completion);
	pthread_mutex_lock(&preparer->lock);
	TAILQ_INSERT_TAIL(&preparer->prepared[loop].queue, completion, link);
	store_release(&preparer->prepared[loop].count, preparer->prepared[loop].count + 1);
	pthread_mutex_unlock(&preparer->lock);
	if (preparer->wake)
		preparer->wake(preparer->context, loop);
}

static void dequeue(struct prepare_thread *worker, struct completion_state *completion)
{
	TAILQ_REMOVE(&worker->queue, completion, link);
	completion->is_queued = false;
}

/* Waits for a completion. Returns NULL when the thread should end. */
static struct completion_state *await_work(struct prepare_thread *worker)
{
	struct preparer *preparer = worker->preparer;
	struct completion_state *completion;

	pthread_mutex_lock(&preparer->lock);
	while (!(completion = TAILQ_FIRST(&worker->queue)) && !preparer->is_stopping)
		pthread_cond_wait(&worker->has_work, &preparer->lock);
	if (completion)
		dequeue(worker, completion);
	pthread_mutex_unlock(&preparer->lock);
	return completion;
}

static void *run_worker(void *argument)
{
	struct prepare_thread *worker = argument;
	struct preparer *preparer = worker->preparer;
	struct completion_state *completion;

	while ((completion = await_work(worker)))
		prepare(preparer, completion);
	return NULL;
}

static int start_worker(struct preparer *preparer, struct error *error)
{
	struct prepare_thread *worker = &preparer->workers[preparer->started];
	const struct thread_plan plan = {
		.name = "onramp-prepare", .run = run_worker, .argument = worker};
	int status;

	*worker =
		(struct prepare_thread){.preparer = preparer, .has_work = PTHREAD_COND_INITIALIZER};
	TAILQ_INIT(&worker->queue);
	status = thread_start(&worker->thread, plan, error);
	preparer->started += !status;
	return status;
}

int preparer_start(struct preparer **result, const struct frontend_setting *setting,
                   struct error *error)
{
	struct preparer *preparer =
		calloc(1, sizeof(*preparer) + setting->loop_count * sizeof(preparer->prepared[0]));
	int status = 0;

	if (!(*result = preparer))
		return error_system(error, -ENOMEM, "start the HTTP server");
	preparer->wake = setting->wake;
	preparer->context = setting->context;
	pthread_mutex_init(&preparer->lock, NULL);
	for (uint32_t i = 0; i < setting->loop_count; i++)
		TAILQ_INIT(&preparer->prepared[i].queue);
	while (preparer->wake && !status && preparer->started < SIZE_CLASSES)
		status = start_worker(preparer, error);
	return status;
}

void preparer_stop(struct preparer *preparer)
{
	pthread_mutex_lock(&preparer->lock);
	preparer->is_stopping = true;
	pthread_mutex_unlock(&preparer->lock);
	for (uint32_t i = 0; i < preparer->started; i++) {
		pthread_cond_signal(&preparer->workers[i].has_work);
		pthread_join(preparer->workers[i].thread, NULL);
	}
}

void preparer_free(struct preparer *preparer)
{
	free(preparer);
}

void preparer_add(struct preparer *preparer, struct completion_state *completion, uint32_t loop)
{
	struct prepare_thread *worker = worker_of(preparer, completion);

	completion->loop = loop;
	if (!preparer->wake) {
		prepare(preparer, completion);
		return;
	}
	pthread_mutex_lock(&preparer->lock);
	completion->is_queued = true;
	TAILQ_INSERT_TAIL(&worker->queue, completion, link);
	pthread_mutex_unlock(&preparer->lock);
	pthread_cond_signal(&worker->has_work);
}

bool preparer_withdraw(struct preparer *preparer, struct completion_state *completion)
{
	bool was_queued;

	pthread_mutex_lock(&preparer->lock);
	was_queued = completion->is_queued;
	if (was_queued)
		dequeue(worker_of(preparer, completion), completion);
	pthread_mutex_unlock(&preparer->lock);
	return was_queued;
}

struct completion_state *preparer_take(struct preparer *preparer, uint32_t loop)
{
	struct completion_state *completion;

	if (!load_acquire(&preparer->prepared[loop].count))
		return NULL;
	pthread_mutex_lock(&preparer->lock);
	completion = TAILQ_FIRST(&preparer->prepared[loop].queue);
	TAILQ_REMOVE(&preparer->prepared[loop].queue, completion, link);
	store_release(&preparer->prepared[loop].count, preparer->prepared[loop].count - 1);
	pthread_mutex_unlock(&preparer->lock);
	return completion;
}
