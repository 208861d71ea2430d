/*
 * The dispatcher's turn, which every executor runs: on a CPU in a loop, on a GPU as a kernel.
 *
 * A turn publishes what the last one launched, and leaves the next batches in `batches`, and a
 * model's next step in the scheduler. The executor launches them, and they must have ended before
 * it takes another turn.
 *
 * All lanes take a turn together: one on a CPU, and a block of threads on a GPU. There each access
 * to the region crosses PCIe, so lanes make those side by side, and the first does the rest.
 */
#pragma once

#include "dispatch/scheduler.h"

enum {
	TURN_MAX_JOBS = 256,
};

/* The executor's private copy of a slot. It has failed, until the executor says otherwise. */
struct job {
	uint32_t slot;
	uint32_t generation;
	uint32_t queue;
	uint32_t position; /* in both of that queue's rings */
	uint32_t function;
	uint32_t input;
	uint32_t input_len;
	uint32_t output;
	uint32_t output_len;
	uint32_t outcome;
};

struct batch {
	uint32_t limit;
	uint32_t count;
	uint8_t jobs[TURN_MAX_JOBS]; /* indices into the dispatcher's jobs */
};

/* The executor's copy of what it knows of a queue. */
struct queue_view {
	uint32_t submissions;
	uint32_t completions;
	uint32_t ring_mask;
	uint32_t taken;
};

struct dispatcher {
	struct region_header *region;
	struct scheduler *scheduler; /* NULL without a model */
	uint32_t steps;
	uint32_t queue_count;
	uint32_t first_queue; /* rotates, so that no loop is always served first */
	uint32_t heartbeat;
	uint32_t batches_launched;
	uint64_t published;  /* a bit for each queue that this turn published to */
	uint32_t launchable; /* a bit for each function that has a batch */
	uint32_t job_count;
	struct queue_view queues[REGION_MAX_QUEUES];
	struct job jobs[TURN_MAX_JOBS];
	struct batch batches[REGION_MAX_FUNCTIONS];
};

#define IN_REGION(dispatcher, type, offset) ((type *)((char *)(dispatcher)->region + (offset)))

enum turn_result {
	TURN_IDLE,
	TURN_WORK,
	TURN_STOP,
};

ON_DEVICE enum turn_result dispatcher_turn(struct dispatcher *dispatcher);

/* The rest are for one lane alone. */

/* Takes over a region. Whatever an earlier executor took and never returned is failed. */
ON_DEVICE void dispatcher_start(struct dispatcher *dispatcher, struct region_header *region);
/* Reads one word of each queue. */
ON_DEVICE bool dispatcher_has_work(const struct dispatcher *dispatcher);
ON_DEVICE void batch_succeeds(struct dispatcher *dispatcher, uint32_t function);
