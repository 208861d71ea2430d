/* The generate function: finding its model, and running that for the cpu executor. */
#include "executor/generate.h"

#include <stdlib.h>

#include "call/wire.h"
#include "model/hub.h"
#include "server/server.h"

_Static_assert((int)MODEL_ENDS_MAX == (int)SCHEDULER_ENDS_MAX, "the scheduler gets them all");

int generate_define(struct functions *functions, const struct server_options *options,
                    struct error *error)
{
	const struct onramp_tensor words = {"uint32", 1, {ONRAMP_ANY_LENGTH}};
	struct function *function = &functions->at[FUNCTION_GENERATE];
	struct model_config *config = calloc(1, sizeof(*config));
	int status;

	function->context = config;
	if (!config)
		return error_system(error, -ENOMEM, "load the model");
	if (strcmp(options->executor, "cpu") != 0)
		return error_set(error, -EINVAL,
		                 "--model runs only on the cpu executor, and this is %s",
		                 options->executor);
	snprintf(config->name, sizeof(config->name), "%s", options->model.name);
	if ((status = hub_find(options->model.name, options->progress, config->folder, error)) ||
	    (status = model_config_read(config, options->model.context, error)))
		return status;
	function->input = function->output = words;
	function->spec = (struct region_function){
		.input_len = LENGTH_VARIES,
		.output_len = LENGTH_STREAM,
		.max_batch = ONRAMP_BATCH_MAX,
		.size = config->context,
		.work = 1,
		.name = "generate",
	};
	return 0;
}

const struct model_config *generate_config(const struct functions *functions)
{
	return functions->at[FUNCTION_GENERATE].context;
}

int generator_open(struct generator *generator, struct dispatcher *dispatcher,
                   const struct executor_thread *thread, struct error *error)
{
	const struct model_config *config = generate_config(thread->functions);
	const struct model_options *options = &thread->options->model;
	struct scheduler_limits limits;

	if (!config)
		return 0;
	limits = (struct scheduler_limits){
		.slots = options->slots,
		.queue = options->queue,
		.prefill = options->prefill,
		.packs_prefill = options->packs_prefill,
		.context = config->context,
		.vocabulary = config->vocabulary,
		.end_count = config->end_count,
	};
	memcpy(limits.ends, config->ends, sizeof(limits.ends));
	generator->scheduler = malloc(sizeof(*generator->scheduler));
	if (!generator->scheduler)
		return error_system(error, -ENOMEM, "start the step scheduler");
	scheduler_start(dispatcher, generator->scheduler, &limits);
	return model_open(&generator->model, config, options, EXECUTOR_THREAD_NAME, error);
}

void generator_release(struct generator *generator)
{
	for (uint32_t i = 0; generator->model && i < generator->scheduler->ended_count; i++)
		model_release(generator->model, generator->scheduler->ended[i]);
}

void generator_step(struct generator *generator)
{
	if (!generator->model || generator->scheduler->step.token_count == 0)
		return;
	model_forward(generator->model, &generator->scheduler->step);
	model_sample(generator->model, &generator->scheduler->step);
}

void generator_close(struct generator *generator)
{
	model_close(generator->model);
	free(generator->scheduler);
}
