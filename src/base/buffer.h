/* Bytes that grow. After a failed allocation it takes no more, and says so once, at the end. */
#pragma once

#include "base/span.h"

/* All zeros is empty. */
struct buffer {
	char *bytes;
	uint32_t len;
	uint32_t room;
	bool has_failed;
};

/* Returns where `len` more bytes go, or NULL. A NUL follows them. */
char *buffer_extend(struct buffer *buffer, size_t len);
void buffer_add(struct buffer *buffer, struct span bytes);
void buffer_free(struct buffer *buffer);

static inline struct span buffer_span(const struct buffer *buffer)
{
	return (struct span){buffer->bytes ? buffer->bytes : "", buffer->len};
}
