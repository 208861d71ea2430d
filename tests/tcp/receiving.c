/* ESTABLISHED: what comes in. */
#include "script.h"

static uint32_t advertised(void)
{
	return (uint32_t)script.last.window << OWN_SCALE;
}

/* Sends until the window is shut, and returns the next sequence number. */
static uint32_t fill_window(void)
{
	uint32_t seq = 1;

	for (; seq + MSS <= 1 + FLOW_BUFFER; seq += MSS) {
		peer_sends(ACK, seq, 1, MSS);
		skip_sent();
	}
	peer_sends(ACK, seq, 1, 1 + FLOW_BUFFER - seq);
	expect_segment(ACK, 1, 1 + FLOW_BUFFER, 0);
	assert_int_equal(advertised(), 0);
	return 1 + FLOW_BUFFER;
}

TEST(established_ack_rides_on_the_reply)
{
	establish();
	peer_sends(ACK, 1, 1, 280);
	expect_silence();
	assert_int_equal(script.events, FLOW_READABLE);
	assert_int_equal(owner_reads(1000), 280);
	assert_int_equal(owner_reads(1000), -EAGAIN);
	owner_writes(280);
	expect_segment(ACK, 1, 281, 280);
	pass_ms(100);
	expect_silence();
}

TEST(established_data_without_a_reply_gets_a_delayed_ack)
{
	establish();
	peer_sends(ACK, 1, 1, 10);
	pass_ms(10);
	peer_sends(ACK, 11, 1, 10);
	expect_after_ms(ACK_DELAY_MS - 10);
	expect_segment(ACK, 1, 21, 0);
}

TEST(established_second_full_segment_is_acknowledged_at_once)
{
	establish();
	peer_sends(ACK, 1, 1, MSS);
	expect_silence();
	peer_sends(ACK, 1 + MSS, 1, MSS);
	expect_segment(ACK, 1, 1 + 2 * MSS, 0);
}

TEST(established_offer_takes_what_it_can_and_the_rest_waits)
{
	establish();
	script.appetite = 130;
	peer_sends(ACK, 1, 1, 100);
	assert_int_equal(script.events, 0);
	assert_int_equal(stack_gauges(script.stack).chunks, 0);
	peer_sends(ACK, 101, 1, 100);
	script.appetite = 1000;
	peer_sends(ACK, 201, 1, 100);
	assert_int_equal(script.read, 130);
	assert_int_equal(owner_reads(1000), 170);
	assert_int_equal(stack_gauges(script.stack).chunks, 0);
}

TEST(established_old_data_is_acknowledged_and_overlap_trimmed)
{
	establish();
	peer_sends(ACK, 1, 1, 100);
	peer_sends(ACK, 1, 1, 100);
	expect_segment(ACK, 1, 101, 0);
	peer_sends(ACK, 51, 1, 100);
	assert_int_equal(owner_reads(1000), 150);
}

TEST(established_holes_draw_duplicates_and_are_filled_in_any_order)
{
	establish();
	peer_sends(ACK, 2001, 1, 1000);
	expect_segment(ACK, 1, 1, 0);
	peer_sends(ACK, 501, 1, 200);
	expect_segment(ACK, 1, 1, 0);
	peer_sends(ACK, 1501, 1, 1000);
	expect_segment(ACK, 1, 1, 0);
	assert_int_equal(owner_reads(5000), -EAGAIN);
	peer_sends(ACK, 1, 1, 1000);
	expect_segment(ACK, 1, 1001, 0);
	peer_sends(ACK, 901, 1, 600);
	expect_segment(ACK, 1, 3001, 0);
	assert_int_equal(owner_reads(5000), 3000);
}

TEST(established_tiny_holes_take_bounded_memory_and_block_nothing)
{
	establish();
	for (uint32_t seq = 11; seq < 4000; seq += 2) {
		peer_sends(ACK, seq, 1, 1);
		skip_sent();
	}
	assert_int_equal(stack_gauges(script.stack).chunks, QUEUE_CHUNKS_MAX);
	peer_sends(ACK, 1, 1, 5);
	assert_int_equal(owner_reads(100), 5);
}

TEST(established_without_shared_memory_each_flow_still_gets_a_chunk)
{
	script.config.limits.shared_bytes = 0;
	restart();
	establish();
	for (uint32_t seq = 1; seq < 3 * MSS; seq += MSS)
		peer_sends(ACK, seq, 1, MSS);
	skip_sent();
	assert_int_equal(script.last.ack - script.irs, 1 + CHUNK_DATA);
	assert_int_equal(owner_reads(5000), CHUNK_DATA);
	peer_sends(ACK, 1 + 2 * MSS, 1, MSS);
	assert_int_equal(owner_reads(5000), 3 * MSS - CHUNK_DATA);
	assert_int_equal(owner_writes(5000), CHUNK_DATA);
}

TEST(established_data_past_the_window_is_trimmed_or_refused)
{
	script.peer.has_scale = false;
	establish();
	peer_sends(ACK, 2 + UINT16_MAX, 1, 10);
	expect_segment(ACK, 1, 1, 0);
	assert_int_equal(stack_gauges(script.stack).chunks, 0);
	peer_sends(ACK, UINT16_MAX - 4, 1, 100);
	assert_int_equal(script.flow->received.first->len, 5);
}

TEST(zero_window_answers_probes_and_still_takes_acks)
{
	uint32_t seq;

	establish();
	seq = fill_window();
	peer_sends(ACK, seq, 1, 1);
	expect_segment(ACK, 1, seq, 0);
	peer_sends(ACK, seq - 1, 1, 0);
	expect_segment(ACK, 1, seq, 0);
	owner_writes(10);
	skip_sent();
	peer_sends(ACK, seq, 11, 0);
	pass_ms(5000);
	expect_silence();
	assert_int_equal(owner_reads(2 * FLOW_BUFFER), FLOW_BUFFER);
}

TEST(zero_window_opens_by_a_segment_or_more)
{
	uint32_t seq;

	establish();
	seq = fill_window();
	owner_reads(MSS - 1);
	expect_silence();
	peer_sends(ACK, seq - 1, 1, 0);
	expect_segment(ACK, 1, seq, 0);
	assert_int_equal(advertised(), 0);
	owner_reads(1);
	expect_segment(ACK, 1, seq, 0);
	assert_int_equal(advertised(), MSS);
}

TEST(established_reset_needs_the_exact_number)
{
	establish();
	peer_sends(RST, 0, 0, 0);
	peer_sends(RST, 1 << 20, 0, 0);
	expect_silence();
	peer_sends(RST, 2, 0, 0);
	expect_segment(ACK, 1, 1, 0);
	expect_state(ESTABLISHED);
	peer_sends(ACK, 1, 1, 10);
	peer_sends(RST, 11, 0, 0);
	assert_true(script.events & FLOW_BROKEN);
	assert_int_equal(owner_reads(100), -ECONNRESET);
	assert_int_equal(owner_writes(1), -ECONNRESET);
	flow_close(script.stack, script.flow);
	expect_silence();
	expect_flows(0);
}

TEST(established_syn_is_challenged_at_a_limited_rate)
{
	establish();
	for (int i = 0; i < 50; i++)
		peer_sends(SYN, 5, 0, 0);
	expect_segment(ACK, 1, 1, 0);
	expect_silence();
	pass_ms(CHALLENGE_INTERVAL_MS);
	peer_sends(SYN, 1 << 30, 0, 0);
	expect_segment(ACK, 1, 1, 0);
	expect_state(ESTABLISHED);
}

TEST(established_challenges_are_limited_for_each_flow_alone)
{
	for (int i = 0; i < 3; i++, script.peer.from.port++) {
		establish();
		peer_sends(RST, 2, 0, 0);
		expect_segment(ACK, 1, 1, 0);
	}
}

TEST(established_data_needs_a_plausible_ack)
{
	establish();
	peer_sends(ACK, 1, 2, 10);
	expect_segment(ACK, 1, 1, 0);
	peer_sends(ACK, 1, -(UINT16_MAX << PEER_SCALE), 10);
	peer_sends(0, 1, 0, 10);
	assert_int_equal(owner_reads(100), -EAGAIN);
	peer_sends(ACK, 1, -100, 10);
	assert_int_equal(owner_reads(100), 10);
}

TEST(established_replies_follow_a_new_router)
{
	establish();
	script.peer.from.mac[5]++;
	peer_sends(ACK, 1, 1, 10);
	owner_writes(1);
	expect_segment(ACK, 1, 11, 1);
}

int run_receiving_tests(void)
{
	const struct CMUnitTest tests[] = {
		SCRIPTED(established_ack_rides_on_the_reply),
		SCRIPTED(established_data_without_a_reply_gets_a_delayed_ack),
		SCRIPTED(established_second_full_segment_is_acknowledged_at_once),
		SCRIPTED(established_offer_takes_what_it_can_and_the_rest_waits),
		SCRIPTED(established_old_data_is_acknowledged_and_overlap_trimmed),
		SCRIPTED(established_holes_draw_duplicates_and_are_filled_in_any_order),
		SCRIPTED(established_tiny_holes_take_bounded_memory_and_block_nothing),
		SCRIPTED(established_without_shared_memory_each_flow_still_gets_a_chunk),
		SCRIPTED(established_data_past_the_window_is_trimmed_or_refused),
		SCRIPTED(zero_window_answers_probes_and_still_takes_acks),
		SCRIPTED(zero_window_opens_by_a_segment_or_more),
		SCRIPTED(established_reset_needs_the_exact_number),
		SCRIPTED(established_syn_is_challenged_at_a_limited_rate),
		SCRIPTED(established_challenges_are_limited_for_each_flow_alone),
		SCRIPTED(established_data_needs_a_plausible_ack),
		SCRIPTED(established_replies_follow_a_new_router),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
