#include "executor/paced.h"

#include "base/random.h"

void paced_step(struct paced_model *model, struct step *step, uint32_t vocabulary)
{
	for (uint32_t i = 0; i < step->token_count; i++) {
		uint64_t *checksum = &model->checksums[step->slots[i]];
		uint64_t state = step->positions[i] ? *checksum : 0;

		state += (uint64_t)step->positions[i] << 32 | step->tokens[i];
		*checksum = random_next(&state);
	}
	for (uint32_t i = 0; i < step->output_count; i++)
		step->sampled[i] = model->checksums[step->slots[step->rows[i]]] % vocabulary;
}
