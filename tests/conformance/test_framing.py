"""However the stream is cut up, the replies are the same and in order."""

import random
import time

from wire import ECHO, MIB, echo_exchange, echoed, frame, ping, pong


def cut(stream, rng, longest):
    start = 0
    while start < len(stream):
        end = start + rng.randint(1, longest)
        yield stream[start:end]
        start = end


def test_a_stream_split_at_each_byte(client):
    stream = frame(ECHO, b"first", 1) + ping(2) + frame(ECHO, b"", 3)
    for split in range(1, len(stream)):
        client.send(stream[:split])
        time.sleep(0.002)
        client.send(stream[split:])
        assert client.replies(3) == [echoed(b"first", 1), pong(2), echoed(b"", 3)], split


def test_a_stream_sent_one_byte_at_a_time(client):
    stream, expected = echo_exchange([40, 0, 7])
    for byte in stream:
        client.send(bytes([byte]))
        time.sleep(0.001)
    assert client.replies(3) == expected


def test_merged_frames_keep_their_order_across_kinds(client):
    """PONGs and errors are ready at once, and must still wait for the results before them."""
    client.send(
        b"".join(
            frame(ECHO, b"x", i) + ping(i + 1) + frame(99, b"y", i + 2) for i in range(0, 300, 3)
        )
    )
    replies = client.replies(300)
    assert [reply.id for reply in replies] == list(range(300))
    assert [(reply.type, reply.status) for reply in replies] == [(2, 0), (6, 0), (4, 3)] * 100


def test_a_deep_pipeline(client):
    stream, expected = echo_exchange([i % 300 for i in range(10_000)])
    assert client.exchange([stream], len(expected)) == expected


def test_small_and_large_frames_cut_at_random(client):
    rng = random.Random(2)
    sizes = [rng.choice([0, 10, 256, 2048, 3000, 20_000]) for _ in range(300)] + [MIB, 5, MIB]
    stream, expected = echo_exchange(sizes)
    assert client.exchange(cut(stream, rng, 9000), len(expected)) == expected


def test_half_close_gets_every_reply_and_then_the_end(client):
    stream, expected = echo_exchange([256] * 200)
    client.send(stream)
    client.half_close()
    assert client.replies(200) == expected
    assert client.at_end()


def test_half_close_inside_a_frame_keeps_the_earlier_replies(client):
    client.send(frame(ECHO, b"whole") + frame(ECHO, bytes(100), 2)[:60])
    client.half_close()
    assert client.reply() == echoed(b"whole")
    assert client.at_end()


def test_data_and_half_close_that_arrive_before_accept(rig):
    server = rig.serve_with_one_loop(connections=3, surplus=0)
    stream, expected = echo_exchange([256] * 40)
    holders = [rig.connect(server) for _ in range(3)]
    assert all(holder.call(ECHO) == echoed(b"") for holder in holders)
    with rig.before_accept(server):
        talker, closer, silent = (rig.connect(server) for _ in range(3))
        talker.send(stream)
        closer.send(stream)
        closer.half_close()
        silent.half_close()
        for holder in holders:
            holder.close()
    assert talker.replies(40) == expected
    assert talker.call(ECHO, b"more") == echoed(b"more")
    assert closer.replies(40) == expected
    assert closer.at_end()
    assert silent.at_end()
