#include "model/config.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/system.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

bool model_file(const char *folder, const char *name, char path[PATH_MAX])
{
	return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX &&
	       access(path, F_OK) == 0;
}

json_t *model_json(const char *folder, const char *name, struct error *error)
{
	char path[PATH_MAX];
	char start[sizeof(BYTE_ORDER_MARK)] = "";
	json_error_t fault;
	json_t *root;
	FILE *file;

	model_file(folder, name, path);
	file = fopen(path, "re");
	if (!file) {
		error_system(error, -errno, "read %s", path);
		return NULL;
	}
	if (fread(start, 1, strlen(BYTE_ORDER_MARK), file) == 0 ||
	    strcmp(start, BYTE_ORDER_MARK) != 0)
		rewind(file);
	root = json_loadf(file, JSON_ALLOW_NUL, &fault);
	fclose(file);
	if (json_is_object(root))
		return root;
	error_set(error, -EINVAL, "%s is not a JSON object: %s", path,
	          root ? "it is a list" : fault.text);
	json_decref(root);
	return NULL;
}

static int unsupported(const struct model_config *config, const char *what, struct error *error)
{
	return error_set(error, -EINVAL, "%s/config.json: %s", config->folder, what);
}

static int read_sizes(struct model_config *config, const json_t *root, struct error *error)
{
	const struct {
		const char *key;
		uint32_t *value;
		uint32_t most;
		bool is_optional;
	} sizes[] = {
		{"num_hidden_layers", &config->layers, 1 << 10, false},
		{"hidden_size", &config->hidden, 1 << 16, false},
		{"intermediate_size", &config->feed_forward, 1 << 18, false},
		{"num_attention_heads", &config->heads, 1 << 10, false},
		{"num_key_value_heads", &config->kv_heads, 1 << 10, true},
		{"head_dim", &config->head_size, HEAD_SIZE_MAX, true},
		{"vocab_size", &config->vocabulary, 1 << 20, false},
		{"max_position_embeddings", &config->context, INT32_MAX, false},
	};

	for (size_t i = 0; i < ARRAY_LEN(sizes); i++) {
		const json_t *value = json_object_get(root, sizes[i].key);

		if (sizes[i].is_optional && (!value || json_is_null(value)))
			continue;
		if (json_integer_value(value) < 1 || json_integer_value(value) > sizes[i].most)
			return error_set(error, -EINVAL,
			                 "%s/config.json: %s must be a whole number from 1 to %u",
			                 config->folder, sizes[i].key, sizes[i].most);
		*sizes[i].value = (uint32_t)json_integer_value(value);
	}
	if (!config->kv_heads)
		config->kv_heads = config->heads;
	if (!config->head_size)
		config->head_size = config->hidden / config->heads;
	if (config->heads % config->kv_heads)
		return unsupported(config, "the heads must divide evenly among the key heads",
		                   error);
	if (config->head_size % 16 || config->head_size == 0 || config->head_size > HEAD_SIZE_MAX ||
	    config->hidden % 16 || config->feed_forward % 16)
		return unsupported(
			config,
			"the hidden, intermediate and head sizes must be multiples of 16, and "
			"the last at most 256",
			error);
	return 0;
}

static double number_or(const json_t *object, const char *key, double otherwise)
{
	const json_t *value = json_object_get(object, key);

	return json_is_number(value) ? json_number_value(value) : otherwise;
}

static bool text_is(const json_t *object, const char *key, const char *wanted, bool if_absent)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? strcmp(text, wanted) == 0 : if_absent;
}

/* Llama 3 slows the long waves down, keeps the short ones, and blends those between. */
static double stretch(double frequency, const json_t *rope)
{
	double low = number_or(rope, "low_freq_factor", 1);
	double high = number_or(rope, "high_freq_factor", 4);
	double waves =
		number_or(rope, "original_max_position_embeddings", 8192) * frequency / (2 * M_PI);
	double kept = fmin(fmax((waves - low) / (high - low), 0), 1);

	return frequency * (kept + (1 - kept) / number_or(rope, "factor", 1));
}

static int read_rotation(struct model_config *config, const json_t *root, struct error *error)
{
	/* transformers 5 writes the first, and earlier versions the second. */
	const json_t *rope = json_object_get(root, "rope_parameters");
	const char *kind_key;
	double theta;

	if (!json_is_object(rope))
		rope = json_object_get(root, "rope_scaling");
	kind_key = json_object_get(rope, "rope_type") ? "rope_type" : "type";
	theta = number_or(rope, "rope_theta", number_or(root, "rope_theta", 10000));
	if (!text_is(rope, kind_key, "default", true) && !text_is(rope, kind_key, "llama3", false))
		return unsupported(config,
		                   "of the kinds of RoPE, only default and llama3 are supported",
		                   error);
	if (!(theta > 0) || number_or(rope, "partial_rotary_factor", 1) != 1)
		return unsupported(config, "RoPE must have a positive theta, and cover whole heads",
		                   error);
	for (uint32_t i = 0; i < config->head_size / 2; i++) {
		double frequency = pow(theta, -2.0 * i / config->head_size);

		config->frequencies[i] =
			(float)(text_is(rope, kind_key, "llama3", false) ? stretch(frequency, rope)
		                                                         : frequency);
	}
	return 0;
}

static void add_end(struct model_config *config, const json_t *id)
{
	for (uint32_t i = 0; i < config->end_count; i++)
		if (config->ends[i] == json_integer_value(id))
			return;
	if (json_is_integer(id) && config->end_count < MODEL_ENDS_MAX)
		config->ends[config->end_count++] = (uint32_t)json_integer_value(id);
}

static void add_ends(struct model_config *config, const json_t *root)
{
	const json_t *ids = json_object_get(root, "eos_token_id");

	add_end(config, ids);
	for (size_t i = 0; i < json_array_size(ids); i++)
		add_end(config, json_array_get(ids, i));
}

static int read_architecture(struct model_config *config, const json_t *root, struct error *error)
{
	bool is_qwen = text_is(root, "model_type", "qwen2", false);
	int status;

	if (!is_qwen && !text_is(root, "model_type", "llama", false))
		return unsupported(config, "model_type must be llama or qwen2", error);
	if (!text_is(root, "hidden_act", "silu", true))
		return unsupported(config, "hidden_act must be silu", error);
	if (json_is_true(json_object_get(root, "use_sliding_window")))
		return unsupported(config, "sliding windows are not supported", error);
	if (json_is_object(json_object_get(root, "quantization_config")))
		return unsupported(config, "quantized weights are not supported", error);
	config->norm_epsilon = (float)number_or(root, "rms_norm_eps", 1e-6);
	config->is_tied = json_is_true(json_object_get(root, "tie_word_embeddings"));
	config->has_output_bias = !is_qwen && json_is_true(json_object_get(root, "attention_bias"));
	config->has_qkv_bias = is_qwen || config->has_output_bias;
	config->has_mlp_bias = !is_qwen && json_is_true(json_object_get(root, "mlp_bias"));
	add_ends(config, root);
	status = read_sizes(config, root, error);
	return status ? status : read_rotation(config, root, error);
}

int model_config_read(struct model_config *config, uint32_t context, struct error *error)
{
	json_t *root = model_json(config->folder, "config.json", error);
	int status = root ? read_architecture(config, root, error) : -EINVAL;
	char path[PATH_MAX];

	json_decref(root);
	if (status)
		return status;
	if (context > config->context)
		return error_set(error, -EINVAL, "--model-context is over this model's limit of %u",
		                 config->context);
	if (context || config->context > MODEL_CONTEXT_DEFAULT)
		config->context = context ? context : MODEL_CONTEXT_DEFAULT;
	if (!model_file(config->folder, "generation_config.json", path))
		return 0;
	root = model_json(config->folder, "generation_config.json", error);
	if (!root)
		return -EINVAL;
	add_ends(config, root);
	json_decref(root);
	return 0;
}
