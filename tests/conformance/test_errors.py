"""Every status, each after valid requests whose replies must still arrive."""

import time

import pytest

from rig import assert_at_rest, await_counters, await_delivery, eventually, frozen
from wire import (
    CHUNK,
    DESCRIBE,
    ECHO,
    ERROR,
    FFT,
    GEMM,
    MIB,
    PING,
    PONG,
    RESULT,
    echo_exchange,
    echoed,
    frame,
    ping,
    pong,
)

INVALID = {
    "magic": frame(ECHO, id=9, magic=b"GET "),
    "version": frame(ECHO, id=9, magic=b"ONR\x02"),
    **{f"type{type}": frame(ECHO, id=9, type=type) for type in (0, RESULT, CHUNK, ERROR, PONG, 7)},
    "reserved": frame(ECHO, id=9, reserved=1),
    "status": frame(ECHO, id=9, status=1),
    "ping-payload": frame(0, b"x", id=9, type=PING),
    "ping-over-limit": frame(0, id=9, type=PING, length=2**32 - 1),
}


def assert_error(reply, status, function, id):
    assert reply[:4] == (ERROR, function, status, id)
    assert 0 < len(reply.payload.decode()) < 200


def after_valid_calls(client, bad):
    stream, expected = echo_exchange([256] * 50)
    client.send(stream + bad)
    assert client.replies(50) == expected
    return client.reply()


@pytest.mark.parametrize("kind", INVALID)
def test_status_1_an_invalid_frame_closes(client, kind):
    assert_error(after_valid_calls(client, INVALID[kind] + ping()), 1, 0, 0)
    assert client.at_end()


@pytest.mark.parametrize("length", [MIB + 1, 2**32 - 1])
def test_status_2_is_judged_from_the_header(client, length):
    assert_error(after_valid_calls(client, frame(ECHO, id=9, length=length)), 2, ECHO, 9)
    assert client.at_end()


def test_input_after_a_fatal_error_does_not_destroy_the_replies(client):
    stream, expected = echo_exchange([1000] * 20)
    client.send(stream + frame(ECHO, bytes(2 * MIB), 9))
    assert client.replies(20) == expected
    assert_error(client.reply(), 2, ECHO, 9)
    assert client.at_end()


@pytest.mark.parametrize(
    ("status", "function", "size"),
    [(3, 4, 0), (3, 65535, 100_000), (4, GEMM, 255), (4, FFT, 0), (4, GEMM, MIB), (4, DESCRIBE, 1)],
)
def test_status_3_and_4_keep_the_connection(client, status, function, size):
    assert_error(after_valid_calls(client, frame(function, bytes(size), 9)), status, function, 9)
    assert client.call(ECHO, b"still open") == echoed(b"still open")


def test_status_5_a_call_that_waits_too_long_is_never_run(rig):
    """Two calls wait in the ring and two for a slot."""
    server = rig.serve(executor="external", slots=2, queue_timeout=1000, stall_timeout=600_000)
    executor = rig.executor(server)
    client = rig.connect(server)
    assert client.call(ECHO, b"valid") == echoed(b"valid")
    with frozen(executor):
        client.send(b"".join(frame(ECHO, b"late", id) for id in range(4)) + ping(4))
        for id in range(4):
            assert_error(client.reply(), 5, ECHO, id)
        assert client.reply() == pong(4)
    await_counters(server, slots_in_use=0, batches=1)
    assert client.call(ECHO, b"again") == echoed(b"again")


def test_status_6_the_drain_answers_admitted_calls_and_refuses_new_ones(rig):
    server = rig.serve(executor="external", stall_timeout=600_000, drain_timeout=600_000)
    client, idle, halfway, header_only = (rig.connect(server) for _ in range(4))
    header_only.send(frame(ECHO, id=4, length=100))
    stream, expected = echo_exchange([256] * 10)
    halfway.send(frame(ECHO, bytes(100), 5)[:50])
    client.send(stream)
    await_delivery(header_only)
    await_counters(server, slots_in_use=10, connections=4, buffers_in_use=11)
    server.process.terminate()
    eventually(lambda: idle.call(DESCRIBE).status == 6)
    with pytest.raises(ConnectionRefusedError):
        eventually(lambda: rig.connect(server).close())
    client.send(frame(ECHO, b"new", 9) + ping(10))
    await_delivery(client)
    rig.executor(server)
    assert client.replies(10) == expected
    assert_error(client.reply(), 6, ECHO, 9)
    assert client.reply() == pong(10)
    assert_error(halfway.reply(), 6, ECHO, 5)
    assert_error(header_only.reply(), 6, ECHO, 4)
    for each in (client, idle, halfway, header_only):
        assert each.at_end()
        each.close()
    assert server.wait()["connections"] == 0


def test_the_drain_ends_at_its_deadline_whatever_peers_and_executor_do(rig):
    # Our own TCP retransmits only for as long as the server lingers.
    timeouts = {"drain_timeout": 300, "linger_timeout": rig.allowing_for_loss(1000)}
    server = rig.serve(executor="external", stall_timeout=600_000, **timeouts)
    client, deaf = rig.connect(server), rig.connect(server, buffers=4096)
    deaf.send_until_blocked(frame(DESCRIBE) * 1000, 64 * MIB)
    client.send(frame(ECHO, b"never run", 9))
    await_counters(server, slots_in_use=1)
    server.process.terminate()
    assert_error(client.reply(), 6, ECHO, 9)
    assert client.at_end()
    assert server.wait()["connections"] == 0


def test_status_7_not_6_for_a_call_that_runs_past_the_drain(rig):
    server = rig.serve(executor="external", drain_timeout=200)
    rig.executor(server, service_us=60_000_000)
    started, queued = rig.connect(server), rig.connect(server)
    started.send(frame(ECHO, b"runs", 8))
    await_counters(server, batches=1)
    queued.send(frame(ECHO, b"never runs", 9))
    await_counters(server, slots_in_use=2)
    server.process.terminate()
    assert_error(started.reply(), 7, ECHO, 8)
    assert_error(queued.reply(), 6, ECHO, 9)
    started.close()
    queued.close()
    server.wait()


def test_status_7_a_stalled_executor_keeps_its_buffers_until_it_returns(rig):
    server = rig.serve_with_one_loop(
        executor="external", slots=2, large_buffers=1, stall_timeout=1000, queue_timeout=600_000
    )
    executor = rig.executor(server)
    client, large, waiting = (rig.connect(server) for _ in range(3))
    assert client.call(ECHO, b"valid") == echoed(b"valid")
    with frozen(executor):
        large.send(frame(ECHO, bytes(5000), 7))
        await_counters(server, slots_in_use=1)
        waiting.send(frame(ECHO, bytes(5000), 8))
        client.send(b"".join(frame(ECHO, b"stuck", id) for id in range(3)))
        assert_error(large.reply(), 7, ECHO, 7)
        assert_error(waiting.reply(), 7, ECHO, 8)
        for id in range(3):
            assert_error(client.reply(), 7, ECHO, id)
        assert_error(client.call(ECHO, b"at once", 3), 7, ECHO, 3)
        assert client.call(DESCRIBE).type == RESULT
        held = server.counters()["slots_in_use"]
        await_counters(server, buffers_in_use=held, stalled_loops=1)
        assert held > 0
    await_counters(server, buffers_in_use=0, stalled_loops=0)
    assert client.call(ECHO, b"back") == echoed(b"back")


def test_status_7_what_a_dead_executor_took_fails_at_once_and_a_new_one_serves(rig):
    server = rig.serve(executor="external", stall_timeout=600_000)
    doomed = rig.executor(server, service_us=60_000_000)
    client = rig.connect(server)
    client.send(frame(ECHO, b"lost", 9))
    await_counters(server, batches=1)
    doomed.kill()
    doomed.wait()
    assert_error(client.reply(), 7, ECHO, 9)
    await_counters(server, slots_in_use=0, buffers_in_use=0)
    rig.executor(server)
    assert client.call(ECHO, b"served") == echoed(b"served")


def test_an_idle_executor_is_not_taken_for_a_stalled_one(rig):
    server = rig.serve(stall_timeout=1000)
    client = rig.connect(server)
    time.sleep(1.2)
    assert client.call(ECHO, b"after a nap") == echoed(b"after a nap")
    client.close()
    assert_at_rest(server)
