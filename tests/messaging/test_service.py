"""What nats-server has no say in: calls, our limits, PINGs and the generator."""

import json
import random
import subprocess

import pytest

from nats_wire import HEADERS, body_of, failure_of, hpub, pub
from onramp_lab import ONRAMP
from onramp_lab.system.process import spawn
from rig import NATS_TARGETS, assert_at_rest, await_counters, client_side
from wire import ECHO, MIB, echoed, floats, reference_fft, unfloats

pytestmark = NATS_TARGETS
INBOX = b"SUB in.* 1\r\n"
LONG = random.Random(2).randbytes(MIB)


def caller(rig, server):
    client = rig.connect_nats(server)
    client.sync(HEADERS + INBOX)
    return client


@pytest.mark.targets(where=lambda target, _: True)
def test_a_request_runs_a_function_on_every_transport(rig):
    client = caller(rig, server := rig.serve_nats())
    values = [random.Random(3).uniform(-1, 1) for _ in range(64)]
    client.send(pub("onramp.call.fft", floats(values), "in.a"))
    reply = client.answer()
    assert reply.startswith(b"MSG in.a 1 256\r\n")
    assert unfloats(body_of(reply)) == pytest.approx(reference_fft(values, 32), abs=5e-5)
    assert rig.connect(server).call(ECHO, b"beside") == echoed(b"beside")


def test_calls_of_every_size_are_answered_in_order(rig):
    client = caller(rig, server := rig.serve_nats(slots=2, large_buffers=1))
    inputs = [LONG[i : i + size] for i, size in enumerate([0, 10, 256, 5000] * 60)] + [LONG]
    header = b"NATS/1.0\r\nTrace: 1\r\n\r\n"
    for number, data in enumerate(inputs):
        arguments = (data, f"in.{number}")
        client.send(
            hpub("onramp.call.echo", header, *arguments)
            if number % 3 == 1
            else pub("onramp.call.echo", *arguments)
        )
    assert [client.answer() for _ in inputs] == [
        b"MSG in.%d 1 %d\r\n%s\r\n" % (number, len(data), data)
        for number, data in enumerate(inputs)
    ]
    client.close()
    assert_at_rest(server)


def test_failures_come_in_headers_and_keep_the_connection(rig):
    client = caller(rig, rig.serve_nats(max_payload=1000))
    for name, size, status, text in (
        ("nothing", 0, 3, "unknown function"),
        ("", 0, 3, "unknown function"),
        ("fft", 255, 4, "does not fit"),
        ("echo", 1001, 2, "over the limit of 1000"),
    ):
        client.send(pub(f"onramp.call.{name}", bytes(size), "in.a"))
        code, message = failure_of(client.answer())
        assert (code, text in message) == (status, True)
    client.send(pub("onramp.call.describe", reply="in.b"))
    assert "fft" in [each["name"] for each in json.loads(body_of(client.answer()))["functions"]]


def test_a_client_without_headers_gets_an_error_line_and_no_reply(rig):
    client = rig.connect_nats(rig.serve_nats()).greet()
    client.send(INBOX + pub("onramp.call.fft", b"short", "in.a"))
    assert client.answer().startswith(b"-ERR 'Call Failed: status 4 for in.a: the input's length")
    client.send(pub("onramp.call.echo", b"", "in.b"))
    assert client.answer() == b"MSG in.b 1 0\r\n\r\n"


def test_no_other_subscriber_sees_a_call_or_its_result(rig):
    client, watcher = caller(rig, server := rig.serve_nats()), rig.connect_nats(server)
    patterns = (">", "onramp.>", "onramp.call.echo", "in.*", "in.a", "*.*")
    watcher.sync(
        HEADERS + "".join(f"SUB {p} {p}\r\nSUB {p} group q{p}\r\n" for p in patterns).encode()
    )
    for payload in (b"secret", LONG):
        client.send(pub("onramp.call.echo", payload, "in.a"))
        assert body_of(client.answer()) == payload
    client.send(pub("onramp.call.none", b"secret", "in.a"))
    assert failure_of(client.answer())[0] == 3
    # An inbox in the watcher's queue group is still the caller's alone.
    client.send(b"UNSUB 1\r\nSUB in.* group 2\r\n" + pub("onramp.call.echo", b"q", "in.a") * 20)
    assert [client.answer() for _ in range(20)] == [b"MSG in.a 2 1\r\nq\r\n"] * 20
    # These have no inbox of the caller's, so their results could only go to others.
    for reply in ("", "elsewhere.a"):
        for payload in (b"secret", LONG):
            (error,) = client.sync(pub("onramp.call.echo", payload, reply))
            assert error.startswith(b"-ERR 'Permissions Violation for Publish to")
    client.send(pub("onramp.call.echo", b"last", "in.z"))
    assert client.answer() == b"MSG in.z 2 4\r\nlast\r\n"
    assert watcher.sync() == []
    assert server.counters()["results"] == 23


def test_nobody_else_can_answer_a_call_that_is_under_way(rig):
    server = rig.serve_nats(executor="external", stall_timeout=600_000, queue_timeout=600_000)
    running, uploading, waiting, other, bystander = (caller(rig, server) for _ in range(5))
    upload = pub("onramp.call.echo", b"true" * 1000, "in.a")
    uploading.sync()
    uploading.send(b"PING\r\n" + upload[:100])
    assert uploading.answer() == b"PONG\r\n"
    running.sync(pub("onramp.call.echo", b"true", "in.a"))
    waiting.send(pub("onramp.call.echo", b"", "in.x") * 32 + pub("onramp.call.echo", b"w", "in.a"))
    await_counters(server, nats_calls=33)
    other.sync(pub("in.a", b"forged") + pub("in.b", b"ordinary"))
    assert [body_of(message) for message in bystander.sync()] == [b"forged", b"ordinary"]
    assert server.counters()["nats_withheld"] == 3
    uploading.send(upload[100:])
    rig.executor(server)
    for client, results in (
        (running, [b"true"]),
        (uploading, [b"true" * 1000]),
        (waiting, [b""] * 32 + [b"w"]),
    ):
        expected = [b"ordinary", *results]
        assert [body_of(client.answer()) for _ in expected] == expected
    other.sync(pub("in.a", b"afterwards"))
    assert [body_of(message) for message in running.sync()] == [b"afterwards"]


def test_waiting_calls_hold_up_no_messages_and_a_reset_cancels_them(rig):
    server = rig.serve_nats(executor="external", stall_timeout=600_000, queue_timeout=600_000)
    client = caller(rig, server)
    assert client.sync(pub("onramp.call.echo", b"never", "in.a") * 5 + pub("in.b")) == [
        b"MSG in.b 1 0\r\n\r\n"
    ]
    client.send(pub("onramp.call.echo", b"never", "in.a") * 100)
    await_counters(server, slots_in_use=32)
    client.reset()
    await_counters(server, cancelled=32, connections=0, nats_blocks=0)


def test_the_drain_and_a_half_close_still_deliver_results(rig):
    server = rig.serve_nats(executor="external", stall_timeout=600_000)
    clients = caller(rig, server), caller(rig, server)
    clients[0].sync(b"UNSUB 1\r\nSUB own 1\r\n" + pub("onramp.call.echo", b"0", "own"))
    clients[0].half_close()
    clients[1].sync(pub("onramp.call.echo", b"1", "in.a"))
    server.process.terminate()
    rig.executor(server)
    for number, client in enumerate(clients):
        assert body_of(client.answer()) == b"%d" % number
        assert client.at_end()
        client.close()
    assert server.wait()["nats_subscriptions"] == 0


def test_subscriptions_past_the_memory_limit_are_refused(rig):
    client = rig.connect_nats(server := rig.serve_nats(nats_memory=1)).greet()
    errors = client.sync(b"".join(b"SUB %s%d %d\r\n" % (b"s" * 4000, i, i) for i in range(300)))
    assert set(errors) == {b"-ERR 'maximum subscriptions exceeded'\r\n"}
    await_counters(server, nats_subscriptions=300 - len(errors))
    assert len(client.sync(b"UNSUB 0\r\nSUB a 0\r\n" + pub("a"))) == 1


def test_a_client_that_answers_no_ping_is_closed(rig):
    server = rig.serve_nats(nats_ping_interval=rig.allowing_for_loss(800) // 2)
    mute, polite = (rig.connect_nats(server).greet() for _ in range(2))
    mute.answers_pings = polite.answers_pings = False
    for _ in range(4):
        assert polite.answer() == b"PING\r\n"
        polite.send(b"PONG\r\n")
    assert [mute.answer() for _ in range(4)] == [b"PING\r\n"] * 2 + [
        b"-ERR 'Stale Connection'\r\n",
        b"",
    ]


def test_an_unfinished_message_has_a_deadline_and_an_idle_client_no_buffer(rig):
    server = rig.serve_nats(frame_timeout=500, linger_timeout=100)
    idle, slow = (rig.connect_nats(server).greet() for _ in range(2))
    slow.send(pub("a", LONG)[:100_000])
    assert slow.answer() == b"-ERR 'Stale Connection'\r\n"
    assert slow.at_end()
    await_counters(server, frame_timeouts=1, connections=1, nats_blocks=0, buffers_in_use=0)
    assert idle.sync() == []


@pytest.mark.parametrize(
    "load",
    [["--function=ping", "--depth=8"], ["--function=publish", "--subscribers=3", "--payload=700"]],
    ids=["ping", "publish"],
)
def test_the_generator_and_the_server_count_alike(rig, load):
    server = rig.serve_nats(**{} if rig.target.uses_xdp else {"threads": 2})
    command = [ONRAMP, "bench", "--nats", server.addresses["NATS"], "--connections=6", *load]
    with client_side(server):
        bench = spawn(
            [*command, "--warmup=0", "--duration=0.3", "--grace=60", "--json"],
            stdout=subprocess.PIPE,
        )
    result = json.loads(bench.communicate()[0])
    assert result["correct"] == result["scheduled"] > 0
    counters = server.counters()
    assert counters["nats_published"] == result["correct"] * result["publishes_per_call"]
    assert counters["nats_delivered"] == result["correct"] * result["deliveries_per_call"]
    if "--function=ping" in load:
        assert counters["nats_pongs"] >= result["correct"]
