/* The step scheduler. Compiled by gcc and by nvcc. */
#include "base/random.h"
#include "dispatch/turn.h"

enum {
	WAITING_ROOM = SCHEDULER_QUEUE_MAX + STEP_SLOTS_MAX,
};

ON_DEVICE void scheduler_start(struct dispatcher *dispatcher, struct scheduler *scheduler,
                               const struct scheduler_limits *limits)
{
	memset(scheduler, 0, sizeof(*scheduler));
	scheduler->limits = *limits;
	for (uint32_t slot = limits->slots; slot-- > 0;)
		scheduler->free_slots[scheduler->free_count++] = slot;
	dispatcher->scheduler = scheduler;
}

static ON_DEVICE void write_progress(const struct dispatcher *dispatcher,
                                     const struct sequence *sequence, enum stream_state state)
{
	/* The tokens first. Pairs with the acquire in follow_one(). */
	store_release(IN_REGION(dispatcher, uint32_t, sequence->output),
	              (uint32_t)state << STREAM_STATE_SHIFT | sequence->made);
}

/* `touched` gets a bit for its queue. */
static ON_DEVICE void report(const struct dispatcher *dispatcher, const struct sequence *sequence,
                             enum stream_state state, uint64_t *touched)
{
	write_progress(dispatcher, sequence, state);
	*touched |= (uint64_t)1 << sequence->queue;
}

static ON_DEVICE void tell_loops(struct dispatcher *dispatcher, uint64_t touched)
{
	dispatcher->published |= touched;
	/* Pairs with the acquire in streams_have_news(). */
	for (uint32_t queue = 0; touched; queue++, touched >>= 1)
		if (touched & 1)
			store_release(&dispatcher->region->queues[queue].progress,
			              ++dispatcher->scheduler->progress[queue]);
}

static ON_DEVICE uint32_t check(const struct dispatcher *dispatcher,
                                const struct sequence *sequence)
{
	const struct generate_options *options = &sequence->options;
	const uint32_t *prompt = IN_REGION(dispatcher, uint32_t, sequence->prompt);

	if ((options->flags & ~GENERATE_IGNORES_END) ||
	    !(options->top_p >= 0 && options->top_p <= 1) ||
	    !(options->temperature >= 0 && options->temperature <= GENERATE_TEMPERATURE_MAX))
		return OUTCOME_BAD_OPTIONS;
	for (uint32_t i = 0; i < sequence->prompt_len; i++)
		if (prompt[i] >= dispatcher->scheduler->limits.vocabulary)
			return OUTCOME_BAD_TOKEN;
	return OUTCOME_STREAMING;
}

/* The network side has seen that the prompt has a token, and leaves room for another. */
ON_DEVICE uint32_t scheduler_take(struct dispatcher *dispatcher, const struct job *job)
{
	struct scheduler *scheduler = dispatcher->scheduler;
	struct sequence *sequence =
		&scheduler->waiting[(scheduler->first_waiting + scheduler->waiting_count) %
	                            WAITING_ROOM];
	uint32_t outcome;

	if (scheduler->waiting_count >= scheduler->limits.queue + scheduler->free_count)
		return OUTCOME_FULL;
	memset(sequence, 0, sizeof(*sequence));
	sequence->options = *IN_REGION(dispatcher, struct generate_options, job->input);
	sequence->call_slot = job->slot;
	sequence->queue = job->queue;
	sequence->prompt = job->input + sizeof(sequence->options);
	sequence->output = job->output;
	sequence->prompt_len = (job->input_len - sizeof(sequence->options)) / sizeof(uint32_t);
	sequence->options.limit =
		min_u32(sequence->options.limit, scheduler->limits.context - sequence->prompt_len);
	outcome = check(dispatcher, sequence);
	if (outcome == OUTCOME_STREAMING) {
		write_progress(dispatcher, sequence, STREAM_WAITING);
		scheduler->waiting_count++;
	}
	return outcome;
}

static ON_DEVICE bool is_cancelled(const struct dispatcher *dispatcher,
                                   const struct sequence *sequence)
{
	return load_acquire(&IN_REGION(dispatcher, struct slot, sequence->call_slot)->cancel);
}

static ON_DEVICE bool is_end(const struct scheduler_limits *limits, uint32_t token)
{
	for (uint32_t i = 0; i < limits->end_count; i++)
		if (limits->ends[i] == token)
			return true;
	return false;
}

static ON_DEVICE enum stream_state take_token(const struct dispatcher *dispatcher,
                                              struct sequence *sequence, uint32_t token)
{
	if (!(sequence->options.flags & GENERATE_IGNORES_END) &&
	    is_end(&dispatcher->scheduler->limits, token))
		return STREAM_AT_END;
	IN_REGION(dispatcher, uint32_t, sequence->output + STREAM_TOKENS_OFFSET)
	[sequence->made++] = token;
	sequence->last_token = token;
	return sequence->made == sequence->options.limit ? STREAM_AT_LIMIT : STREAM_RUNNING;
}

/* The step's outputs are in the order of their sequences. */
ON_DEVICE void scheduler_end_step(struct dispatcher *dispatcher)
{
	struct scheduler *scheduler = dispatcher->scheduler;
	struct step *step = &scheduler->step;
	uint64_t touched = 0;
	uint32_t output = 0;
	uint32_t kept = 0;

	scheduler->ended_count = 0;
	for (uint32_t i = 0; i < scheduler->running_count; i++) {
		struct sequence *sequence = &scheduler->running[i];
		bool has_output = !step->has_failed && output < step->output_count &&
		                  step->slots[step->rows[output]] == sequence->cache_slot;
		enum stream_state state =
			has_output ? take_token(dispatcher, sequence, step->sampled[output++])
				   : STREAM_RUNNING;

		if (step->has_failed ||
		    (state == STREAM_RUNNING && is_cancelled(dispatcher, sequence)))
			state = STREAM_DROPPED;
		if (has_output || state != STREAM_RUNNING)
			report(dispatcher, sequence, state, &touched);
		if (state == STREAM_RUNNING) {
			scheduler->running[kept++] = *sequence;
			continue;
		}
		scheduler->free_slots[scheduler->free_count++] = sequence->cache_slot;
		scheduler->ended[scheduler->ended_count++] = sequence->cache_slot;
	}
	scheduler->running_count = kept;
	step->token_count = step->output_count = 0;
	step->has_failed = false;
	tell_loops(dispatcher, touched);
}

/* Strictly in order, which the network side relies on. */
static ON_DEVICE void start_waiting(struct dispatcher *dispatcher)
{
	struct scheduler *scheduler = dispatcher->scheduler;
	uint64_t touched = 0;

	for (; scheduler->waiting_count > 0; scheduler->waiting_count--) {
		struct sequence *sequence = &scheduler->waiting[scheduler->first_waiting];

		if (is_cancelled(dispatcher, sequence)) {
			report(dispatcher, sequence, STREAM_DROPPED, &touched);
		} else if (sequence->options.limit == 0) {
			report(dispatcher, sequence, STREAM_AT_LIMIT, &touched);
		} else if (scheduler->free_count > 0) {
			sequence->cache_slot = scheduler->free_slots[--scheduler->free_count];
			scheduler->running[scheduler->running_count++] = *sequence;
			write_progress(dispatcher, sequence, STREAM_RUNNING);
		} else {
			break;
		}
		scheduler->first_waiting = (scheduler->first_waiting + 1) % WAITING_ROOM;
	}
	tell_loops(dispatcher, touched);
}

static ON_DEVICE void add_token(struct step *step, struct sequence *sequence, uint32_t token)
{
	step->tokens[step->token_count] = token;
	step->positions[step->token_count] = sequence->cached++;
	step->slots[step->token_count++] = sequence->cache_slot;
}

/* The chance depends on the seed and the position alone, so it is the same in any batch. */
static ON_DEVICE void add_output(struct step *step, const struct sequence *sequence)
{
	uint64_t state = sequence->options.seed;

	state = random_next(&state) + sequence->cached;
	step->rows[step->output_count] = step->token_count - 1;
	step->temperatures[step->output_count] = sequence->options.temperature;
	step->top_ps[step->output_count] = sequence->options.top_p;
	step->chances[step->output_count++] = (float)(random_next(&state) >> 40) / (1 << 24);
}

ON_DEVICE void scheduler_plan_step(struct dispatcher *dispatcher)
{
	struct scheduler *scheduler = dispatcher->scheduler;
	uint32_t prefill_left = scheduler->limits.prefill;
	bool decodes = true;

	start_waiting(dispatcher);
	for (uint32_t i = 0; i < scheduler->running_count && !scheduler->limits.packs_prefill; i++)
		decodes &= scheduler->running[i].cached >= scheduler->running[i].prompt_len;
	for (uint32_t i = 0; i < scheduler->running_count; i++) {
		struct sequence *sequence = &scheduler->running[i];
		const uint32_t *prompt = IN_REGION(dispatcher, uint32_t, sequence->prompt);
		uint32_t cached = sequence->cached;

		if (cached >= sequence->prompt_len && decodes)
			add_token(&scheduler->step, sequence, sequence->last_token);
		for (; sequence->cached < sequence->prompt_len && prefill_left > 0; prefill_left--)
			add_token(&scheduler->step, sequence, prompt[sequence->cached]);
		if (sequence->cached > cached && sequence->cached >= sequence->prompt_len)
			add_output(&scheduler->step, sequence);
	}
}
