/* The queue and the dispatcher's turn. With no system call between the sides, TSan sees it all. */
#include <pthread.h>
#include <sched.h>

#include "bed.h"

enum {
	ROUNDS = 2000,
	DEPTH = 8,
	PAYLOAD = 64,
};

static void a_turn_groups_by_function_and_respects_the_batch_limit(void **state)
{
	struct bed *bed = bed_open(2, 64, 0);
	struct dispatcher *dispatcher = &bed->dispatcher;
	char call[FRAME_HEADER_LEN + 256];

	(void)state;
	dispatcher->batches[FUNCTION_FFT].limit = 8;
	for (int i = 0; i < 2; i++) {
		struct conn *conn = bed_connect(bed->loops[i], PROTOCOL_CALL);

		for (uint64_t id = 0; id < 10; id++)
			bed_feed(bed->loops[i], conn, call,
			         write_call(call, id % 2 ? FUNCTION_FFT : FUNCTION_GEMM, 256, id));
	}
	assert_int_equal(bed_execute(bed), TURN_WORK);
	assert_int_equal(dispatcher->launchable, 1 << FUNCTION_GEMM | 1 << FUNCTION_FFT);
	assert_int_equal(dispatcher->batches[FUNCTION_GEMM].count, 9);
	assert_int_equal(dispatcher->batches[FUNCTION_FFT].count, 8);
	assert_int_equal(bed->region.header->queues[0].completed, 0);

	assert_int_equal(bed_execute(bed), TURN_WORK);
	assert_int_equal(bed->region.header->queues[0].completed, 10);
	assert_int_equal(dispatcher->job_count, 3);
	assert_int_equal(bed_execute(bed), TURN_IDLE);
	assert_int_equal(bed->region.header->queues[1].completed, 10);
	bed_close(bed);
}

static void *execute_until_stopped(void *bed)
{
	enum turn_result result;

	while ((result = bed_execute(bed)) != TURN_STOP)
		if (result == TURN_IDLE)
			sched_yield();
	return NULL;
}

/* Returns NULL if every reply was right. Every third connection leaves with its work in flight. */
static void *call_and_check(void *argument)
{
	struct loop *loop = argument;
	char calls[DEPTH * (FRAME_HEADER_LEN + PAYLOAD)];
	char replies[sizeof(calls)];

	for (uint64_t round = 0; round < ROUNDS; round++) {
		struct conn *conn = bed_connect(loop, PROTOCOL_CALL);
		uint32_t len = 0;

		for (uint64_t i = 0; i < DEPTH; i++)
			len += write_call(calls + len, FUNCTION_ECHO, PAYLOAD, round * DEPTH + i);
		bed_feed(loop, conn, calls, len);
		for (uint32_t taken = 0; round % 3 && taken < len; sched_yield())
			taken += bed_take(loop, conn, replies + taken, len - taken);
		conn_release(loop, conn);
		for (int i = 0; i < DEPTH; i++)
			calls[i * len / DEPTH + offsetof(struct frame_header, type)] = FRAME_RESULT;
		if (round % 3 && memcmp(calls, replies, len) != 0)
			return loop;
	}
	return NULL;
}

static void two_loops_and_an_executor_race_across_the_rings_wrap(void **state)
{
	struct bed *bed = bed_open(2, 5, UINT32_MAX - ROUNDS);
	pthread_t executor;
	pthread_t loops[2];
	void *failed[2];

	(void)state;
	pthread_create(&executor, NULL, execute_until_stopped, bed);
	for (int i = 0; i < 2; i++)
		pthread_create(&loops[i], NULL, call_and_check, bed->loops[i]);
	for (int i = 0; i < 2; i++)
		pthread_join(loops[i], &failed[i]);
	store_release(&bed->region.header->stop, 1);
	pthread_join(executor, NULL);
	for (int i = 0; i < 2; i++) {
		assert_null(failed[i]);
		assert_int_equal(bed->loops[i]->counters.results, ROUNDS * 2 / 3 * DEPTH);
	}
	bed_close(bed);
}

int run_queue_tests(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_turn_groups_by_function_and_respects_the_batch_limit),
		cmocka_unit_test(two_loops_and_an_executor_race_across_the_rings_wrap),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
