"""Peers that misbehave, and a server that is full."""

import re
import resource
import selectors
import time
from contextlib import suppress

import pytest

from rig import assert_at_rest, await_counters, eventually, many_connections
from wire import ECHO, MIB, PATIENCE_S, echo_exchange, echoed, frame, ping, pong


def test_a_reset_cancels_work_and_its_results_reach_nobody(rig):
    server = rig.serve_with_one_loop(
        executor="external", connections=1, surplus=0, stall_timeout=600_000
    )
    for number, calls in enumerate((5, 100), 1):  # the second is paused when it resets
        victim = rig.connect(server)
        victim.send(frame(ECHO, b"secret") * calls)
        await_counters(server, slots_in_use=5 + 32 * (number - 1))
        victim.reset()
        await_counters(server, connections=0, broken=number)
    heir = rig.connect(server)  # it gets the same record, since there is only one
    heir.send(frame(ECHO, b"mine", 7))
    await_counters(server, slots_in_use=38, cancelled=37)
    rig.executor(server)
    assert heir.reply() == echoed(b"mine", 7)
    heir.half_close()
    assert heir.at_end()
    assert_at_rest(server)
    assert server.counters()["results"] == 1


def test_a_reset_after_a_half_close_cancels_work(rig):
    server = rig.serve(executor="external", stall_timeout=600_000, queue_timeout=600_000)
    client = rig.connect(server)
    client.send(frame(ECHO, b"unwanted"))
    client.half_close()
    await_counters(server, slots_in_use=1)
    client.reset()
    await_counters(server, connections=0, cancelled=1)


def test_a_client_that_does_not_read_is_slowed_and_delays_nobody(rig):
    server = rig.serve_with_one_loop(slots=2, send_timeout=600_000)
    deaf, other = rig.connect(server, buffers=65536), rig.connect(server)
    call = frame(ECHO, bytes(2000))
    sent = deaf.send_until_blocked(call * 32, 256 * MIB)
    assert sent < 64 * MIB
    await_counters(server, slots_in_use=0)
    assert other.call(ECHO, b"served") == echoed(b"served")
    assert other.call(ECHO, bytes(MIB)) == echoed(bytes(MIB))
    count = sent // len(call) + 1
    assert deaf.exchange([call[sent % len(call) :]], count) == [echoed(bytes(2000))] * count


def test_a_client_that_never_reads_is_cut_off(rig):
    send_ms, others_ms = rig.allowing_for_loss(1500), rig.allowing_for_loss(10_000)
    server = rig.serve_with_one_loop(
        send_timeout=send_ms, queue_timeout=others_ms, frame_timeout=600_000, large_buffers=1
    )
    deaf, other = rig.connect(server, buffers=4096), rig.connect(server)
    with suppress(ConnectionError):  # the cut can come while its last bytes trickle in
        # A pause for a retransmission must not leave the first frame unfinished.
        deaf.send(frame(ECHO, bytes(MIB)))
        deaf.send_until_blocked(frame(ECHO, bytes(MIB)), 256 * MIB)
    assert other.call(ECHO, bytes(MIB)) == echoed(bytes(MIB))
    await_counters(server, send_timeouts=1, connections=1, buffers_in_use=0)


def test_an_unfinished_frame_has_a_deadline_and_an_idle_connection_none(rig):
    server = rig.serve(frame_timeout=500, linger_timeout=100)
    idle, *slow = (rig.connect(server) for _ in range(4))
    for client, length in zip(slow, (3, 30, 50_000), strict=True):
        client.send(ping() + frame(ECHO, bytes(100_000))[:length])
    for client in slow:
        assert client.reply() == pong()
        assert client.at_end()
    await_counters(server, frame_timeouts=3, connections=1, buffers_in_use=0)
    assert idle.call(ECHO, b"patient") == echoed(b"patient")


def test_trickling_does_not_put_off_the_frame_deadline(rig):
    client = rig.connect(server := rig.serve(frame_timeout=300, linger_timeout=600_000))
    client.send(frame(ECHO, length=100_000))
    eventually(lambda: client.send(b"x") or server.counters()["frame_timeouts"] == 1)
    assert client.at_end()


def test_waiting_for_a_buffer_does_not_count_against_the_peer(rig):
    frame_ms = rig.allowing_for_loss(500)
    patient = {"stall_timeout": 600_000, "queue_timeout": 600_000}
    server = rig.serve_with_one_loop(
        executor="external", large_buffers=1, frame_timeout=frame_ms, **patient
    )
    first, second = rig.connect(server), rig.connect(server)
    first.send(frame(ECHO, bytes(5000)))
    await_counters(server, slots_in_use=1)
    second.send(frame(ECHO, bytes(20_000)))
    time.sleep(frame_ms / 1000 + 0.3)
    rig.executor(server)
    assert first.reply() == echoed(bytes(5000))
    assert second.reply() == echoed(bytes(20_000))


def allow_many_descriptors():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def await_every_buffer_held(rig, server):
    """Under sockmap, the 256 receive buffers that are lent to the kernel stay unused.

    Under AF_XDP a waiter's bytes stay in TCP, and it holds no receive buffer.
    """
    held = 256 + (0 if rig.target.uses_xdp else 768 if rig.target.uses_sockmap else 1023)
    eventually(lambda: server.counters()["buffers_in_use"] >= held, server.counters)


@many_connections
def test_admitted_frames_and_new_ones_go_on_when_waiters_hold_every_receive_buffer(rig):
    """The waiters want the one large buffer, which is not freed until an executor comes."""
    allow_many_descriptors()
    patient = {f"{name}_timeout": 600_000 for name in ("frame", "stall", "queue")}
    server = rig.serve_http(threads=1, executor="external", large_buffers=1, **patient)
    small, large = frame(ECHO, bytes(100)), frame(ECHO, bytes(2500))
    waiters = [rig.connect(server)]
    waiters[0].send(large)
    holders = [rig.connect(server) for _ in range(256)]
    for client in holders:
        client.send(small[:50])
    await_counters(server, buffers_in_use=257, slots_in_use=1)
    with rig.before_accept(server):  # bytes that come before accept bypass sockmap's fast path
        for _ in range(1100):
            waiters.append(rig.connect(server))
            waiters[-1].send(large)
    await_every_buffer_held(rig, server)
    for client in holders:
        client.send(small[50:])
    await_counters(server, slots_in_use=257)
    stream, expected = echo_exchange([0, 1, 256, 2000] * 20)
    newcomer = rig.connect(server)
    newcomer.send(ping() + stream)
    assert newcomer.reply() == pong()
    await_counters(server, slots_in_use=257 + 32)
    # Each of these pauses at its second request, and there are more than spare receive buffers.
    browsers = [rig.connect_http(server).sock for _ in range(40)]
    post = b"POST /call/echo HTTP/1.1\r\nHost: x\r\nContent-Length: 5\r\n%s\r\n%s"
    for browser in browsers:
        browser.sendall(post % (b"", b"first") + post % (b"Connection: close\r\n", b"again"))
    await_counters(server, slots_in_use=257 + 32 + 40)
    assert rig.ask(server, "/healthz")[0] == 200
    rig.executor(server)
    for browser in browsers:
        with browser.makefile("rb") as responses:
            assert re.findall(b"first|again", responses.read()) == [b"first", b"again"]
    assert newcomer.replies(80) == expected
    assert [client.reply() for client in holders] == [echoed(bytes(100))] * 256
    assert [client.reply() for client in waiters] == [echoed(bytes(2500))] * 1101


@many_connections
def test_more_requests_than_slots_and_buffers(rig):
    """So many connections wait at once that receive buffers run out as well."""
    allow_many_descriptors()
    server = rig.serve_with_one_loop(
        executor="external", slots=3, large_buffers=2, stall_timeout=600_000, queue_timeout=600_000
    )
    exchanges = [echo_exchange([64, 64, 3000 if i % 50 == 0 else 0], i) for i in range(1400)]
    with rig.before_accept(server):
        clients = [rig.connect(server) for _ in range(1400)]
        for client, (stream, _) in zip(clients, exchanges, strict=True):
            client.send(stream)
    await_counters(server, slots_in_use=3)
    await_every_buffer_held(rig, server)
    rig.executor(server)
    for client, (_, expected) in zip(clients, exchanges, strict=True):
        assert client.replies(3) == expected


def test_clients_wait_when_descriptors_run_out(rig):
    limit = "connections" if rig.target.uses_xdp else "descriptors"
    server = rig.serve_with_one_loop(surplus=0, **{limit: 48})
    clients = [rig.connect(server) for _ in range(100)]
    for id, client in enumerate(clients):
        client.send(frame(ECHO, b"turn", id))
    # In any order: one whose handshake lost a packet joins the backlog late.
    with selectors.DefaultSelector() as waiting:
        for id, client in enumerate(clients):
            waiting.register(client.socket, selectors.EVENT_READ, id)
        while waiting.get_map():
            ready = waiting.select(PATIENCE_S)
            assert ready
            assert server.counters()["connections"] <= 48
            for key, _ in ready:
                assert clients[key.data].reply() == echoed(b"turn", key.data)
                waiting.unregister(key.fileobj)
                clients[key.data].close()
    assert_at_rest(server)


@pytest.mark.targets(where=lambda target, _: str(target) == "epoll+asan")
def test_accepting_pauses_when_it_fails_and_goes_on_later(rig):
    """The server plans for its limit of descriptors, so accept fails only if that limit falls."""
    server = rig.serve()
    limits = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    client = rig.connect(server)
    eventually(lambda: server.counters()["accept_pauses"] > 0, server.counters)
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, limits)
    assert client.call(ECHO, b"late") == echoed(b"late")
