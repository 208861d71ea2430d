/*
 * Drives one TCP stack, with the test as its peer and its clock. Tests count sequence numbers from
 * each side's SYN. A byte's value follows from its sequence number, so every byte is checked.
 */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "netstack/tcp/flow.h"

enum {
	MSS = 1000,
	OWN_PORT = 7070,
	PEER_SCALE = 2,
	OUTBOX = 512,
	SYN = SEG_SYN,
	ACK = SEG_ACK,
	FIN = SEG_FIN,
	RST = SEG_RST,
};

/* Every test runs with both sides' numbers starting this far before they wrap. */
extern uint32_t distance_to_wrap;
/* Whether the peer offers timestamps. A full segment holds MSS bytes either way. */
extern bool with_timestamps;

extern struct script {
	struct stack_config config;
	struct stack *stack;
	struct flow *flow;
	uint32_t now_ms;
	uint32_t iss;
	uint32_t irs;
	uint32_t written;
	uint32_t read;
	unsigned events;
	uint32_t appetite; /* how many offered bytes the owner takes */
	bool frames_run_out;
	bool discards_offers; /* the owner takes all, and checks nothing */
	uint16_t link_mss;    /* this field and the next two: the link's answers, unless zero */
	uint8_t link_mac[MAC_LEN];
	uint8_t next_hop[MAC_LEN];
	uint32_t next_hop_questions;
	struct segment peer; /* the template for the peer's segments */
	struct segment last; /* the segment that expect_segment() last matched */
	uint32_t sent;
	uint32_t seen;
	uint32_t lens[OUTBOX];
	uint8_t outbox[OUTBOX][STACK_FRAME_MAX];
} script;

int script_open(void **state);
int script_close(void **state);
/* Creates the stack anew, after a change to `script.config`. */
void restart(void);
void establish(void);
/* Fills the table of half-open flows, and has the peer's SYN answered with a cookie. */
void get_cookie(void);
/* Reaches TIME-WAIT, with each side having sent only a SYN and a FIN. */
void reach_time_wait(void);

/* The data of a full segment on a path with this MTU. */
uint32_t mss_at(uint32_t mtu);

/* arrive() delivers a segment without flushing the stack. The four functions after it flush. */
void arrive(uint8_t flags, uint32_t seq, uint32_t ack, uint32_t len);
void peer_sends(uint8_t flags, uint32_t seq, uint32_t ack, uint32_t len);
void pass_ms(uint32_t ms);
int owner_writes(uint32_t len);
int owner_reads(uint32_t room);

/* Returns how long it took for the stack to send something, or `limit_ms`. */
uint32_t await_segment(uint32_t limit_ms);
/* Discards the segments that the stack has sent, and returns their count. */
uint32_t skip_sent(void);
void check_segment(uint8_t flags, uint32_t seq, uint32_t ack, uint32_t len, const char *file,
                   int line);

#define expect_segment(flags, seq, ack, len) check_segment(flags, seq, ack, len, __FILE__, __LINE__)
#define expect_silence() assert_int_equal(skip_sent(), 0)
#define expect_state(wanted) assert_int_equal(script.flow->state, wanted)
#define expect_flows(count) assert_int_equal(stack_gauges(script.stack).flows, count)
#define expect_after_ms(ms) assert_in_range(await_segment((ms) + 100), ms, (ms) + WHEEL_TICK_MS)
#define TEST(name) static void name(__attribute__((unused)) void **state)
#define SCRIPTED(name) cmocka_unit_test_setup_teardown(name, script_open, script_close)

int run_segment_tests(void);
int run_opening_tests(void);
int run_receiving_tests(void);
int run_sending_tests(void);
int run_closing_tests(void);
int run_timestamp_tests(void);
int run_wrap_tests(void);
int run_reuse_tests(void);
int run_path_tests(void);
int run_keepalive_tests(void);
int run_sharing_tests(void);
int run_simulations(void);
