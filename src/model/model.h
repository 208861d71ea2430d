/* Llama and Qwen2 on the CPU: one packed step at a time, with a cache for each slot. */
#pragma once

#include "dispatch/step.h"
#include "model/config.h"

struct model_options {
	const char *name; /* a folder or a name on the hub; NULL for no model */
	const char *kernels;
	uint32_t context;
	uint32_t threads; /* 0 is one for each CPU that we may use */
	uint32_t slots;
	uint32_t queue;
	uint32_t prefill;
	bool packs_prefill;
	bool is_paced; /* executor/paced.h stands in for it */
};

struct model;

/* model_close() follows in any case. The config must outlive it. */
int model_open(struct model **result, const struct model_config *config,
               const struct model_options *options, const char *thread_name, struct error *error);
void model_close(struct model *model);
/* Runs the tokens, and leaves each output's logits. */
void model_forward(struct model *model, const struct step *step);
const float *model_logits(const struct model *model, uint32_t output);
/* Turns the logits into the step's `sampled`. */
void model_sample(struct model *model, struct step *step);
/* Gives a slot's cache back to the system. */
void model_release(struct model *model, uint32_t slot);
