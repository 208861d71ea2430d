/* Keep-alives: probes of a silent peer, and the end of a flow whose peer has vanished. */
#include <errno.h>
#include <string.h>

#include "script.h"

enum {
	IDLE_MS = 300000,
	INTERVAL_MS = 60000,
	PROBES = 5,
};

static void establish_with_keepalives(void)
{
	script.config.keepalive = (struct keepalive){IDLE_MS, INTERVAL_MS, PROBES};
	restart();
	establish();
}

static void expect_probe_after_ms(uint32_t ms)
{
	expect_after_ms(ms);
	expect_segment(ACK, 0, 1, 0);
}

TEST(a_peer_that_answers_no_probe_is_reset)
{
	establish_with_keepalives();
	for (int i = 0; i < PROBES; i++)
		expect_probe_after_ms(i ? INTERVAL_MS : IDLE_MS);
	expect_after_ms(INTERVAL_MS);
	expect_segment(RST | ACK, 1, 1, 0);
	assert_int_equal(owner_reads(1), -ETIMEDOUT);
	assert_int_equal(stack_counters(script.stack)->keepalive_probes, PROBES);
}

TEST(an_answer_to_the_last_probe_starts_the_count_again)
{
	establish_with_keepalives();
	for (int round = 0; round < 3; round++) {
		for (int i = 0; i < PROBES; i++)
			expect_probe_after_ms(i ? INTERVAL_MS : IDLE_MS);
		peer_sends(ACK, 1, 1, 0);
	}
	expect_state(ESTABLISHED);
}

TEST(silence_counts_from_the_peers_last_segment_and_not_a_strangers)
{
	establish_with_keepalives();
	pass_ms(IDLE_MS - 1000);
	peer_sends(ACK, 1, 1, 0);
	pass_ms(1000);
	peer_sends(ACK, 1, 5000, 0);
	skip_sent();
	expect_probe_after_ms(IDLE_MS - 1000);
}

TEST(unanswered_probes_find_the_new_next_hop)
{
	establish_with_keepalives();
	expect_probe_after_ms(IDLE_MS);
	await_segment(IDLE_MS);
	skip_sent();
	script.peer.from.mac[5]++;
	memcpy(script.next_hop, script.peer.from.mac, MAC_LEN);
	expect_probe_after_ms(INTERVAL_MS);
}

TEST(retransmissions_take_the_place_of_probes)
{
	establish_with_keepalives();
	owner_writes(10);
	pass_ms(IDLE_MS + INTERVAL_MS);
	assert_int_equal(stack_counters(script.stack)->keepalive_probes, 0);
}

TEST(without_keepalives_an_idle_flow_needs_no_timer)
{
	establish();
	/* The handshake's alarm stays set until it has fired. */
	pass_ms(2 * RTO_INITIAL_MS);
	assert_int_equal(stack_wait_ms(script.stack), STACK_WAIT_FOREVER);
}

int run_keepalive_tests(void)
{
	const struct CMUnitTest tests[] = {
		SCRIPTED(a_peer_that_answers_no_probe_is_reset),
		SCRIPTED(an_answer_to_the_last_probe_starts_the_count_again),
		SCRIPTED(silence_counts_from_the_peers_last_segment_and_not_a_strangers),
		SCRIPTED(unanswered_probes_find_the_new_next_hop),
		SCRIPTED(retransmissions_take_the_place_of_probes),
		SCRIPTED(without_keepalives_an_idle_flow_needs_no_timer),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
