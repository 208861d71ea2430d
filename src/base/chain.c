#include "base/chain.h"

#include <stdlib.h>

#include "region/layout.h"

bool block_pool_open(struct block_pool *pool, uint64_t bytes)
{
	*pool = (struct block_pool){.capacity = (uint32_t)(bytes / BLOCK_SIZE)};
	pool->blocks = aligned_alloc(REGION_PAGE, (size_t)pool->capacity * BLOCK_SIZE);
	return pool->blocks;
}

void block_pool_close(struct block_pool *pool)
{
	free(pool->blocks);
}

static void add_block(struct block_pool *pool, struct chain *chain)
{
	struct block *block = pool->first_free;

	if (block)
		pool->first_free = block->next;
	else
		block = &pool->blocks[pool->touched++];
	pool->in_use++;
	block->next = NULL;
	block->start = block->end = 0;
	*(chain->last ? &chain->last->next : &chain->first) = block;
	chain->last = block;
}

/* Returns the block that followed it. */
static struct block *free_block(struct block_pool *pool, struct block *block)
{
	struct block *next = block->next;

	block->next = pool->first_free;
	pool->first_free = block;
	pool->in_use--;
	return next;
}

void chain_append_blocks(struct block_pool *pool, struct chain *chain, const char *bytes,
                         uint32_t len)
{
	while (len > 0) {
		uint32_t part;

		if (chain_room(chain) == 0)
			add_block(pool, chain);
		part = min_u32(len, chain_room(chain));
		memcpy(chain->last->data + chain->last->end, bytes, part);
		chain->last->end += part;
		chain->len += part;
		bytes += part;
		len -= part;
	}
}

uint32_t chain_run_at(const struct chain *chain, uint32_t offset, const char **bytes)
{
	const struct block *block = chain->first;

	for (; offset >= block->end - block->start; block = block->next)
		offset -= block->end - block->start;
	*bytes = block->data + block->start + offset;
	return block->end - block->start - offset;
}

void chain_copy(const struct chain *chain, uint32_t offset, void *to, uint32_t len)
{
	for (uint32_t done = 0; done < len;) {
		const char *bytes;
		uint32_t part = min_u32(len - done, chain_run_at(chain, offset + done, &bytes));

		memcpy((char *)to + done, bytes, part);
		done += part;
	}
}

void chain_drop_front(struct block_pool *pool, struct chain *chain, uint32_t len)
{
	chain->len -= len;
	while (chain->first && len >= chain->first->end - chain->first->start) {
		len -= chain->first->end - chain->first->start;
		chain->first = free_block(pool, chain->first);
	}
	if (chain->first)
		chain->first->start += len;
	else
		chain->last = NULL;
}

void chain_truncate(struct block_pool *pool, struct chain *chain, uint32_t len)
{
	struct block **link = &chain->first;

	if (len >= chain->len)
		return;
	chain->len = len;
	chain->last = NULL;
	for (; len > 0; link = &(*link)->next) {
		chain->last = *link;
		(*link)->end = min_u32((*link)->end, (*link)->start + len);
		len -= (*link)->end - (*link)->start;
	}
	while (*link)
		*link = free_block(pool, *link);
}
