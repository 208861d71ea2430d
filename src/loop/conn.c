/* A connection's life: its receive buffer, its deadlines, and how it closes. */
#include "loop/protocol.h"

enum {
	/* A surplus connection's record is needed for the next one. */
	SURPLUS_LINGER_MS = 100,
};

void conn_open(struct loop *loop, struct conn *conn, uint32_t handle, enum protocol protocol)
{
	*conn = (struct conn){
		.self = conn->self,
		.handle = handle,
		.phase = CONN_OPEN,
		.protocol = protocol,
		.received = NEAR_WRAP,
		.is_surplus = loop->places_left == 0,
	};
	loop->places_left -= !conn->is_surplus;
	loop->counters.turned_away += conn->is_surplus;
	loop->open_count++;
	loop->counters.accepted++;
	if (loop->stage >= LOOP_FINISHING)
		conn->phase = CONN_FINISHING;
	if (is_side(conn))
		SIDE(conn)->open(loop, conn);
	else if (conn->is_surplus && conn->phase == CONN_OPEN)
		call_turn_away(conn);
	conn_wake(loop, conn);
}

static void drop_input(struct loop *loop, struct conn *conn)
{
	if (conn->rx)
		pool_give(loop,
		          RECORD(loop, struct pool, RECORD(loop, struct rx_buffer, conn->rx)->pool),
		          conn->rx);
	conn->rx = 0;
	conn->input_len = 0;
}

static void skip_input(struct conn *conn, uint32_t len)
{
	conn->input += len;
	conn->input_len -= len;
}

SUBPROGRAM int conn_release(struct loop *loop NONNULL, struct conn *conn NONNULL)
{
	pool_stop_waiting(loop, conn);
	protocol_close(loop, conn);
	drop_input(loop, conn);
	list_remove(&loop->ready, &conn->ready);
	conn_stop_input_deadline(loop, conn);
	list_remove(&loop->ready, &conn->send_deadline);
	conn->phase = CONN_FREE;
	conn->cookie = 0;
	pool_push(&loop->conns, conn->self);
	loop->open_count--;
	loop->places_left += !conn->is_surplus;
	loop->accept_paused = false;
	return 0;
}

void conn_abort(struct loop *loop, struct conn *conn)
{
	conn->phase = CONN_DEAD;
	conn_wake(loop, conn);
}

void conn_break(struct loop *loop, struct conn *conn)
{
	loop->counters.broken += conn->phase != CONN_DEAD;
	conn_abort(loop, conn);
}

void conn_finish(struct loop *loop, struct conn *conn)
{
	if (conn->phase != CONN_OPEN)
		return;
	conn->phase = CONN_FINISHING;
	conn->paused = false;
	pool_stop_waiting(loop, conn);
	conn_stop_input_deadline(loop, conn);
	call_end_input(loop, conn);
	conn_wake(loop, conn);
}

/* Each list has one timeout, so appending keeps it sorted. */
static void start_input_deadline(struct loop *loop, struct conn *conn, struct list *list)
{
	if (is_linked(&conn->input_deadline))
		return;
	conn->input_since_ms = loop->now_ms;
	list_append(list, &conn->input_deadline, OFFSET_OF_FIELD(conn, input_deadline));
}

static void start_lingering(struct loop *loop, struct conn *conn)
{
	conn->phase = CONN_LINGERING;
	if (conn->is_surplus && !is_linked(&conn->input_deadline)) {
		/* Out of order, which delays the others by no more than its own short time. */
		conn->input_since_ms = loop->now_ms - loop->timeouts.linger_ms + SURPLUS_LINGER_MS;
		list_prepend(&loop->linger_deadlines, &conn->input_deadline,
		             OFFSET_OF_FIELD(conn, input_deadline));
	}
	start_input_deadline(loop, conn, &loop->linger_deadlines);
}

void conn_stop_input_deadline(struct loop *loop, struct conn *conn)
{
	list_remove(&loop->ready, &conn->input_deadline);
}

/*
 * An unfinished frame is the peer's fault only while we are ready to read the rest. Without one,
 * the idle time starts again whenever the connection is served. NATS has PINGs for that.
 */
static void watch_frame(struct loop *loop, struct conn *conn)
{
	bool is_due = protocol_is_mid_frame(conn) && !conn->paused && !is_linked(&conn->waiting);

	if (conn->phase != CONN_OPEN)
		return;
	if (!is_due || conn->is_idling)
		conn_stop_input_deadline(loop, conn);
	conn->is_idling = !is_due && loop->timeouts.idle_ms && conn->protocol != PROTOCOL_NATS;
	if (is_due)
		start_input_deadline(loop, conn, &loop->frame_deadlines);
	else if (conn->is_idling)
		start_input_deadline(loop, conn, &loop->idle_deadlines);
}

void conn_use_buffer(struct loop *loop, struct conn *conn, uint32_t rx)
{
	conn->rx = rx;
	conn->input = RECORD(loop, struct rx_buffer, rx)->data;
	conn->room = RX_BUFFER_SIZE;
}

/*
 * Connections that wait for admission may hold every receive buffer, while those that they wait for
 * need one to finish a frame. So these can use a spare one, for no more than the rest of that
 * frame, which frees it at once. HTTP has a few of its own, so that health checks get through.
 */
bool conn_prepare_receive(struct loop *loop, struct conn *conn)
{
	uint32_t rest = protocol_admitted_rest(conn);
	bool is_scarce = loop->rx.available == 0 || !list_is_empty(&loop->rx.waiters);
	bool is_http = IN_USER_SPACE && conn->protocol == PROTOCOL_HTTP;
	bool spare = rest > 0 && is_scarce;
	struct pool *pool = is_http && is_scarce ? &loop->http_rx : &loop->rx;
	uint32_t rx;

	conn->room = conn->seen ? 0 : protocol_direct_room(loop, conn, &conn->input);
	conn->direct = conn->room >= RX_BUFFER_SIZE;
	if (conn->direct)
		return true;
	conn->room = 0;
	rx = pool_take(loop, spare ? &loop->spare_rx : pool, conn);
	if (!rx) {
		watch_frame(loop, conn);
		return false;
	}
	conn_use_buffer(loop, conn, rx);
	if (spare)
		conn->room = min_u32(conn->room, conn->seen + rest);
	return true;
}

SUBPROGRAM int conn_received(struct loop *loop NONNULL, struct conn *conn NONNULL, int result)
{
	/* A receive that did not fill its room has emptied the socket. */
	conn->readable = result > 0 && (uint32_t)result == conn->room;
	conn->room = 0;
	loop->counters.receives += result > 0;
	if (result > 0 && !conn->direct) {
		uint32_t seen = min_u32(conn->seen, result);

		conn->input_len = result;
		conn->seen -= seen;
		skip_input(conn, seen);
		return 0;
	}
	conn->direct = false;
	drop_input(loop, conn);
	if (result > 0 && conn->phase == CONN_OPEN)
		protocol_direct_input(loop, conn, result);
	else if (result == 0)
		conn->peer_ended = true;
	else if (result < 0 && result != -EAGAIN)
		conn_break(loop, conn);
	return 0;
}

SUBPROGRAM int conn_sent(struct loop *loop NONNULL, struct conn *conn NONNULL, int result)
{
	loop->counters.sends++;
	if (result < 0 && result != -EAGAIN) {
		conn_break(loop, conn);
		return 0;
	}
	/* The deadline is for one whole reply, so reading a byte at a time does not put it off. */
	if (result > 0 && protocol_sent(loop, conn, result))
		list_remove(&loop->ready, &conn->send_deadline);
	conn->send_blocked = (uint32_t)result != conn->sending;
	if (conn->send_blocked && !is_linked(&conn->send_deadline)) {
		conn->send_since_ms = loop->now_ms;
		list_append(&loop->send_deadlines, &conn->send_deadline,
		            OFFSET_OF_FIELD(conn, send_deadline));
	}
	return 0;
}

static void consume_input(struct loop *loop, struct conn *conn)
{
	if (conn->phase == CONN_OPEN && (conn->input_len > 0 || conn->paused))
		skip_input(conn, protocol_input(loop, conn, conn->input, conn->input_len));
	/* A receive that is under way still needs its buffer. */
	if (conn->room == 0 && (conn->input_len == 0 || conn->phase != CONN_OPEN))
		drop_input(loop, conn);
	if (conn->peer_ended && conn->input_len == 0 && !conn->paused)
		conn_finish(loop, conn);
}

/* Parses what can be parsed, and returns what the transport should do next, as conn_want bits. */
SUBPROGRAM int conn_advance(struct loop *loop NONNULL, struct conn *conn NONNULL)
{
	int want = 0;

	if (is_side(conn) && conn->phase != CONN_DEAD)
		SIDE(conn)->tend(loop, conn);
	if (conn->phase == CONN_DEAD)
		return WANT_CLOSE;
	consume_input(loop, conn);
	watch_frame(loop, conn);
	if (conn->phase != CONN_OPEN && conn->phase != CONN_DEAD && !protocol_owes(loop, conn)) {
		if (conn->peer_ended)
			return WANT_CLOSE;
		/* Closing with input unread sends a reset, which could destroy our replies. */
		if (conn->phase == CONN_FINISHING)
			want |= WANT_SHUTDOWN;
		start_lingering(loop, conn);
	}
	if (!conn->send_blocked && protocol_has_output(loop, conn))
		want |= WANT_SEND;
	if (!conn->peer_ended && !conn->paused && conn->input_len == 0)
		want |= WANT_RECEIVE;
	return want;
}
