"""Real clients: nats-py, nats-core, and Debian's libnats."""

import asyncio
import importlib.util
import random
import sys

import pytest

from onramp_lab import BUILD
from onramp_lab.system.process import run
from rig import IN_GUEST, NATS_TARGETS, client_side
from wire import PATIENCE_S, floats, reference_fft, unfloats

pytestmark = [NATS_TARGETS, pytest.mark.skipif(IN_GUEST, reason="the guest has no NATS clients")]


async def use_nats_py(url, token):
    nats = importlib.import_module("nats")
    first, second = [
        await nats.connect(url, token=token, connect_timeout=PATIENCE_S) for _ in range(2)
    ]
    news = await second.subscribe("news.>")
    await second.subscribe("greet", queue="greeters", cb=greet)
    # nats-py writes a flush's PING ahead of the SUBs that it has buffered, so one is not enough.
    for _ in range(2):
        await second.flush(PATIENCE_S)
    await first.publish("news.today", b"hello", headers={"Trace": "7"})
    message = await news.next_msg(PATIENCE_S)
    assert (message.subject, message.data, message.headers) == (
        "news.today",
        b"hello",
        {"Trace": "7"},
    )
    assert (await first.request("greet", b"you", PATIENCE_S)).data == b"hello you"
    with pytest.raises(nats.errors.NoRespondersError):
        await first.request("nobody", b"", PATIENCE_S)

    inputs = [[random.Random(seed).uniform(-1, 1) for _ in range(64)] for seed in range(100)]
    requests = (first.request("onramp.call.fft", floats(values), PATIENCE_S) for values in inputs)
    for values, reply in zip(inputs, await asyncio.gather(*requests), strict=True):
        assert unfloats(reply.data) == pytest.approx(reference_fft(values, 32), abs=5e-5)
    failure = await first.request("onramp.call.fft", b"short", PATIENCE_S)
    assert failure.headers["Nats-Service-Error-Code"] == "4"
    assert b"does not fit" in failure.data
    # The refusal of a call without a reply subject is an error that keeps the connection.
    await first.publish("onramp.call.echo", b"unasked")
    assert (await first.request("onramp.call.echo", b"asked", PATIENCE_S)).data == b"asked"
    assert "needs a reply subject" in str(first.last_error)
    await second.drain()
    await first.close()


async def greet(message):
    await message.respond(b"hello " + message.data)


async def use_nats_core(url, token):
    core = importlib.import_module("nats.client")
    client = await core.connect(url, token=token, timeout=PATIENCE_S, allow_reconnect=False)
    # Closing a subscription is the one part of this client that needs Python 3.13.
    if sys.version_info >= (3, 13):
        news = await client.subscribe("news.*")
        await client.publish("news.today", b"hello")
        assert (await news.next(timeout=PATIENCE_S)).data == b"hello"
    assert (await client.request("onramp.call.echo", b"hi", timeout=PATIENCE_S)).data == b"hi"
    with pytest.raises(core.NoRespondersError):
        await client.request("nobody", b"", timeout=PATIENCE_S)
    with pytest.raises(core.StatusError, match="Bad Call"):
        await client.request("onramp.call.fft", b"short", timeout=PATIENCE_S)
    await client.close()


@pytest.mark.parametrize(
    ("module", "use", "key"),
    [
        ("nats", use_nats_py, None),
        ("nats", use_nats_py, "sesame"),
        ("nats.client", use_nats_core, None),
        ("nats.client", use_nats_core, "sesame"),
    ],
    ids=["nats-py", "nats-py-key", "nats-core", "nats-core-key"],
)
def test_python_client(rig, module, use, key):
    if not importlib.util.find_spec(module):
        pytest.skip(f"{module} is not installed: run artifact/setup")
    server = rig.serve_nats(**{"api_key": key} if key else {})
    with client_side(server):
        asyncio.run(use(f"nats://{server.addresses['NATS']}", key))


def test_libnats(rig):
    server = rig.serve_nats()
    with client_side(server):
        output = run([BUILD / "nats-client", f"nats://{server.addresses['NATS']}"])
    assert output.splitlines() == ["message hello", "fft 32 0", "failure 3", "no responders"]
