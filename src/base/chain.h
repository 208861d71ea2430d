/* Queues of bytes in blocks from one bounded pool. An empty queue holds no block. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
	BLOCK_SIZE = 16384,
	BLOCK_DATA = BLOCK_SIZE - 16,
};

struct block {
	struct block *next;
	uint32_t start;
	uint32_t end;
	char data[BLOCK_DATA];
};

struct block_pool {
	struct block *blocks;
	struct block *first_free;
	uint32_t capacity;
	uint32_t touched;
	uint32_t in_use;
};

/* Bytes never move, so they can be sent from where they are while more are appended. */
struct chain {
	struct block *first;
	struct block *last;
	uint32_t len;
};

/* Returns whether there was memory. The pages are touched only as blocks are used. */
bool block_pool_open(struct block_pool *pool, uint64_t bytes);
void block_pool_close(struct block_pool *pool);

static inline uint32_t chain_room(const struct chain *chain)
{
	return chain->last ? BLOCK_DATA - chain->last->end : 0;
}

/* Whether the pool has what appending this much would take. */
static inline bool chain_can_take(const struct block_pool *pool, const struct chain *chain,
                                  uint32_t len)
{
	return len <= chain_room(chain) + (uint64_t)(pool->capacity - pool->in_use) * BLOCK_DATA;
}

void chain_append_blocks(struct block_pool *pool, struct chain *chain, const char *bytes,
                         uint32_t len);

/* The caller has asked chain_can_take(). */
static inline void chain_append(struct block_pool *pool, struct chain *chain, const char *bytes,
                                uint32_t len)
{
	if (!chain->last || len > chain_room(chain)) {
		chain_append_blocks(pool, chain, bytes, len);
		return;
	}
	memcpy(chain->last->data + chain->last->end, bytes, len);
	chain->last->end += len;
	chain->len += len;
}

/* The bytes from `offset` on that lie together. Returns their count. */
uint32_t chain_run_at(const struct chain *chain, uint32_t offset, const char **bytes);
void chain_copy(const struct chain *chain, uint32_t offset, void *to, uint32_t len);
void chain_drop_front(struct block_pool *pool, struct chain *chain, uint32_t len);
/* Keeps only the first `len` bytes. */
void chain_truncate(struct block_pool *pool, struct chain *chain, uint32_t len);
