/*
 * The paced step, which stands in for a model on a GPU: it takes no CPU, and the executor holds its
 * results back. A token is a checksum of all before it in its slot, so a token that is lost,
 * doubled or in the wrong slot changes the rest of the reply.
 */
#pragma once

#include "dispatch/step.h"

struct paced_model {
	uint64_t checksums[STEP_SLOTS_MAX];
};

void paced_step(struct paced_model *model, struct step *step, uint32_t vocabulary);
