#include "bench/peers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

#define ERROR_TEXT_MAX 1024

static uint32_t smaller(uint32_t a, uint32_t b)
{
	return a < b ? a : b;
}

int peers_open(struct peers *peers, const struct bench_options *options,
               const struct address *address, struct error *error)
{
	uint32_t count = options->connections;
	uint32_t len = peers->workload->len;

	peers->reply_max = FRAME_HEADER_LEN + (len > ERROR_TEXT_MAX ? len : ERROR_TEXT_MAX);
	peers->all = calloc(count, sizeof(*peers->all));
	peers->partials = calloc(count, peers->reply_max);
	peers->calls = calloc(CALLS_MAX, sizeof(*peers->calls));
	if (!peers->all || !peers->partials || !peers->calls)
		return error_system(error, -errno, "prepare %u connections", count);
	for (; peers->count < count; peers->count++)
		peers->all[peers->count].partial =
			peers->partials + (size_t)peers->count * peers->reply_max;
	peers->carrier = options->interface ? &packet_carrier : &socket_carrier;
	return peers->carrier->open(&peers->carrier_state, options, address, error);
}

static uint32_t number_of(const struct peers *peers, const struct peer *peer)
{
	return (uint32_t)(peer - peers->all);
}

void peer_queue(struct peers *peers, struct peer *peer, uint64_t scheduled_ns, uint64_t time_ns)
{
	struct pending_call *call = peers->free_calls;

	tally_begin(peers->tally, scheduled_ns, time_ns);
	if (peer->has_failed || (!call && peers->calls_touched == CALLS_MAX)) {
		tally_end(peers->tally, scheduled_ns, time_ns, FATE_UNSENT);
		return;
	}
	if (call)
		peers->free_calls = call->next;
	else
		call = &peers->calls[peers->calls_touched++];
	*call = (struct pending_call){++peers->last_id, scheduled_ns, NULL};
	*(peer->first ? &peer->last->next : &peer->first) = call;
	peer->last = call;
	if (!peer->unsent)
		peer->unsent = call;
}

static void end_first(struct peers *peers, struct peer *peer, uint64_t time_ns, enum fate fate)
{
	struct pending_call *call = peer->first;

	tally_end(peers->tally, call->scheduled_ns, time_ns, fate);
	peer->first = call->next;
	call->next = peers->free_calls;
	peers->free_calls = call;
}

static bool awaits_reply(const struct peer *peer)
{
	return peer->first && peer->first != peer->unsent;
}

void peer_give_up(struct peers *peers, struct peer *peer)
{
	uint64_t time_ns = now_ns();

	while (awaits_reply(peer))
		end_first(peers, peer, time_ns, FATE_TIMED_OUT);
	while (peer->first)
		end_first(peers, peer, time_ns, FATE_UNSENT);
	peer->unsent = NULL;
	peer->has_failed = true;
}

/* Copies what is left of a part after `skip` bytes, as far as the scratch buffer has room. */
static void append(struct peers *peers, uint32_t *used, uint32_t *skip, const void *part,
                   uint32_t len)
{
	uint32_t skipped = smaller(*skip, len);
	uint32_t copied = smaller(len - skipped, PEER_SCRATCH - *used);

	memcpy(peers->scratch + *used, (const char *)part + skipped, copied);
	*skip -= skipped;
	*used += copied;
}

static uint32_t render_unsent(struct peers *peers, const struct peer *peer)
{
	const struct workload *workload = peers->workload;
	uint32_t skip = peer->unsent_offset;
	uint32_t used = 0;

	for (const struct pending_call *call = peer->unsent; call && used < PEER_SCRATCH;
	     call = call->next) {
		struct frame_header header = {
			FRAME_MAGIC,
			workload->request_type,
			0,
			workload->function.id,
			workload->len,
			0,
			call->id,
		};

		append(peers, &used, &skip, &header, sizeof(header));
		append(peers, &used, &skip, workload_input(workload, call->id), workload->len);
	}
	return used;
}

static void fail(struct peers *peers, struct peer *peer)
{
	peer_give_up(peers, peer);
	peers->carrier->hang_up(peers->carrier_state, number_of(peers, peer));
}

void peer_flush(struct peers *peers, struct peer *peer)
{
	uint32_t frame_len = FRAME_HEADER_LEN + peers->workload->len;

	for (peer->blocked = false; peer->unsent && !peer->blocked;) {
		uint32_t len = render_unsent(peers, peer);
		int sent = peers->carrier->send(peers->carrier_state, number_of(peers, peer),
		                                peers->scratch, len);

		if (sent < 0 && sent != -EAGAIN) {
			fail(peers, peer);
			return;
		}
		peer->blocked = sent != (int)len;
		for (peer->unsent_offset += sent > 0 ? sent : 0;
		     peer->unsent && peer->unsent_offset >= frame_len;
		     peer->unsent_offset -= frame_len)
			peer->unsent = peer->unsent->next;
	}
}

/* Returns how many calls the reply ended. One that it has overtaken was dropped, and is wrong. */
static uint32_t match(struct peers *peers, struct peer *peer, const struct frame_header *reply,
                      const char *payload, uint64_t time_ns)
{
	enum fate fate = FATE_WRONG;
	uint32_t ended = 1;

	while (awaits_reply(peer) && peer->first->id < reply->id && reply->id <= peer->last->id) {
		end_first(peers, peer, time_ns, FATE_WRONG);
		ended++;
	}
	if (!awaits_reply(peer)) {
		/* Nobody asked for it. It is booked as a call of its own, so the sums still hold.
		 */
		uint64_t booked_ns =
			time_ns < peers->tally->end_ns ? time_ns : peers->tally->end_ns - 1;

		tally_begin(peers->tally, booked_ns, time_ns);
		tally_end(peers->tally, booked_ns, time_ns, FATE_WRONG);
		return 0;
	}
	if (reply->id == peer->first->id && reply->type == FRAME_ERROR)
		fate = FATE_REFUSED;
	else if (reply->id == peer->first->id &&
	         workload_is_correct(peers->workload, reply, payload))
		fate = FATE_CORRECT;
	end_first(peers, peer, time_ns, fate);
	return ended;
}

/* Returns how many calls ended, and leaves an unfinished reply in `partial`. */
static uint32_t parse(struct peers *peers, struct peer *peer, const char *bytes, uint32_t len)
{
	uint64_t time_ns = now_ns();
	struct frame_header header;
	uint32_t ended = 0;

	while (len >= FRAME_HEADER_LEN) {
		memcpy(&header, bytes, sizeof(header));
		if (header.magic != FRAME_MAGIC ||
		    header.length > peers->reply_max - FRAME_HEADER_LEN) {
			match(peers, peer, &(struct frame_header){0}, bytes, time_ns);
			fail(peers, peer);
			return 0;
		}
		if (len < FRAME_HEADER_LEN + header.length)
			break;
		ended += match(peers, peer, &header, bytes + FRAME_HEADER_LEN, time_ns);
		bytes += FRAME_HEADER_LEN + header.length;
		len -= FRAME_HEADER_LEN + header.length;
	}
	if (bytes != peer->partial)
		memmove(peer->partial, bytes, len);
	peer->partial_len = len;
	return ended;
}

uint32_t peer_receive(struct peers *peers, struct peer *peer)
{
	char *buffer = peer->partial_len ? peer->partial : peers->scratch;
	uint32_t room = peer->partial_len ? peers->reply_max - peer->partial_len : PEER_SCRATCH;
	int got = peers->carrier->receive(peers->carrier_state, number_of(peers, peer),
	                                  buffer + peer->partial_len, room);

	if (got > 0)
		return parse(peers, peer, buffer, peer->partial_len + got);
	if (got != -EAGAIN)
		fail(peers, peer);
	return 0;
}

void peers_close(struct peers *peers)
{
	if (peers->carrier_state)
		peers->carrier->close(peers->carrier_state);
	free(peers->all);
	free(peers->partials);
	free(peers->calls);
}
