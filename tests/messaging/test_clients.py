"""Real clients: nats-py, and Debian's libnats."""

import asyncio
import importlib
import random

import pytest

from onramp_lab import BUILD
from onramp_lab.process import run
from rig import IN_GUEST, NATS_TARGETS, client_side
from wire import PATIENCE_S, floats, reference_fft, unfloats

pytestmark = [NATS_TARGETS, pytest.mark.skipif(IN_GUEST, reason="the guest has no NATS clients")]


async def use_nats_py(url):
    nats = importlib.import_module("nats")
    first, second = await nats.connect(url), await nats.connect(url)
    news = await second.subscribe("news.>")
    await second.subscribe("greet", queue="greeters", cb=greet)
    await second.flush()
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
    await second.drain()
    await first.close()


async def greet(message):
    await message.respond(b"hello " + message.data)


def test_nats_py(rig):
    server = rig.serve_nats()
    with client_side(server):
        asyncio.run(use_nats_py(f"nats://{server.addresses['NATS']}"))


def test_libnats(rig):
    server = rig.serve_nats()
    with client_side(server):
        output = run([BUILD / "nats-client", f"nats://{server.addresses['NATS']}"])
    assert output.splitlines() == ["message hello", "fft 32 0", "failure 3", "no responders"]
