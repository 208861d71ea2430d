#include "base/buffer.h"

#include <stdlib.h>

#define BUFFER_MAX (1U << 30)

char *buffer_extend(struct buffer *buffer, size_t len)
{
	size_t need = buffer->len + len + 1;

	if (!buffer->has_failed && need > buffer->room) {
		char *bytes = need < BUFFER_MAX ? realloc(buffer->bytes, need + need / 2) : NULL;

		buffer->has_failed = !bytes;
		buffer->bytes = bytes ? bytes : buffer->bytes;
		buffer->room = bytes ? need + need / 2 : buffer->room;
	}
	if (buffer->has_failed)
		return NULL;
	buffer->len += len;
	buffer->bytes[buffer->len] = '\0';
	return buffer->bytes + buffer->len - len;
}

void buffer_add(struct buffer *buffer, struct span bytes)
{
	char *to = buffer_extend(buffer, bytes.len);

	if (to && bytes.len > 0)
		memcpy(to, bytes.start, bytes.len);
}

void buffer_free(struct buffer *buffer)
{
	free(buffer->bytes);
	*buffer = (struct buffer){0};
}
