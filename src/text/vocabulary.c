/* Reading tokenizer.json. Whatever would make us differ from `tokenizers` is refused. */
#include "text/vocabulary.h"

#include <errno.h>
#include <malloc.h>
#include <utf8proc.h>

#include "model/config.h"

#define TOKENS_MAX (1U << 21)
/* What byte-level pre-tokenizers split by, unless they are told not to. */
#define WORD_PATTERN                                                                               \
	"'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* Each step returns NULL, or what is wrong with the file. */
typedef const char *fault;

#define NO_MEMORY "there is no memory for it"

static bool is(const json_t *object, const char *key, const char *wanted)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text && strcmp(text, wanted) == 0;
}

static bool is_on(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

/* A printable byte stands for itself, and the others in order for the characters from 256 on. */
static int byte_of_character(int32_t character)
{
	if ((character >= '!' && character <= '~') ||
	    (character >= 0xa1 && character <= 0xff && character != 0xad))
		return character;
	character -= 256;
	if (character < 0 || character > 67)
		return -1;
	return character <= ' ' ? character : character < 67 ? character - 33 + 0x7f : 0xad;
}

static fault add_token(struct tokenizer *tokenizer, json_int_t id, struct span text,
                       bool is_literal)
{
	struct token token = {.offset = tokenizer->spellings.len};

	if (id < 0 || id >= tokenizer->token_count)
		return "a token's id is out of range";
	while (text.len > 0 && !is_literal) {
		int32_t character;
		uint32_t len = utf8proc_iterate((const uint8_t *)text.start, text.len, &character);
		int byte = byte_of_character(character);

		if (byte < 0)
			return "its vocabulary is not byte-level";
		buffer_add(&tokenizer->spellings, (struct span){&(char){(char)byte}, 1});
		text = span_after(text, len);
	}
	buffer_add(&tokenizer->spellings, text);
	token.len = tokenizer->spellings.len - token.offset;
	tokenizer->tokens[id] = token;
	tokenizer->longest = token.len > tokenizer->longest ? token.len : tokenizer->longest;
	return tokenizer->spellings.has_failed ? NO_MEMORY : NULL;
}

static fault read_vocabulary(struct tokenizer *tokenizer, json_t *vocabulary)
{
	const char *text;
	json_t *id;

	memset(tokenizer->of_byte, 0xff, sizeof(tokenizer->of_byte));
	json_object_foreach(vocabulary, text, id)
	{
		fault problem =
			add_token(tokenizer, json_is_integer(id) ? json_integer_value(id) : -1,
		                  span_of(text), false);

		if (problem)
			return problem;
		if (spelling_of(tokenizer, json_integer_value(id)).len == 1)
			tokenizer->of_byte[(uint8_t)*spelling_of(tokenizer, json_integer_value(id))
			                           .start] = json_integer_value(id);
	}
	return NULL;
}

static struct span text_of(const json_t *string)
{
	return (struct span){json_is_string(string) ? json_string_value(string) : "",
	                     json_string_length(string)};
}

static uint32_t id_of(const json_t *vocabulary, struct span text)
{
	const json_t *id = json_object_getn(vocabulary, text.start, text.len);

	return id ? (uint32_t)json_integer_value(id) : NO_TOKEN;
}

/* A merge is written as "left right", or as a pair. */
static fault read_merge(struct tokenizer *tokenizer, const json_t *vocabulary, const json_t *entry,
                        uint32_t rank, struct buffer *joined)
{
	struct span left = text_of(json_is_array(entry) ? json_array_get(entry, 0) : entry);
	struct span right = text_of(json_array_get(entry, 1));
	const char *space = memchr(left.start, ' ', left.len);
	struct merge merge;

	if (space && !json_is_array(entry)) {
		right = span_after(left, space + 1 - left.start);
		left.len = space - left.start;
	}
	joined->len = 0;
	buffer_add(joined, left);
	buffer_add(joined, right);
	merge = (struct merge){id_of(vocabulary, left), id_of(vocabulary, right),
	                       id_of(vocabulary, buffer_span(joined)), rank};
	if (merge.left == NO_TOKEN || merge.right == NO_TOKEN || merge.merged == NO_TOKEN)
		return "a merge names a token that the vocabulary lacks";
	*find_merge(tokenizer, merge.left, merge.right) = merge;
	return NULL;
}

static fault read_merges(struct tokenizer *tokenizer, const json_t *vocabulary,
                         const json_t *merges)
{
	struct buffer joined = {0};
	fault problem = NULL;

	if (!json_is_array(merges) || json_array_size(merges) > TOKENS_MAX)
		return "it has no list of merges, or too long a one";
	while (tokenizer->merge_mask <= json_array_size(merges) * 3 / 2)
		tokenizer->merge_mask = tokenizer->merge_mask * 2 + 1;
	tokenizer->merges = calloc(tokenizer->merge_mask + 1, sizeof(struct merge));
	if (!tokenizer->merges)
		return NO_MEMORY;
	for (size_t i = 0; i < json_array_size(merges) && !problem; i++)
		problem = read_merge(tokenizer, vocabulary, json_array_get(merges, i), i + 1,
		                     &joined);
	buffer_free(&joined);
	return problem;
}

static fault read_added(struct tokenizer *tokenizer, const json_t *list)
{
	tokenizer->added = calloc(json_array_size(list) + 1, sizeof(uint32_t));
	if (!tokenizer->added)
		return NO_MEMORY;
	for (size_t i = 0; i < json_array_size(list); i++) {
		const json_t *entry = json_array_get(list, i);
		json_int_t id = json_integer_value(json_object_get(entry, "id"));
		struct span text = text_of(json_object_get(entry, "content"));
		fault problem = add_token(tokenizer, id, text, true);

		if (problem)
			return problem;
		if (text.len == 0 || is_on(entry, "lstrip") || is_on(entry, "rstrip") ||
		    is_on(entry, "single_word"))
			return "added tokens that are empty, strip spaces or need whole words are "
			       "not supported";
		tokenizer->tokens[id].is_special = is_on(entry, "special");
		tokenizer->added[tokenizer->added_count++] = (uint32_t)id;
		tokenizer->starts_added[(uint8_t)text.start[0]] = true;
	}
	return NULL;
}

/* PCRE2's \s has a character that is no longer white space, and that `tokenizers` leaves out. */
static fault add_splitter(struct tokenizer *tokenizer, struct span pattern)
{
	struct buffer exact = {0};
	pcre2_code *code = NULL;
	PCRE2_SIZE offset;
	int cause;

	while (pattern.len > 0) {
		struct span unit = {pattern.start,
		                    pattern.start[0] == '\\' && pattern.len > 1 ? 2 : 1};

		buffer_add(&exact, span_equals(unit, SPAN("\\s"))   ? SPAN("\\p{White_Space}")
		                   : span_equals(unit, SPAN("\\S")) ? SPAN("\\P{White_Space}")
		                                                    : unit);
		pattern = span_after(pattern, unit.len);
	}
	if (exact.len > 0 && !exact.has_failed && tokenizer->splitter_count < SPLITTERS_MAX)
		code = pcre2_compile((PCRE2_SPTR)exact.bytes, exact.len,
		                     PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &cause,
		                     &offset, NULL);
	buffer_free(&exact);
	if (!code)
		return "a pre-tokenizer's pattern cannot be compiled, or there are over 8";
	pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
	tokenizer->splitters[tokenizer->splitter_count++] = code;
	return NULL;
}

static fault read_splitter(struct tokenizer *tokenizer, const json_t *step, bool is_last)
{
	if (is_last != is(step, "type", "ByteLevel") || is_on(step, "add_prefix_space"))
		return "its pre-tokenizers must end with ByteLevel, which must add no space";
	if (is_last)
		return json_is_false(json_object_get(step, "use_regex"))
		               ? NULL
		               : add_splitter(tokenizer, SPAN(WORD_PATTERN));
	if (is(step, "type", "Digits"))
		return add_splitter(tokenizer, is_on(step, "individual_digits") ? SPAN("\\p{N}")
		                                                                : SPAN("\\p{N}+"));
	if (is(step, "type", "Split") && is(step, "behavior", "Isolated") && !is_on(step, "invert"))
		return add_splitter(tokenizer, text_of(json_object_get(
						       json_object_get(step, "pattern"), "Regex")));
	return "of the pre-tokenizers, only ByteLevel, Digits and an isolating Split are supported";
}

/* One that only moves offsets, or whose template is the text alone, adds no token. */
static bool adds_tokens(const json_t *processor)
{
	const json_t *single = json_object_get(processor, "single");

	if (!json_is_object(processor) || is(processor, "type", "ByteLevel"))
		return false;
	return json_array_size(single) != 1 ||
	       !json_object_get(json_array_get(single, 0), "Sequence");
}

static fault read_pipeline(struct tokenizer *tokenizer, const json_t *root)
{
	const json_t *normalizer = json_object_get(root, "normalizer");
	const json_t *splitter = json_object_get(root, "pre_tokenizer");
	const json_t *steps = json_object_get(splitter, "pretokenizers");
	size_t count = json_array_size(steps);
	fault problem = count ? NULL : read_splitter(tokenizer, splitter, true);

	tokenizer->normalises = is(normalizer, "type", "NFC");
	if (json_is_object(normalizer) && !tokenizer->normalises)
		return "of the normalizers, only NFC is supported";
	if (adds_tokens(json_object_get(root, "post_processor")))
		return "a post-processor that adds tokens is not supported";
	for (size_t i = 0; i < count && !problem; i++)
		problem = read_splitter(tokenizer, json_array_get(steps, i), i + 1 == count);
	return problem;
}

static fault read_tokenizer(struct tokenizer *tokenizer, const json_t *root)
{
	const json_t *model = json_object_get(root, "model");
	const json_t *added = json_object_get(root, "added_tokens");
	json_t *vocabulary = json_object_get(model, "vocab");
	size_t count = json_object_size(vocabulary) + json_array_size(added);
	fault problem;

	if (!is(model, "type", "BPE") || json_object_size(vocabulary) == 0 || count > TOKENS_MAX)
		return "its model must be BPE, with a vocabulary of up to 2 million tokens";
	if (is_on(model, "byte_fallback") || is_on(model, "ignore_merges") ||
	    json_is_string(json_object_get(model, "unk_token")) ||
	    json_number_value(json_object_get(model, "dropout")) > 0 ||
	    json_string_length(json_object_get(model, "continuing_subword_prefix")) ||
	    json_string_length(json_object_get(model, "end_of_word_suffix")))
		return "byte_fallback, ignore_merges, unk_token, dropout, and prefixes and "
		       "suffixes are not supported";
	tokenizer->token_count = count;
	tokenizer->tokens = calloc(count, sizeof(struct token));
	if (!tokenizer->tokens)
		return NO_MEMORY;
	if ((problem = read_pipeline(tokenizer, root)) ||
	    (problem = read_vocabulary(tokenizer, vocabulary)) ||
	    (problem = read_added(tokenizer, added)))
		return problem;
	return read_merges(tokenizer, vocabulary, json_object_get(model, "merges"));
}

int tokenizer_open(struct tokenizer **result, const char *folder, struct error *error)
{
	json_t *root = model_json(folder, "tokenizer.json", error);
	fault problem;

	*result = NULL;
	if (!root)
		return -EINVAL;
	*result = calloc(1, sizeof(**result));
	problem = *result ? read_tokenizer(*result, root) : NO_MEMORY;
	json_decref(root);
	/* The parsed file took ten times what we keep. */
	malloc_trim(0);
	return problem ? error_set(error, -EINVAL, "%s/tokenizer.json: %s", folder, problem) : 0;
}

void tokenizer_close(struct tokenizer *tokenizer)
{
	if (!tokenizer)
		return;
	for (uint32_t i = 0; i < tokenizer->splitter_count; i++)
		pcre2_code_free(tokenizer->splitters[i]);
	buffer_free(&tokenizer->spellings);
	free(tokenizer->tokens);
	free(tokenizer->merges);
	free(tokenizer->added);
	free(tokenizer);
}
