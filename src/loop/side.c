/* Sending from a chain, as side protocols do. */
#include "loop/side.h"

#include "base/chain.h"

int side_gather(const struct chain *outbox, struct conn *conn, struct gather *gather)
{
	int count = 0;

	conn->sending = 0;
	for (const struct block *block = outbox->first; block && count < GATHER_MAX;
	     block = block->next, count++) {
		gather->parts[count].address = (uintptr_t)(block->data + block->start);
		gather->parts[count].len = block->end - block->start;
		conn->sending += block->end - block->start;
	}
	return count;
}

bool side_sent(struct block_pool *blocks, struct chain *outbox, const struct conn *conn,
               uint32_t len)
{
	bool has_progressed =
		len >= outbox->first->end - outbox->first->start || len == conn->sending;

	chain_drop_front(blocks, outbox, len);
	return has_progressed;
}
