/* A template's text and statements, run as they are read. A loop reads its body again each time. */
#include <ctype.h>
#include <errno.h>

#include "text/expression.h"

/* NOLINTBEGIN(misc-no-recursion): run_block() bounds the depth. */

enum {
	BLOCK_DEPTH_MAX = 32,
	BUDGET = 64 << 20,
};

struct run {
	struct reader reader;
	const char *source;
	struct buffer *output;
};

static void emit(struct run *run, struct span text)
{
	if (run->reader.is_live && reader_spend(&run->reader, text.len))
		buffer_add(run->output, text);
}

/* `closer` is "}}", "%}" or "#}". */
static void end_tag(struct reader *reader, const char *closer)
{
	bool strips = reader_take(reader, "-");

	reader_expect(reader, closer);
	if (strips)
		reader->at += strspn(reader->at, " \t\r\n");
	else if (*closer != '}' && *reader->at == '\n')
		reader->at++;
}

/* Emits the text up to the next tag, and enters that. Returns its kind, or 0 at the end. */
static char reach_tag(struct run *run)
{
	struct reader *reader = &run->reader;
	const char *tag = reader->at;
	const char *end;

	while (*tag && !(tag[0] == '{' && tag[1] && strchr("{%#", tag[1])))
		tag++;
	end = tag;
	if (!*tag) {
		/* Jinja drops a template's last newline. */
		end -= end > reader->at && end[-1] == '\n';
	} else if (tag[2] == '-') {
		while (end > reader->at && isspace((unsigned char)end[-1]))
			end--;
	} else if (tag[1] != '{') {
		while (end > reader->at && (end[-1] == ' ' || end[-1] == '\t'))
			end--;
		end = end == run->source || end[-1] == '\n' ? end : tag;
	}
	emit(run, (struct span){reader->at, end - reader->at});
	if (!reader_spend(reader, tag - reader->at) || !*tag)
		return 0;
	reader->at = tag + 2 + (tag[2] == '-');
	return tag[1];
}

static void skip_comment(struct reader *reader)
{
	const char *end = strstr(reader->at, "#}");

	if (end)
		reader->at = end - (end > reader->at && end[-1] == '-');
	end_tag(reader, "#}");
}

static void run_block(struct run *run, bool is_live);

static void run_if(struct run *run)
{
	struct reader *reader = &run->reader;
	bool was_live = reader->is_live;
	bool is_open = was_live; /* no branch has been taken */
	bool holds;

	do {
		reader->is_live = is_open && !reader->status;
		holds = is_truthy(read_expression(reader)) && is_open;
		end_tag(reader, "%}");
		run_block(run, holds);
		is_open &= !holds;
	} while (reader_take(reader, "elif"));
	if (reader_take(reader, "else")) {
		end_tag(reader, "%}");
		run_block(run, is_open);
	}
	reader_expect(reader, "endif");
	reader->is_live = was_live && !reader->status;
}

static void run_for(struct run *run)
{
	struct reader *reader = &run->reader;
	struct span name = reader_name(reader);
	json_t *outer = reader->variables;
	const char *body;
	json_t *list;
	int count;

	reader_expect(reader, "in");
	list = read_expression(reader);
	if (reader->is_live && list && !json_is_array(list))
		reader_fail(reader, -EINVAL, "only lists can be looped over");
	end_tag(reader, "%}");
	body = reader->at;
	count = reader->is_live ? (int)json_array_size(list) : 0;
	if (count == 0)
		run_block(run, false);
	for (int i = 0; i < count && reader_spend(reader, 1024); i++) {
		/* What a round sets is gone when it ends. */
		reader->variables = reader_keep(reader, json_copy(outer));
		json_object_setn(reader->variables, name.start, name.len, json_array_get(list, i));
		json_object_set_new(reader->variables, "loop",
		                    json_pack("{s:i, s:i, s:i, s:b, s:b}", "index0", i, "index",
		                              i + 1, "length", count, "first", i == 0, "last",
		                              i + 1 == count));
		reader->at = reader->status ? "" : body;
		run_block(run, true);
	}
	reader->variables = outer;
	reader_expect(reader, "endfor");
}

static void run_set(struct reader *reader)
{
	struct span name = reader_name(reader);
	json_t *value;

	reader_expect(reader, "=");
	value = read_expression(reader);
	if (reader->is_live && value)
		json_object_setn(reader->variables, name.start, name.len, value);
	else if (reader->is_live)
		json_object_deln(reader->variables, name.start, name.len);
}

/* Returns false, at its first word, for a statement that it does not start. */
static bool run_tag(struct run *run, char kind)
{
	struct reader *reader = &run->reader;

	if (kind == '#') {
		skip_comment(reader);
		return true;
	}
	if (kind == '{')
		emit(run, value_text(reader, read_expression(reader)));
	else if (reader_take(reader, "if"))
		run_if(run);
	else if (reader_take(reader, "for"))
		run_for(run);
	else if (reader_take(reader, "set"))
		run_set(reader);
	else
		return false;
	end_tag(reader, kind == '{' ? "}}" : "%}");
	return true;
}

/* Runs to the end, or to a statement such as `else` that belongs to the block around it. */
static void run_block(struct run *run, bool is_live)
{
	struct reader *reader = &run->reader;
	bool was_live = reader->is_live;
	char kind;

	reader->is_live = is_live && !reader->status;
	if (++reader->depth > BLOCK_DEPTH_MAX)
		reader_fail(reader, -EINVAL, "it is nested too deeply");
	while ((kind = reach_tag(run)) && run_tag(run, kind))
		continue;
	if (!kind)
		reader->at = "";
	else if (reader->depth == 1)
		reader_fail(reader, -EINVAL, "this statement is not supported");
	reader->depth--;
	reader->is_live = was_live && !reader->status;
}

int template_render(const char *source, json_t *variables, struct buffer *output,
                    struct error *error)
{
	struct run run = {
		.reader = {.at = source, .made = json_array(), .budget = BUDGET, .error = error},
		.source = source,
		.output = output,
	};

	run.reader.variables = reader_keep(&run.reader, json_copy(variables));
	run_block(&run, true);
	json_decref(run.reader.made);
	if (!run.reader.status && output->has_failed)
		return error_system(error, -ENOMEM, "render the chat template");
	return run.reader.status;
}

/* NOLINTEND(misc-no-recursion) */
