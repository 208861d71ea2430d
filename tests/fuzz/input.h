/* For fuzzers whose input is several texts, or files. They run in a folder of their own. */
#pragma once

#include <assert.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/span.h"

/* Where seeds.py has put a tiny model. */
#define TINY_MODEL "tiny"

/* Takes what comes before the next record separator. */
static inline struct span next_part(struct span *input)
{
	const char *end = memchr(input->start, '\x1e', input->len);
	struct span part = {input->start, end ? (uint32_t)(end - input->start) : input->len};

	*input = span_after(*input, part.len + !!end);
	return part;
}

/* An empty file is left out. */
static inline void put_file(const char *name, struct span bytes)
{
	int fd = bytes.len ? open(name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600) : -1;
	ssize_t written = bytes.len ? write(fd, bytes.start, bytes.len) : 0;

	assert(written == bytes.len);
	if (bytes.len)
		close(fd);
	else
		unlink(name);
}
